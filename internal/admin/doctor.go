package admin

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"patchbay/internal/buildinfo"
	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/sandbox"
	"patchbay/internal/upstream"
)

// doctorPatience is short of the time that a first start gets: a saved server has been downloaded already.
const doctorPatience = 30 * time.Second

// A Checkup is the health of the gateway and its servers.
type Checkup struct {
	OK           bool        `json:"ok"`
	Version      string      `json:"version"`
	Recording    bool        `json:"recording" doc:"The last record could be written."`
	JournalBytes int64       `json:"journalBytes"`
	StoredBytes  int64       `json:"storedBytes,omitzero" doc:"Of audit records in the database, before its compression."`
	Replicas     int         `json:"replicas,omitzero" doc:"How many run on the same PostgreSQL database."`
	Database     string      `json:"database,omitzero" doc:"What is wrong with it, if anything is."`
	Confinement  Confinement `json:"confinement"`
	Servers      []Diagnosis `json:"servers"`
}

// A Confinement is what this machine gives a command by default.
type Confinement struct {
	sandbox.Support
	Summary         string   `json:"summary"`
	Gaps            []string `json:"gaps,omitempty"`
	AppArmorProfile string   `json:"apparmorProfile,omitzero" doc:"Allows user namespaces, if it is AppArmor that denies them."`
}

func (a *Admin) confinement() Confinement {
	confiner := a.Gateway.Pool().Confiner()
	effect := confiner.Effect(sandbox.Policy{})
	c := Confinement{Support: confiner.Support, Summary: effect.Summary, Gaps: effect.Gaps}
	if c.Denied != "" {
		c.AppArmorProfile = sandbox.AppArmorProfile()
	}
	return c
}

// A Diagnosis is the outcome of reaching one server anew.
type Diagnosis struct {
	ID  string `json:"id"`
	Key string `json:"key"`
	Place
	OK        bool           `json:"ok"`
	Step      upstream.Step  `json:"step,omitzero" enum:"command,confinement,DNS,connection,TLS,credentials,handshake,listing" doc:"The one that fails."`
	Cause     string         `json:"cause,omitzero"`
	Evidence  string         `json:"evidence,omitzero" doc:"What the server wrote or sent, scrubbed."`
	Cure      string         `json:"cure,omitzero"`
	Tools     int            `json:"tools"`
	Revisions []mcp.Revision `json:"revisions"`
	Notes     Notes          `json:"notes,omitempty"`

	Confinement *sandbox.Effect `json:"confinement,omitzero"`
}

// Doctor tries the servers that a reference names, and saves nothing. With no key that is every enabled
// one, and with no place those of every layer.
func (a *Admin) Doctor(ctx context.Context, ref Ref) (Checkup, error) {
	s := a.Gateway.Snapshot()
	layer, err := ref.layer(s)
	if err != nil {
		return Checkup{}, err
	}
	servers := slices.Collect(s.AllServers())
	if layer != config.Global {
		servers = nil
		for _, offer := range s.LayerView(layer).Offers {
			servers = append(servers, offer.Server)
		}
	}
	servers = slices.DeleteFunc(servers, func(server *config.Server) bool {
		if ref.Key == "" {
			return !server.Enabled || server.IsBuiltin()
		}
		return ref.Key != server.Key && ref.Key != server.ID || server.IsMask() || server.IsBuiltin()
	})
	if ref.Key != "" && len(servers) == 0 {
		return Checkup{}, missingServer(s, layer, ref.Key)
	}
	report := Checkup{Version: buildinfo.Version(), Recording: a.Journal.Writable(), Confinement: a.confinement(), Servers: make([]Diagnosis, len(servers))}
	a.checkStore(ctx, &report)
	var probes errgroup.Group
	probes.SetLimit(probesAtOnce)
	for i, server := range servers {
		probes.Go(func() error {
			report.Servers[i] = a.diagnose(ctx, s, server)
			return ctx.Err()
		})
	}
	err = probes.Wait()
	slices.SortFunc(report.Servers, func(a, b Diagnosis) int { return cmp.Or(comparePlaces(a.Place, b.Place), cmp.Compare(a.Key, b.Key)) })
	report.OK = report.Recording && report.Database == "" && !slices.ContainsFunc(report.Servers, func(d Diagnosis) bool { return !d.OK })
	return report, err
}

