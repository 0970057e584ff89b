package console

import (
	"strings"

	"patchbay/internal/admin"
	"patchbay/internal/config"
	"patchbay/internal/gateway"
	"patchbay/internal/mcp"
)

// A ruleList is a stretch of the rules that a layer shows, and the one that is being edited.
type ruleList struct {
	layer   admin.LayerDetail
	shown   []admin.RuleInfo
	total   int
	editing admin.RuleInfo
}

func rules(v *visit) (_ view, err error) {
	var list ruleList
	if list.layer, err = v.Layer(v.place()); err != nil {
		return view{}, err
	}
	if v.on("edit") {
		if found, _, _ := v.FindRules(v.place(), admin.Window{Search: v.get("edit"), Limit: 1}); len(found) > 0 && found[0].ID == v.get("edit") {
			list.editing = found[0]
		}
	}
	list.shown, list.total, err = v.FindRules(v.place(), v.window())
	return view{"Rules", "Rules", rulesPage(v, list)}, err
}

// keys returns the keys that a rule of the layer is likely to name.
func (l ruleList) keys() (keys []string) {
	for _, row := range l.layer.Rows {
		keys = append(keys, row.Key)
	}
	return append(keys, config.Web.Key, config.ReservedKey)
}

func ruleLink(rule admin.RuleInfo) string { return linkIn(rule.Place, "/rules", "q", rule.ID) }

func saveRule(v *visit) (outcome, error) {
	request := admin.RuleRequest{Place: v.place(), Everyone: v.place() == admin.Place{}, Terms: config.Terms{
		Server: strings.TrimSpace(v.get("server")), Tools: strings.FieldsFunc(v.get("tools"), func(r rune) bool { return r == '\n' || r == '\r' }),
		When: v.get("when"), Rate: strings.TrimSpace(v.get("rate")), Approve: v.on("approve"),
	}}
	saved, err := v.ReplaceRule(v.ctx, v.get("id"), request)
	result := done("Saved the rule. It holds from the next call.", saved.Notes...)
	result.To = linkIn(saved.Place, "/rules")
	return result, err
}

func removeRule(v *visit) (outcome, error) {
	_, err := v.RemoveRule(v.ctx, v.get("id"))
	return done("Removed the rule."), err
}

func explainer(v *visit) (view, error) { //nolint:unparam // the shape of every page
	return view{"Explain a call", "Rules", explainPage(v, chosenAgent(v))}, nil
}

func explain(v *visit) (outcome, error) {
	e, err := v.Explain(v.ctx, v.get("agent"), admin.CallRequest{
		Server: strings.TrimSpace(v.get("server")), Tool: strings.TrimSpace(v.get("tool")), Arguments: mcp.Raw(strings.TrimSpace(v.get("arguments"))),
	})
	return outcome{Stay: true, Into: "explanation", part: explanation(e)}, err
}

func decisionName(decision string) (name, tone string) {
	switch decision {
	case admin.DecisionAllowed:
		return "Allowed", "good"
	case admin.DecisionApproval:
		return "Needs approval", "warn"
	}
	return "Denied", "bad"
}

func effectTone(effect gateway.Effect) string {
	return map[gateway.Effect]string{gateway.Passes: "good", gateway.Asks: "warn", gateway.Denies: "bad"}[effect]
}
