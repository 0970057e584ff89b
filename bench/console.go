//go:build linux

package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var consoleMeasures = []measure{{"console", consolePages}}

// pages are the paths of the console, each with a pattern of what the store must put into it.
var pages = [][2]string{
	{"/", `1 server and [\d,]+ agents.*>up<.*>ready<`},
	{"/servers", `>up<.*http://127`},
	{"/servers?agent=bench&edit=up", `name="url" value="http://127`},
	{"/servers/new", `GitHub`},
	{"/servers/up", `>echo<.*>filler_0001<`},
	{"/agents", `>agent0<.*>agent10<`},
	{"/agents/bench", `>bench<.*>up<`},
	{"/agents/bench?tab=connect", `patchbay run bench`},
	{"/agents/bench?tab=skills", `filler_0001`},
	{"/templates", `>team<`},
	{"/grants?agent=bench&server=up", `>echo<.*>filler_0001<`},
	{"/grants?agent=bench&server=up&q=filler", `>filler_0000<.*>filler_0019<`},
	{"/access", `>up<.*>agent0<.*>agent10<`},
	{"/access?server=up&tool=echo", `>agent0<.*>agent10<`},
	{"/playground?agent=bench", `>filler_0001<.*name="arg.text"`},
	{"/connectors?agent=bench", `up.echo`},
	{"/flows", `>each<`},
	{"/flows/edit?agent=bench", `up.echo`},
	{"/rules", `(>agent agent\d+<.*args.text != .*){20}`},
	{"/rules?agent=agent7", `args.text != &#34;7&#34;`},
	{"/rules/explain", `name="agent"`},
	{"/approvals", `No call is waiting`},
	{"/approvals/webhook", `No webhook`},
	{"/audit", `(>tool\d<.*){40}`},
	{"/audit?agent=agent7", `(>agent7<.*){15}`},
}

// fillForConsole gives a gateway agents, a server and records, and returns a signed-in reader of its pages.
func (g *gateway) fillForConsole(agents, tools, records int) func(path string) string {
	g.addRemote(g.rig.server("-tools", fmt.Sprint(tools)))
	g.run("grant", "up", "--all", "--agent", "bench")
	for n := range agents {
		g.api(http.MethodPost, "/agents", fmt.Sprintf(`{"name":"agent%d"}`, n))
		g.api(http.MethodPost, "/grants", fmt.Sprintf(`{"server":"up","agent":"agent%d","tools":["echo","filler_%04d"]}`, n, n%20))
		g.api(http.MethodPost, "/rules", fmt.Sprintf(`{"server":"up","agent":"agent%d","when":"args.text != \"%[1]d\""}`, n))
	}
	g.api(http.MethodPost, "/flows", `{"source":`+strconv.Quote(benchFlow)+`}`)
	g.api(http.MethodPost, "/templates", `{"name":"team"}`)
	g.seed(records)
	base, browser := strings.TrimSuffix(g.url, "/mcp"), &http.Client{Jar: must(cookiejar.New(nil))}
	read := func(path string) string {
		page := exchange(browser, must(http.NewRequestWithContext(g.rig.ctx, http.MethodGet, base+path, nil)))
		defer page.Close()
		return string(must(io.ReadAll(page)))
	}
	read(g.api(http.MethodPost, "/console/links", "").Get("path").Str)
	return read
}

// consolePages compares each page on a large store with the same on one that just fills its lists.
func consolePages(r *rig) {
	large, records := r.gateway(), sized(1_000_000, 5000)
	readSmall, readLarge := r.gateway().fillForConsole(25, 25, 1000), large.fillForConsole(sized(1000, 30), sized(3000, 30), records)
	report(r.name+": charts of a million calls, once after a start", "%.0f ms", millis(1, func() {
		for strings.Contains(readLarge("/"), "Still counting") {
			time.Sleep(10 * time.Millisecond)
		}
	}))
	counted := large.api(http.MethodGet, "/audit/figures?span=day", "").Get("total.calls").Int()
	expect(counted == int64(records), "the charts have %d of %d calls", counted, records)
	for _, row := range pages {
		path, want := row[0], regexp.MustCompile(`(?s)<main.*`+row[1]+`.*</html>$`)
		page := func(read func(string) string) func() float64 {
			return func() float64 {
				var html string
				took := millis(sized(9, 1), func() { html = read(path) })
				expect(want.MatchString(html), "%s lacks %s", path, row[1])
				return took
			}
		}
		ratio, ofLarge, ofSmall := alternate(page(readLarge), page(readSmall))
		report(r.name+": "+path, "%.2f times a small store, target 3 (%.2f and %.2f ms)", ratio, ofLarge, ofSmall)
	}
}
