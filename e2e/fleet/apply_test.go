package fleet

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v3"

	"patchbay/e2e/harness"
)

func views(g *harness.Gateway) (all []string) {
	for _, name := range harness.Strings(g.JSON("agent", "list").Get("#.name")) {
		all = append(all, g.JSON("agent", "show", name).Get("[name,template,instructions,servers.#.[key,name,layer,state,overrides,tools,drifted,grants]]").Raw)
	}
	return all
}

func TestExportAndApplyGiveTheSameViews(t *testing.T) {
	t.Parallel()
	g, marker, tools := harness.Start(t), harness.Marker(), harness.TempFile(t, "send Sends.\n")
	g.Run("template", "add", "Zoë: team", "--instructions", "Line one.\n  ${NOT_A_PLACEHOLDER}\n")
	g.Run("agent", "add", "a-b", "--template", "Zoë: team")
	g.Agent("a_b")
	g.Agent("no")
	g.Run("server", "add", "The Box", "--env", "LICENSE="+marker, "--env", "license="+marker, "--env", "MODE=production", "--not-setting", "MODE",
		"--secret", "ARG="+marker, "--", harness.Toolbox(t), "-tools", tools, "{{ARG}}", "", "~", "007", "null")
	for _, agent := range []string{"a-b", "a_b"} {
		addBox(g, "own", marker, "--agent", agent, "--grant-all")
	}
	withInput(g, marker, append([]string{"server", "add", "web", "--template", "Zoë: team", "--preset", "github", "--grant-all"}, vendor(t, "")...)...)
	g.Run("server", "mask", "the-box", "--agent", "no")
	g.Run("grant", "the-box", "send", "has", "--prompts", "--everyone")
	g.Run("grant", "the-box", "surroundings", "--template", "Zoë: team")
	harness.Write(t, tools, "send Sends more.\n")
	g.Run("server", "sync", "the-box")

	exported := g.Run("export")
	file, events := harness.TempFile(t, exported), len(g.Audit())
	checkSchema(t, g, exported)
	harness.Contains(t, g.Run("apply", file, "--prune"), "No changes")
	harness.Equal(t, "events after an apply that changes nothing", len(g.Audit()), events)
	names := regexp.MustCompile(`: \$\{(\w+)\}`).FindAllStringSubmatch(exported, -1)
	var unique []string
	for _, name := range names {
		unique = append(unique, name[1])
	}
	harness.Equal(t, "distinct placeholders", len(slices.Compact(slices.Sorted(slices.Values(unique)))), 7)

	fresh := harness.Start(t)
	harness.Contains(t, fresh.Fails("are not set", "apply", file), unique...)
	harness.Equal(t, "events after a refused apply", len(fresh.Audit()), 0)
	for _, name := range unique {
		fresh.Env = append(fresh.Env, name+"="+marker)
	}
	fresh.Run("apply", file)
	harness.Equal(t, "the views", views(fresh), views(g))
	harness.Contains(t, views(fresh)[0], `["send"]`)
	harness.Equal(t, "the export", fresh.Run("export"), exported)
	harness.Contains(t, fresh.Run("apply", file), "No changes")
	harness.Contains(t, fresh.Run("call", "--agent", "a-b", "the-box", "surroundings"), `"args":["[redacted]","","~","007","null"]`)
	harness.Contains(t, fresh.Run("server", "diff", "the-box"), "never seen", "new Sends more.")
	fresh.Run("server", "disable", "the-box")
	harness.Eventually(t, "the process that was given it as an argument is gone", func() bool { return harness.Descendants(fresh.Cmd.Process.Pid) == nil })
	g.Sweep(marker)
	fresh.Sweep(marker)
}

