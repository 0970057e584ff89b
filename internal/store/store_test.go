package store

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	pg "patchbay/e2e/postgres"
	"patchbay/internal/audit"
	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/secret"
)

const marker = "x7Kq92LmPz41"

var (
	master = secret.NewKey()
	then   = time.Date(2026, 1, 2, 3, 4, 5, 6000, time.UTC)
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func with(keys ...secret.Key) MasterKey {
	return func(bool) ([]secret.Key, error) { return keys, nil }
}

func open(t *testing.T, location string) *Store {
	s := must(Open(t.Context(), location, with(master)))
	t.Cleanup(func() { check(s.Close()) })
	return s
}

func server(id string, layer config.Layer) *config.Server {
	s := &config.Server{ID: id, Layer: layer, Key: "files", Name: "Zoë's files", Enabled: true, Version: 3, Target: config.Target{
		Command: "npx", Args: []string{"", "{{A}}"}, Dir: "/data", Path: "/bin", PassEnv: []string{"TZ"}, Protocol: "legacy", AllowRoots: true,
	}}
	for kind := range config.VariableKinds {
		s.Variables[kind] = config.Variables{
			"A": {Value: secret.New(marker + id + kind.String())}, "B": {Value: secret.New("production"), Setting: true, Overruled: true},
		}
	}
	return s
}

// populated returns a store with one of everything, and the change that filled it.
func populated(t *testing.T, location string) (*Store, *config.Change) {
	token, _ := config.NewToken("dev", "laptop", then, then.Add(time.Hour))
	definition := mcp.Raw("{\"name\":\"a\",\"n\":9007199254740993,\"n\":1.0,\"text\":\"\\u00e9<\xff\"}")
	change := &config.Change{
		Agents: []*config.Agent{{ID: "dev", Name: "007", Created: then}, {
			ID: "ci", Name: "CI", Created: then, TemplateID: "tpl_a", Instructions: "Be \"brief\"", ProjectDirs: []string{"/src"}, Paused: true,
			Origins: []config.Origin{{URL: "https://example.com", AllowPrivate: true}}, Trusts: []config.Trust{{Issuer: "https://example.com", Audience: "a", Subject: "s"}},
		}},
		Templates:   []*config.Template{{ID: "tpl_a", Name: "Reader", Description: "Reads", Instructions: "Read", Created: then}},
		AdminTokens: []*config.AdminToken{{Token: config.Token{ID: "adm", Name: "ops", Hash: "\x00\xff", Created: then}, ReadOnly: true}},
		Flows:       []*config.Flow{{Name: "f", Definition: mcp.EmptyObject, Source: "steps: []\r\n"}, {Name: "g", InputSchema: mcp.EmptyObject, Definition: mcp.EmptyObject}},
		Rules:       []*config.Rule{must(config.NewRule("dev", config.Terms{Server: "files", Tools: []string{"a"}, When: `args.a == "b"`, Rate: "3/m"}))},
		Webhook:     &config.Webhook{URL: secret.New("https://example.com/" + marker), Secret: secret.New(marker), AllowPrivate: true},
		Paused:      new(true),
		Tokens:      []*config.Token{token},
		Servers:     []*config.Server{server("one", config.Global), server("two", "dev")},
		Catalogs: map[string]*config.Catalog{"one": config.NewCatalog("files", config.Listing{
			Listed: then, SSE: true, Legacy: &config.Greeting{Revision: mcp.Legacy, Capabilities: mcp.EmptyObject, Instructions: "Hello"},
			Items: map[string][]mcp.Raw{"tools": {definition}}, Failures: map[string]string{"prompts": "no"}, Conditional: []string{"a"},
		})},
		Grants: []*config.Grant{
			{Layer: config.Global, ServerID: "one", Tools: map[string][]string{"a": {"p", "q"}}},
			{Layer: "dev", ServerID: "one", Prompts: true, Tools: map[string][]string{"b": {"p"}}},
			{Layer: "dev", ServerID: "two", All: true},
			{Layer: "ci", ServerID: "one", Resources: true},
		},
		Definitions: map[string]mcp.Raw{"p": definition},
	}
	change.Servers[1].Login = &config.Login{LoginTerms: config.LoginTerms{ID: "login", Issued: then}, Access: secret.New(marker + "access")}
	s := open(t, location)
	check(s.Save(t.Context(), change))
	return s, change
}

// wantLoaded compares all that can be read of two snapshots: the stored one, and want.
func wantLoaded(t *testing.T, s *Store, want *config.Snapshot) {
	t.Helper()
	contents := func(s *config.Snapshot) map[string]any {
		all := map[string]any{"": []any{s.Templates(), s.AdminTokens(), s.Flows(), s.Webhook(), s.Paused()}}
		for _, agent := range s.Agents() {
			all[agent.ID] = []any{agent, s.Tokens(agent), s.Rules(agent.Layer())}
		}
		for server := range s.AllServers() {
			all[server.ID] = []any{server, s.Catalog(server.ID).Listing, s.Grant(config.Global, server.ID), s.Grant("dev", server.ID), s.Grant("ci", server.ID)}
		}
		return all
	}
	if diff := cmp.Diff(contents(want), contents(must(s.Load(t.Context()))),
		cmpopts.EquateEmpty(), cmpopts.IgnoreUnexported(config.Server{}), cmpopts.IgnoreFields(config.Rule{}, "Condition"), cmp.Transformer("Reveal", secret.Value.Reveal)); diff != "" {
		t.Error(diff)
	}
}

// edits returns changes that follow the first, and touch each kind of thing.
func edits(first *config.Change) []*config.Change {
	revoked, edited := *first.Tokens[0], server("one", config.Global)
	revoked.Revoked, edited.Name, edited.Enabled, edited.Variables[config.Env] = then, "Renamed", false, nil
	edited.Target = config.Target{URL: "https://example.com", AllowPrivate: true, CA: "pem"}
	return []*config.Change{
		{Agents: []*config.Agent{{ID: "ci", Name: "Build", Created: then}}, Tokens: []*config.Token{&revoked}, Servers: []*config.Server{edited}},
		{Grants: []*config.Grant{{Layer: "ci", ServerID: "one"}, {Layer: config.Global, ServerID: "one", All: true}}},
		{Paused: new(false), Webhook: new(config.Webhook), RemovedRules: first.Rules, RemovedFlows: first.Flows[:1], RemovedTemplates: first.Templates},
		{RemovedAgents: first.Agents[:1], Agents: []*config.Agent{{ID: "new", Name: "007", Created: then}}},
		{RemovedServers: []*config.Server{edited}, Servers: []*config.Server{server("three", config.Global)}},
	}
}

func TestStoreLoadsWhatTheSnapshotApplied(t *testing.T) {
	pg.EachEngine(t, func(t *testing.T, location string) {
		s, first := populated(t, location)
		check(s.Close())
		s = open(t, location)
		want := new(config.Snapshot).Apply(first)
		wantLoaded(t, s, want)
		for _, change := range edits(first) {
			check(s.Save(t.Context(), change))
			want = want.Apply(change)
			wantLoaded(t, s, want)
		}
	})
}

func TestFailedSaveChangesNothing(t *testing.T) {
	pg.EachEngine(t, func(t *testing.T, location string) {
		s, first := populated(t, location)
		change := &config.Change{RemovedAgents: first.Agents, Servers: []*config.Server{server("three", config.Global)}}
		if err := s.Save(t.Context(), change); err == nil {
			t.Error("two servers share a key")
		}
		check(s.Save(t.Context(), new(config.Change)))
		wantLoaded(t, s, new(config.Snapshot).Apply(first))
	})
}

func TestRefusedStoreIsLeftAsItWas(t *testing.T) {
	noKey := errors.New("no key")
	for says, c := range map[string]struct {
		statement string
		key       secret.Key
		err       error
	}{
		ErrWrongKey.Error(): {key: secret.NewKey()},
		noKey.Error():       {err: noKey},
		"newer Patchbay":    {key: master, statement: `INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, TRUE)`},
	} {
		t.Run(says, func(t *testing.T) {
			pg.EachEngine(t, func(t *testing.T, location string) {
				s, _ := populated(t, location)
				if c.statement != "" {
					must(s.db.Exec(c.statement))
				}
				check(s.Close())
				before, _ := os.ReadFile(location)
				_, err := Open(t.Context(), location, func(isNew bool) ([]secret.Key, error) {
					if isNew {
						t.Error("the store is taken for a new one")
					}
					return []secret.Key{c.key}, c.err
				})
				if after, _ := os.ReadFile(location); err == nil || !strings.Contains(err.Error(), says) || !bytes.Equal(before, after) {
					t.Errorf("%v, or the file has changed", err)
				}
			})
		})
	}
}

func TestForeignFileIsRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	text := bytes.Repeat([]byte("not a database\n"), 100)
	check(os.WriteFile("db", text, 0o600))
	_, err := Open(t.Context(), "db", with(master))
	if err == nil || !strings.Contains(err.Error(), "not a database") || !bytes.Equal(text, must(os.ReadFile("db"))) {
		t.Errorf("%v, or the file changed", err)
	}
}

