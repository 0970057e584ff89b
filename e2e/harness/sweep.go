package harness

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/tidwall/gjson"
)

// Marker returns a value to store as a secret, with characters that each encoding writes differently.
func Marker() string { return "mk" + rand.Text()[:12] + `/+"&` + rand.Text()[:12] }

// Sweep fails the test if a marker is anywhere that a secret must not be: in all that the gateway has
// logged, printed or answered so far, the reply of each GET route of its API, its metrics, the data folder, or the
// arguments of its processes. A new route joins the sweep through the OpenAPI document.
func (g *Gateway) Sweep(markers ...string) {
	g.T.Helper()
	g.readEverything()
	places := map[string]string{"an output or a reply": g.Seen.String(), "the gateway's log": g.Output.String()}
	err := filepath.WalkDir(g.Home, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			data, _ := os.ReadFile(path) // SQLite may have just removed it
			places[path] = string(data)
		}
		return err
	})
	if err != nil {
		g.T.Fatal(err)
	}
	for _, pid := range append(Descendants(g.Cmd.Process.Pid), g.Cmd.Process.Pid) {
		argv, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		places[fmt.Sprint("the arguments of process ", pid)] = string(argv)
	}
	for place, text := range places {
		for _, marker := range markers {
			for _, form := range forms(marker) {
				if at := strings.Index(text, form); at >= 0 {
					g.T.Errorf("a secret is in %s: %q", place, text[max(at-100, 0):min(at+100, len(text))])
				}
			}
		}
	}
}

// forms returns texts that betray a marker. Its ends are plain, so they show it under any escaping.
func forms(marker string) []string {
	return []string{
		marker[:12], marker[len(marker)-12:], url.QueryEscape(marker), hex.EncodeToString([]byte(marker)),
		base64.StdEncoding.EncodeToString([]byte(marker))[:16],
	}
}

// readEverything asks each GET route about each agent, server, template, flow and run.
func (g *Gateway) readEverything() {
	g.T.Helper()
	_, agents := g.API(http.MethodGet, "/agents", "")
	_, document := g.API(http.MethodGet, "/openapi.json", "")
	for list, each := range map[string]string{"/flows#.name": "/flows/", "/flow-runs?limit=1000#.id": "/flow-runs?id=", "/templates#.id": "/templates/"} {
		at := strings.Index(list, "#")
		_, all := g.API(http.MethodGet, list[:at], "")
		for _, one := range Strings(all.Get(list[at:])) {
			g.API(http.MethodGet, each+one, "")
		}
	}
	for _, agent := range append(Strings(agents.Get("#.id")), "") {
		_, servers := g.API(http.MethodGet, "/servers?agent="+agent, "")
		document.Get("paths").ForEach(func(path, route gjson.Result) bool {
			if !route.Get("get").Exists() {
				return true
			}
			ids := []string{""}
			if strings.Contains(path.Str, "{key}") {
				ids = Strings(servers.Get("#.id"))
			}
			for _, id := range ids {
				g.API(http.MethodGet, strings.NewReplacer("/api/v1", "", "{agent}", agent, "{key}", id).Replace(path.Str), "")
			}
			return true
		})
	}
	g.Audit()
	g.Metrics()
}
