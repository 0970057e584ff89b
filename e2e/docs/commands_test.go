//go:build linux

package docs

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"patchbay/e2e/harness"
	"patchbay/e2e/postgres"
)

func TestMain(m *testing.M) { harness.Isolate(m) }

// notRun are the commands that are only checked for their names. Every other line of an sh block is run.
var notRun = regexp.MustCompile(`^(` + strings.Join([]string{
	`scripts/|go test `,             // they would run this test
	`go install |goreleaser |sudo `, // e2e/packages builds and installs
	`docker |kubectl `,              // they need an engine or a cluster
}, "|") + `)`)

// Each page starts with a running gateway and these files.
const everywhere = `
	mkdir -p ~/notes /srv/notes /srv/builds /var/log/patchbay /var/backups/
	echo milk > /srv/notes/todo.md
	echo "$SECRET" > token.txt
	patchbay serve
	cp ~/.local/share/patchbay/master.key .; openssl rand -base64 32 > new.key; openssl rand -hex 32 > admin.token
`

// What pages take for granted.
const (
	dev    = "patchbay agent add dev\n"
	ci     = "patchbay agent add ci\n"
	files  = "patchbay server add files -- npx -y @modelcontextprotocol/server-filesystem /srv/notes\n"
	github = "patchbay server add github --preset github\n"
	stripe = "patchbay server add stripe --preset stripe --grant-all\n"
	search = "patchbay server add search --env API_KEY=$SECRET --env DEBUG=1 -- npx -y @modelcontextprotocol/server-filesystem ."
	caller = dev + files + "patchbay grant files --all --agent dev\n"
	refund = `echo; curl -H "Authorization: Bearer $(patchbay token add dev --json | jq -r .token)" -d '{"amount": 6000}' http://127.0.0.1:7433/v1/connectors/stripe/actions/create_refund &` + "\n"
)

var given = map[string]string{
	"access.md":        "patchbay agent add worker\n" + ci + "patchbay admin-token add first",
	"approvals.md":     dev + stripe + "patchbay rule add stripe --agent dev --approve\n" + refund + refund + "until [ $(patchbay approval list --json | jq length) = 2 ]; do sleep 0.1; done",
	"audit.md":         caller,
	"backup.md":        caller + github,
	"configuration.md": caller + github,
	"connect.md":       dev + "mkdir ~/.openclaw; echo '{}' > ~/.openclaw/openclaw.json",
	"connectors.md":    caller + ci,
	"flows.md":         caller,
	"grants.md":        files + github + "patchbay agent add old",
	"import.md":        dev,
	"launch.md":        dev + ci,
	"operations.md":    dev + strings.Replace(search, "search", "search --agent dev", 1) + "\npatchbay server edit search --agent dev --name Web\npatchbay server edit search --agent dev --name Search",
	"rules.md":         caller + github + stripe + "patchbay template add triage\npatchbay grant github --all --agent dev",
	"secrets.md":       github + search,
	"skills.md":        caller,
	"templates.md":     dev + files + "echo Be kind. > support.md",
}

// meanwhile is what happens before a line that is for another gateway than the lines above it.
var meanwhile = strings.NewReplacer("PATCHBAY_NEW_KEY=", "export PATCHBAY_KEY=$(cat ~/.local/share/patchbay/master.key)\npatchbay serve\nPATCHBAY_NEW_KEY=")

var database = regexp.MustCompile(`postgres://\S+`)

func pages(t *testing.T) (all []Page) {
	names, _ := filepath.Glob(filepath.Join(harness.Root(), "docs", "*.md"))
	for _, name := range names {
		all = append(all, Read(t, filepath.Join("docs", filepath.Base(name))))
	}
	return append(all, Read(t, "README.md"))
}

func TestCommandsRun(t *testing.T) {
	defer postgres.Stop()
	variables, certificate := standInForVendors(t)
	for _, page := range pages(t) {
		var scripts []string
		for _, block := range page.Blocks {
			if lines := slices.DeleteFunc(commands(block.Text), notRun.MatchString); block.Language == "sh" && len(lines) > 0 {
				scripts = append(scripts, strings.Join(lines, "\n"))
			}
		}
		if len(scripts) == 0 {
			continue
		}
		t.Run(filepath.Base(page.Name), func(t *testing.T) {
			r := NewReader(t, harness.Patchbay(t))
			r.Env = append(r.Env, variables...)
			for name, from := range map[string]string{"tls.crt": certificate.Cert, "tls.key": certificate.Key, "ca.crt": certificate.Cert, "company-ca.pem": certificate.Cert} {
				harness.Write(t, filepath.Join(r.Dir, name), harness.Read(t, from))
			}
			for _, block := range page.Blocks {
				if flow := regexp.MustCompile(`^name: (\w+)\n`).FindStringSubmatch(block.Text); flow != nil {
					harness.Write(t, filepath.Join(r.Dir, flow[1]+".yaml"), block.Text)
				}
			}
			r.Type(everywhere + given[filepath.Base(page.Name)])
			for _, script := range scripts {
				if strings.Contains(script, "$PATCHBAY_TOKEN") { // not exported, or the admin's commands beside it would be refused
					script = strings.ReplaceAll(script, "$PATCHBAY_TOKEN", r.JSON("token", "add", "dev").Get("token").Str)
				}
				script = database.ReplaceAllStringFunc(script, func(string) string { return "'" + postgres.Database(t) + "'" })
				r.Type(meanwhile.Replace(script))
			}
			select {
			case <-r.Done:
				r.Type("patchbay serve")
			default:
			}
			r.Sweep(r.secret)
		})
	}
}
