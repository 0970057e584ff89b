//go:build linux

package main

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http/httptest"
	"os"
	"strings"
	"sync"

	"github.com/go-jose/go-jose/v4"
	"github.com/tidwall/gjson"
	"github.com/valyala/fasthttp"
)

// The latest revision of each era.
const (
	legacy = "2025-11-25"
	modern = "2026-07-28"
)

// A server is an MCP server that costs next to nothing. It offers echo, blob and some filler tools.
type server struct {
	era   string // the only one that it speaks, or "" for both
	tools string
	blobs sync.Map // by kind and size, as JSON strings
}

func serve(args []string) {
	var s server
	flags := flag.NewFlagSet("server", flag.ExitOnError)
	overHTTP := flags.Bool("http", false, "serve HTTP and print the URL, in place of stdio")
	events := flags.Bool("sse", false, "answer with server-sent events")
	secure := flags.Bool("tls", false, "serve HTTPS")
	locked := flags.Bool("oauth", false, "ask for a token, and be the authorization server too")
	ca := flags.String("ca", "", "where to write the certificate")
	fillers := flags.Int("tools", 0, "how many filler tools to list")
	hang := flags.String("hang", "", "answer nothing if this file exists")
	flags.StringVar(&s.era, "era", "", "speak only this revision's era")
	_ = flags.Parse(args) // exits on error
	if _, err := os.Stat(*hang); err == nil {
		_, _ = os.Stdin.WriteTo(new(strings.Builder))
		return
	}
	if s.tools = listTools(*fillers); !*overHTTP {
		s.serveStdio()
		return
	}
	listener, scheme := must(net.Listen("tcp", "127.0.0.1:0")), "http"
	if *secure {
		issuer := httptest.NewTLSServer(nil) // for its certificate, which names 127.0.0.1
		issuer.Close()
		check(os.WriteFile(*ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}), 0o600))
		listener, scheme = tls.NewListener(listener, &tls.Config{Certificates: issuer.TLS.Certificates}), "https"
	}
	fmt.Printf("%s://%s/mcp\n", scheme, listener.Addr())
	check((&fasthttp.Server{MaxRequestBodySize: 64 << 20, Handler: func(c *fasthttp.RequestCtx) {
		if !*locked || authorize(c) {
			s.serveHTTP(c, *events)
		}
	}}).Serve(listener))
}

// authorize reports whether a request is for MCP and has the token. It answers every other, as an authorization
// server that refuses nobody. A path that it does not know, such as a webhook's, accepts what is posted.
func authorize(c *fasthttp.RequestCtx) bool {
	const token = "made-up-access-token"
	origin := string(c.URI().Scheme()) + "://" + string(c.Host())
	c.SetContentType("application/json")
	switch path := string(c.Path()); {
	case path == "/mcp" && string(c.Request.Header.Peek("Authorization")) == "Bearer "+token:
		return true
	case path == "/mcp":
		c.Response.Header.Set("WWW-Authenticate", `Bearer resource_metadata="`+origin+`/resource"`)
		c.SetStatusCode(fasthttp.StatusUnauthorized)
	case path == "/resource":
		must(fmt.Fprintf(c, `{"resource":"%[1]s/mcp","authorization_servers":["%[1]s"]}`, origin))
	case path == "/.well-known/oauth-authorization-server" || path == "/.well-known/openid-configuration":
		must(fmt.Fprintf(c, `{"issuer":"%[1]s","authorization_endpoint":"%[1]s/authorize","token_endpoint":"%[1]s/token",`+
			`"jwks_uri":"%[1]s/keys","revocation_endpoint":"%[1]s/revoke","response_types_supported":["code"],"code_challenge_methods_supported":["S256"]}`, origin))
	case path == "/keys":
		key := must(ecdsa.GenerateKey(elliptic.P256(), nil))
		check(json.NewEncoder(c).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: &key.PublicKey, KeyID: "bench", Use: "sig"}}}))
	case path == "/token":
		c.SetBodyString(`{"access_token":"` + token + `","token_type":"Bearer","expires_in":3600}`)
	case !c.IsPost():
		c.SetStatusCode(fasthttp.StatusNotFound)
	}
	return false
}

func (s *server) serveHTTP(c *fasthttp.RequestCtx, events bool) {
	switch reply := s.answer(nil, c.PostBody()); {
	case !c.IsPost():
		c.SetStatusCode(fasthttp.StatusMethodNotAllowed)
	case reply == nil:
		c.SetStatusCode(fasthttp.StatusAccepted)
	case events:
		c.SetContentType("text/event-stream")
		c.SetBodyStream(strings.NewReader("event: message\ndata: "+string(reply)+"\n\n"), -1)
	default:
		c.SetContentType("application/json")
		c.Response.SetBodyRaw(reply)
	}
}

