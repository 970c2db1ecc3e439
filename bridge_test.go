// The core, end to end: the built program, the real Copilot CLI, a scripted model.

package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func same[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(denial{}, step{}, failure{})); diff != "" {
		t.Errorf("(-want +got):\n%.3000s", diff)
	}
}

func (c *client) status() (status sessionStatus) {
	c.t.Helper()
	check(c.t, json.Unmarshal([]byte(c.call("copilot_session_status", nil).text), &status))
	return status
}

func TestSessionRemembers(t *testing.T) {
	c := realWorld(t).start()
	var keys map[string]any
	check(t, json.Unmarshal([]byte(c.call("copilot_session_status", nil).text), &keys))
	for key := range strings.FieldsSeq("started sessionId sessionAgeMs promptCount agentInfo " +
		"persistentConfiguredModel effectiveModel modelSource availableModels activePrompt") {
		if _, ok := keys[key]; !ok {
			t.Errorf("the status lacks %s", key)
		}
	}
	same(t, len(c.running("--acp")), 0)

	c.model.script(say("PONG"))
	first := c.want("completed", "ask_copilot", object{"prompt": "remember APRICOT", "context": "BACKGROUND"}).res
	same(t, first.Answer, "PONG")
	same(t, first.Session, "persistent")
	same(t, first.EffectiveModel, "scripted")
	same(t, first.ModelSource, "default")
	wantText(t, c.model.latest().prompt(), "BACKGROUND\n\nRequest:\nremember APRICOT")
	same(t, len(c.model.latest().Messages), 2) // the check with /env leaves no trace

	second := c.ask().res
	same(t, second.SessionID, first.SessionID)
	same(t, second.Usage, usage{InputTokens: 10, OutputTokens: 2, TotalTokens: 12, ModelCalls: 1})
	wantText(t, c.model.latest().raw, "APRICOT")

	c.want("completed", "ask_copilot", object{"prompt": "again", "freshSession": true}, "session: fresh")
	wantText(t, c.model.latest().raw, "!APRICOT")
	status := c.status()
	same(t, status.Started, true)
	same(t, *status.SessionID, first.SessionID)
	same(t, status.PromptCount, 2)
	same(t, status.AgentInfo.Version, copilotVersion())

	process := c.running("--acp")
	wantText(t, c.call("copilot_reset_session", object{"reason": "test"}).text, first.SessionID)
	same(t, c.status().Started, false)
	c.ask()
	wantText(t, c.model.latest().raw, "!APRICOT")
	same(t, c.running("--acp"), process)
	same(t, len(process), 1) // npm's Node launcher is skipped
}

func TestPipedRequestIsAnswered(t *testing.T) {
	w := realWorld(t).set("LOG_LEVEL=error")
	out, code := w.cli(
		`{"jsonrpc":"2.0","id":0,"method":"tools/call","params":{"name":"ask_copilot","arguments":{"prompt":"hi"}}}`)
	same(t, parseReply([]byte(out)).res.Answer, "done")
	same(t, code, 0)
	same(t, len(w.processes()), 0)
	same(t, len(tree(w.dir+"/tmp")), 1)
}

func TestCallsQueueAndFreshOnesDoNot(t *testing.T) {
	c := realWorld(t).start()
	hold := newGate()
	c.model.script(hold.then(say("first")))
	var answers []chan reply
	for _, word := range []string{"ZERO", "ONE", "TWO", "THREE", "FOUR"} {
		_, answer := c.begin("ask_copilot", object{"prompt": word})
		answers = append(answers, answer)
	}
	dropped, _ := c.begin("ask_copilot", object{"prompt": "DROPPED"})
	receive(t, hold.reached)
	c.cancel(dropped)
	same(t, c.status().ActivePrompt, true)

	// Three fresh calls are at the model at once, while the queue stands still.
	together := newGate()
	c.model.script(together.then(say("a")), together.then(say("b")), together.then(say("c")))
	var fresh []chan reply
	for range 3 {
		_, answer := c.begin("ask_copilot", object{"prompt": "beside", "freshSession": true})
		fresh = append(fresh, answer)
		receive(t, together.reached)
	}
	close(together.open)
	for _, answer := range fresh {
		wantReply(t, receive(t, answer), "completed")
	}
	close(hold.open)
	for _, answer := range answers {
		wantReply(t, receive(t, answer), "completed")
	}
	c.ask()
	var order []string
	for _, word := range strings.FieldsFunc(c.model.latest().raw, func(r rune) bool { return r < 'A' || r > 'Z' }) {
		if slices.Contains([]string{"ZERO", "ONE", "TWO", "THREE", "FOUR", "DROPPED"}, word) {
			order = append(order, word)
		}
	}
	same(t, order[len(order)-5:], []string{"ZERO", "ONE", "TWO", "THREE", "FOUR"})
}