func (a *Admin) diagnose(ctx context.Context, s *config.Snapshot, server *config.Server) Diagnosis {
	bounded, cancel := context.WithTimeout(ctx, doctorPatience)
	defer cancel()
	d := Diagnosis{ID: server.ID, Key: server.Key, Place: placeOf(s, server.Layer), Confinement: a.Gateway.Pool().Confinement(server)}
	catalog, failure := a.Gateway.Pool().Probe(bounded, server)
	// It says nothing of a definition that was edited meanwhile.
	if now := a.Gateway.Snapshot().ServerByID(server.ID); ctx.Err() == nil && s.Catalog(server.ID).Exists() && now != nil && now.SameProcess(server) {
		a.Gateway.Pool().Report(server.ID, failure)
	}
	if failure != nil {
		d.Step, d.Cause, d.Evidence, d.Cure = failure.Step, s.Values().Text(failure.Cause), s.Values().Text(failure.Evidence), cure(server, failure)
		return d
	}
	d.OK, d.Tools, d.Revisions, d.Notes = true, len(catalog.All(mcp.Tools)), revisions(catalog), catalogNotes(catalog)
	if !catalog.Same(s.Catalog(server.ID), mcp.Tools) {
		d.Notes.add("Its tools differ from the stored ones; `patchbay server sync %s%s` stores them.", server.Key, d.Option())
	}
	return d
}

// cure returns what most often mends a failure.
func cure(server *config.Server, failure *upstream.Failure) string {
	switch step := failure.Step; {
	case failure.Refused:
		return "If the address is private and you trust it, give --allow-private."
	case step == upstream.StepCommand && strings.Contains(failure.Cause, "working folder"):
		return "Make the folder again, or give another with --dir."
	case step == upstream.StepCommand && strings.Contains(failure.Cause, "cannot be started"):
		return "Check that the file is executable, and that any interpreter it names is installed."
	case step == upstream.StepCommand:
		return "Install the command, or give its full path after --."
	case step == upstream.StepConfinement:
		return "Mend the cause, or ask for less with --sandbox=false or --no-network=false."
	case server.NoNetwork && strings.Contains(failure.Evidence, "ENOTCACHED"):
		return "It cannot download itself with no network. Save it once without --no-network, and then run `patchbay server edit " + server.Key + " --no-network`."
	case server.Sandbox && step == upstream.StepHandshake:
		return "If it was denied a file that it needs, give that folder with --read or --write."
	case step == upstream.StepDNS:
		return "Check the host name in --url, and that this machine can resolve it."
	case strings.Contains(failure.Cause, "another origin"):
		return "If you trust the other origin, give its URL with --url. Otherwise the server may want a credential, or be set up with the wrong address."
	case step == upstream.StepConnection:
		return "Check the host and port in --url, that the server is running, and any HTTPS_PROXY of the gateway."
	case step == upstream.StepTLS && strings.Contains(failure.Cause, "unknown authority"):
		return "If a private authority signed its certificate, trust that with --ca-file."
	case step == upstream.StepTLS:
		return "Check that the server speaks https on that port, with a current certificate for that name."
	case failure.SignIn:
		return ""
	case offersOAuth(server, failure.Evidence):
		return "It offers OAuth, with which `patchbay server login` signs in."
	case server.OAuth.On() && strings.Contains(failure.Cause, "token"):
		return "`patchbay oauth debug URL` shows each step of getting a token."
	case step == upstream.StepCredentials:
		return "Give a current credential with --bearer or --header."
	case failure.Status == http.StatusTooManyRequests:
		return "The server limits how often it is asked; try again later."
	case failure.Status >= http.StatusInternalServerError && failure.Status != http.StatusNotImplemented:
		return "The fault is in the server, or in a proxy before it; look at its logs, or try again later."
	case strings.HasPrefix(server.URL, "http:") && strings.Contains(strings.ToLower(failure.Evidence), "https"):
		return "The port may expect TLS; try https:// in --url."
	case step == upstream.StepHandshake && server.Protocol != config.ProtocolAuto:
		return "The server may not speak what --protocol names; --protocol auto finds what it does."
	case step == upstream.StepListing:
		return "The server answers but cannot list its tools, which often means that a credential or setting is missing or wrong."
	case server.URL != "":
		return "Check that --url is the MCP endpoint, which often ends in /mcp or /sse."
	}
	return "Check that the command speaks MCP on stdio, and has the arguments and --env values that it needs."
}
