package cli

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
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/internal/api"
	"patchbay/internal/home"
	"patchbay/internal/sandbox"
)

// startPatience lets `patchbay serve &` and the next command follow each other in a script.
const startPatience = 1500 * time.Millisecond

// lenient reads all that the API passes on from servers and agents.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsontext.PreserveRawStrings(true))

// A client reaches the admin API.
type client struct {
	http        *http.Client
	base, token string
	absent      string // what to say if nothing answers
}

var connect = sync.OnceValues(func() (*client, error) {
	dir, err := home.Find()
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment}
	c := &client{token: strings.TrimSpace(os.Getenv(home.EnvAdminToken)), http: &http.Client{
		Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	remote, asAgent := os.Getenv(home.EnvURL) != "", os.Getenv(home.EnvToken) != ""
	switch {
	case c.token != "" && (remote || asAgent):
		c.base = dir.URL()
		c.absent = fmt.Sprintf("no gateway answers at %s; check %s", c.base, home.EnvURL)
		return c, home.CheckURL(c.base)
	case asAgent && sandbox.Inside():
		return nil, fmt.Errorf("%s is set, so this runs as an agent, and an agent administers nothing; give the command outside the run", home.EnvToken)
	case asAgent:
		return nil, fmt.Errorf("%s is set, so this runs as an agent, and an agent administers nothing; unset it to use the admin socket", home.EnvToken)
	case remote:
		return nil, fmt.Errorf("%s is set, so %s is needed too; unset it to use the local gateway's socket", home.EnvURL, home.EnvAdminToken)
	}
	c.base, c.token, transport.Proxy = "http://localhost", "", nil
	c.absent = fmt.Sprintf("no gateway is running on the data folder %s; start one with `patchbay serve`", dir)
	if sandbox.Inside() {
		c.absent = fmt.Sprintf("the data folder %s shows no gateway; %v", dir, sandbox.ErrConfined)
	}
	transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
			if conn, err := dir.Dial(ctx); errors.Is(err, fs.ErrPermission) && sandbox.Inside() {
				return nil, sandbox.ErrConfined
			} else if err == nil || errors.Is(err, fs.ErrPermission) || time.Since(began) > startPatience {
				return conn, err
			}
		}
	}
	return c, err
})

// A request is one call of the admin API.
type request struct {
	method, path string
	query        url.Values
	body         any
	ifMatch      string
	waiting      string // shown beside a spinner while it takes long
}

// open sends the request, and returns the body of a good reply. A refusal is an [*api.Problem].
func (r request) open(ctx context.Context) (io.ReadCloser, error) {
	c, err := connect()
	if err != nil {
		return nil, err
	}
	var body []byte
	if r.body != nil {
		if body, err = json.Marshal(r.body, jsontext.PreserveRawStrings(true), jsontext.AllowDuplicateNames(true)); err != nil {
			return nil, errors.New("a name, argument or value is not valid UTF-8")
		}
	}
	for name, values := range r.query {
		if values[0] == "" {
			delete(r.query, name)
		}
	}
	out, err := http.NewRequestWithContext(ctx, r.method, c.base+api.Path+r.path+"?"+r.query.Encode(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if c.token != "" {
		out.Header.Set("Authorization", "Bearer "+c.token)
	}
	if r.ifMatch != "" {
		out.Header.Set("If-Match", r.ifMatch)
	}
	defer spin(r.waiting)()
	response, err := c.http.Do(out)
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" && !errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New(c.absent)
	} else if failure, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return nil, home.Untrusted(c.base, failure.Err)
	} else if err != nil {
		return nil, fmt.Errorf("the gateway did not answer: %w", errors.Unwrap(err))
	}
	if response.StatusCode/100 == 2 {
		return response.Body, nil
	}
	defer response.Body.Close()
	problem := new(api.Problem)
	if json.UnmarshalRead(response.Body, problem, lenient) != nil || problem.Detail == "" {
		return nil, home.Unexpected(c.base, response)
	}
	return nil, problem
}

// fetch sends a request, and decodes its reply.
func fetch[T any](ctx context.Context, r request) (reply T, _ error) {
	body, err := r.open(ctx)
	if err != nil {
		return reply, err
	}
	defer body.Close()
	return reply, json.UnmarshalRead(body, &reply, lenient)
}

// show sends a request, and prints its reply: as JSON, or for a person with describe.
func show[T any](ctx context.Context, a *app, r request, describe func(T)) error {
	reply, err := fetch[T](ctx, r)
	if err != nil {
		return err
	}
	return output(a, reply, describe)
}

func output[T any](a *app, value T, describe func(T)) error {
	if a.json {
		return printJSON(value)
	}
	describe(value)
	return nil
}

// segment escapes a name for a path. One that a path cannot hold is made a name that nothing has.
func segment(name string) string {
	if name == "" || name == "." || name == ".." {
		name += " "
	}
	return "/" + url.PathEscape(name)
}