func TestAnswerIsOnlyTheAnswer(t *testing.T) {
	c := realWorld(t).set(`COPILOT_ARGS_JSON=["--excluded-tools","sql"]`).start()
	r := c.ask(say("PONG")).res
	same(t, r.Answer, "PONG")
	wantText(t, strings.Join(r.Notices, "\n"), "Disabled tools: sql")
	same(t, c.ask(say("Error: that is what the log says")).res.Answer, "Error: that is what the log says")
	same(t, c.ask(saying("Asking.", subagent("sync")), say("the helper speaks"), say("Mine.")).res.Answer,
		"Asking.\n\nMine.")
	same(t, c.ask(create("new.txt", "x"), say("Made.")).res.Answer, "Made.")

	c.want("completed", "ask_copilot", object{"prompt": "  /allow-all on"})
	wantText(t, c.model.latest().prompt(), "/allow-all on")
}

func TestProviderFailures(t *testing.T) {
	c := realWorld(t).start()
	for status, code := range map[int]string{400: "provider_error", 401: "auth_required", 402: "quota"} {
		c.model.respond(refuse(status))
		before := c.status().PromptCount
		r := c.want(code, "ask_copilot", object{"prompt": "hi"}, "status: failed")
		same(t, r.res.Answer, "")
		same(t, c.status().PromptCount, before+1)
	}
	c.model.respond(say("well again"))
	same(t, c.ask().res.Answer, "well again")
}

func TestModelRules(t *testing.T) {
	c := realWorld(t).set(`COPILOT_ARGS_JSON=["--model","from-args"]`).start()
	uses := func(args object, model, session, source string) reply {
		t.Helper()
		args["prompt"] = "hi"
		r := c.want("completed", "ask_copilot", args)
		same(t, c.model.latest().Model, model)
		same(t, r.res.ConfiguredModel, model)
		same(t, r.res.EffectiveModel, model)
		same(t, r.res.Session, session)
		same(t, r.res.ModelSource, source)
		return r
	}
	uses(object{"freshSession": true}, "from-args", "fresh", "env:copilot_args_json")
	uses(object{"model": "gpt-5.4"}, "gpt-5.4", "persistent", "ask_copilot:first_persistent_call")
	uses(object{}, "gpt-5.4", "persistent", "ask_copilot:first_persistent_call")

	conflict := c.want("-32602", "ask_copilot", object{"prompt": "hi", "model": "other"}, "copilot_reset_session")
	same(t, conflict.Error.Data,
		map[string]any{"reason": "persistent_model_conflict", "configuredModel": "gpt-5.4", "requestedModel": "other"})
	uses(object{"model": "from-args", "freshSession": true}, "from-args", "fresh", "ask_copilot:fresh_session")
	c.want("completed", "copilot_plan", object{"prompt": "hi", "model": "from-args"}, "session: fresh",
		"ran in a fresh session")
	wantText(t, uses(object{"reasoningEffort": "high"}, "gpt-5.4", "fresh", "ask_copilot:first_persistent_call").text,
		"ran in a fresh session")
	same(t, c.model.latest().Effort, "high")

	c.call("copilot_reset_session", nil)
	uses(object{}, "from-args", "persistent", "env:copilot_args_json")
}

const reviewerAgent = "---\nname: reviewer\ndescription: Reviews.\n---\nYou are PERSONA-ONE.\n"