func (s *server) serveStdio() {
	in, out := bufio.NewReaderSize(os.Stdin, 1<<16), bufio.NewWriterSize(os.Stdout, 1<<16)
	for {
		line, err := in.ReadBytes('\n')
		if err != nil {
			return
		}
		if reply := s.answer(out.AvailableBuffer(), line); reply != nil {
			must(out.Write(append(reply, '\n')))
		}
		if in.Buffered() == 0 {
			check(out.Flush())
		}
	}
}

// answer appends the reply to a message, or returns nil for a notification.
func (s *server) answer(dst, message []byte) []byte {
	request := gjson.ParseBytes(message)
	id := request.Get("id").Raw
	if id == "" {
		return nil
	}
	dst = append(append(dst, `{"jsonrpc":"2.0","id":`...), id...)
	parts := s.result(request.Get("method").Str, request.Get("params"))
	if parts == nil {
		return append(dst, `,"error":{"code":-32601,"message":"method not found"}}`...)
	}
	dst = append(dst, `,"result":{`...)
	for _, part := range parts {
		dst = append(dst, part...)
	}
	return append(dst, "}}"...)
}

// result returns the pieces of a result's members, or nil for a method that the server lacks.
func (s *server) result(method string, params gjson.Result) []string {
	const identity = `{"name":"bench","version":"1"}`
	complete, cacheable := `"resultType":"complete",`, `"resultType":"complete","ttlMs":60000,"cacheScope":"private",`
	if s.era == legacy {
		complete, cacheable = "", ""
	}
	switch {
	case method == "tools/call" && params.Get("name").Str == "echo":
		return []string{complete, `"content":[{"type":"text","text":`, params.Get("arguments.text").Raw, `}]`}
	case method == "tools/call":
		kind := params.Get("arguments.kind").Str
		block := `"type":"text","text":`
		if kind == "image" {
			block = `"type":"image","mimeType":"image/png","data":`
		}
		return []string{complete, `"content":[{`, block, s.blob(kind, int(params.Get("arguments.bytes").Int())), `}]`}
	case method == "tools/list":
		return []string{cacheable, `"tools":[`, s.tools, `]`}
	case method == "initialize" && s.era != modern:
		return []string{`"protocolVersion":"`, legacy, `","capabilities":{"tools":{}},"serverInfo":`, identity}
	case method == "server/discover" && s.era != legacy:
		return []string{cacheable, `"supportedVersions":["`, modern, `"],"capabilities":{"tools":{}},"_meta":{"io.modelcontextprotocol/serverInfo":`, identity, `}`}
	}
	return nil
}

func listTools(fillers int) string {
	const tool = `{"name":%q,"description":%q,"inputSchema":{"type":"object","properties":{"text":{"type":"string"}}},"annotations":{"readOnlyHint":true}}`
	list := []string{fmt.Sprintf(tool, "echo", "Returns text."), fmt.Sprintf(tool, "blob", "Returns so many bytes of some kind.")}
	for i := range fillers {
		list = append(list, fmt.Sprintf(tool, fmt.Sprintf("filler_%04d", i), fmt.Sprintf("Filler %d. %s", i, strings.Repeat("Does one ordinary thing to one record. ", 8))))
	}
	return strings.Join(list, ",")
}

func (s *server) blob(kind string, size int) string {
	cached, ok := s.blobs.Load(fmt.Sprint(kind, size))
	if !ok {
		cached, _ = s.blobs.LoadOrStore(fmt.Sprint(kind, size), makeBlob(kind, size))
	}
	return cached.(string)
}

// makeBlob returns a JSON string of about that size. The same arguments give the same string.
func makeBlob(kind string, size int) string {
	var unit string
	switch kind {
	case "image":
		data := make([]byte, size*3/4)
		must(rand.NewChaCha8([32]byte{}).Read(data))
		return `"` + base64.StdEncoding.EncodeToString(data) + `"`
	case "escapes": // JSON in JSON, with markup, Windows paths, percent signs and text that is not ASCII
		unit = string(must(json.Marshal(`{"html":"<a href=\"/a%20b?q=%C3%A9&x=1\">Zoë 文件</a>\n","path":"C:\\Users\\me\\notes"}`)))
	default: // source code
		unit = "\tif err := store.Put(ctx, \"key\", value); err != nil { return err }\n"
	}
	encoded := must(json.Marshal(unit))
	return `"` + strings.Repeat(string(encoded[1:len(encoded)-1]), size/(len(encoded)-2)) + `"`
}
