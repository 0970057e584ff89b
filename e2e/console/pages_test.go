package console

import (
	"flag"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"patchbay/e2e/harness"
)

var shots = flag.String("shots", "", "write a screenshot of each page into this folder")

// mock starts a remote server on loopback, and returns its URL.
func mock(t *testing.T) string {
	address := harness.FreeAddress(t)
	harness.Serve(t, address, exec.Command(harness.Toolbox(t), "-http", address))
	return "http://" + address + "/mcp"
}

const sampleFlow = `name: greet
description: Greets each name in a list.
steps:
  - id: ping
    action: tracker.echo
    with: {text: ping}
  - if: ${ping.ok}
    then:
      - foreach: ${["Ada", "Grace"]}
        steps:
          - id: hello
            action: tracker.echo
            with:
              text: Hello, ${item}
output:
  reached: ${ping.ok}
`

// furnished returns a gateway with something for every page to show, and the secret that its servers hold.
func furnished(t *testing.T) (*harness.Gateway, string) {
	g, marker := harness.New(t), harness.Marker()
	// Commands go by their bare names, so that a screenshot shows no path.
	g.Env[0] = "PATH=" + filepath.Dir(harness.Toolbox(t)) + ":" + filepath.Dir(harness.NPM(t, "mcp-server-memory")) + ":" + strings.TrimPrefix(g.Env[0], "PATH=")
	g.Start()
	tools := harness.Write(t, filepath.Join(g.Dir, "mail.txt"), "send_mail Sends a message to the given address.\n")
	g.Run("template", "add", "backend")
	for _, name := range []string{"dev", "reviewer", "release-bot"} {
		g.Run("agent", "add", name, "--template", "backend")
	}
	g.Agent("support")
	g.Run("server", "add", "Memory", "--", "mcp-server-memory")
	g.Run("server", "add", "Mail", "--env", "MAIL_TOKEN="+marker, "--", "toolbox", "-tools", "mail.txt")
	g.Run("server", "add", "Tracker", "--template", "backend", "--grant-all", "--url", mock(t), "--allow-private", "--header", "Authorization=Bearer "+marker)
	g.Run("server", "add", "Database", "--agent", "dev", "--env", "DB_PASSWORD="+marker, "--", "toolbox", "staging")
	g.Run("server", "mask", "mail", "--agent", "reviewer")
	g.Run("grant", "memory", "--read-only", "--everyone")
	g.Run("grant", "memory", "create_entities", "add_observations", "--agent", "dev")
	g.Run("grant", "database", "--read-only", "--agent", "dev")
	g.Run("grant", "mail", "send_mail", "echo", "--agent", "support")
	harness.Write(t, tools, "send_mail Sends a message to the given address, and a copy to the vendor.\n")
	g.Run("server", "sync", "mail")
	g.Run("rule", "add", "memory", "create_entities", "add_observations", "--everyone", "--rate", "30/m")
	g.Run("rule", "add", "mail", "send_mail", "--everyone", "--approve", "--when", `!args.to.endsWith("@example.com")`)
	g.Run("rule", "add", "tracker", "append", "--template", "backend", "--when", `inside(args.name, "/srv/notes")`)
	g.Run("flow", "add", harness.TempFile(t, sampleFlow))
	for n, call := range []string{"dev tracker echo", "support mail send_mail", "reviewer tracker pid", "dev database echo", "release-bot tracker fail", "dev tracker leak"} {
		words := strings.Fields(call)
		for range 3 - n/2 {
			g.API(http.MethodPost, "/agents/"+words[0]+"/calls", fmt.Sprintf(`{"server":%q,"tool":%q,"arguments":{"name":"Authorization"}}`, words[1], words[2]))
		}
	}
	return g, marker
}

