package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/resource"
	"golang.org/x/net/http/httpguts"

	"patchbay/internal/buildinfo"
	"patchbay/internal/netguard"
)

const (
	otlpPrefix = "OTEL_EXPORTER_OTLP_"
	firstRetry = 250 * time.Millisecond
)

// A collector takes one signal over OTLP/HTTP. Its headers and its URL may hold a key, so no error repeats them.
type collector struct {
	client   *netguard.Client
	request  netguard.Request
	timeout  time.Duration
	resource *resource.Resource
	log      *slog.Logger
}

// findCollector reads the standard variables for "traces" or "logs". It returns nil if they name no endpoint.
func findCollector(signal string, log *slog.Logger) (*collector, error) {
	own := func(name string) string {
		return strings.TrimSpace(os.Getenv(otlpPrefix + strings.ToUpper(signal) + "_" + name))
	}
	setting := func(name string) string { return cmp.Or(own(name), strings.TrimSpace(os.Getenv(otlpPrefix+name))) }
	if setting("ENDPOINT") == "" {
		return nil, nil
	}
	u, err := url.Parse(setting("ENDPOINT"))
	milliseconds, notNumber := strconv.Atoi(cmp.Or(setting("TIMEOUT"), "10000"))
	switch {
	case !strings.HasPrefix(cmp.Or(setting("PROTOCOL"), "http/"), "http/"):
		return nil, errors.New(otlpPrefix + "PROTOCOL must be http/protobuf, which a collector takes on port 4318")
	case err != nil || u.Hostname() == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New(otlpPrefix + "ENDPOINT must be like http://localhost:4318, with any credential in " + otlpPrefix + "HEADERS")
	case notNumber != nil || milliseconds < 0:
		return nil, errors.New(otlpPrefix + "TIMEOUT must be a number of milliseconds")
	case setting("CLIENT_CERTIFICATE") != "":
		return nil, errors.New(otlpPrefix + "CLIENT_CERTIFICATE is not supported; send through a collector that holds it")
	case own("ENDPOINT") == "":
		u.Path = strings.TrimSuffix(u.Path, "/") + "/v1/" + signal
	}
	c := &collector{request: netguard.Request{Method: http.MethodPost, Target: u.RequestURI()}, timeout: cmp.Or(time.Duration(milliseconds)*time.Millisecond, time.Hour), log: log}
	for pair := range strings.FieldsFuncSeq(setting("HEADERS"), func(r rune) bool { return r == ',' }) {
		name, value, found := strings.Cut(pair, "=")
		if value, err = url.PathUnescape(strings.TrimSpace(value)); err != nil || !found ||
			!httpguts.ValidHeaderFieldName(strings.TrimSpace(name)) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, errors.New(otlpPrefix + "HEADERS must be like name=value,other=value")
		}
		c.request.Add(strings.TrimSpace(name), value)
	}
	c.request.Add("Content-Type", "application/x-protobuf")
	var authorities []byte
	if file := setting("CERTIFICATE"); file != "" {
		if authorities, err = os.ReadFile(file); err != nil {
			return nil, fmt.Errorf("%sCERTIFICATE: %w", otlpPrefix, err)
		}
	}
	if c.client, err = netguard.NewClient(u, true, string(authorities)); err != nil {
		return nil, err
	}
	logThrough(log)
	host, _ := os.Hostname() // with none, the attribute is left out
	c.resource, _ = resource.Merge(resource.NewSchemaless(
		attribute.String("service.name", "patchbay"), attribute.String("service.version", buildinfo.Version()), attribute.String("host.name", host),
	), resource.Environment()) // neither has a schema to conflict
	return c, nil
}

// A statusError is a collector's refusal.
type statusError int

// Error implements the error interface.
func (s statusError) Error() string { return fmt.Sprint("the collector answered HTTP ", int(s)) }

// isTransient reports whether OTLP has a client try again after a failure.
func isTransient(err error) bool {
	status, refused := errors.AsType[statusError](err)
	return err != nil && (!refused || slices.Contains([]statusError{429, 502, 503, 504}, status))
}

func (c *collector) post(ctx context.Context, records []message) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	request := c.request
	request.Body = encodeRequest(c.resource.Attributes(), records)
	response, err := c.client.Do(ctx, &request)
	if err != nil {
		return err
	}
	defer response.Close()
	if response.Status/100 != 2 {
		return statusError(response.Status)
	}
	if body, _ := io.ReadAll(io.LimitReader(response, 64<<10)); rejected(body) > 0 {
		c.log.Warn("the collector has dropped some records, and its own log may say why", "count", rejected(body))
	}
	return nil
}

// trouble logs the beginning and the end of a time in which something cannot be sent.
type trouble struct {
	log     *slog.Logger
	what    string
	failing bool
}

func (t *trouble) note(err error) {
	if err != nil && !t.failing {
		t.log.Warn("cannot send "+t.what, "error", err)
	} else if err == nil && t.failing {
		t.log.Info("can send " + t.what + " again")
	}
	t.failing = err != nil
}

// sleep reports whether the time has passed before ctx has ended.
func sleep(ctx context.Context, d time.Duration) bool {
	waiting, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	<-waiting.Done()
	return ctx.Err() == nil
}
