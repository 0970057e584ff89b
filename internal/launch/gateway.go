package launch

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/internal/api"
	"patchbay/internal/home"
	"patchbay/internal/secret"
)

const answerTimeout = 30 * time.Second

// A Gateway is where runs begin, and with what right.
type Gateway struct {
	Home       home.Dir     // "" if there is no place for one
	Remote     bool         // the environment names its URL
	Token      secret.Value // an agent's; with it, no admin's right is used
	AdminToken secret.Value
	TokenFile  string // from which Token is read anew for each announcement, since a pod's is renewed there; or ""
}

// FindGateway returns the gateway that the environment names.
func FindGateway() Gateway {
	dir, _ := home.Find() // an agent's token and a URL need none
	value := func(name string) secret.Value { return secret.New(strings.TrimSpace(os.Getenv(name))) }
	return Gateway{Home: dir, Remote: os.Getenv(home.EnvURL) != "", Token: value(home.EnvToken), AdminToken: value(home.EnvAdminToken)}
}

// startable is false for a token and a new data folder, whose gateway could not know that token.
func (g Gateway) startable() bool {
	return !g.Remote && g.Home != "" && (g.Token.Reveal() == "" || g.Home.Used())
}

// Ensure starts the gateway if it is the local one and is not running.
func (g Gateway) Ensure(ctx context.Context) error {
	if !g.startable() {
		return nil
	}
	return g.Home.Ensure(ctx)
}

// An absentError says that no gateway takes runs now.
type absentError struct{ error }

// begin asks for a run, which lasts until the body is closed. A refusal is an [*api.Problem].
func (g Gateway) begin(ctx context.Context, run api.RunRequest) (info api.RunInfo, _ io.ReadCloser, _ error) {
	base, path, token := g.Home.URL(), api.Path+"/agents/"+url.PathEscape(run.Agent)+"/runs", g.AdminToken
	transport := newTransport()
	switch {
	case g.Token.Reveal() != "":
		path, token = api.AgentPrefix+"/runs", g.Token
		if text, err := os.ReadFile(g.TokenFile); err == nil && len(bytes.TrimSpace(text)) > 0 {
			token = secret.New(string(bytes.TrimSpace(text)))
		}
	case g.Remote && token.Reveal() == "":
		return info, nil, fmt.Errorf("%s is set, so an agent's token is needed in %s; unset it to use the local gateway", home.EnvURL, home.EnvToken)
	case strings.Trim(run.Agent, ".") == "":
		return info, nil, fmt.Errorf("there is no agent %q", run.Agent)
	case g.Home == "" && !g.Remote:
		return info, nil, fmt.Errorf("there is no place for the data folder; set %s", home.EnvHome)
	case !g.Remote:
		base, token, transport.Proxy = "http://localhost", secret.Value{}, nil
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return g.Home.Dial(ctx) }
	}
	if err := home.CheckURL(base); err != nil {
		return info, nil, err
	}
	body, _ := json.Marshal(run, jsontext.AllowInvalidUTF8(true)) // texts always marshal
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, base+path, bytes.NewReader(body))
	if err != nil {
		return info, nil, err
	}
	if token.Reveal() != "" {
		request.Header.Set("Authorization", "Bearer "+token.Reveal())
	}
	response, err := transport.RoundTrip(request)
	if errors.Is(err, fs.ErrPermission) {
		return info, nil, err
	} else if failure, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return info, nil, home.Untrusted(base, failure.Err)
	} else if err != nil {
		return info, nil, absentError{fmt.Errorf("no gateway answers at %s; start one with `patchbay serve`, or set %s (%w)", g.Home.URL(), home.EnvURL, err)}
	}
	if response.StatusCode == http.StatusOK && json.UnmarshalDecode(jsontext.NewDecoder(response.Body), &info) == nil && info.ID != "" {
		return info, response.Body, nil
	}
	defer response.Body.Close()
	problem := new(api.Problem)
	if response.StatusCode == http.StatusOK || json.UnmarshalRead(response.Body, problem) != nil || problem.Detail == "" {
		return info, nil, home.Unexpected(base, response)
	} else if problem.Status == http.StatusServiceUnavailable {
		return info, nil, absentError{problem}
	}
	return info, nil, problem
}

// finish ends the run that has this token. If it fails, closing the run's response has the same effect a moment later.
func (g Gateway) finish(ctx context.Context, token secret.Value) {
	request, err := http.NewRequestWithContext(ctx, http.MethodDelete, g.Home.URL()+api.AgentPrefix+"/runs/current", nil)
	if err != nil {
		return
	}
	request.Header.Set("Authorization", "Bearer "+token.Reveal())
	if response, err := newTransport().RoundTrip(request); err == nil {
		_ = response.Body.Close()
	}
}

func newTransport() *http.Transport {
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: answerTimeout}).DialContext,
		TLSHandshakeTimeout: answerTimeout, ResponseHeaderTimeout: answerTimeout, DisableKeepAlives: true, DisableCompression: true,
	}
}