func TestMovedValueIsRefused(t *testing.T) {
	for _, from := range []string{`'two', 'env', 'A'`, `'one', 'headers', 'A'`, `'one', 'env', 'B'`} {
		t.Run(from, func(t *testing.T) {
			pg.EachEngine(t, func(t *testing.T, location string) {
				s, _ := populated(t, location)
				must(s.db.Exec(`UPDATE variables SET sealed = (SELECT sealed FROM variables WHERE (server_id, kind, name) = (` + from + `))
				WHERE (server_id, kind, name) = ('one', 'env', 'A')`))
				if _, err := s.Load(t.Context()); err == nil || !strings.Contains(err.Error(), "value of A in server files") {
					t.Errorf("Load: %v", err)
				}
			})
		})
	}
}

func TestFilesArePrivateAndHoldNoSecret(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	s, _ := populated(t, path)
	hidden := []string{marker, "production"}
	for _, key := range []secret.Key{master, s.Keys.values, s.Keys.Audit, s.Keys.Handles} {
		encoded := key.Encode().Reveal()
		hidden = append(hidden, encoded, string(must(base64.StdEncoding.DecodeString(encoded))))
	}
	var all []byte
	for _, entry := range must(os.ReadDir(filepath.Dir(path))) {
		all = append(all, must(os.ReadFile(filepath.Join(filepath.Dir(path), entry.Name())))...)
		if mode := must(entry.Info()).Mode(); mode != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %v", entry.Name(), mode)
		}
	}
	has := func(text string) bool { return bytes.Contains(all, []byte(text)) }
	if at := slices.IndexFunc(hidden, has); at >= 0 || !has("Zoë's files") {
		t.Errorf("secret %d is in the files, or the name is not", at)
	}
}

