// Package admin is every change to the configuration: each is validated whole, put on record, saved
// and published as the next snapshot. It also holds the one projection that shows a server without its secrets.
package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"patchbay/internal/audit"
	"patchbay/internal/config"
	"patchbay/internal/flow"
	"patchbay/internal/gateway"
	"patchbay/internal/oauth"
	"patchbay/internal/secret"
	"patchbay/internal/store"
)

// Options configure an Admin.
type Options struct {
	Store        *store.Store
	Journal      *audit.Journal
	Gateway      *gateway.Gateway
	Runner       *flow.Runner
	Logins       *oauth.Keeper
	Closing      <-chan struct{} // is closed when the gateway begins to stop
	URL          string          // of the gateway, with no path
	MaxServers   int             // in one layer, and in one view
	SyncInterval time.Duration   // between listings of each server; 0 for none
	AllowPrivate bool            // any URL may be a private address
	Log          *slog.Logger

	FirstToken *config.AdminToken // that the gateway was started with, or nil
	Metrics    http.Handler       // the page for Prometheus
	// Rotate replaces the master key, in the store and wherever the gateway keeps it.
	Rotate func(ctx context.Context, key secret.Value) (Rotation, error)
}

// An Admin changes and shows the configuration of one gateway. It is safe for concurrent use.
type Admin struct {
	Options
	attempts  attempts
	debugger  debugger
	changing  sync.Mutex   // held while this replica waits for its turn to change the store, and has it
	saving    sync.Mutex   // never held while a server is asked anything
	published atomic.Value // the store's revision that is in force
	// skillHolders has, for each folder of skills, the tokens that ask for it, oldest first. The lock guards it.
	skillHolders map[string][]*config.Token
	passes       passes
	watched      watched
}

// New returns an Admin.
func New(options Options) *Admin { return &Admin{Options: options} }

// ErrNotSaved marks a valid change that could not be written, and so was not made.
var ErrNotSaved = errors.New("nothing was changed")

type actorKey struct{}

// WithActor returns a context whose changes go on record as made by actor.
func WithActor(ctx context.Context, actor string) context.Context {
	return context.WithValue(ctx, actorKey{}, actor)
}

// Actor returns who is acting in a context.
func Actor(ctx context.Context) string {
	if name, ok := ctx.Value(actorKey{}).(string); ok {
		return name
	}
	return "gateway"
}

// A plan is a change, and what the record says of it.
type plan struct {
	config.Change
	event   string       // "" if there is nothing to do
	layer   config.Layer // that of the server, unless it is set
	server  *config.Server
	details any
	parts   []plan // go on record singly, once the whole is saved
}

// A planner fills in a plan from the snapshot in force, or refuses.
type planner func(*config.Snapshot, *plan) error

// prepare makes a plan and validates the snapshot that it leads to.
func (a *Admin) prepare(planner planner) (p *plan, next *config.Snapshot, err error) {
	p, current := new(plan), a.Gateway.Snapshot()
	if err := planner(current, p); err != nil || p.event == "" {
		return p, current, err
	}
	p.ShareTools()
	next = current.Apply(&p.Change)
	return p, next, checkChange(current, next, &p.Change, a.MaxServers)
}

// checkChange validates each layer of next that a change has touched.
func checkChange(current, next *config.Snapshot, change *config.Change, maxServers int) error {
	for _, rule := range change.Rules {
		if err := next.CheckRuleCount(rule.Layer); err != nil {
			return err
		}
	}
	widened := map[config.Layer]bool{}
	for _, server := range slices.Concat(change.Servers, change.RemovedServers) {
		widened[server.Layer] = widened[server.Layer] || widens(current.ServerByID(server.ID), next.ServerByID(server.ID))
	}
	for _, agent := range change.Agents {
		if old := current.AgentByID(agent.ID); old == nil || old.TemplateID != agent.TemplateID {
			widened[agent.Layer()] = true
		}
	}
	for _, layer := range slices.Sorted(maps.Keys(widened)) {
		// Under a cap that was lowered, it must stay possible to work down to it.
		limit := math.MaxInt
		if widened[layer] {
			limit = maxServers
		}
		if err := next.CheckLayer(layer, limit); err != nil {
			return err
		}
	}
	return nil
}

// widens reports whether a change from one version of a server to another, or to none, can add to a view.
func widens(was, now *config.Server) bool {
	if now == nil {
		return !was.Enabled && was.Layer != config.Global
	}
	return now.Enabled && (was == nil || !was.Enabled)
}

// alone runs work while nothing else changes the configuration, here or on another replica, and with the latest in force.
func (a *Admin) alone(ctx context.Context, work func() error) error {
	a.changing.Lock()
	defer a.changing.Unlock()
	began := false
	err := a.Store.Changing(context.WithoutCancel(ctx), func() error {
		a.saving.Lock()
		defer a.saving.Unlock()
		if err := a.follow(ctx); err != nil {
			return err
		}
		defer func() { a.published.Store(a.Store.Revision()) }()
		began = true
		if err := a.Confirm(ctx); err != nil { // a save may first wait for a server, an issuer or a person
			return err
		}
		return work()
	})
	if err != nil && !began {
		return fmt.Errorf("%w: the store cannot be reached: %w", ErrNotSaved, err)
	}
	return err
}

