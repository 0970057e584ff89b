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
	"patchbay/internal/config"
	"patchbay/internal/console"
	"patchbay/internal/endpoint"
	"patchbay/internal/flow"
	"patchbay/internal/gateway"
	"patchbay/internal/oauth"
	"patchbay/internal/secret"
	"patchbay/internal/trust"
	"patchbay/internal/upstream"
)

const (
	// DefaultDrainTimeout is how long calls in flight get to finish. It leaves time for the rest within the 30 seconds that Kubernetes gives.
	DefaultDrainTimeout = 20 * time.Second
	// failureGrace is how long the failures of those that are left get to be written.
	failureGrace = 5 * time.Second
)

// Options configure a gateway.
type Options struct {
	Storage
	Flags        []string // of serve, with which a command that finds no gateway starts it again
	Listen       string
	TLSCert      string // with TLSKey, the files with which the gateway ends TLS itself
	TLSKey       string
	PublicURL    string       // at which other machines reach it
	AdminToken   secret.Value // a first admin token, which is not stored; may be empty
	MaxServers   int
	Arguments    gateway.ArgumentMode
	Retention    time.Duration
	AuditStream  string // a file, telemetry.ToStdout or telemetry.ToCollector; "" for none
	SyncInterval time.Duration
	Upstream     upstream.Options
	Log          *slog.Logger

	ApprovalTimeout time.Duration
	DrainTimeout    time.Duration
	MaxStale        time.Duration
	AuditSync       bool
}

// Run serves until ctx ends. It calls ready once both listeners accept: with the port's own URL, the one for
// clients, and a function that makes a sign-in link for the console.
func Run(ctx context.Context, options Options, ready func(bound, url string, signIn func() (string, error))) (err error) {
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
	db, keys, err := options.open(ctx)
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
	if options.AdminToken.Reveal() != "" { // a person chose it, so its form does not keep it off the record
		snapshot = snapshot.Apply(&config.Change{OwnSecrets: []secret.Value{options.AdminToken}})
	}
	options.Upstream.ContainerDir = options.Home.Containers()
	recording, err := options.journal(db)
	if err != nil {
		return err
	}
	recording.Log, recording.Retention, recording.Synchronous = options.Log, options.Retention, options.AuditSync
	journal, err := audit.Open(ctx, recording)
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
	logins := &oauth.Keeper{Vault: administration, AllowPrivate: options.Upstream.AllowPrivate, Replicated: db.Shared()}
	defer logins.Close()
	administration.Logins, administration.URL, options.Upstream.Logins = logins, url, logins
	own := &builtins{admin: administration}
	own.web.AllowPrivate = options.Upstream.AllowPrivate
	administration.Rotate = func(ctx context.Context, key secret.Value) (admin.Rotation, error) { return keys.rotate(ctx, db, key) }
	calls := gateway.Options{
		IsAdmin: func(tokenID string) bool { return administration.Holds(admin.Identity{TokenID: tokenID}) },
		Journal: journal, Handles: db.Keys.Handles, Arguments: options.Arguments, Upstream: options.Upstream,
		Trusts: &trust.Verifier{AllowPrivate: options.Upstream.AllowPrivate, Log: options.Log}, Observer: seen.Observer,
		Listed: administration.Listed, Builtin: own.call, ApprovalTimeout: options.ApprovalTimeout,
	}
	var peers *replica
	if db.Shared() {
		peers = &replica{Store: db, admin: administration, log: options.Log, maxStale: options.MaxStale}
		calls.Replicas = peers
	}
	administration.Gateway = gateway.New(snapshot, calls)
	if administration.RestoreSkills(); peers != nil {
		defer peers.start()() // it goes on while calls drain
	}
	return serve(ctx, options, administration, peers, port, socket, func() {
		ready(port.bound(), url, func() (string, error) {
			link, err := administration.NewSignIn(ctx)
			return url + link.Path, err
		})
	})
}

func serve(ctx context.Context, options Options, administration *admin.Admin, peers *replica, port *port, socket net.Listener, ready func()) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	g := administration.Gateway
	administration.Closing = ctx.Done()
	agents, admins := endpoint.New(g, administration.Store.Keys.Handles), api.New(ctx, administration, stop)
	servers := map[net.Listener]*http.Server{
		port:   newServer(options.Log, &router{port, admins.ServeCallback, administration, agents, peers.caughtUp(true, admins.Handler(byToken(administration))), admins.AgentHandler(), peers.caughtUp(true, console.New(administration))}),
		socket: withoutConfined(newServer(options.Log, withProfiles(peers.caughtUp(false, admins.Handler(bySocket(administration)))))),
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
	drain := func(patience time.Duration) {
		grace, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		var draining sync.WaitGroup
		for _, server := range servers {
			draining.Go(func() { _ = server.Shutdown(grace) }) // what is left is failed next
		}
		draining.Wait()
	}
	drain(options.DrainTimeout)
	g.Close()
	drain(failureGrace)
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
