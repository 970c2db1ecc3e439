// The MCP server, on stdio and HTTP.
//
// In testdata/mcp, "> " is a line for the server, and "< " what its next reply
// must contain. There a string that starts with … may stand anywhere in the reply's.

package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func mcpTranscripts() map[string][]string {
	all := map[string][]string{}
	for _, file := range must(filepath.Glob("testdata/mcp/*.txt")) {
		all[file] = strings.Split(strings.TrimSpace(string(must(os.ReadFile(file)))), "\n")
	}
	return all
}

func decode(text string) (v any) {
	dec := json.NewDecoder(strings.NewReader(text))
	dec.UseNumber()
	dec.Decode(&v)
	return v
}

func holds(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		fields, ok := got.(map[string]any)
		for key, value := range want {
			_, present := fields[key]
			ok = ok && present && holds(fields[key], value)
		}
		return ok
	case []any:
		items, ok := got.([]any)
		for i := range want {
			ok = ok && len(items) == len(want) && holds(items[i], want[i])
		}
		return ok
	case string:
		if part, partial := strings.CutPrefix(want, "…"); partial {
			return strings.Contains(fmt.Sprint(got), part)
		}
	}
	return got == want
}

func TestMCPTranscripts(t *testing.T) {
	for file, lines := range mcpTranscripts() {
		t.Run(filepath.Base(file), func(t *testing.T) {
			cmd := newWorld(t).command()
			stdin, stdout := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
			check(t, cmd.Start())
			io.WriteString(stdin, byteOrderMark)
			for i, line := range lines {
				if sent, ok := strings.CutPrefix(line, "> "); ok {
					io.WriteString(stdin, sent+"\r\n\n")
				} else if want, ok := strings.CutPrefix(line, "< "); ok {
					if got := must(stdout.ReadString('\n')); !holds(decode(got), decode(want)) {
						t.Errorf("%s:%d: got %.500s", file, i+1, got)
					}
				}
			}
			stdin.Close()
			same(t, string(must(io.ReadAll(stdout))), "")
			check(t, cmd.Wait())
		})
	}
}

func TestToolList(t *testing.T) {
	r := newWorld(t).start().request("tools/list", nil)
	var list struct{ Result struct{ Tools []mcpTool } }
	check(t, json.Unmarshal([]byte(r.raw), &list))
	var writers []string
	for _, tool := range list.Result.Tools {
		if !tool.Annotations.ReadOnly {
			writers = append(writers, tool.Name)
		}
	}
	same(t, writers, []string{
		"ask_copilot", "copilot_edit", "copilot_edit_and_test", "copilot_bulk_edit", "copilot_undo",
		"copilot_apply", "copilot_session", "copilot_reset_session",
	})
	first, _, _ := strings.Cut(instructions, "\n")
	if len(list.Result.Tools) != 14 || len(r.raw) > 16_000 || len(first) > 250 {
		t.Errorf("%d tools in %d bytes, and a first line of %d", len(list.Result.Tools), len(r.raw), len(first))
	}
}

func TestEachClientsForm(t *testing.T) {
	t.Parallel()
	w := newWorld(t).withFake("")
	for name, structured := range map[string]bool{"codex-mcp-client": false, "claude-code": false, "other": true} {
		r := w.start().introduce(name).call("ask_copilot", object{"prompt": "hi"})
		same(t, r.Result.StructuredContent != nil, structured)
		wantText(t, r.text, "fine\n\n---\nstatus: completed\n")
	}
}