func checkSchema(t *testing.T, g *harness.Gateway, text string) {
	t.Helper()
	published := harness.Read(t, filepath.Join(harness.Root(), "docs", "patchbay.schema.json"))
	harness.Equal(t, "the published schema, which `patchbay validate --schema` writes", published, g.Run("validate", "--schema"))
	var schema jsonschema.Schema
	var document map[string]any
	if err := schema.UnmarshalJSON([]byte(published)); err != nil || yaml.Unmarshal([]byte(text), &document) != nil {
		t.Fatal(err)
	}
	resolved, err := schema.Resolve(nil)
	if err == nil {
		err = resolved.Validate(document)
	}
	if document["sevrers"] = nil; err != nil || resolved.Validate(document) == nil {
		t.Errorf("the schema refuses the file, or takes an unknown field: %v", err)
	}
}

func TestApply(t *testing.T) {
	t.Parallel()
	g, dir, first, second := harness.Start(t), t.TempDir(), harness.Marker(), harness.Marker()
	harness.Write(t, filepath.Join(dir, "tools.txt"), "send Sends.\n")
	harness.Write(t, filepath.Join(dir, "key.txt"), first+"\r\n")
	text := `servers:
  box:
    command: ` + harness.Toolbox(t) + `
    args: [-tools, tools.txt, "${HOME}"]
    env: {FILE: "${file:key.txt}", VAR: "pre-${MY_KEY}", LITERAL: "$${AS_IS}", NUMBER: 1.10, FLAG: true}
agents:
  dev:
    grants:
      box: {tools: [has, send, surroundings]}
`
	file := harness.Write(t, filepath.Join(dir, "patchbay.yaml"), text)
	plain := g.Env
	g.Env = append(slices.Clip(plain), "MY_KEY="+second)
	harness.Contains(t, g.Run("apply", file, "--dry-run"), "+ servers.box\n", "env.VAR: set, as a secret", "+ agents.dev.grants.box\n    + has", "3 to add", "stays as it is")
	harness.Equal(t, "events after a dry run", len(g.Audit()), 0)
	g.Run("apply", file)
	client := g.Connect(g.JSON("token", "add", "dev").Get("token").Str)
	holds := func() {
		t.Helper()
		for name, want := range map[string]string{"FILE": first, "VAR": "pre-" + second, "LITERAL": "${AS_IS}", "NUMBER": "1.10", "FLAG": "true"} {
			harness.Equal(t, name, client.Call("box__has", "name", name, "text", want), "true")
		}
	}
	holds()
	harness.Contains(t, client.Call("box__surroundings"), `"args":["${HOME}"]`)
	harness.Equal(t, "the record", harness.Summaries(g.Audit()[:4], "event", "agent", "server"), []string{"agent.add dev ", "server.add  box", "grant.add dev box", "config.apply  "})

	g.Env = append(slices.Clip(plain), "MY_KEY=")
	g.Fails("line 5: servers.box.env.VAR: ${MY_KEY} is set but empty", "apply", file)
	g.Env = plain
	harness.Write(t, filepath.Join(dir, "tools.txt"), "send Sends all.\n")
	g.Run("server", "sync", "box")
	g.Agent("extra")
	g.Run("server", "edit", "box", "--env", "EXTRA=1")
	harness.Write(t, file, strings.Replace(text, "[has, send, surroundings]", "[has, send]", 1))
	harness.Contains(t, g.Run("apply", file), "- surroundings", "kept without --prune: agents.extra, servers.box.env.EXTRA")
	harness.Equal(t, "a drifted tool stays withheld", client.ToolNames(), []string{"box__has"})
	holds()

	harness.Write(t, file, strings.Replace(text, "surroundings", "surrounding", 1)+"  new:\n")
	g.Fails(`line 9: agents.dev.grants.box.tools.surrounding: server box has no tool named "surrounding"; the nearest`, "apply", file, "--prune")
	harness.Equal(t, "agents after a refusal", g.JSON("agent", "list").Get("#.name").Raw, `["dev","extra"]`)
	g.Fails("would remove everything", "apply", harness.TempFile(t, "version: 1"), "--prune")
	harness.Write(t, file, text)
	harness.Contains(t, g.Run("apply", file, "--prune"), "- agents.extra", "env.EXTRA: removed")
	holds()
	g.Sweep(first, second)
}

