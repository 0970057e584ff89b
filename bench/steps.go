//go:build linux

package main

// A step is one thing that an admin does, as a command and as the route behind it; either may be absent.
// A word in capitals stands for a value of the walk.
type step struct {
	command, shows string // the command, and a pattern that its output must match
	input, env     string // its standard input, and more of its environment
	route, body    string // a path is below /api/v1, or after SOCKET from the root, or after AGENT on the port with an agent's token
	holds          string // a pattern that the reply must match
	before, after  func(*walk)
}

// steps are every command and route, in an order that leaves the store as it was. NEW is a name of the walk's own.
var steps = []step{
	{command: "template add NEW", shows: "NEW", route: "POST /templates", body: `{"name":"NEW"}`, holds: `"name":"NEW"`},
	{command: "template edit NEW --description Edited", shows: "NEW", route: "PATCH /templates/NEW", body: `{"description":"Edited"}`, holds: `"description":"Edited"`},
	{command: "template list", shows: "NEW.*Edited", route: "GET /templates", holds: `"name":"NEW"`},
	{command: "template show NEW", shows: "Edited", route: "GET /templates/NEW", holds: `"key":"up"`},
	{command: "preset list", shows: "github", route: "GET /presets", holds: `"github"`},

	{command: "agent add NEW", shows: "pbt_", route: "POST /agents", body: `{"name":"NEW"}`, holds: `"token":"pbt_`},
	{command: "agent edit NEW --template NEW", shows: "NEW", route: "PATCH /agents/NEW", body: `{"template":"NEW"}`, holds: `"template":"NEW"`},
	{command: "agent list", shows: `(?m)^NEW +\S+ +NEW`, route: "GET /agents", holds: `"name":"NEW"`},
	{command: "agent show bench", shows: "blob", route: "GET /agents/bench", holds: `"tools":\["blob","echo"`},
	{command: "agent skills bench", shows: "up", route: "GET /agents/bench/skills", holds: "blob"},
	{command: "agent export bench", shows: "echo", route: "GET /agents/bench/profile", holds: `"agent":"bench".*"echo"`},
	{command: "agent import FILE --name NEW-copy", shows: "pbt_", before: file("agent: shared\ngrants: {up: {tools: [echo]}}\n"), after: request("DELETE /agents/NEW-copy", "")},
	{command: "token add NEW", shows: "pbt_", route: "POST /agents/NEW/tokens", holds: `"token":"pbt_`},
	{command: "token list NEW", shows: "KEPT", route: "GET /agents/NEW/tokens", holds: "KEPT", before: keep("GET /agents/NEW/tokens", "", "0.id")},
	{command: "token revoke NEW KEPT", shows: "KEPT", route: "DELETE /agents/NEW/tokens/KEPT", holds: "KEPT"},
	{
		command: "agent trust NEW --issuer ISSUER --audience bench --subject job --allow-private --ca-file CAFILE", shows: "ISSUER", route: "POST /agents/NEW/trusts",
		body: `{"issuer":"ISSUER","audience":"bench","subject":"job","allowPrivate":true,"ca":CATEXT}`, holds: `"subject":"job"`,
	},
	{command: "agent trust list NEW", shows: "KEPT", route: "GET /agents/NEW/trusts", holds: "KEPT", before: keep("GET /agents/NEW/trusts", "", "0.id")},
	{command: "agent trust remove NEW KEPT", shows: "ISSUER", route: "DELETE /agents/NEW/trusts/KEPT", holds: "KEPT"},
	{command: "admin-token add NEW", shows: "pba_", route: "POST /admin-tokens", body: `{"name":"NEW"}`, holds: `"token":"pba_`},
	{command: "admin-token list", shows: "NEW", route: "GET /admin-tokens", holds: `"name":"NEW"`},
	{command: "admin-token revoke NEW", shows: "NEW", route: "DELETE /admin-tokens/NEW", holds: `"name":"NEW"`},

	{route: "POST /drafts?agent=NEW", body: `{"name":"Own","url":"URL","allowPrivate":true}`, holds: `"key":"own"`},
	{
		command: "server add own --agent NEW --allow-private --url URL", shows: "Added.*own",
		route: "POST /servers?agent=NEW", body: `{"name":"own","url":"URL","allowPrivate":true}`, holds: `"key":"own".*"echo"`,
	},
	{
		command: "server edit own --agent NEW --header X-Key=SECRET", shows: "own",
		route: "PATCH /servers/own?agent=NEW", body: `{"headers":{"X-Key":"SECRET"}}`, holds: `"X-Key":true`,
	},
	{command: "server disable own --agent NEW", shows: "own"},
	{command: "server enable own --agent NEW", shows: "own"},
	{command: "server list", shows: "(?m)^up ", route: "GET /servers", holds: `"key":"up"`},
	{command: "server show up", shows: "echo", route: "GET /servers/up", holds: `"name":"echo"`},
	{command: "server sync up", shows: "up", route: "POST /servers/up/sync", holds: `"name":"echo"`},
	{command: "server logs up", shows: "written nothing", route: "GET /servers/up/logs", holds: `^{"text":""}$`},
	{command: "server diff up", shows: "(?i)no.* drifted", route: "GET /servers/up/diff", holds: `^\[\]$`},
	{command: "server accept up", shows: "no tool has changed", route: "POST /servers/up/accept", holds: `\[\]`},
	{command: "doctor up", shows: "up", route: "POST /doctor?key=up", holds: `"ok":true`},

	{command: "grant up --read-only --agent NEW", shows: "NEW", route: "POST /grants", body: `{"server":"up","agent":"NEW","readOnly":true}`, holds: `"blob","echo"`},
	{command: "revoke up blob --agent NEW", shows: "NEW", route: "POST /revocations", body: `{"server":"up","agent":"NEW","tools":["blob"]}`, holds: `\["echo"`},
	{route: "GET /access", holds: `"up"`},
	{route: "GET /access?server=up&tool=echo", holds: `"bench"`},
	{
		command: `call --agent bench up echo {"text":"NEW"}`, shows: "NEW",
		route: "POST /agents/bench/calls", body: `{"server":"up","tool":"echo","arguments":{"text":"NEW"}}`, holds: `"text":"NEW"`,
	},
	{command: "pause --agent NEW", shows: "NEW", route: "POST /pause?agent=NEW", holds: `"NEW"`},
	{route: "GET /pause", holds: `"NEW"`},
	{command: "resume --agent NEW", shows: "Nothing is paused", route: "POST /resume?agent=NEW", holds: `\[\]`},

	{command: "webhook set --allow-private", input: "HOOK", shows: "whsec_", route: "PUT /webhook", body: `{"url":"HOOK","allowPrivate":true}`, holds: "whsec_"},
	{command: "webhook show", shows: "http://127", route: "GET /webhook", holds: `"origin":"http://127`},
	{command: "webhook test", shows: "accepted", route: "POST /webhook/test", holds: `"origin":"http://127`},
	{command: "webhook remove", shows: "no longer", route: "DELETE /webhook", holds: `"origin":"http://127`},
	{
		command: "rule add up echo --agent NEW --approve", shows: "rul_",
		route: "POST /rules", body: `{"agent":"NEW","server":"up","tools":["echo"],"approve":true}`, holds: `"id":"rul_`,
	},
	{command: "explain --agent NEW up echo", shows: "wait for a person", route: "POST /agents/NEW/explanations", body: `{"server":"up","tool":"echo"}`, holds: `"decision":"approval"`},
	{command: "approval list", shows: "KEPT", route: "GET /approvals", holds: "KEPT", before: (*walk).holdCall},
	{command: "approval allow KEPT", shows: "Allowed", route: "POST /approvals/KEPT/allow", holds: "KEPT", after: released("held")},
	{
		command: "approval deny KEPT --reason Never", shows: "Denied", route: "POST /approvals/KEPT/deny", body: `{"reason":"Never"}`, holds: "KEPT",
		before: (*walk).holdCall, after: released("Never"),
	},
	{command: "rule list", shows: "KEPT", route: "GET /rules", holds: "KEPT", before: keep("GET /rules?agent=NEW", "", "0.id")},
	{command: "rule remove KEPT", shows: "KEPT", route: "DELETE /rules/KEPT", holds: "KEPT"},

	{
		command: "http allow https://example.com --agent NEW", shows: "example.com",
		route: "POST /agents/NEW/origins", body: `{"allow":[{"origin":"https://example.com"}]}`, holds: "example.com",
	},
	{command: "http deny https://example.com --agent NEW", shows: "no origin"},
	{route: "GET /agents/bench/connectors", holds: `"echo"`},
	{route: "GET AGENT/v1/connectors", holds: `"echo"`},
	{route: "GET AGENT/v1/openapi.json", holds: "/v1/connectors/up/actions/echo"},
	{route: "POST AGENT/v1/connectors/up/actions/echo", body: `{"text":"NEW"}`, holds: `"text":"NEW"`},
	{command: "flow add FILE", shows: "each", route: "POST /flows", body: `{"source":FLOW}`, holds: `"name":"each"`, before: file(benchFlow)},
	{command: "flow list", shows: "each", route: "GET /flows", holds: `"name":"each"`},
	{route: "GET AGENT/v1/flows", holds: `"name":"each"`},
	{command: "flow show each", shows: "up.echo", route: "GET /flows/each", holds: "up.echo"},
	{
		command: `flow run each --agent bench --input {"items":[1,2,3]}`, shows: "(?m)^3$",
		route: "POST /flows/each/runs", body: `{"agent":"bench","input":{"items":[1,2,3]}}`, holds: `"output":3`,
	},
	{route: "POST AGENT/v1/flows/each/runs", body: `{"items":[1,2,3]}`, holds: `"output":3`, before: request("POST /grants", `{"server":"patchbay","agent":"bench","all":true}`)},
	{command: "flow runs", shows: "each", route: "GET /flow-runs", holds: `"flow":"each"`, before: request("POST /revocations", `{"server":"patchbay","agent":"bench","all":true}`)},
	{command: "flow remove each", shows: "each", route: "DELETE /flows/each", holds: `"name":"each"`},

	{
		command: "server login locked", shows: "Signed in", route: "POST /servers/locked/login", holds: `"state":"complete"`,
		before: request("POST /servers", `{"name":"locked",`+lockedServer+`}`),
	},
	{command: "server logout locked", shows: "revoked", route: "POST /servers/locked/logout", holds: "has revoked", after: request("DELETE /servers/locked", "")},
	{command: "oauth debug LOCKED --allow-private --client-credentials --client-id bench --client-secret", input: "SECRET", shows: "accepts the token"},
	{route: "POST /oauth/flows", body: `{"url":"LOCKED","allowPrivate":true,"oauth":{"clientId":"bench"}}`, holds: `"state":"pending"`, after: keepReply("id")},
	{route: "POST /oauth/flows/KEPT/steps", holds: `"status":401`, after: stepUntil("waiting")},
	{route: "POST /oauth/flows/KEPT/callback", body: `{"url":"http://localhost/?code=made-up&state=STATE"}`, holds: `"state":"pending"`},
	{route: "POST /oauth/flows/KEPT/wait", holds: `"state":"pending"`, after: stepUntil("complete")},
	{route: "POST /oauth/flows/KEPT/server", body: `{"name":"locked","agent":"NEW"}`, holds: `"key":"locked".*"echo"`},
	{route: "DELETE /oauth/flows/KEPT", holds: "^{}$", before: keep("POST /oauth/flows", `{`+lockedServer+`}`, "id")},

	{command: "run bench -- echo NEW", shows: "NEW", route: "POST /agents/bench/runs", body: `{"token":"RUNTOKEN"}`, holds: `"agent":"bench"`},
	{route: "POST AGENT/v1/runs", body: `{"token":"RUNTOKEN"}`, holds: `"agent":"bench"`},
	{route: "DELETE AGENT/v1/runs/current", holds: "^$"},
	{command: "acp bench -- cat", input: `{"jsonrpc":"2.0","method":"NEW"}` + "\n", shows: "NEW"},
	{command: "stdio --token-file FILE", input: `{"jsonrpc":"2.0","id":1,"method":"server/discover","params":{` + modernMeta + "}}\n", shows: "supportedVersions", before: file("TOKEN")},
	{command: "connect NEW cursor", shows: "mcp.json"},
	{command: "disconnect NEW cursor", shows: "mcp.json"},
	{command: "import FILE --agent NEW --allow-private --yes", shows: "imported", before: file(`{"mcpServers":{"imported":{"url":"URL"}}}`)},
	{command: "setup --dry-run --allow-private", shows: "found", before: fileAt(".cursor/mcp.json", `{"mcpServers":{"found":{"url":"URL"}}}`)},
	{command: "console --no-browser", shows: "/signin/", route: "POST /console/links", holds: "/signin/"},

	{command: "export", shows: "NEW:", route: "GET /config", holds: `"NEW":`},
	{command: "validate FILE", shows: "valid", before: file("agents:\n  NEW: {instructions: Applied}\n")},
	{command: "apply FILE", shows: "NEW", route: "POST /config", body: `{"config":{"agents":{"NEW":{"instructions":"Applied"}}}}`, holds: "NEW"},
	{command: "server mask up --agent NEW", shows: "up", route: "POST /servers/up/mask?agent=NEW", holds: `"enabled":false`},
	{command: "server remove mine --agent NEW", shows: "mine", route: "DELETE /servers/mine?agent=NEW", holds: `"key":"mine"`, before: request("POST /servers?agent=NEW", `{"name":"mine","url":"URL","allowPrivate":true}`)},
	{command: "agent remove NEW", shows: "NEW", route: "DELETE /agents/NEW", holds: `"name":"NEW"`},
	{command: "template remove NEW", shows: "NEW", route: "DELETE /templates/NEW", holds: `"name":"NEW"`},

	{command: "audit list", shows: "agent.remove +NEW", route: "GET /audit", holds: `"event":"agent.remove".*"agent":"NEW"`},
	{command: "audit verify", shows: "intact", route: "POST /audit/verify", holds: `"ok":true`},
	{command: "audit checkpoint", shows: `"mac":`, route: "GET /audit/checkpoint", holds: `"mac":`},
	{command: "key rotate", shows: "new master key", route: "POST /key/rotate", body: "{}", holds: "master.key"},
	{command: "backup NEW.backup", shows: "Saved", route: "POST /backup", holds: `^\x1f`},
	{command: "restore NEW.kept", env: "PATCHBAY_HOME=DIR/NEW PATCHBAY_KEY=MASTER", shows: `Restored [1-9]\d* agent`, before: (*walk).keepBackup},
	{route: "GET /audit/figures", holds: `"calls":`},
	{route: "GET /openapi.json", holds: `"operationId":"listAgents"`},
	{route: "GET SOCKET/metrics", holds: "(?m)^patchbay_"},
	{route: "GET AGENT/healthz", holds: "ok"},
	{route: "GET AGENT/readyz", holds: "ok|ready"},
	{command: "help", shows: "Available Commands"},
	{command: "completion bash", shows: "__start_patchbay"},
	{command: "stop", shows: "has stopped", route: "POST /stop", holds: "^{}$", after: (*walk).restart},
}

const lockedServer = `"url":"LOCKED","allowPrivate":true,"oauth":{"grant":"client-credentials","clientId":"bench"},"secrets":{"OAUTH_CLIENT_SECRET":"SECRET"}`

// untimed are the commands and the operations that no step has, and why.
var untimed = map[string]string{
	"serve":                 "the measure of the start times it",
	"service install":       "it would change the service manager of the machine",
	"service uninstall":     "it would change the service manager of the machine",
	"service status":        "its time is the service manager's",
	"completion fish":       "it prints a fixed text, as for bash",
	"completion powershell": "it prints a fixed text, as for bash",
	"completion zsh":        "it prints a fixed text, as for bash",
}
