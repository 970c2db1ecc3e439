// Real MCP clients, with BRIDGE_TEST_CLIENTS=1: Codex and Claude Code driven by a
// scripted model, the official SDKs, and the conformance suite. The test installs
// them, then runs itself again in a network namespace that has only loopback.

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
)

func installClients(t *testing.T) string {
	dir, err := npmInstall("clients-1", "@openai/codex@0.177.4", "@anthropic-ai/claude-code@2.1.358",
		"@modelcontextprotocol/sdk@1.32.3", "@modelcontextprotocol/client@2.6.0",
		"conformance-old@npm:@modelcontextprotocol/conformance@0.1.16",
		"conformance-new@npm:@modelcontextprotocol/conformance@0.2.0-alpha.12")
	check(t, err)
	check(t, os.WriteFile(dir+"/sdk.mjs", must(os.ReadFile("testdata/clients/sdk.mjs")), 0o644))
	module := t.TempDir()
	check(t, os.WriteFile(module+"/sdk.go", must(os.ReadFile("testdata/clients/sdk.go")), 0o644))
	for _, args := range []string{
		"mod init sdk", "get github.com/modelcontextprotocol/go-sdk/mcp@v1.8.0", "vet", "build -o",
	} {
		cmd := exec.Command("go", strings.Fields(args)...)
		cmd.Dir = module
		if args == "build -o" {
			cmd.Args = append(cmd.Args, dir+"/go-sdk")
		}
		mustRun(t, cmd)
	}
	return dir
}

func mustRun(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out[max(0, len(out)-6000):])
	}
	return string(out)
}

// clientsOffline installs the clients and runs the test again with only a loopback network.
// It returns their folder in that second run, and "" in the first, which is then done.
func clientsOffline(t *testing.T) string {
	if os.Getenv("BRIDGE_TEST_CLIENTS") == "" {
		t.Skip("set BRIDGE_TEST_CLIENTS=1; it needs Linux, unshare, ip and Node 22")
	}
	dir := os.Getenv("BRIDGE_TEST_CLIENTS_DIR")
	if dir == "" {
		must(realCopilot())
		cmd := exec.Command("unshare", "--map-root-user", "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "--",
			os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "BRIDGE_TEST_CLIENTS_DIR="+installClients(t), "GOPROXY=off")
		t.Log(mustRun(t, cmd))
	}
	return dir
}