func TestApplyWithAServerDown(t *testing.T) {
	t.Parallel()
	g, tools := harness.Start(t), filepath.Join(t.TempDir(), "tools")
	file := harness.TempFile(t, "servers: {box: {command: "+harness.Toolbox(t)+", args: [-tools, "+tools+"]}}\nagents: {dev: {grants: {box: {tools: [send]}}}}")
	g.Fails("servers.box: the server's process ended", "apply", file, "--require-healthy")
	harness.Equal(t, "events", len(g.Audit()), 0)
	harness.Contains(t, g.Run("apply", file), "servers.box is down")
	state := func() string { return g.JSON("agent", "show", "dev").Get("servers.0.[state,tools]").Raw }
	harness.Equal(t, "while it is down", state(), `["pending",[]]`)
	harness.Write(t, tools, "send Sends.\n")
	harness.Eventually(t, "its first listing pins the tool", func() bool { return state() == `["ready",["send"]]` })
	harness.Contains(t, g.Run("apply", file, "--require-healthy"), "No changes")
	g.Fails("line 2: servers.web.url: 127.0.0.1 is a private", "apply", harness.TempFile(t, "servers:\n  web: {url: "+g.URL+"}"))
}

func TestValidateNeedsNoGateway(t *testing.T) {
	t.Parallel()
	g, example := harness.New(t), filepath.Join(harness.Root(), "examples", "patchbay.yaml")
	harness.Contains(t, g.Run("validate", example), "is valid")
	checkSchema(t, g, harness.Read(t, example))
	const pasted = "Zq8Lm2Xv7Rb4Nc9Kd5Wt1Hy"
	for text, want := range map[string]string{
		"# nothing\n":                   "the file is empty",
		"version: 2":                    "line 1: version: this Patchbay reads version 1",
		"servers:\n  a:\n    comand: x": `line 3: servers.a.comand: there is no such field; the nearest is "command"`,
		"servers:\n  a: {command: x}\n  a: {command: y}": "line 3: servers.a: is given twice; the first is on line 2",
		"servers:\n\ta: {}":                                                  "line 2: this line is indented with a tab",
		"servers:\n\u00a0\u00a0a: {}":                                        "line 2: this line has no-break spaces",
		"```yaml\nagents:\n```":                                              "line 1: this line is a Markdown fence",
		"servers:\n  A_b: {command: x}":                                      "line 2: servers.A_b: \"A_b\" must be a lower-case letter",
		"servers:\n  a:\n    name: A":                                        "line 2: servers.a.command: an enabled server needs",
		"servers:\n  a:\n    enabled: maybe":                                 "line 3: servers.a.enabled: must be true or false",
		"servers:\n  a:\n    command: x\n    args: -y z":                     "line 4: servers.a.args: must be a list",
		"servers:\n  a:\n    command: x\n    args:\n      - {{KEY}}":         "line 5: servers.a.args[0]: must be text; put quotes",
		"rules:\r\n  - {server: é, when: ! has(args.force)}":                 "line 2: rules[0].when: put quotes around a value that begins with !",
		"rules:\n  - when: !has(args.force) && args.a":                       "line 2: put quotes around a value that begins with !",
		"servers:\n  a:\n    command: “x”":                                   "line 3: servers.a.command: begins with a curly quote",
		"servers:\n  a:\n    command: x\n    env:\n      - A=" + pasted:      "line 5: servers.a.env: must be a mapping",
		"servers:\n  a:\n    command: x\n    env: {A=" + pasted + "}":        `"A=…" is not a valid name`,
		"servers:\n  a:\n    command: x\n    env:\n      A: *" + pasted:      "put quotes around a value that begins with *",
		"servers:\n  a:\n    command: x\n    env:\n      A: !" + pasted:      "line 5: servers.a.env.A: put quotes",
		"servers:\n  a:\n    command: x\n    env:\n      A:":                 "line 5: servers.a.env.A: the value is empty",
		"servers:\n  a:\n    command: x\n    env:\n      A: ${B:-c}":         "line 5: servers.a.env.A: a placeholder is ${NAME}",
		"servers:\n  a:\n    command: x\n    env:\n      A: ${PATCHBAY_KEY}": "is reserved",
		"servers:\n  a: {preset: gitlab}":                                    "line 2: servers.a.preset: there is none named",
		"servers:\n  a: {command: x}\ngrants:\n  a:":                         "line 4: grants.a: grants nothing",
		"servers:\n  a: {command: x}\ngrants:\n  b: {all: true}":             `line 4: grants.b: neither this layer nor one that it inherits has a server with the key "b"`,
		"servers:\n  a: {command: x}\ngrants:\n  a: {tools: {t: yes}}":       "line 4: grants.a.tools.t: a pin is",
		"agents:\n  dev:\n    template: absent":                              "line 3: agents.dev.template: there is no template",
		"servers:\n  a: {command: x, read: [~/notes]}":                       "line 2: servers.a.read[0]: must be an absolute path",
		"agents:\n  Dev:\n  dev:":                                            "line 3: agents.dev: is given twice",
		"agents:\n  dev:\n---\nagents:\n  two:":                              "line 3: a second document",
		"agents: &a\n  dev:\n    <<: &b {<<: *b}":                            "must be a mapping",
		"agents:\n  zo\xeb:":                                                 "line 2: the file is not in UTF-8",
		"agents:\n  dev: [":                                                  "this is not valid YAML",
	} {
		if message := g.Fails(want, "validate", harness.TempFile(t, text)); strings.Contains(message, pasted) {
			t.Errorf("the error repeats a value: %s", message)
		}
	}
	g.Run("validate", "--partial", harness.TempFile(t, "agents:\n  dev:\n    template: stored\n    grants: {stored: {all: true}}"))
	g.Run("validate", harness.TempFile(t, "\xff\xfea\x00g\x00e\x00n\x00t\x00s\x00:\x00\r\x00\n\x00 \x00d\x00:\x00"))
	if _, err := os.Stat(g.Home); err == nil {
		t.Error("validating made a data folder")
	}
}