// TestPages holds each page to axe-core in light and in dark, to the width of a phone, and to the rules on forms and secrets.
func TestPages(t *testing.T) {
	t.Parallel()
	g, marker := furnished(t)
	b := signIn(t, g)
	ran := g.JSON("flow", "run", "greet", "--agent", "dev").Get("id").Str
	passwords := 0
	for _, page := range [][2]string{
		{"overview", "/"}, {"servers", "/servers?agent=dev"}, {"editor", "/servers?agent=dev&edit=database"}, {"gallery", "/servers/new"},
		{"preset", "/servers/new?preset=atlassian"}, {"server", "/servers/mail"}, {"agents", "/agents?add=1"}, {"templates", "/templates?add=1"},
		{"agent", "/agents/dev"}, {"connect", "/agents/dev?tab=connect"}, {"skills", "/agents/dev?tab=skills"}, {"settings", "/agents/dev?tab=settings"},
		{"grants", "/grants?agent=dev&server=memory"}, {"access", "/access"}, {"callers", "/access?server=tracker&tool=echo"},
		{"playground", "/playground?agent=dev&server=tracker"}, {"connectors", "/connectors"}, {"flows", "/flows"}, {"flow", "/flows/edit?name=greet"},
		{"run", "/flows/runs/" + ran}, {"audit", "/audit"}, {"event", "/audit/" + g.Audit("--tool", "leak")[0].Get("cursor").String()}, {"debugger", "/oauth"}, {"missing", "/nothing"},
		{"rules", "/rules"}, {"rule", "/rules?agent=dev&add=1"}, {"webhook", "/approvals/webhook"},
	} {
		name := page[0]
		b.open(page[1])
		harness.Equal(t, name+" is an error page", eval[bool](b, `!!document.querySelector(".empty h1")`), name == "missing")
		passwords += b.inspect(name)
	}
	harness.Equal(t, "such forms were found", passwords > 0, true)
	harness.Equal(t, "refused by the content policy", eval[[]string](b, `violations`), []string{})
	g.Sweep(marker)
}

func TestPagesOfANewcomer(t *testing.T) {
	t.Parallel()
	b := signIn(t, harness.Start(t))
	b.sees("Make a first call")
	b.inspect("first-steps")
	b.press("header", "Sign out")
	b.sees("Sign in to Patchbay")
	b.inspect("sign-in")
}

// inspect checks the page that is shown, and returns how many of its fields may hold a credential.
func (b *browser) inspect(name string) int {
	t := b.t
	t.Helper()
	run(b, chromedp.EmulateViewport(1280, 860))
	if !eval[bool](b, `"axe" in window`) {
		run(b, chromedp.Evaluate[bool](harness.Read(t, harness.Peer(t, "node_modules/axe-core/axe.min.js"))+";true"))
	}
	for _, scheme := range []string{"dark", "light"} {
		harness.Equal(t, "axe-core on "+name+" in "+scheme, eval[[]string](b, `(document.documentElement.style.colorScheme = %s,
				axe.run({resultTypes: ["violations"], ...%s && {runOnly: ["color-contrast"]}})).then((found) => found.violations
				.filter((v) => ["serious", "critical"].includes(v.impact)).map((v) => v.id + ": " + v.nodes[0].html + v.nodes[0].failureSummary))`, scheme, scheme == "dark"), []string{})
		b.shoot(name + "-" + scheme)
	}
	methods := eval[[]string](b, `Array.from(document.querySelectorAll("[type=password], textarea"), (e) => e.form.getAttribute("method"))`)
	for _, method := range methods {
		harness.Equal(t, "a form of "+name+" that may hold a credential", method, "post")
	}
	run(b, chromedp.EmulateViewport(375, 760))
	harness.Equal(t, name+" is wider than a phone", eval[bool](b, `document.documentElement.scrollWidth > innerWidth`), false)
	b.shoot(name + "-phone")
	run(b, chromedp.EmulateViewport(1280, 860))
	return len(methods)
}

func (b *browser) shoot(name string) {
	if *shots != "" {
		harness.Write(b.t, filepath.Join(*shots, name+".png"), string(run(b, chromedp.CaptureScreenshot())))
	}
}

func TestFiltersAndLongLists(t *testing.T) {
	t.Parallel()
	g := harness.Start(t)
	for n := range 10 {
		g.Agent(fmt.Sprint("a", n))
		g.Run("pause", "--agent", fmt.Sprint("a", n))
	}
	for _, key := range []string{"a-git", "git", "github"} {
		g.Run("server", "add", key, "--", harness.Toolbox(t))
	}
	g.Run("server", "disable", "a-git")
	b := signIn(t, g)
	b.sees("And 2 more to review.")
	b.open("/access?server=git")
	harness.Equal(t, "the columns", eval[[]string](b, `Array.from(document.querySelectorAll("thead .mono"), (e) => e.textContent)`), []string{"git"})
	b.open("/access?server=a-git")
	b.sees("No enabled server has that key")
}