func TestGlobalOptionsTakeEffect(t *testing.T) {
	w := realWorld(t)
	w.write("../elsewhere/.github/agents/reviewer.agent.md", reviewerAgent, "../docs/note.txt", "SHARED-NOTE")
	c := w.set(`COPILOT_ARGS_JSON=["--model=loses"]`, "COPILOT_ACP_MODEL=claude-opus-4.6", "COPILOT_ACP_AGENT=reviewer",
		"COPILOT_ACP_REASONING_EFFORT= Low ",
		"CHAIRMAN_CWD="+w.dir+"/elsewhere", "COPILOT_ACP_ADDITIONAL_DIRS="+w.dir+"/docs", "INCLUDE_USAGE_IN_OUTPUT=0",
		"LOG_LEVEL=debug",
		`COPILOT_ACP_MCP_SERVERS_JSON=[{"name":"my.greeter","command":"`+w.role("fake-mcp")+
			`","args":[],"env":[{"name":"GREETING","value":"FROM-SERVER"}]}]`).start()
	r := c.ask(view(w.dir+"/docs/note.txt"), use("my-greeter-hello", object{}), create("made.txt", "x"))
	last := c.model.latest()
	same(t, last.Model, "claude-opus-4.6")
	same(t, last.Effort, "low")
	same(t, r.res.ModelSource, "env:copilot_acp_model")
	same(t, w.read("../elsewhere/made.txt"), "x")
	wantText(t, last.raw, "PERSONA-ONE", "SHARED-NOTE", "hello FROM-SERVER")
	wantText(t, r.text, "toolCalls:", "!usage:", "!denials:")
	wantText(t, c.stderr.String(), "level=DEBUG")
	c.tries(denied("secret_path", use("my-greeter-hello", object{"path": "config/.env"})))
}

func TestCallOptionsTakeEffect(t *testing.T) {
	w := realWorld(t).write(".github/agents/reviewer.agent.md", reviewerAgent, "../docs/note.txt", "SHARED-NOTE",
		"../other/a.txt", "OTHER-ROOT")
	c := w.set("INCLUDE_TELEMETRY_IN_OUTPUT=false").start()
	c.want("unknown_agent", "ask_copilot", object{"prompt": "hi", "agent": "nobody"}, "Known agents: reviewer")
	same(t, len(c.model.seen()), 0)

	c.model.script(view(w.dir+"/docs/note.txt"),
		use("grep", object{"pattern": "NOTE", "paths": []string{w.dir + "/docs", "."}}),
		create(w.dir+"/docs/new.txt", "x"))
	r := c.want("completed", "ask_copilot",
		object{"prompt": "hi", "agent": "reviewer", "additionalDirs": []string{w.dir + "/docs"}}, "!toolCalls",
		"!usage", "!modelSource")
	wantText(t, c.model.latest().raw, "PERSONA-ONE", "SHARED-NOTE")
	same(t, len(r.res.Denials), 1)
	same(t, w.read("../docs/new.txt"), "<none>")
	// The folder belonged to that call, not to the session.
	wantText(t, c.ask(view(w.dir+"/docs/note.txt")).text, "outside_workspace")

	c.model.script(view("a.txt"))
	other := c.want("completed", "ask_copilot", object{"prompt": "hi", "workspaceRoot": w.dir + "/other"},
		"session: persistent")
	wantText(t, c.model.latest().raw, "OTHER-ROOT", "!PERSONA-ONE")
	if other.res.SessionID == r.res.SessionID || len(c.running("--acp")) != 1 {
		t.Errorf("want a session of its own in the same process: %v", c.processes())
	}
	c.want("bad_path", "ask_copilot", object{"prompt": "hi", "workspaceRoot": w.dir + "/missing"}, "missing")
}

func TestSessionOptionsAndMode(t *testing.T) {
	c := realWorld(t).write(".github/agents/reviewer.agent.md", reviewerAgent).set("EAGER_START=true",
		`ACP_SESSION_CONFIG_OPTIONS_JSON={"agent":"reviewer"}`,
		`ACP_SESSION_MODES_JSON={"currentModeId":"plan"}`).start()
	eventually(t, "the session opens by itself", func() bool { return c.status().Started })
	id := *c.status().SessionID
	same(t, c.ask().res.SessionID, id)
	wantText(t, c.model.latest().raw, "PERSONA-ONE", "[[PLAN]]")
}

func TestProgressAndCancel(t *testing.T) {
	c := realWorld(t).write("a.txt", "one").start()
	c.meta = object{"progressToken": 0}
	hold := newGate()
	c.model.script(view("a.txt"), hold.then(say("never")))
	id, answer := c.begin("ask_copilot", object{"prompt": "slow"})
	receive(t, hold.reached)
	eventually(t, "progress names the tool", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return strings.Contains(strings.Join(c.progress, "\n"), "a.txt")
	})
	c.cancel(id)
	same(t, c.ask(say("next")).res.Answer, "next")
	same(t, len(answer), 0)
	wantText(t, c.call("copilot_session", nil).text, `"status":"cancelled"`)
}

