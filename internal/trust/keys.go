package trust

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/internal/netguard"
)

const (
	// fetchInterval is the least time between two fetches from an issuer, whatever tokens arrive.
	fetchInterval = 5 * time.Second
	fetchTimeout  = 10 * time.Second
	// keysFresh is how long a key that the issuer has withdrawn can admit new tokens, and keysLife how long while it is down.
	keysFresh = 10 * time.Minute
	keysLife  = 24 * time.Hour
	maxReply  = 256 << 10
	maxKeys   = 100
)

// A source is an issuer with the way in which it may be reached. Trusts that differ in that share no keys.
type source struct {
	issuer, ca   string
	allowPrivate bool
}

// A keyring holds the keys of one source. It is not oidc.RemoteKeySet, which fetches for every unknown key and never drops one.
type keyring struct {
	source
	log  *slog.Logger
	keys atomic.Pointer[keySet]
	down atomic.Int64 // the Unix time of the last fetch, if that has failed

	mu      sync.Mutex // held while fetching
	tried   time.Time
	failure error
}

type keySet struct {
	keys    []jose.JSONWebKey
	fetched time.Time
}

// Only signatures with a public key: never none, and never a secret that the keys could be mistaken for.
var algorithms = []string{oidc.RS256, oidc.RS384, oidc.RS512, oidc.ES256, oidc.ES384, oidc.ES512, oidc.PS256, oidc.PS384, oidc.PS512, oidc.EdDSA}

var errSignature = errors.New("none of the issuer's keys has signed it")

// VerifySignature implements [oidc.KeySet].
func (k *keyring) VerifySignature(_ context.Context, text string) ([]byte, error) {
	signed, err := parse(text)
	if err != nil {
		return nil, err
	}
	if payload, ok := k.keys.Load().verify(signed, keysFresh); ok {
		return payload, nil
	}
	// An issuer that hangs must not hold up every call.
	if time.Since(time.Unix(k.down.Load(), 0)) < keysFresh {
		if payload, ok := k.keys.Load().verify(signed, keysLife); ok {
			if k.mu.TryLock() {
				go func() {
					defer k.mu.Unlock()
					k.refresh()
				}()
			}
			return payload, nil
		}
	}
	k.mu.Lock()
	k.refresh()
	failure := k.failure
	k.mu.Unlock()
	if payload, ok := k.keys.Load().verify(signed, keysLife); ok {
		return payload, nil
	}
	return nil, cmp.Or(failure, errSignature)
}

func (s *keySet) verify(signed *jose.JSONWebSignature, maxAge time.Duration) ([]byte, bool) {
	if s == nil || time.Since(s.fetched) > maxAge {
		return nil, false
	}
	for _, key := range s.keys {
		if id := signed.Signatures[0].Header.KeyID; id == "" || id == key.KeyID {
			if payload, err := signed.Verify(&key); err == nil {
				return payload, true
			}
		}
	}
	return nil, false
}

// refresh fetches the keys, unless that has just been tried. The lock is held.
func (k *keyring) refresh() {
	if time.Since(k.tried) < fetchInterval {
		return
	}
	keys, err := k.fetch(context.Background())
	if k.tried, k.failure = time.Now(), nil; err != nil {
		k.failure = errUnreachable // the cause may name private addresses, so it is for the log
		k.down.Store(k.tried.Unix())
		k.log.Warn("cannot fetch the keys of a trusted issuer", "issuer", k.issuer, "error", err)
		return
	}
	k.keys.Store(keys)
	k.down.Store(0)
}

var errUnreachable = errors.New("the issuer's keys cannot be fetched, and the gateway's log says why")

func (s source) fetch(ctx context.Context) (*keySet, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	var metadata struct {
		Issuer string `json:"issuer"`
		Keys   string `json:"jwks_uri"`
	}
	if err := s.get(ctx, strings.TrimSuffix(s.issuer, "/")+"/.well-known/openid-configuration", &metadata); err != nil {
		return nil, err
	} else if metadata.Issuer != s.issuer {
		return nil, fmt.Errorf("it calls itself %.200q, which --issuer must match exactly", metadata.Issuer)
	}
	var published struct {
		Keys []jsontext.Value `json:"keys"`
	}
	if err := s.get(ctx, metadata.Keys, &published); err != nil {
		return nil, err
	}
	set := &keySet{fetched: time.Now()}
	for _, text := range published.Keys {
		// One of an unknown kind does not spoil the others.
		if key := new(jose.JSONWebKey); key.UnmarshalJSON(text) == nil && key.IsPublic() && key.Use != "enc" && len(set.keys) < maxKeys {
			set.keys = append(set.keys, *key)
		}
	}
	return set, nil
}

func (s source) get(ctx context.Context, address string, into any) error {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" {
		return fmt.Errorf("its jwks_uri %.200q is not an https URL", address)
	}
	client, err := netguard.NewClient(u, s.allowPrivate, s.ca)
	if err != nil {
		return err
	}
	defer client.Close()
	accept := netguard.Header{Name: "Accept", Value: "application/json, application/jwk-set+json"}
	response, err := client.Do(ctx, &netguard.Request{Method: http.MethodGet, Target: u.RequestURI(), Headers: []netguard.Header{accept}})
	if _, inTLS := errors.AsType[*netguard.TLSError](err); inTLS {
		return fmt.Errorf("%w; if it has an authority of its own, give that with --ca-file", err)
	} else if err != nil {
		return err
	}
	defer response.Close()
	switch {
	case response.Status == http.StatusUnauthorized || response.Status == http.StatusForbidden:
		return fmt.Errorf("%.200s answered HTTP %d; it must need no credential, which on Kubernetes takes a binding of the role "+
			"system:service-account-issuer-discovery to the group system:unauthenticated", u, response.Status)
	case response.Status != http.StatusOK:
		return fmt.Errorf("%.200s answered HTTP %d", u, response.Status)
	case json.UnmarshalRead(io.LimitReader(response, maxReply), into) != nil:
		return fmt.Errorf("%.200s is not the JSON of an OIDC issuer, or is past the limit of %d KiB", u, maxReply>>10)
	}
	return nil
}
