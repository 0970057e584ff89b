package config

import (
	"fmt"
	"testing"

	"patchbay/internal/secret"
)

func TestEveryCurrentValueIsScrubbedAsAFleetGrows(t *testing.T) {
	s, current := new(Snapshot), map[string]string{}
	put := func(id, value string, variable Variable) {
		variable.Value, current[id] = secret.New(value), value
		s = s.Apply(&Change{Servers: []*Server{{ID: id, Key: id, Variables: [VariableKinds]Variables{Env: {"A": variable}}}}})
	}
	for n := range 3 * fewServers {
		put(fmt.Sprint("s", n%(2*fewServers)), fmt.Sprintf("value-%04d-x", n), Variable{})
		for _, value := range current {
			if got := s.Secrets().Text("<"+value+">") + s.Values().Text(value); got != "<[redacted]>[redacted]" {
				t.Fatalf("after %d changes, %s is scrubbed to %s", n, value, got)
			}
		}
	}
	put("s0", current["s0"], Variable{Setting: true, Overruled: true})
	if value := current["s0"]; s.Secrets().Text(value) != value || s.Values().Text(value) == value {
		t.Error("a value that became a setting is still treated as a secret")
	}
}

func TestOwnSecretsOutliveAReload(t *testing.T) {
	const own = "q7Vn2xT9mW4zR8bL"
	s := new(Snapshot).Apply(&Change{OwnSecrets: []secret.Value{secret.New(own)}})
	server := &Server{ID: "a", Key: "a", Variables: [VariableKinds]Variables{Env: {"A": {Value: secret.New("K3cY6hJ5p0Dd")}}}}
	for _, change := range []*Change{{}, {Servers: []*Server{server}}, {Everything: true}, {Everything: true, Servers: []*Server{server}}} {
		if s = s.Apply(change); s.Secrets().Text(own) != secret.Redacted || s.Values().Text(own) != secret.Redacted {
			t.Errorf("it shows after %+v", change)
		}
	}
}
