package console

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/tidwall/gjson"

	"patchbay/e2e/harness"
)

// withBox returns a gateway whose agent dev, of the template team, has all of a server box that holds a secret.
func withBox(t *testing.T) (*harness.Gateway, string) {
	g, marker := harness.Start(t), harness.Marker()
	g.Run("template", "add", "team")
	g.Run("agent", "add", "dev", "--template", "team")
	g.Run("server", "add", "box", "--grant-all", "--env", "BOX_TOKEN="+marker, "--", harness.Toolbox(t), "-mirrors", `[{"name":"mirror","inputSchema":{"type":"object"}}]`)
	return g, marker
}

func TestRulesAtEveryLayer(t *testing.T) {
	t.Parallel()
	g, marker := withBox(t)
	b := signIn(t, g)
	saved := func() []string {
		return harness.Summaries(g.JSON("rule", "list").Array(), "layer", "tools", "when", "rate", "approve")
	}
	add := func(layer, name, value string) {
		b.open("/rules" + layer)
		b.press("main", "Add rule")
		b.fill(named("server"), "box")
		b.fill(named(name), value)
	}

	add("", "when", "args.text ==")
	b.press("main", "Save")
	b.until(`document.querySelector("[name=when][aria-invalid]")`)
	b.fill(named("when"), `args.text != "<b>no</b>"`)
	b.fill(named("tools"), "echo\nmirorr")
	b.press("main", "Save")
	b.sees("mirorr")
	b.fill(named("tools"), "echo\nmirror\n")
	b.press("main", "Save")
	b.sees(`Only when args.text != "<b>no</b>"`)
	add("?template=team", "rate", "1/d")
	b.press("main", "Save")
	add("?agent=dev", "when", `args.text == "ask"`)
	b.press("main", "Wait for a person's approval. The condition then says when to ask, not what is allowed.")
	b.press("main", "Save")
	b.sees("Asks when")
	harness.Equal(t, "the rules", saved(), []string{`global ["echo","mirror"] args.text != "<b>no</b>"  `, "template   1/d ", `agent  args.text == "ask"  true`})
	harness.Equal(t, "inherited rules", eval[int](b, `document.querySelectorAll(".inherited[data-key]").length`), 2)

	b.press("main", "Explain a call")
	b.fill(named("server"), "box")
	b.fill(named("tool"), "echo")
	b.fill(named("arguments"), "{")
	b.press("main", "Explain")
	b.until(`document.querySelector("[name=arguments][aria-invalid]")`)
	for _, c := range [][2]string{{"yes", "Allowed"}, {"ask", "Needs approval"}, {"<b>no</b>", "Denied"}} {
		arguments := fmt.Sprintf(`{"text":%q}`, c[0])
		b.fill(named("arguments"), arguments)
		b.press("main", "Explain")
		want := g.JSON("explain", "--agent", "dev", "box", "echo", arguments)
		harness.Equal(t, "the decision and each rule's word", eval[[]string](b, `Array.from(document.querySelectorAll("#explanation .row > .badge"), (e) => e.innerText)`),
			append([]string{c[1]}, harness.Strings(want.Get("rules.#.effect"))...))
		b.sees(want.Get("reason").Str[1:])
	}
	b.inspect("explain")
	harness.Equal(t, "explaining has spent no rate", callAs(g, "dev", "box", "echo", map[string]string{"text": "yes"}), "yes")

	b.open("/rules?agent=dev")
	b.press(row(g.JSON("rule", "list").Get("1.id").Str), "Edit in its layer")
	harness.Equal(t, "the form", b.value(named("rate")), "1/d")
	b.fill(named("rate"), "5/m")
	b.press("main", "Save")
	b.sees("at most 5/m")
	harness.Equal(t, "the edited rule", saved()[1:], []string{"template   5/m ", `agent  args.text == "ask"  true`})
	harness.Equal(t, "its one record", harness.Summaries(g.Audit("--event", "rule.edit"), "template", "actor"), []string{"team admin:console"})

	b.press("main", "Edit")
	b.fill(named("rate"), "9/m")
	g.Run("rule", "remove", g.JSON("rule", "list").Get("1.id").Str)
	b.press("main", "Save")
	b.sees("Someone else has changed this")
	b.open("/rules?q=mirror")
	b.press("main", "Remove")
	b.sees("No rule matches")
	harness.Equal(t, "what is left", saved(), []string{`agent  args.text == "ask"  true`})
	g.Sweep(marker)
}