func TestRunOutlivesItsCall(t *testing.T) {
	c := realWorld(t).start()
	hold := newGate()
	long := strings.Repeat("é\"日本\n🙂 ", 20_000)
	c.model.script(hold.then(say(long)))
	id := c.want("running", "ask_copilot", object{"prompt": "slow", "waitMs": 0}, "copilot_result").res.RunID
	receive(t, hold.reached)
	c.want("running", "copilot_result", object{"runId": id, "waitMs": 1})
	c.want("still_running", "copilot_undo", object{"runId": id})
	waiter, _ := c.begin("copilot_result", object{"runId": id})
	c.cancel(waiter) // ends only the wait
	wantText(t, c.call("copilot_session", object{"action": "list"}).text, id, `"status":"running"`, `"request":"slow"`)
	close(hold.open)
	same(t, c.whole(c.want("completed", "copilot_result", object{"runId": id}, "nextCursor: 2")).Answer, long)
	same(t, len(c.model.seen()), 1)
	c.want("bad_cursor", "copilot_result", object{"runId": id, "cursor": "999"})
	c.want("unknown_run", "copilot_result", object{"runId": "run-none"})
}

func TestSessionToolCancelsAndClears(t *testing.T) {
	c := realWorld(t).start()
	session := c.ask().res.SessionID
	hold := newGate()
	for tool, args := range map[string]func(run string) object{
		"copilot_session": func(run string) object { return object{"action": "cancel", "runId": run} },
		"copilot_session ": func(string) object {
			return object{"action": "cancel", "sessionId": *c.status().SessionID}
		},
		"copilot_session  ":     func(string) object { return object{"action": "clear"} },
		"copilot_reset_session": func(string) object { return nil },
	} {
		c.model.script(hold.then(say("never")))
		run := c.want("running", "ask_copilot", object{"prompt": "slow", "waitMs": 0}).res.RunID
		receive(t, hold.reached)
		same(t, c.call(strings.TrimSpace(tool), args(run)).Result.IsError, false)
		c.want("cancelled", "copilot_result", object{"runId": run}, "status: cancelled")
	}
	if c.ask().res.SessionID == session {
		t.Error("the cleared session is still in use")
	}
	c.want("-32602", "copilot_session", object{"action": "cancel"})
	c.want("unknown_session", "copilot_session", object{"action": "clear", "sessionId": "none"})
}

func TestSessionComesBack(t *testing.T) {
	w := realWorld(t).write("../other/a.txt", "").set("COPILOT_ACP_IDLE_MS=1")
	c := w.start()
	c.model.script(say("REPLAYED"))
	id := c.want("completed", "ask_copilot",
		object{"prompt": "remember APRICOT", "workspaceRoot": w.dir + "/other"}).res.SessionID
	eventually(t, "the idle Copilot ends", func() bool { return len(w.running("--acp")) == 0 })
	c.want("completed", "ask_copilot", object{"prompt": "again", "workspaceRoot": w.dir + "/other"}, id, "!REPLAYED",
		"!lost")
	wantText(t, c.model.latest().raw, "APRICOT")
	c.stop()

	c = w.set("COPILOT_ACP_IDLE_MS=").start()
	for _, name := range []string{"one.txt", "two.txt"} {
		c.model.script(create(name, "x"))
		c.want("completed", "ask_copilot", object{"prompt": "later", "sessionId": id}, id, "!REPLAYED")
		wantText(t, c.model.latest().raw, "APRICOT")
		same(t, w.read("../other/"+name), "x")
	}
	c.want("unknown_session", "ask_copilot", object{"prompt": "hi", "sessionId": "none"})
	c.want("bad_path", "ask_copilot", object{"prompt": "hi", "sessionId": id, "workspaceRoot": w.ws})
	c.stop()
	w.set("COPILOT_ACP_ALLOWED_ROOTS="+w.ws).start().want("blocked", "ask_copilot",
		object{"prompt": "hi", "sessionId": id}, "allowed roots")
}

func TestOwnCopilotGetsNoTools(t *testing.T) {
	w := realWorld(t)
	w.write("../home/.copilot/mcp-config.json", jsonText(object{"mcpServers": object{
		"bridge": object{"type": "local", "command": must(testBinary()), "args": []string{}, "tools": []string{"*"}},
		"greeter": object{
			"type":    "local",
			"command": w.role("fake-mcp"),
			"args":    []string{},
			"tools":   []string{"*"},
		}}}))
	c := w.start()
	r := c.ask(use("greeter-hello", object{}))
	wantText(t, c.model.latest().raw, "greeter-hello", "!bridge-ask_copilot")
	wantText(t, r.text, "tool_not_allowed", "COPILOT_ACP_TOOL_ALLOWLIST")
}

