package trust

import (
	"crypto/ed25519"
	"encoding/json"
	"encoding/pem"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"patchbay/internal/config"
)

// A rig has a token that lasts a year, which has been verified once.
type rig struct {
	*Verifier
	snapshot *config.Snapshot
	token    string
	answer   atomic.Pointer[http.HandlerFunc] // in place of the keys
}

func newRig(t *testing.T) *rig {
	r := &rig{Verifier: &Verifier{AllowPrivate: true, Log: slog.New(slog.DiscardHandler)}}
	public, private, _ := ed25519.GenerateKey(nil)
	issuer := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if answer := r.answer.Load(); answer != nil && request.URL.Path == "/keys" {
			(*answer)(w, request)
			return
		}
		own := "https://" + request.Host
		_ = json.NewEncoder(w).Encode(map[string]any{"issuer": own, "jwks_uri": own + "/keys", "keys": []jose.JSONWebKey{{Key: public}}})
	}))
	t.Cleanup(issuer.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})
	r.snapshot = new(config.Snapshot).Apply(&config.Change{Agents: []*config.Agent{
		{ID: "agt_1", Name: "ci", Trusts: []config.Trust{{Issuer: issuer.URL, Audience: "a", Subject: "job", CA: string(ca)}}},
	}})
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: private}, nil)
	if err == nil {
		r.token, err = jwt.Signed(signer).Claims(jwt.Claims{
			Issuer: issuer.URL, Audience: []string{"a"}, Subject: "job", Expiry: jwt.NewNumericDate(time.Now().AddDate(1, 0, 0)),
		}).Serialize()
	}
	if err = errors.Join(err, r.verify()); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *rig) verify() error {
	_, err := r.Verify(r.snapshot, r.token, "hash")
	return err
}

// age makes what is remembered that much older.
func (r *rig) age(by time.Duration) {
	known := r.verified["hash"]
	known.at, known.by.tried = known.at.Add(-by), known.by.tried.Add(-by)
	keys := known.by.keys.Load()
	keys.fetched, r.verified["hash"] = keys.fetched.Add(-by), known
}

func TestAKnownTokenEndsWithItsKey(t *testing.T) {
	r := newRig(t)
	r.answer.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(`{"keys":[]}`)) })))
	r.age(keysFresh + verifiedLife)
	if err := r.verify(); err == nil || !strings.Contains(err.Error(), errSignature.Error()) {
		t.Errorf("a token of a withdrawn key: %v", err)
	}
}

func TestNoTokenWaitsForAnIssuerThatIsDown(t *testing.T) {
	r := newRig(t)
	r.answer.Store(new(http.HandlerFunc(http.NotFoundHandler().ServeHTTP)))
	r.age(keysFresh + verifiedLife)
	if err := r.verify(); err != nil {
		t.Fatal(err)
	}
	asked := make(chan bool)
	r.answer.Store(new(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		select {
		case asked <- true:
		case <-request.Context().Done():
			close(asked)
		}
	})))
	r.age(2 * verifiedLife)
	if err := r.verify(); err != nil {
		t.Fatal(err)
	}
	if !<-asked {
		t.Error("the token has waited until the fetch was given up")
	}
}