func TestClients(t *testing.T) {
	dir := clientsOffline(t)
	if dir == "" {
		return
	}
	programs := map[string]string{
		"codex":  must(filepath.Glob(dir + "/node_modules/@openai/codex-linux-*/vendor/*/bin/codex"))[0],
		"claude": dir + "/node_modules/@anthropic-ai/claude-code-" + npmPlatform() + "/claude",
	}
	for name, program := range programs {
		for _, transport := range []string{"stdio", "http"} {
			t.Run(name+" "+transport, func(t *testing.T) {
				h := newHost(t, name, program, transport)
				long := strings.Repeat("<a> \"é\" & b\n", 6000)
				h.model.script(say("THE-ANSWER"), replace("a.txt", "old", "new"), say("edited"), findingsBlock(),
					refuse(400), say(long))
				seen := h.drive(hostCall{"ask_copilot", object{"prompt": "hi"}},
					hostCall{"copilot_edit", editOf("a.txt")}, hostCall{"copilot_review", nil},
					hostCall{"ask_copilot", object{"prompt": "fail"}},
					hostCall{"ask_copilot", object{"prompt": "long"}})
				same(t, strings.Count(seen[0], "THE-ANSWER"), 1)
				wantText(t, seen[1], "status: completed", "+new")
				wantText(t, seen[2], "verdict: approve")
				wantText(t, seen[3], "Error: ", "provider_error")
				same(t, strings.Count(strings.Join(seen[4:], ""), "é"), 6000)
				if len(seen) <= 6 {
					t.Errorf("the model saw %d results, want over 6", len(seen))
				}
				same(t, h.read("a.txt"), "new\n")
			})
		}
		t.Run(name+" outlasts the limit", func(t *testing.T) {
			h := newHost(t, name, program, "stdio", "COPILOT_ACP_WAIT_MS=1000")
			h.serverConfig, h.hostEnv = h.serverConfig+"tool_timeout_sec = 3\n", append(h.hostEnv,
				"MCP_TOOL_TIMEOUT=3000")
			h.model.script(func(r *modelRequest) modelReply {
				time.Sleep(4 * time.Second) // the subject of this test
				return modelReply{text: "LATE-ANSWER"}
			})
			seen := h.drive(hostCall{"ask_copilot", object{"prompt": "slow"}})
			wantText(t, seen[0], "status: running")
			wantText(t, seen[len(seen)-1], "LATE-ANSWER")
			same(t, len(h.model.seen()), 1)
		})
	}
	t.Run("codex with no approval setting", func(t *testing.T) {
		h := newHost(t, "codex", programs["codex"], "stdio").write("a.txt", "changed\n")
		h.serverConfig, h.sandbox = "", "read-only"
		h.model.script(say("THE-PLAN"), findingsBlock())
		seen := h.drive(hostCall{"copilot_plan", object{"prompt": "hi"}}, hostCall{"copilot_review", nil},
			hostCall{"copilot_reset_session", nil}, hostCall{"copilot_session", object{"action": "clear"}})
		wantText(t, seen[0]+seen[1], "THE-PLAN", "verdict: approve")
		wantText(t, seen[2], "cleared")
		wantText(t, seen[3], "cleared")
	})
	t.Run("codex outside its writable paths", func(t *testing.T) {
		h := newHost(t, "codex", programs["codex"], "stdio").write("../other/a.txt", "old\n")
		h.moreConfig = "\n[sandbox_workspace_write]\nexclude_slash_tmp = true\n"
		h.model.script(replace("a.txt", "old", "new"))
		seen := h.drive(hostCall{"copilot_edit", with(editOf("a.txt"), object{"workspaceRoot": h.dir + "/other"})},
			hostCall{"copilot_edit", editOf("a.txt")})
		wantText(t, seen[0], "host_read_only")
		same(t, h.read("../other/a.txt"), "old\n")
		same(t, h.read("a.txt"), "new\n")
	})
	for _, transport := range []string{"stdio", "http"} {
		t.Run("claude in a worktree over "+transport, func(t *testing.T) {
			h := newHost(t, "claude", programs["claude"], transport)
			h.model.script(replace("a.txt", "old", "new"))
			seen := h.drive(hostCall{"EnterWorktree", object{"name": "side"}},
				hostCall{"copilot_edit", editOf("a.txt")})
			wantText(t, seen[1], "status: completed")
			same(t, h.read("a.txt"), "old\n")
			same(t, h.read(".claude/worktrees/side/a.txt"), "new\n")
		})
	}
	t.Run("codex in a read-only sandbox", func(t *testing.T) {
		h := newHost(t, "codex", programs["codex"], "stdio")
		h.sandbox = "read-only"
		wantText(t, h.drive(hostCall{"copilot_edit", editOf("a.txt")})[0], "host_read_only")
	})
	t.Run("signed-out Copilot", func(t *testing.T) {
		w := newWorld(t).withCopilot()
		delete(w.env, "COPILOT_OFFLINE")
		delete(w.env, "COPILOT_PROVIDER_BASE_URL")
		w.start().want("auth_required", "ask_copilot", object{"prompt": "hi"}, "copilot login")
	})
	t.Run("SDKs", func(t *testing.T) {
		w := newWorld(t).withCopilot().set("COPILOT_ACP_ALLOW_NO_AUTH=true")
		for _, target := range []string{must(testBinary()), w.serveHTTP().url} {
			for _, words := range [][]string{
				{dir + "/go-sdk"},
				{"node", dir + "/sdk.mjs", "1"},
				{"node", dir + "/sdk.mjs", "2"},
				{"node", dir + "/sdk.mjs", "2-auto"},
			} {
				wantText(t, mustRun(t, w.program(append(words, target)...)), "14 tools: done")
			}
		}
	})
	t.Run("conformance", func(t *testing.T) {
		h := newWorld(t).withFake("").set("COPILOT_ACP_ALLOW_NO_AUTH=true").serveHTTP()
		for suite, scenarios := range map[string]string{
			"old": "server-initialize ping tools-list dns-rebinding-protection " +
				"server-sse-multiple-streams",
			"new --spec-version 2025-11-25": "server-session-lifecycle",
			"new --spec-version 2026-07-28": "tools-list caching http-header-validation dns-rebinding-protection " +
				"server-sse-multiple-streams server-stateless",
		} {
			for scenario := range strings.FieldsSeq(scenarios) {
				words := strings.Fields(suite)
				cmd := exec.Command("node",
					append([]string{
						dir + "/node_modules/conformance-" + words[0] + "/dist/index.js", "server", "--url", h.url,
						"--scenario", scenario,
					}, words[1:]...)...)
				cmd.Dir, cmd.Env = h.ws, h.environ()
				if words[0] == "new" {
					cmd.Args = append(cmd.Args, "--expected-failures",
						must(filepath.Abs("testdata/clients/conformance-baseline.yml")))
				}
				passed := regexp.MustCompile(`Passed: [1-9].*`).FindString(mustRun(t, cmd))
				t.Log(suite, scenario, passed)
				if passed == "" {
					t.Errorf("%s ran no check", scenario)
				}
			}
		}
	})
}

