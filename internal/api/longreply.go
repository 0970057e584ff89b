package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"patchbay/internal/config"
)

// A longReply is written bit by bit, and so can fail after it has begun.
type longReply struct {
	http.ResponseWriter
	begun bool
}

func newLongReply(exchange huma.Context) *longReply {
	_, w := humago.Unwrap(exchange)
	return &longReply{ResponseWriter: w}
}

// Write implements [io.Writer].
func (w *longReply) Write(p []byte) (int, error) {
	w.begun = true
	return w.ResponseWriter.Write(p)
}

// FlushError is what [http.ResponseController] flushes with.
func (w *longReply) FlushError() error {
	w.begun = true
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// breakOff ends a reply that has failed: with the cause, unless it is too late for that.
func (r router) breakOff(ctx context.Context, w *longReply, complaint string, err error) {
	if ctx.Err() == nil {
		r.admin.Log.Error(complaint, "error", err)
	}
	if !w.begun {
		writeProblem(w, r.problem(config.Refusal(config.FaultHalted, "%s: %v", complaint, err)))
		return
	}
	_ = w.FlushError()          // the reader may have gone
	panic(http.ErrAbortHandler) // so that a cut reply cannot pass for a whole one
}