func TestApprovalQueue(t *testing.T) {
	t.Parallel()
	g, marker := withBox(t)
	g.Run("rule", "add", "box", "--everyone", "--approve")
	// hold makes a call, and returns the selector of its place in the queue and what will come back.
	hold := func(arguments string) (string, <-chan gjson.Result) {
		before, result := len(g.JSON("approval", "list").Array()), make(chan gjson.Result, 1)
		go func() {
			_, reply := g.API(http.MethodPost, "/agents/dev/calls", `{"server":"box","tool":"mirror","arguments":`+arguments+`}`)
			result <- reply.Get("result")
		}()
		var queue []gjson.Result
		harness.Eventually(t, "the call waits", func() bool { queue = g.JSON("approval", "list").Array(); return len(queue) > before })
		return "#" + queue[before].Get("id").Str, result
	}
	b := signIn(t, g)
	first, _ := hold(`{"to":"ada@example.com","amount":7500}`)
	b.until(`document.getElementById("waiting").innerText === "1"`)
	b.open("/approvals")
	second, denied := hold(`{"text":"<img src=x>\u202e\u200b\u0072m","n":12345678901234567890123,"key":` + harness.Marshal(marker) + `}`)
	b.sees("12345678901234567890123")
	harness.Equal(t, "the arguments", eval[string](b, `document.querySelector(%s).innerText`, second+" pre"),
		"{\n  \"text\": \"<img src=x>\\u202e\\u200brm\",\n  \"n\": 12345678901234567890123,\n  \"key\": \"[redacted]\"\n}")
	b.inspect("approvals")

	// While a reason is half typed, the call above ends and another joins.
	b.fill(second+" [name=reason]", "Ask the")
	const places = `JSON.stringify(Array.from(document.querySelectorAll(%s), (e) => e.getBoundingClientRect()))`
	before := eval[string](b, places, second+" button")
	g.Run("approval", "deny", first[1:])
	long := strings.Repeat("x", 300_000) + "the end"
	third, allowed := hold(`{"text":"` + long + `"}`)
	b.sees("No longer waiting")
	b.sees("the end")
	harness.Equal(t, "where the buttons are", eval[string](b, places, second+" button"), before)
	harness.Equal(t, "the buttons of the call that ended", eval[bool](b, `document.querySelector(%s).checkVisibility({visibilityProperty: true})`, first+" .primary"), false)
	harness.Equal(t, "the long arguments are whole", eval[bool](b, `document.querySelector(%s).textContent.includes(%s)`, third+" pre", long), true)
	harness.Equal(t, "a later look has no arguments again", eval[bool](b, `fetch("/approvals", {headers: {"Patchbay-Shown": %s}}).then((r) => r.text()).then((t) => t.includes("the end"))`, third[1:]), false)

	run(b, chromedp.KeyEvent(" owner.\r")) // Enter denies, and never allows
	harness.Contains(t, (<-denied).Get("content.0.text").Str, "a person denied it: Ask the owner.")
	b.until(`document.querySelector(%s).innerText === "Denied"`, second+" .end")
	b.shoot("approvals-ended")
	harness.Equal(t, "where the buttons were", eval[string](b, places, second+" button"), before)
	b.press(third, "Allow")
	harness.Equal(t, "what ran", (<-allowed).Get("structuredContent.text").Str == long, true)
	harness.Equal(t, "who decided", harness.Summaries(g.Audit("--event", "approval.allow"), "actor"), []string{"admin:console"})
	b.until(`document.getElementById("waiting").innerText === ""`)
	b.press("main", "Clear finished")
	b.sees("No call is waiting")
	harness.Equal(t, "refused by the content policy", eval[[]string](b, `violations`), []string{})
	g.Sweep(marker)
}

func TestWebhookPage(t *testing.T) {
	t.Parallel()
	g, path, received := harness.Start(t), "hook"+harness.Marker()[:14], make(chan string, 8)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received <- r.URL.Path + " " + gjson.GetBytes(body, "type").Str
	}))
	defer receiver.Close()
	b := signIn(t, g)
	b.open("/approvals/webhook")
	b.fill(named("url"), receiver.URL+"/"+path)
	b.press("main", "Save webhook")
	b.sees("turn on Allow a private address")
	b.press("main", "Allow a private address")
	b.press("main", "Save webhook")
	secret := eval[string](b, `document.querySelector("#reveal pre").innerText`)
	b.shoot("webhook-set")
	harness.Contains(t, secret, "whsec_")
	harness.Equal(t, "the first message", <-received, "/"+path+" webhook.test")
	b.open("/approvals/webhook")
	b.press("main", "Send a test")
	b.sees(receiver.URL + " accepted a test message")
	g.Sweep(path, secret)
	b.press("main", "Remove")
	b.sees("No webhook")
	harness.Equal(t, "the webhook", g.JSON("webhook", "show").Get("origin").Str, "")
}