type hostCall struct {
	tool string
	args object
}

// host is Codex or Claude Code, with a model that makes the calls it is given
// and follows each result's pointer to copilot_result.
type host struct {
	*world
	t                     *testing.T
	name, program         string
	hostEnv               []string
	sandbox, serverConfig string
	moreConfig            string
	overHTTP              *httpBridge

	mu       sync.Mutex
	todo     []hostCall
	seen     []string
	requests int
}

func newHost(t *testing.T, name, program, transport string, settings ...string) *host {
	w := newWorld(t).withCopilot().commit("a.txt", "old\n").set(settings...)
	h := &host{
		world:        w,
		t:            t,
		name:         name,
		program:      program,
		sandbox:      "workspace-write",
		serverConfig: "default_tools_approval_mode = \"approve\"\n",
	}
	if transport == "http" {
		h.overHTTP = w.serveHTTP()
	}
	return h
}

func (h *host) write(files ...string) *host {
	h.world.write(files...)
	return h
}

// drive returns what the host's model was shown for each call.
func (h *host) drive(calls ...hostCall) []string {
	h.todo = calls
	server := httptest.NewServer(h)
	defer server.Close()
	home := h.dir + "/host"
	h.write(home+"/config.toml", fmt.Sprintf(`model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
features = { apps = false, plugins = false, remote_plugin = false, daemon_auto_start = false, daemon_updates = false }
model_providers.scripted = { name = "scripted", base_url = "%s/v1", wire_api = "responses", `+
		`request_max_retries = 0, stream_max_retries = 0 }
`, server.URL))
	env := append(h.hostEnv, "HOME="+home, "PATH="+filepath.Dir(must(testBinary()))+":"+os.Getenv("PATH"),
		"CODEX_HOME="+home, "CLAUDE_CONFIG_DIR="+home, "CLAUDE_CODE_TMPDIR="+home,
		"ANTHROPIC_BASE_URL="+server.URL, "ANTHROPIC_API_KEY=made-up", "DISABLE_AUTOUPDATER=1",
		"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1")
	run := func(args ...string) string {
		cmd := exec.Command(h.program, args...)
		cmd.Dir, cmd.Env = h.ws, env
		return mustRun(h.t, cmd)
	}
	add := []string{"mcp", "add", "copilot"}
	switch {
	case h.overHTTP == nil:
		for _, setting := range h.environ() {
			if !strings.HasPrefix(setting, "PATH=") {
				add = append(add, "--env", setting)
			}
		}
		run(append(add, "--", programName)...)
	case h.name == "codex":
		env = append(env, "COPILOT_ACP_AUTH_TOKEN="+h.overHTTP.token)
		run(append(add, "--url", h.overHTTP.url, "--bearer-token-env-var", "COPILOT_ACP_AUTH_TOKEN")...)
	default:
		run(append(add, h.overHTTP.url, "--transport", "http", "--header",
			"Authorization: Bearer "+h.overHTTP.token)...)
	}
	var output string
	if h.name == "codex" {
		const table = "[mcp_servers.copilot]\n"
		h.write(home+"/config.toml",
			strings.Replace(h.read(home+"/config.toml"), table, table+h.serverConfig, 1)+h.moreConfig)
		output = run("exec", "--sandbox", h.sandbox, "go")
	} else {
		output = run("-p", "go", "--allowedTools", "mcp__copilot")
	}
	if len(h.seen) < len(calls) {
		h.t.Fatalf("%d of %d calls were answered:\n%s", len(h.seen), len(calls), output)
	}
	if h.overHTTP == nil {
		eventually(h.t, "nothing is left", func() bool { return len(h.processes())+len(h.privateDirs()) == 0 })
	}
	return h.seen
}