// save is the only way in which the configuration changes. It returns the snapshot that is then in force.
func (a *Admin) save(ctx context.Context, planner planner) (next *config.Snapshot, _ error) {
	err := a.alone(ctx, func() (err error) {
		var p *plan
		if p, next, err = a.prepare(planner); err != nil || p.event == "" {
			return err
		}
		return a.commit(ctx, p, next)
	})
	return next, err
}

func (a *Admin) commit(ctx context.Context, p *plan, next *config.Snapshot) error {
	current := a.Gateway.Snapshot()
	ticket, err := a.Journal.Begin(p.intent(ctx, next, current))
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotSaved, err)
	}
	err = a.Store.Save(context.WithoutCancel(ctx), &p.Change)
	result := resultOf(next, err)
	switch {
	case errors.Is(err, store.ErrUncertain):
		err = config.Refusal(config.FaultHalted, "%v; once it is back, look whether the change was made", err)
	case err != nil:
		err = fmt.Errorf("%w: the store cannot be written: %w", ErrNotSaved, err)
	default:
		a.publish(current, next, &p.Change)
		for _, part := range p.parts {
			_ = a.Journal.Record(part.intent(ctx, next, current), result) // the journal logs its failures
		}
	}
	if err := a.Journal.Finish(ticket, result); err != nil {
		a.Log.Error("cannot record the outcome of a change", "event", p.event, "error", err)
	}
	return err
}

// resultOf returns what the record says of a write to the store, with none of a snapshot's values in it.
func resultOf(s *config.Snapshot, err error) audit.Result {
	if err == nil {
		return audit.Result{Outcome: audit.OK}
	}
	result := audit.Result{Outcome: audit.Failed, Detail: s.Values().Text(err.Error())}
	if errors.Is(err, store.ErrUncertain) {
		result.Outcome = audit.Unknown
	}
	return result
}

// intent returns the record of a plan. The earlier snapshots name what the first no longer has.
func (p *plan) intent(ctx context.Context, s *config.Snapshot, earlier ...*config.Snapshot) *audit.Intent {
	intent, layer := &audit.Intent{Event: p.event, Actor: Actor(ctx)}, p.layer
	if p.server != nil {
		intent.Server, intent.ServerID, layer = p.server.Key, p.server.ID, cmp.Or(layer, p.server.Layer)
	}
	for _, known := range append(earlier, s) {
		place := placeOf(known, layer)
		intent.Agent, intent.Template = cmp.Or(place.Agent, intent.Agent), cmp.Or(place.Template, intent.Template)
	}
	if intent.Agent != "" {
		intent.AgentID = string(layer)
	}
	if p.details != nil {
		details, _ := json.Marshal(p.details, json.Deterministic(true)) // plain data always encodes
		details, _ = s.Values().JSON(details)
		intent.Arguments, intent.ArgumentsCut = gateway.CutArguments(details)
	}
	return intent
}

// A Place names a layer: that of an agent or of a template or, with neither, the global one.
type Place struct {
	Agent    string `json:"agent,omitzero" query:"agent" doc:"The agent whose layer is meant."`
	Template string `json:"template,omitzero" query:"template" doc:"The template whose layer is meant."`
}

func (p Place) layer(s *config.Snapshot) (config.Layer, error) {
	switch {
	case p.Agent != "" && p.Template != "":
		return "", config.Invalid("template", "give --agent or --template, not both")
	case p.Agent != "":
		agent, err := s.Agent(p.Agent)
		return cmp.Or(agent, new(config.Agent)).Layer(), err
	case p.Template != "":
		template, err := s.Template(p.Template)
		return cmp.Or(template, new(config.Template)).Layer(), err
	}
	return config.Global, nil
}

func placeOf(s *config.Snapshot, layer config.Layer) Place {
	if layer.Kind() == config.KindTemplate {
		return Place{Template: s.Owner(layer)}
	}
	return Place{Agent: s.Owner(layer)}
}

// String names the layer for a person.
func (p Place) String() string {
	switch {
	case p.Agent != "":
		return config.DescribeLayer(config.KindAgent, p.Agent)
	case p.Template != "":
		return config.DescribeLayer(config.KindTemplate, p.Template)
	}
	return config.DescribeLayer(config.KindGlobal, "")
}

// Option returns the command line's option for the layer, with a space before it, or "" for the global one.
func (p Place) Option() string {
	switch {
	case p.Agent != "":
		return " --agent " + ShellWord(p.Agent)
	case p.Template != "":
		return " --template " + ShellWord(p.Template)
	}
	return ""
}

var shellSafe = regexp.MustCompile(`^[\w@%+=:,./{}-]+$`)

// ShellWord returns text as a shell would take it for one word, for the commands that messages suggest.
func ShellWord(text string) string {
	if shellSafe.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Notes are what a save says besides its result: what else it did, and what to do next.
type Notes []string

func (n *Notes) add(format string, args ...any) { *n = append(*n, fmt.Sprintf(format, args...)) }
