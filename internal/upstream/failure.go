package upstream

import (
	"errors"
	"fmt"
	"net"

	"patchbay/internal/mcp"
	"patchbay/internal/netguard"
	"patchbay/internal/oauth"
	"patchbay/internal/secret"
)

// A Step is a stage of reaching a server.
type Step string

// The steps, in order. A server has the first two, or the four after them.
const (
	StepCommand     Step = "command"
	StepConfinement Step = "confinement"
	StepDNS         Step = "DNS"
	StepConnection  Step = "connection"
	StepTLS         Step = "TLS"
	StepCredentials Step = "credentials"
	StepHandshake   Step = "handshake"
	StepListing     Step = "listing"
	StepCall        Step = "call"
)

// A Failure says why a server did not answer. Its text is free of the server's stored values.
type Failure struct {
	Step  Step
	Cause string
	// Evidence is what the server wrote or sent. It is for admins, not for agents.
	Evidence string
	// Refused is set if the address guard stopped the dial.
	Refused bool
	// SignIn is set if a person has to sign in.
	SignIn bool
	// Status is that of the HTTP response which was of no use, if there was one.
	Status int

	silent bool // a request went unanswered
}

// Error implements the error interface.
func (f *Failure) Error() string { return f.Cause }

// Explain returns the cause with its evidence.
func (f *Failure) Explain() string {
	if f.Evidence == "" {
		return f.Cause
	}
	return f.Cause + "\n" + f.Evidence
}

// A refusedError is a server's error for a request of the gateway's own. It is not scrubbed yet.
type refusedError struct {
	method   string
	answer   *mcp.Error
	evidence string
}

func (e *refusedError) Error() string {
	return "the server refused " + e.method + ": " + e.answer.Message
}

func (e *refusedError) Unwrap() error { return e.answer }

const maxCause = 500

// failure makes a Failure of any error. The step counts unless the error shows an earlier one.
func (s *site) failure(step Step, err error) *Failure {
	f := Failure{Cause: err.Error()}
	if known, ok := errors.AsType[*Failure](err); ok {
		f = *known
	}
	if answer, ok := errors.AsType[*refusedError](err); ok {
		f.Evidence = answer.evidence
	}
	refusal, refused := errors.AsType[*netguard.RefusedError](err)
	switch {
	case f.Step != "":
	case refused:
		f.Step, f.Cause, f.Refused = StepConnection, refusal.Error(), true
	case is[*oauth.SignInError](err):
		f.Step, f.SignIn = StepCredentials, true
	case is[*net.DNSError](err):
		f.Step = StepDNS
	case is[*netguard.TLSError](err):
		f.Step = StepTLS
	case is[*netguard.DialError](err):
		f.Step = StepConnection
	default:
		f.Step = step
	}
	scrub := func(text string) string { return s.values.Text(s.tokens.Load().Text(text)) }
	// Scrubbed before it is cut, since half a secret would not be found.
	f.Cause, f.Evidence = secret.Cut(scrub(f.Cause), maxCause), secret.Cut(scrub(f.Evidence), 4*maxCause)
	return &f
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func failuref(format string, args ...any) *Failure {
	return &Failure{Cause: fmt.Sprintf(format, args...)}
}