// next records what the model was shown, if anything, and returns its next call.
func (h *host) next(shown string) (call hostCall, ok bool) {
	if shown != "" {
		h.seen = append(h.seen, shown)
	}
	if m := regexp.MustCompile(`Call copilot_result with runId ([\w-]+)(?: and cursor (\d+))?`).
		FindStringSubmatch(shown); m != nil {
		return hostCall{"copilot_result", object{"runId": m[1], "cursor": m[2]}}, true
	}
	if len(h.todo) == 0 {
		return call, false
	}
	call, h.todo = h.todo[0], h.todo[1:]
	call.args = with(call.args, nil)
	return call, true
}

func (h *host) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests++
	id, body := fmt.Sprint("id_", h.requests), must(io.ReadAll(r.Body))
	var events []object
	switch filepath.Base(r.URL.Path) {
	case "responses":
		events = h.codexTurn(id, body)
	case "messages":
		events = h.claudeTurn(id, body)
	case "count_tokens":
		fmt.Fprintf(w, `{"input_tokens":%d}`, len(body)/4)
		return
	default:
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event["type"], jsonText(event))
	}
}

// codexTurn calls tools from a script, as Codex's current models do.
func (h *host) codexTurn(id string, body []byte) []object {
	var request struct {
		Input []struct{ Output json.RawMessage }
	}
	json.Unmarshal(body, &request)
	shown := ""
	for _, item := range request.Input {
		if item.Output != nil {
			shown = string(item.Output)
		}
	}
	item := object{
		"type":    "message",
		"role":    "assistant",
		"content": []object{{"type": "output_text", "text": "finished"}},
	}
	if call, ok := h.next(shown); ok {
		item = object{
			"type":    "custom_tool_call",
			"call_id": id,
			"name":    "exec",
			"input":   fmt.Sprintf("text(await tools.mcp__copilot__%s(%s));", call.tool, jsonText(call.args)),
		}
	}
	return []object{
		{"type": "response.created", "response": object{"id": id}},
		{"type": "response.output_item.done", "item": item},
		{
			"type":     "response.completed",
			"response": object{"id": id, "usage": object{"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}},
		},
	}
}

func (h *host) claudeTurn(id string, body []byte) []object {
	var request struct {
		Model    string
		Tools    []struct{}
		Messages []struct {
			Content []struct {
				Type    string
				Content json.RawMessage
			}
		}
	}
	json.Unmarshal(body, &request)
	shown := ""
	for _, message := range request.Messages {
		for _, part := range message.Content {
			if part.Type == "tool_result" {
				shown = string(part.Content)
			}
		}
	}
	block, stop := object{"type": "text", "text": ""}, "end_turn"
	delta := object{"type": "text_delta", "text": "finished"}
	if len(request.Tools) > 0 { // its side requests, for titles and the like, have none
		if call, ok := h.next(shown); ok {
			if strings.Contains(call.tool, "copilot") { // else one of its own
				call.tool = "mcp__copilot__" + call.tool
			}
			block = object{"type": "tool_use", "id": id, "name": call.tool, "input": object{}}
			delta, stop = object{"type": "input_json_delta", "partial_json": jsonText(call.args)}, "tool_use"
		}
	}
	tokens := object{"input_tokens": 1, "output_tokens": 1}
	return []object{
		{
			"type": "message_start",
			"message": object{
				"id":      id,
				"type":    "message",
				"role":    "assistant",
				"model":   request.Model,
				"content": []object{},
				"usage":   tokens,
			},
		},
		{"type": "content_block_start", "index": 0, "content_block": block},
		{"type": "content_block_delta", "index": 0, "delta": delta},
		{"type": "content_block_stop", "index": 0},
		{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": tokens},
		{"type": "message_stop"},
	}
}
