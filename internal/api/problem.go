package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"patchbay/internal/admin"
	"patchbay/internal/config"
	"patchbay/internal/mcp"
)

const problemType = "application/problem+json"

// A Problem is the body of every error, after RFC 9457. It never repeats a value that was sent.
type Problem struct {
	Status int    `json:"status"`
	Title  string `json:"title"`
	Detail string `json:"detail" doc:"A sentence that names the field and the cause."`
	Field  string `json:"field,omitempty"`
}

// Error implements the error interface.
func (p *Problem) Error() string { return p.Detail }

// GetStatus implements [huma.StatusError].
func (p *Problem) GetStatus() int { return p.Status }

// ContentType implements [huma.ContentTypeFilter].
func (*Problem) ContentType(string) string { return problemType }

func newProblem(status int, detail string) *Problem {
	return &Problem{Status: status, Title: http.StatusText(status), Detail: detail}
}

func writeProblem(w http.ResponseWriter, p *Problem) {
	w.Header().Set("Content-Type", problemType)
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // the reader has gone
}

// Forbid answers a request that no route may see.
func Forbid(w http.ResponseWriter, cause error) {
	writeProblem(w, newProblem(http.StatusForbidden, cause.Error()))
}

var faultStatus = map[config.Fault]int{
	config.FaultInvalid:     http.StatusBadRequest,
	config.FaultMissing:     http.StatusNotFound,
	config.FaultStale:       http.StatusPreconditionFailed,
	config.FaultHalted:      http.StatusServiceUnavailable,
	config.FaultBusy:        http.StatusTooManyRequests,
	config.FaultConflict:    http.StatusConflict,
	config.FaultTooLarge:    http.StatusRequestEntityTooLarge,
	config.FaultForbidden:   http.StatusForbidden,
	config.FaultUnreachable: http.StatusBadGateway,
}

func (api *API) problem(err error) *Problem {
	status, field := http.StatusInternalServerError, ""
	if refusal, ok := errors.AsType[*config.Error](err); ok {
		status, field = faultStatus[refusal.Fault], refusal.Field
	} else if errors.Is(err, admin.ErrNotSaved) {
		status = http.StatusServiceUnavailable
	}
	p := newProblem(status, api.admin.Gateway.Snapshot().Values().Text(err.Error()))
	p.Field = field
	return p
}

// huma's own errors repeat the body, which may hold secrets, and this variable is its only hook.
func init() {
	huma.NewError = func(status int, message string, causes ...error) huma.StatusError {
		var sentences []string
		for _, cause := range causes {
			if detail, ok := errors.AsType[*huma.ErrorDetail](cause); ok && detail.Location == "body" {
				sentences = append(sentences, detail.Message)
			} else if ok {
				_, name, _ := strings.Cut(detail.Location, ".")
				sentences = append(sentences, fmt.Sprintf("%.64s: %s", name, detail.Message))
			}
		}
		switch {
		case status == http.StatusRequestEntityTooLarge:
			message = mcp.ErrTooLarge.Message
		case sentences != nil:
			status, message = http.StatusBadRequest, strings.Join(sentences, "; ")
		}
		p := newProblem(status, message)
		if sentences != nil {
			p.Field, _, _ = strings.Cut(message, ": ")
		}
		return p
	}
}