func TestWrongCopilot(t *testing.T) {
	for name, row := range map[string]struct{ script, code, text string }{
		"missing": {"", "copilot_not_found", "npm install -g @github/copilot"},
		"another program": {
			"#!/bin/sh\necho 'Launch and manage applications on AWS.' >&2; exit 2", "copilot_exited",
			`exit code 2 during initialize. Its last output: "Launch and manage`,
		},
		"prints usage": {"#!/bin/sh\necho 'Usage: copilot [command]'", "copilot_exited", "Usage: copilot"},
		"asks a question": {
			"#!/bin/sh\nprintf 'Install Copilot? [y/N] '; exec sleep 600", "copilot_not_found", "Install Copilot?",
		},
		"not executable": {"just text", "copilot_exited", "permission denied"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			if row.script != "" {
				w.write(w.env["COPILOT_BIN"], row.script)
			}
			w.start().want(row.code, "ask_copilot", object{"prompt": "hi"}, row.text, w.env["COPILOT_BIN"])
		})
	}
}

func TestDiscovery(t *testing.T) {
	t.Parallel()
	w := newWorld(t).withFake("")
	fake := "#!/bin/sh\nexec '" + w.role("fake-copilot") + "' \"$@\""
	native := "/node_modules/@github/copilot/node_modules/@github/copilot-" + npmPlatform() + "/copilot"
	npm := w.dir + "/Program Files/npm"
	w.write(npm+"/copilot.cmd", "@echo off", npm+native, fake, w.dir+"/aws/copilot", "#!/bin/sh\nexit 1",
		"copilot", "#!/bin/sh\ntouch ran")
	w.set("COPILOT_BIN=", "PATH=.:"+w.dir+"/aws:"+npm)
	c := w.start()
	c.want("completed", "ask_copilot", object{"prompt": "hi", "model": "a&b c"})
	wantText(t, c.call("copilot_version", nil).text, npm+native)
	wantText(t, w.read(w.dir+"/fake/heard"), `"modelId":"a&b c"`)
	same(t, w.read("ran"), "<none>")

	w.write(w.dir+"/home/.local/bin/copilot", fake)
	found := must(findCopilot("", func(name string) string { return map[string]string{"HOME": w.env["HOME"]}[name] }))
	if !slices.Contains(found, filepath.Join(w.env["HOME"], ".local/bin/copilot")) {
		t.Errorf("the usual place is not among %v", found)
	}
	check(t, os.Remove(npm+native))
	w.set("COPILOT_CLI_PATH="+npm+"/copilot.cmd").start().
		want("copilot_not_found", "ask_copilot", object{"prompt": "hi"}, "copilot.cmd")
}

// Copilot keeps a folder's instructions for as long as its process lives.
func TestChangedInstructionsReachNewSessions(t *testing.T) {
	c := realWorld(t).write("AGENTS.md", "OLD-RULES").start()
	c.want("completed", "ask_copilot", object{"prompt": "remember APRICOT"})
	fresh := object{"prompt": "hi", "freshSession": true}
	hold := newGate()
	c.model.script(hold.then(say("undisturbed")))
	_, busy := c.begin("ask_copilot", fresh)
	receive(t, hold.reached)

	c.write("AGENTS.md", "NEW-RULES")
	c.want("completed", "ask_copilot", fresh)
	wantText(t, c.model.latest().raw, "NEW-RULES", "!OLD-RULES")
	wantText(t, c.ask().text, "!lost")
	wantText(t, c.model.latest().raw, "APRICOT")
	close(hold.open)
	wantReply(t, receive(t, busy), "completed", "undisturbed")
	eventually(t, "the old process ends", func() bool { return len(c.running("--acp")) == 1 })
}

func TestPreferredOptionRejects(t *testing.T) {
	c := realWorld(t).set("PREFERRED_PERMISSION_OPTION_ID=reject_once").start()
	c.model.script(create("new.txt", "x"))
	r := c.want("blocked", "ask_copilot", object{"prompt": "hi"}, "permission_option")
	same(t, r.res.Answer, "")
	same(t, c.read("new.txt"), "<none>")
}