func TestBlocksAreWalkedOnceEitherWay(t *testing.T) { pg.EachEngine(t, walkBlocks) }

func walkBlocks(t *testing.T, location string) {
	s := open(t, location)
	chain := must(s.Claim(t.Context(), "c")).Name
	const count, size, forgotten = 96, 10, 5
	var blocks []*audit.Block
	for i := range int64(count) {
		at := then.Add(time.Duration(i) * time.Second)
		blocks = append(blocks, &audit.Block{Start: i * size, End: (i + 1) * size, Data: []byte{}, Earliest: at, Latest: at, Kinds: map[audit.Kind]struct{}{
			{Agent: fmt.Sprint(i % 2), Tool: "a"}: {}, {Agent: fmt.Sprint(i % 2), Tool: "b"}: {},
		}})
	}
	check(s.Advance(t.Context(), chain, blocks, audit.Checkpoint{}))
	check(s.Forget(t.Context(), chain, forgotten*size, ""))
	for _, c := range []struct {
		filter            audit.Filter
		first, last, step int64
	}{
		{audit.Filter{}, forgotten, count - 1, 1},
		{audit.Filter{Kind: audit.Kind{Agent: "1"}}, forgotten, count - 1, 2},
		{audit.Filter{Kind: audit.Kind{Agent: "0", Tool: "b"}, Since: blocks[9].Latest, Until: blocks[81].Latest}, 10, 80, 2},
		{audit.Filter{Since: then.Add(time.Hour)}, 0, -1, 1},
	} {
		for _, backward := range []bool{false, true} {
			var want, got []int64
			for i := c.first; i <= c.last; i += c.step {
				want = append(want, i)
			}
			for from, to, more := int64(0), int64(count*size), true; more && len(got) <= count; {
				found := must(s.Blocks(t.Context(), c.filter, from, to, backward, 32))
				for _, b := range found {
					if got = append(got, b.Start/size); backward {
						to = b.Start
					} else {
						from = b.End
					}
				}
				more = len(found) > 0
			}
			if backward {
				slices.Reverse(got)
			}
			if !slices.Equal(want, got) {
				t.Errorf("%+v, backward %v: got %v, want %v", c.filter, backward, got, want)
			}
		}
	}
}
