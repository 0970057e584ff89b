//go:build linux

package main

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

var flowMeasures = []measure{{"flows", flowGrowth}}

const benchFlow = `name: each
steps:
  - id: all
    foreach: ${input.items}
    concurrency: 8
    steps:
      - id: said
        action: up.echo
        with:
          text: item ${item}
output: ${all.results.filter(round, round.said.content[0].text == "item " + string(round.item)).size()}
`

func flowGrowth(r *rig) {
	g := r.gateway()
	g.addRemote(r.server())
	g.api(http.MethodPost, "/flows", `{"source":`+strconv.Quote(benchFlow)+`}`)
	over := func(items int) func() float64 {
		list := make([]string, items)
		for i := range list {
			list[i] = strconv.Itoa(i)
		}
		request := fmt.Sprintf(`{"agent":"bench","input":{"items":[%s]}}`, strings.Join(list, ","))
		return func() float64 {
			return millis(1, func() {
				run := g.api(http.MethodPost, "/flows/each/runs", request)
				expect(run.Get("output").Int() == int64(items), "not every item was echoed: %.300s", run.Raw)
			})
		}
	}
	size := sized(10_000, 20)
	ratio, ofLarge, ofSmall := alternate(over(size), over(size/10))
	report(r.name+": foreach over 10,000 items", "%.1f times 1,000, target 12 (%.0f and %.0f ms)", ratio, ofLarge, ofSmall)
	report(r.name+": peak memory", "%.0f MiB", memory(g.pid, "VmHWM"))
}
