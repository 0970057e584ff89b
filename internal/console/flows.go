package console

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"patchbay/internal/admin"
	"patchbay/internal/audit"
	"patchbay/internal/config"
	"patchbay/internal/connector"
	"patchbay/internal/flow"
	"patchbay/internal/secret"
	"patchbay/internal/yamlfile"
)

func flows(v *visit) (view, error) {
	runs, err := v.FlowRuns(v.ctx, admin.RunFilter{Limit: pageSize})
	return view{"Flows", "Flows", flowsPage(v.Flows(), runs)}, err
}

// A swatch is one action in the palette.
type swatch struct {
	connector.Action
	connector string
	down      bool
}

func (s swatch) name() string { return s.connector + "." + s.Key }

// step returns the YAML that calls the action, with a place for each argument that it needs.
func (s swatch) step() string {
	quote := func(text string) string {
		quoted, _ := json.Marshal(text) // JSON is YAML, and the text came from JSON
		return when(admin.ShellWord(text) == text && !strings.ContainsAny(text, "{}@%:,"), text, string(quoted))
	}
	step, with := "  - action: "+quote(s.name())+"\n", "    with:\n"
	for _, in := range inputsOf(s.InputSchema) {
		if in.required {
			step, with = step+with+"      "+quote(in.name)+": \"\"\n", ""
		}
	}
	return step
}

// palette returns the page of an agent's actions that the URL asks for, and how many match.
func palette(v *visit, agent string) (swatches []swatch, total int, _ error) {
	if agent == "" {
		return nil, 0, nil
	}
	all, err := v.QuickConnectors(agent)
	w := v.window()
	search := strings.ToLower(strings.TrimSpace(w.Search))
	for _, c := range all {
		for i := range c.Actions {
			if search != "" && !strings.Contains(strings.ToLower(c.Key+"."+c.Actions[i].Key+"\n"+c.Actions[i].Description), search) {
				continue
			}
			if total++; total > w.Offset && len(swatches) < w.Limit {
				s := swatch{c.Actions[i], c.Key, !c.Available}
				s.Description = v.Gateway.Snapshot().Values().Text(s.Description)
				swatches = append(swatches, s)
			}
		}
	}
	return swatches, total, err
}

func connectors(v *visit) (view, error) {
	agent := chosenAgent(v)
	swatches, total, err := palette(v, agent)
	return view{"Connectors", "Flows", connectorsPage(v, agent, swatches, total)}, err
}

func flowEditor(v *visit) (_ view, err error) {
	detail, agent := admin.FlowDetail{Source: "name: my-flow\nsteps:\n"}, chosenAgent(v)
	if v.on("name") {
		detail, err = v.Flow(v.get("name"))
	}
	swatches, total, failure := palette(v, agent)
	return view{cmp.Or(detail.Name, "New flow"), "Flows", flowPage(v, detail, agent, swatches, total)}, cmp.Or(err, failure)
}

// lineOf returns the line of a flow that an error concerns, or 0.
func lineOf(err error) int {
	if located, ok := errors.AsType[*yamlfile.Error](err); ok {
		return located.Line
	}
	return 0
}

func checkFlow(v *visit) (outcome, error) {
	detail, err := v.CheckFlow(v.get("source"))
	return outcome{Stay: true, Into: "diagram", part: diagram(detail.Definition.Steps)}, err
}

func saveFlow(v *visit) (outcome, error) {
	draft, err := v.CheckFlow(v.get("source"))
	if err != nil {
		return outcome{}, err
	}
	// A save replaces the flow of its name, which must be the one that the form showed.
	if stored, err := v.Flow(draft.Name); err == nil && draft.Name != v.get("name") {
		return outcome{}, config.Invalid("", "there is already a flow named %s; choose another name, or edit that one", draft.Name)
	} else if err == nil && v.get("version") != settingsVersion(stored.Source) {
		return outcome{}, errStale
	} else if strings.Contains(stored.Source, secret.Redacted) && strings.Contains(v.get("source"), secret.Redacted) {
		return outcome{}, config.Invalid("source", "%s stands where the stored flow has a secret; write what belongs there", secret.Redacted)
	}
	saved, err := v.SaveFlow(v.ctx, v.get("source"))
	return outcome{To: link("/flows/edit", "name", saved.Name, "agent", v.get("agent")), Notes: []string{"Saved " + saved.Name + "."}}, err
}

func removeFlow(v *visit) (outcome, error) {
	removed, err := v.RemoveFlow(v.ctx, v.get("name"))
	return outcome{To: "/flows", Notes: []string{"Removed " + removed.Name + ". Its runs stay."}}, err
}

func runFlow(v *visit) (outcome, error) {
	detail, err := v.Flow(v.get("name"))
	if err != nil {
		return outcome{}, err
	}
	input, err := readArguments(v, detail.InputSchema)
	if err != nil {
		return outcome{}, err
	}
	run, err := v.RunFlow(v.ctx, detail.Name, admin.FlowRequest{Agent: v.get("agent"), Input: input})
	if err != nil {
		return outcome{}, err
	}
	return outcome{To: "/flows/runs/" + run.ID}, nil
}

func flowRun(v *visit) (view, error) {
	runs, err := v.FlowRuns(v.ctx, admin.RunFilter{ID: v.request.PathValue("id")})
	if len(runs) == 0 {
		return view{}, cmp.Or(err, config.Refusal(config.FaultMissing, "there is no such run"))
	}
	run := runs[0]
	at := slices.IndexFunc(run.Steps, func(step flow.Traced) bool { return step.Record != 0 && step.Record == v.number("record") })
	if at < 0 {
		return view{"Run of " + run.Flow, "Flows", runPage(run)}, nil
	}
	for entry, err := range v.Journal.Entries(v.ctx, audit.Query{Filter: audit.Filter{Kind: audit.Kind{Agent: run.Agent}, Since: run.Started.Truncate(1e9)}}) {
		if err != nil || entry.Seq == run.Steps[at].Record && entry.FlowRun == run.ID {
			return view{"Event", "Audit", entryPage(entry)}, err
		}
	}
	return view{}, config.Refusal(config.FaultMissing, "the record of that step is older than those that are kept")
}

// expression returns a value of a flow as it was written.
func expression(value yamlfile.Value) string {
	raw, _ := json.Marshal(value) // it was decoded from YAML
	var text string
	if json.Unmarshal(raw, &text) != nil {
		text = string(raw)
	}
	return visible(clip(text, 120))
}

func rounds(step flow.Traced) string {
	return when(len(step.Rounds) == 0, "", "item "+strings.Trim(fmt.Sprint(step.Rounds), "[]"))
}