func TestWaitsAndHeartbeat(t *testing.T) {
	b := &bridge{cfg: &config{}}
	wait := func(client string, ms *int64) time.Duration {
		return (&toolArgs{caller: callerNamed(client), WaitMs: ms}).wait(b.cfg)
	}
	hour := new(int64(3_600_000))
	same(t, wait("codex-mcp-client", nil), 270*time.Second)
	same(t, wait("codex-mcp-client", hour), 270*time.Second)
	same(t, wait("claude-code", nil), forever)
	same(t, wait("", nil), 50*time.Second)
	same(t, wait("", hour), time.Hour)
	b.cfg.wait = 800 * time.Second
	same(t, wait("codex-mcp-client", hour), b.cfg.wait)
	same(t, wait("claude-code", nil), b.cfg.wait)
	same(t, wait("", new(int64(0))), 0)

	synctest.Test(t, func(t *testing.T) {
		r := newRun(runHead{Started: time.Now()}, nil)
		last, beats := time.Now(), 0
		ended := r.wait(t.Context(), 301*time.Second, 0, func(string) {
			same(t, time.Since(last) <= 15*time.Second, true)
			last, beats = time.Now(), beats+1
		})
		same(t, ended, false)
		same(t, beats, 30)
	})
}

func TestDuplicateRequestID(t *testing.T) {
	t.Parallel()
	c := newWorld(t).withFake("on session/prompt\n  await session/cancel\n  end\n").start()
	id, answer := c.begin("ask_copilot", object{"prompt": "hi"})
	eventually(t, "it prompts", func() bool { return c.status().ActivePrompt })
	c.writeLine(object{"id": id, "method": "tools/call", "params": object{"name": "copilot_session"}})
	wantReply(t, receive(t, answer), "-32600", "in use")
	same(t, c.status().ActivePrompt, true)
}

// httpBridge is the bridge serving HTTP.
type httpBridge struct {
	*world
	url, token string
	client     *http.Client
}

func (w *world) serveHTTP() *httpBridge {
	h := &httpBridge{world: w, token: w.env["COPILOT_ACP_AUTH_TOKEN"], client: &http.Client{}}
	cmd := w.command()
	cmd.Env = append(cmd.Env, "COPILOT_ACP_HTTP_PORT=0")
	lines := bufio.NewReader(must(cmd.StderrPipe()))
	check(w.t, cmd.Start())
	w.t.Cleanup(func() {
		cmd.Process.Signal(os.Interrupt)
		check(w.t, cmd.Wait())
	})
	for h.url == "" {
		words := strings.Fields(must(lines.ReadString('\n')))
		if last := words[len(words)-1]; words[0] == "Bearer" {
			h.token = last
		} else if words[0] == "Listening" {
			h.url = last
		}
	}
	go io.Copy(io.Discard, lines)
	return h
}

// post takes headers as "Name: value". An empty value leaves the header out.
func (h *httpBridge) post(ctx context.Context, body string, headers ...string) *http.Response {
	request := must(http.NewRequestWithContext(ctx, "POST", h.url, strings.NewReader(body)))
	for _, header := range append([]string{
		"Authorization: Bearer " + h.token, "Content-Type: application/json",
		"Accept: application/json, text/event-stream",
	}, headers...) {
		switch name, value, _ := strings.Cut(header, ": "); {
		case name == "Host":
			request.Host = value
		case name == "Method":
			request.Method = value
		case value == "":
			request.Header.Del(name)
		default:
			request.Header.Set(name, value)
		}
	}
	return must(h.client.Do(request))
}

func bodyOf(response *http.Response) string {
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}

