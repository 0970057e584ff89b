// Package daemon is a running gateway: it opens the data folder, wires the other packages together,
// serves them, and takes them down in order.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"patchbay/internal/admin"
	"patchbay/internal/api"
	"patchbay/internal/audit"
	"patchbay/internal/console"
	"patchbay/internal/endpoint"
	"patchbay/internal/flow"
	"patchbay/internal/gateway"
	"patchbay/internal/home"
	"patchbay/internal/oauth"
	"patchbay/internal/secret"
	"patchbay/internal/trust"
	"patchbay/internal/upstream"
)

// shutdownGrace is how long calls in flight get to finish, and then again their failures to be written.
const shutdownGrace = 5 * time.Second

// Options configure a gateway.
type Options struct {
	Home         home.Dir
	Flags        []string // of serve, with which a command that finds no gateway starts it again
	Listen       string
	TLSCert      string // with TLSKey, the files with which the gateway ends TLS itself
	TLSKey       string
	PublicURL    string       // at which other machines reach it
	MasterKey    secret.Value // in base64; empty for the key file
	AdminToken   secret.Value // a first admin token, which is not stored; may be empty
	MaxServers   int
	Arguments    gateway.ArgumentMode
	Retention    time.Duration
	AuditStream  string // a file, telemetry.ToStdout or telemetry.ToCollector; "" for none
	SyncInterval time.Duration
	Upstream     upstream.Options
	Log          *slog.Logger

	ApprovalTimeout time.Duration
}

// Run serves until ctx ends. It calls ready once both listeners accept: with the port's own URL, the one for
// clients, and a function that makes a sign-in link for the console.
func Run(ctx context.Context, options Options, ready func(bound, url string, signIn func() string)) (err error) {
	closeLater := func(release func() error) { err = errors.Join(err, release()) }
	release, err := options.Home.Claim()
	if err != nil {
		return err
	}
	defer closeLater(release)
	port, err := listen(options)
	if err != nil {
		return err
	}
	defer port.Close()
	db, err := openStore(ctx, options)
	if err != nil {
		return err
	}
	defer closeLater(db.Close)
	snapshot, err := db.Load(ctx)
	if err != nil {
		return err
	}
	if options.Upstream.Confiner, snapshot, err = confine(options, snapshot); err != nil {
		return err
	}
	options.Upstream.ContainerDir = options.Home.Containers()
	journal, err := audit.Open(ctx, audit.Options{Dir: options.Home.Journal(), Key: db.Keys.Audit, Index: db, Log: options.Log, Retention: options.Retention})
	if err != nil {
		return err
	}
	defer closeLater(journal.Close)
	seen, err := observe(options, journal)
	if err != nil {
		return err
	}
	defer seen.close()
	socket, err := options.Home.Listen()
	if err != nil {
		return fmt.Errorf("the admin socket cannot be opened: %w", err)
	}
	defer socket.Close()
	url := port.url()
	if err := options.Home.Announce(url, port.start(options.Flags)); err != nil {
		return err
	}

	administration := admin.New(admin.Options{Store: db, Journal: journal, MaxServers: options.MaxServers, SyncInterval: options.SyncInterval, Log: options.Log})
	administration.Runner = &flow.Runner{Runs: db, Journal: journal, Arguments: options.Arguments == gateway.ArgumentsFull, Log: options.Log}
	administration.Metrics = seen.page(administration)
	administration.FirstToken = admin.FirstToken(options.AdminToken, db.Keys.Handles)
	administration.AllowPrivate = options.Upstream.AllowPrivate
	logins := &oauth.Keeper{Vault: administration, AllowPrivate: options.Upstream.AllowPrivate}
	defer logins.Close()
	administration.Logins, administration.URL, options.Upstream.Logins = logins, url, logins
	own := &builtins{admin: administration}
	own.web.AllowPrivate = options.Upstream.AllowPrivate
	administration.Gateway = gateway.New(snapshot, gateway.Options{
		Journal: journal, Handles: db.Keys.Handles, Arguments: options.Arguments, Upstream: options.Upstream,
		Trusts: &trust.Verifier{AllowPrivate: options.Upstream.AllowPrivate, Log: options.Log}, Observer: seen.Observer,
		Listed: administration.Listed, Builtin: own.call, ApprovalTimeout: options.ApprovalTimeout,
	})
	administration.RestoreSkills()
	return serve(ctx, options, administration, port, socket, func() {
		ready(port.bound(), url, func() string { return url + administration.NewSignIn(ctx).Path })
	})
}

func serve(ctx context.Context, options Options, administration *admin.Admin, port *port, socket net.Listener, ready func()) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	g := administration.Gateway
	administration.Closing = ctx.Done()
	agents, admins := endpoint.New(g, administration.Store.Keys.Handles), api.New(ctx, administration, stop)
	servers := map[net.Listener]*http.Server{
		port:   newServer(options.Log, &router{port, admins.ServeCallback, administration.Journal, agents, admins.Handler(byToken(administration)), admins.AgentHandler(), console.New(administration)}),
		socket: withoutConfined(newServer(options.Log, withProfiles(admins.Handler(bySocket(administration))))),
	}
	var running sync.WaitGroup
	failed := make(chan error, len(servers))
	for listener, server := range servers {
		running.Go(func() { failed <- server.Serve(listener) })
	}
	running.Go(func() { administration.KeepListed(ctx) })
	running.Go(func() { administration.KeepAlerting(ctx) })
	running.Go(func() { tuneMemory(ctx) })
	ready()

	var err error
	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	stop()
	g.Approvals().Close()
	agents.Close()
	drain := func() {
		grace, cancel := context.WithTimeout(context.Background(), shutdownGrace)
		defer cancel()
		var draining sync.WaitGroup
		for _, server := range servers {
			draining.Go(func() { _ = server.Shutdown(grace) }) // what is left is failed next
		}
		draining.Wait()
	}
	drain()
	g.Close()
	drain()
	for _, server := range servers {
		_ = server.Close()
	}
	running.Wait()
	return err
}

// newServer sets no limit on a whole request or reply, since a call may stream for as long as it makes progress.
func newServer(log *slog.Logger, handler http.Handler) *http.Server {
	return &http.Server{
		Handler: handler, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 10 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
}
