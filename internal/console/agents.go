package console

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/a-h/templ"

	"patchbay/internal/admin"
	"patchbay/internal/config"
)

func agents(v *visit) (view, error) { //nolint:unparam // the shape of every page
	found, total := v.FindAgents(v.window())
	return view{"Agents", "Agents", agentsPage(v, found, total)}, nil
}

func agent(v *visit) (view, error) {
	a, err := v.AgentSummary(v.request.PathValue("agent"))
	if err != nil {
		return view{}, err
	}
	var body templ.Component
	switch v.get("tab") {
	case "connect":
		tokens, failure := v.Tokens(a.ID)
		trusts, _ := v.Trusts(a.ID) // it fails only as Tokens does
		body, err = connectTab(a, tokens, trusts, v.Origin(v.request.Host)), failure
	case "skills":
		skills, failure := v.QuickSkills(a.ID)
		body, err = skillsTab(a, skills), failure
	case "settings":
		body = settingsTab(a, v.Templates())
	default:
		holdings, failure := v.Holdings(admin.Place{Agent: a.ID})
		body, err = holdingsList(admin.Place{Agent: a.Name}, holdings), failure
	}
	return view{a.Name, "Agents", agentPage(a, v.get("tab"), body)}, err
}

func addAgent(v *visit) (outcome, error) {
	added, err := v.AddAgent(v.ctx, admin.AgentRequest{Name: v.get("name"), Template: v.get("template")})
	return outcome{To: agentLink(added.Name, "connect"), Notes: added.Notes, Into: "reveal", part: shownOnce("token", added.Token)}, err
}

// settingsVersion stands for what the settings of an agent or a template were when their form was shown.
func settingsVersion(fields ...string) string {
	return fmt.Sprintf("%x", config.HashToken(fmt.Sprintf("%q", fields)))
}

var errStale = &config.Error{Fault: config.FaultStale}

func editAgent(v *visit) (outcome, error) {
	old, err := v.AgentSummary(v.get("agent"))
	if err != nil {
		return outcome{}, err
	} else if v.get("version") != settingsVersion(old.Template, old.Instructions) {
		return outcome{}, errStale
	}
	saved, err := v.EditAgent(v.ctx, old.ID, admin.AgentPatch{Template: v.changed("template", old.Template), Instructions: v.changed("instructions", old.Instructions)})
	return done("Saved "+saved.Name+".", saved.Notes...), err
}

// changed returns a field if it differs from what the form showed, which may have had a secret taken out.
func (v *visit) changed(name, shown string) *string {
	return when(v.get(name) == shown, nil, new(v.get(name)))
}

func removeAgent(v *visit) (outcome, error) {
	removed, err := v.RemoveAgent(v.ctx, v.get("agent"))
	return outcome{To: "/agents", Notes: []string{"Removed " + removed.Name + ". Its records stay."}}, err
}

func addToken(v *visit) (outcome, error) {
	request := admin.TokenRequest{Name: v.get("name")}
	if days := v.number("days"); days > 0 {
		request.Expires = time.Now().AddDate(0, 0, int(min(days, 36_500)))
	}
	added, err := v.AddToken(v.ctx, v.get("agent"), request)
	return outcome{Into: "reveal", part: shownOnce("token", added.Token)}, err
}

func revokeToken(v *visit) (outcome, error) {
	_, err := v.RevokeToken(v.ctx, v.get("agent"), v.get("id"))
	return done("Revoked the token."), err
}

func templates(v *visit) (view, error) {
	var editing admin.TemplateDetail
	var err error
	if v.on("edit") {
		editing, err = v.Template(v.get("edit"))
	}
	return view{"Templates", "Agents", templatesPage(v, v.Templates(), editing)}, err
}

func saveTemplate(v *visit) (outcome, error) {
	var old admin.TemplateDetail
	if v.on("template") {
		var err error
		if old, err = v.Template(v.get("template")); err != nil {
			return outcome{}, err
		} else if v.get("version") != settingsVersion(old.Name, old.Description, old.Instructions) {
			return outcome{}, errStale
		}
	}
	saved, err := v.SaveTemplate(v.ctx, old.ID, admin.TemplatePatch{
		Name: new(v.get("name")), Description: v.changed("description", old.Description), Instructions: v.changed("instructions", old.Instructions),
	})
	return outcome{To: "/templates", Notes: append([]string{"Saved " + saved.Name + "."}, saved.Notes...)}, err
}

func removeTemplate(v *visit) (outcome, error) {
	removed, err := v.RemoveTemplate(v.ctx, v.get("template"))
	return done("Removed " + removed.Name + "."), err
}

// needs shortens what a ready template lacks to the part that is not a command.
func needs(template admin.TemplateInfo) string {
	what, _, _ := strings.Cut(template.Needs, ";")
	return sentence(what)
}

// chosenAgent returns the agent that the URL names, or else the first.
func chosenAgent(v *visit) string {
	first, _ := v.FindAgents(admin.Window{Limit: 1})
	return cmp.Or(v.get("agent"), append(first, admin.AgentInfo{})[0].Name)
}