func rpcLine(id int, method string, params object) string {
	return jsonText(object{"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

func (h *httpBridge) call(tool string, args object) reply {
	body := bodyOf(h.post(h.t.Context(), rpcLine(1, "tools/call", object{"name": tool, "arguments": args})))
	return parseReply([]byte(body[strings.LastIndex(body, "\ndata: ")+len("\ndata: "):]))
}

var statelessMeta = object{metaVersion: mcpStateless, metaCapabilities: object{}}

func TestHTTPRefusals(t *testing.T) {
	t.Parallel()
	h := newWorld(t).withFake("").set("COPILOT_ACP_ALLOWED_HOSTS=bridge.test").serveHTTP()
	ask := object{"name": "ask_copilot", "arguments": object{"prompt": "hi"}}
	old, modern := rpcLine(1, "tools/call", ask), rpcLine(1, "tools/call", with(ask, object{"_meta": statelessMeta}))
	const version = "MCP-Protocol-Version: " + mcpStateless
	for _, row := range []struct {
		status  int
		body    string
		headers []string
	}{
		{401, old, []string{"Authorization: "}},
		{401, old, []string{"Authorization: Bearer wrong"}},
		{401, old, []string{"Authorization: Basic " + h.token}},
		{403, old, []string{"Origin: http://evil.example"}},
		{403, old, []string{"Origin: null"}},
		{403, old, []string{"Origin: http://127.0.0.1:1"}},
		{403, old, []string{"Host: evil.example"}},
		{403, old, []string{"Host: evil.example", "Origin: http://evil.example"}},
		{403, old, []string{"Host: 192.0.2.1"}},
		{405, "", []string{"Method: GET"}},
		{415, old, []string{"Content-Type: text/plain"}},
		{404, old, []string{"Mcp-Session-Id: unknown"}},
		{400, "{", nil},
		{400, old, []string{"MCP-Protocol-Version: 1999-01-01"}},
		{413, strings.Repeat(" ", maxClientLine+1), nil},
		{400, modern, nil},
		{400, modern, []string{version, "Mcp-Method: tools/call", "Mcp-Name: other"}},
		{400, old, []string{version}},
		{404, rpcLine(1, "ping", object{"_meta": statelessMeta}), []string{version, "Mcp-Method: ping"}},
		{400, `{"jsonrpc":"2.0","method":"notifications/initialized"}`, []string{"MCP-Protocol-Version: 1999-01-01"}},
		{200, rpcLine(1, "tools/list", object{"_meta": statelessMeta}),
			[]string{version, "Mcp-Method: tools/list", "Mcp-Session-Id: stale"}},
		{202, `{"jsonrpc":"2.0","method":"notifications/initialized"}`, nil},
		{200, rpcLine(1, "ping", nil), []string{"Host: BRIDGE.test:80", "Origin: https://bridge.test:80"}},
	} {
		response := h.post(t.Context(), row.body, row.headers...)
		if body := bodyOf(response); response.StatusCode != row.status {
			t.Errorf("%v: got %d, want %d: %s", row.headers, response.StatusCode, row.status, body)
		}
	}
	same(t, h.read("../fake/heard"), "<none>")
	wantText(t,
		bodyOf(h.post(t.Context(), modern, version, "Mcp-Method: tools/call", "Mcp-Name: =?base64?YXNrX2NvcGlsb3Q=?=")),
		"event: message\ndata: ", "status: completed")
	wantReply(t, parseReply([]byte(bodyOf(h.post(t.Context(), old, "Accept: application/json")))), "completed")
}

func TestHTTPCancellation(t *testing.T) {
	h := realWorld(t).serveHTTP()
	session := func() string {
		response := h.post(t.Context(), rpcLine(0, "initialize", object{"protocolVersion": "2025-06-18"}))
		bodyOf(response)
		return "Mcp-Session-Id: " + response.Header.Get("Mcp-Session-Id")
	}
	mine, theirs := session(), session()
	ask := object{"name": "ask_copilot", "arguments": object{"prompt": "hi"}, "_meta": object{"progressToken": "p"}}
	const cancel = `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`
	lastStatus := func() string {
		var list struct{ Runs []runSummary }
		check(t, json.Unmarshal([]byte(h.call("copilot_session", nil).text), &list))
		return h.call("copilot_result", object{"runId": list.Runs[len(list.Runs)-1].RunID}).res.Status
	}

	// Neither another client's cancellation nor a closed stream ends the run.
	hold := newGate()
	h.model.respond(hold.then(say("done")))
	stream := h.post(t.Context(), rpcLine(1, "tools/call", ask), mine)
	receive(t, hold.reached)
	events := bufio.NewReader(stream.Body)
	wantText(t, must(events.ReadString('\n'))+must(events.ReadString('\n')), "notifications/progress",
		`"progressToken":"p"`)
	bodyOf(h.post(t.Context(), cancel, theirs))
	bodyOf(h.post(t.Context(), cancel))
	stream.Body.Close()
	close(hold.open)
	same(t, lastStatus(), "completed")

	hold = newGate()
	h.model.respond(hold.then(say("never")))
	stream = h.post(t.Context(), rpcLine(1, "tools/call", ask), theirs)
	receive(t, hold.reached)
	bodyOf(h.post(t.Context(), cancel, theirs))
	wantText(t, bodyOf(stream), `!"result"`)
	same(t, lastStatus(), "cancelled")

	stream = h.post(t.Context(), rpcLine(1, "tools/call", with(ask, object{"_meta": statelessMeta})),
		"MCP-Protocol-Version: "+mcpStateless, "Mcp-Method: tools/call", "Mcp-Name: ask_copilot")
	receive(t, hold.reached)
	stream.Body.Close()
	same(t, lastStatus(), "cancelled")

	same(t, h.post(t.Context(), "", "Method: DELETE", mine).StatusCode, 200)
	same(t, h.post(t.Context(), cancel, mine).StatusCode, 404)
}

func TestHTTPKeepAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder := httptest.NewRecorder()
		(&httpStream{w: recorder}).serve(rpcJobs{jobs: []rpcJob{{id: []byte("1"), work: func() (any, error) {
			time.Sleep(40 * time.Second)
			return true, nil
		}}}})
		same(t, recorder.Body.String(),
			": keep-alive\n\n: keep-alive\n\nevent: message\ndata: "+`{"jsonrpc":"2.0","id":1,"result":true}`+"\n\n")
	})
}

