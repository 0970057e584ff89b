package gateway

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	"patchbay/internal/audit"
	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/secret"
)

// An ArgumentMode says what the record keeps of a call's arguments.
type ArgumentMode string

// The argument modes.
const (
	ArgumentsFull ArgumentMode = "full" // scrubbed, and cut at MaxRecordedArguments
	ArgumentsHash ArgumentMode = "hash" // the SHA-256 of their scrubbed, canonical form
	ArgumentsNone ArgumentMode = "none"
)

// What a record keeps of text whose length an agent or a server chooses.
const (
	MaxRecordedArguments = 4 << 10
	maxRecordedText      = 512
)

// The forms of the tokens that open the gateway: its own, and an OIDC issuer's.
const (
	tokenStart = "(?:" + config.TokenPrefix + "|" + config.AdminTokenPrefix + ")"
	oidcToken  = `eyJ[\w-]+\.eyJ[\w-]+\.[\w-]{64,}`
)

var anyToken = regexp.MustCompile(tokenStart + `[a-z2-7]{16,}|` + oidcToken)

func withoutTokens(text []byte) []byte {
	if !bytes.Contains(text, []byte(config.TokenPrefix)) && !bytes.Contains(text, []byte(config.AdminTokenPrefix)) && !bytes.Contains(text, []byte(".eyJ")) {
		return text
	}
	return anyToken.ReplaceAllLiteral(text, []byte(secret.Redacted))
}

func (c *call) intent(event string) audit.Intent {
	intent := audit.Intent{
		Event: event, Actor: c.from.Actor, Agent: c.view.Agent.Name, AgentID: c.from.AgentID, FlowRun: c.from.FlowRun,
		Tool: scrubText(c.snapshot.Secrets(), c.name), RequestBytes: int64(c.request.Params.Size()),
	}
	if server := c.offer.Server; server != nil {
		intent.Server, intent.ServerID = server.Key, server.ID
	}
	arguments := c.request.Params.Get("arguments")
	if arguments == nil || c.options.Arguments == ArgumentsNone {
		return intent
	}
	if c.from.Plain && c.from.Key == config.Web.Key {
		arguments = config.WithoutWebCredentials(arguments)
	}
	// Every server's secrets, since an agent can send one server what it has learnt of another.
	arguments, _ = c.snapshot.Secrets().JSON(arguments)
	if arguments = withoutTokens(arguments); c.options.Arguments == ArgumentsHash {
		arguments = mcp.Quote(fmt.Sprintf("sha256:%x", sha256.Sum256(mcp.Canonical(arguments))))
	}
	intent.Arguments, intent.ArgumentsCut = CutArguments(arguments)
	return intent
}

// CutArguments returns scrubbed arguments as a record keeps them: whole, or their beginning as a string.
func CutArguments(arguments mcp.Raw) (kept mcp.Raw, cut bool) {
	if len(arguments) <= MaxRecordedArguments {
		return arguments, false
	}
	return mcp.Quote(strings.ToValidUTF8(string(arguments[:MaxRecordedArguments]), "")), true
}

// describe makes a reason or an error fit for the record.
func (c *call) describe(text string) string { return scrubText(c.snapshot.Values(), text) }

func scrubText(scrubber *secret.Scrubber, text string) string {
	if text = scrubber.Text(text); strings.Contains(text, "pb") || strings.Contains(text, ".eyJ") {
		text = string(withoutTokens([]byte(text)))
	}
	if len(text) > maxRecordedText {
		text = text[:maxRecordedText] + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