func TestAgentSnapshot(t *testing.T) {
	t.Parallel()
	g, marker, tools := harness.Start(t), harness.Marker(), harness.TempFile(t, "send Sends.\n")
	g.Run("template", "add", "team", "--instructions", "Be brief.")
	g.Run("agent", "add", "dev", "--template", "team")
	g.Run("server", "add", "box", "--env", "LICENSE="+marker, "--", harness.Toolbox(t), "-tools", tools)
	addBox(g, "own", marker, "--agent", "dev", "--grant-all")
	addBox(g, "hidden", "x", "--grant-all")
	g.Run("server", "mask", "hidden", "--template", "team")
	g.Run("grant", "box", "echo", "--template", "team")
	g.Run("grant", "box", "send", "--agent", "dev")
	snapshot := g.Run("agent", "export", "dev")
	if strings.Contains(snapshot, "toolbox") || strings.Contains(snapshot, "LICENSE") {
		t.Errorf("the snapshot holds a server's definition:\n%s", snapshot)
	}
	file := harness.TempFile(t, snapshot)
	g.Fails("already an agent", "agent", "import", file)
	g.Fails("line 2: servers: there is no such field", "agent", "import", harness.TempFile(t, "agent: x\nservers: {}"))

	other := harness.Start(t)
	other.Run("server", "add", "box", "--", harness.Toolbox(t), "-tools", harness.TempFile(t, "send Sends elsewhere.\n"))
	addBox(other, "hidden", "x", "--grant-all")
	added := other.JSON("agent", "import", file, "--name", "copy")
	harness.Contains(t, added.Get("notes").Raw, `no server with the key \"own\"`, "withheld until accepted: send")
	client := other.Connect(added.Get("token").Str)
	harness.Equal(t, "the copy", append(client.ToolNames(), client.InitializeResult().Instructions), []string{"box__echo", "Be brief."})
	g.Sweep(marker)
}
