package daemon

import (
	"context"
	"net"
	"net/http"
	"strings"
	"time"

	"patchbay/internal/api"
	"patchbay/internal/config"
	"patchbay/internal/sandbox"
)

// confine returns what keeps servers from the data folder, and the snapshot that knows of it.
func confine(options Options, snapshot *config.Snapshot) (*sandbox.Confiner, *config.Snapshot, error) {
	confiner, err := sandbox.New(string(options.Home))
	if err != nil {
		return nil, nil, err
	}
	if confiner.Shield(); confiner.Denied != "" {
		options.Log.Warn("user namespaces are denied; `patchbay doctor` says what servers get", "confinement", confiner.Means)
	}
	confiner.EndLeftovers(time.Second)
	confiner.Tidy(func(name string) bool { return strings.HasPrefix(name, "srv") && snapshot.ServerByID(name) == nil })
	return confiner, snapshot.Apply(&config.Change{DataDir: confiner.Dir(), Confines: confiner.Means != sandbox.None}), nil
}

type refusalKey struct{}

// withoutConfined has the socket's server turn away the descendants of confined commands, which a kernel with
// no namespaces may let connect. A peer is judged as it arrives, while its process id is still its own.
func withoutConfined(server *http.Server) *http.Server {
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, refusalKey{}, sandbox.Admit(conn.(*net.UnixConn)))
	}
	admitted := server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refusal, refused := r.Context().Value(refusalKey{}).(error); refused {
			api.Forbid(w, refusal)
			return
		}
		admitted.ServeHTTP(w, r)
	})
	return server
}