func TestHTTPSlowSenderAndTLS(t *testing.T) {
	t.Parallel()
	sample := httptest.NewTLSServer(nil) // for its certificate
	defer sample.Close()
	w := newWorld(t).write("cert.pem",
		string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: sample.Certificate().Raw})),
		"key.pem",
		string(pem.EncodeToMemory(&pem.Block{
			Type:  "PRIVATE KEY",
			Bytes: must(x509.MarshalPKCS8PrivateKey(sample.TLS.Certificates[0].PrivateKey)),
		})))
	h := w.set("COPILOT_ACP_TLS_CERT=cert.pem", "COPILOT_ACP_TLS_KEY=key.pem",
		"COPILOT_ACP_AUTH_TOKEN=chosen").serveHTTP()
	h.client = sample.Client()
	wantText(t, h.url+bodyOf(h.post(t.Context(), rpcLine(1, "ping", nil))), "https://", `"result":{}`)
	if testing.Short() {
		return
	}
	link := must(tls.Dial("tcp", strings.Split(h.url, "/")[2], h.client.Transport.(*http.Transport).TLSClientConfig))
	defer link.Close()
	io.WriteString(link, "POST /mcp HTTP/1.1\r\n")
	link.SetDeadline(time.Now().Add(patience))
	if got, err := io.ReadAll(link); err != nil || bytes.Contains(got, []byte("200")) {
		t.Errorf("the server must hang up on a sender that stalls: %q, %v", got, err)
	}
}

func TestHTTPStartErrors(t *testing.T) {
	t.Parallel()
	taken := must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	for text, settings := range map[string][]string{
		"loopback only":         {"COPILOT_ACP_ALLOW_NO_AUTH=true", "COPILOT_ACP_HTTP_HOST=0.0.0.0"},
		"COPILOT_ACP_TLS_KEY":   {"COPILOT_ACP_TLS_CERT=missing.pem"},
		"COPILOT_ACP_HTTP_PORT": {fmt.Sprint("COPILOT_ACP_HTTP_PORT=", taken.Addr().(*net.TCPAddr).Port)},
		"not one of":            {"COPILOT_ACP_APPROVAL_MODE=strikt"},
		"not a port":            {"COPILOT_ACP_HTTP_PORT=http"},
	} {
		out, code := newWorld(t).set("COPILOT_ACP_HTTP_PORT=0").set(settings...).cli("")
		wantText(t, out, text, "!Listening")
		same(t, code != 0, true)
	}
	h := newWorld(t).set("COPILOT_ACP_ALLOW_NO_AUTH=true").serveHTTP()
	same(t, h.post(t.Context(), rpcLine(1, "ping", nil), "Authorization: ").StatusCode, 200)
}
