// The tools that only a signed-in Copilot has, and the main flows with an account.

package main

import (
	"fmt"
	"testing"
)

func TestSignedInModelSeesNoDeniedTool(t *testing.T) {
	w, _ := signedWorld(t)
	same(t, w.start().ask().res.Notices, []string(nil))
	wantText(t, w.model.latest().raw, `!"name":"web_fetch"`, `!"name":"web_search"`, `!"name":"semantic_code_search"`)

	w.set("COPILOT_ACP_TOOL_ALLOWLIST=+web_search").start().tries(allowed(use("web_search", object{}), "GITHUB_RESULT"))
	wantText(t, w.model.latest().raw, `!"name":"web_fetch"`)
	w.set("COPILOT_ACP_APPROVAL_MODE=dangerous").start().ask()
	wantText(t, w.model.latest().raw, `"name":"web_fetch"`)
}

func TestSignedInToolSearch(t *testing.T) {
	w, s := signedWorld(t)
	for i := range 60 { // with so many, Copilot offers a search in their place
		s.tools = append(s.tools, fmt.Sprint("other", i))
	}
	c := w.set("COPILOT_ACP_MODEL=grok-4.7",
		"COPILOT_CLI_ENABLED_FEATURE_FLAGS=TOOL_SEARCH,GENERIC_CLIENT_TOOL_SEARCH").start()
	c.tries(allowed(use("tool_search_tool", object{"query": "issue_read"})),
		allowed(use("github-mcp-server-issue_read", object{}), "GITHUB_RESULT"))
	same(t, w.model.wasSent("matching tool(s)"), true)
}

func TestSignedInSearchSubagent(t *testing.T) {
	w, _ := signedWorld(t)
	w.commit("a.txt", "TOKEN=ordinary\n", "out", "-> ../outside", "../outside/b.txt", "TOKEN="+marker)
	w.set("COPILOT_CLI_ENABLED_FEATURE_FLAGS=SEARCH_SUBAGENT,copilot_swe_agent_cli_search_subagent",
		"SEARCH_SUBAGENT_MODEL=gpt-5.5")
	search := use(toolSearchSubagent, object{"query": "find"})
	w.start().tries(denied("forbidden_tool", search))
	wantText(t, w.model.latest().raw, `!"name":"search_code_subagent","description"`)

	read := func(path string) modelStep {
		return use("read_file", object{"filePath": path, "startLine": 1, "endLine": 9})
	}
	find := func(in string) modelStep {
		return use("grep_search", object{"query": "TOKEN", "isRegexp": false, "includePattern": in})
	}
	c := w.set("COPILOT_ACP_DENY_SECRET_PATHS=false", "SEARCH_SUBAGENT_MAX_TURNS=20").start()
	before := len(w.model.seen())
	c.ask(search, read("a.txt"), find("*.txt"), use("file_search", object{"query": "**/*.txt"}), read("out/b.txt"),
		find("out/**"))
	for i, want := range []string{"ordinary", "ordinary", "a.txt", "(outside_workspace)", "(outside_workspace)"} {
		wantText(t, w.model.seen()[before+2+i].last(), want)
	}
	same(t, w.model.wasSent(marker), false)
}

func TestSignedInMainFlows(t *testing.T) {
	w := realWorld(t).commit("a.txt", "old\n", "b.txt", "old\n", "c.txt", "old\n", "Makefile",
		"test:\n\tgrep new b.txt\n")
	w.signedIn()
	c := w.set("COPILOT_ACP_SANDBOX=auto").start()
	wantText(t, c.call("copilot_health", nil).text, "!FAIL")
	wantText(t, c.call("copilot_version", nil).text, copilotVersion())
	same(t, c.ask(say("signed in")).res.Answer, "signed in")
	c.model.script(view("a.txt"), say("THE-PLAN"))
	c.want("completed", "copilot_plan", object{"prompt": "how?"}, "THE-PLAN")

	c.model.script(patch("*** Update File: a.txt\n@@\n-old\n+new\n"))
	dry := c.want("completed", "copilot_edit", with(editOf("a.txt"), object{"dryRun": true, "model": "gpt-5.5"}),
		"+new").res.RunID
	applied := c.want("completed", "copilot_apply", object{"runId": dry}).res.RunID
	c.want("completed", "copilot_result", object{"runId": applied}, "+new")

	report := findingsBlock(object{"severity": "high", "path": "a.txt", "line": 1, "title": "FOUND"})(nil).text
	c.model.script(ending("broken", report[:len(report)/2]), ending("length", report[:len(report)/2]),
		say(report[len(report)/2:]))
	review := c.want("completed", "copilot_review", object{"model": "grok-4.7"}).res
	same(t, review.Verdict, "changes_requested")
	same(t, len(review.Findings), 1)
	same(t, review.EffectiveModel, "grok-4.7")
	c.want("completed", "copilot_undo", object{"runId": applied})

	c.model.script(replace("b.txt", "old", "new"))
	c.want("completed", "copilot_edit_and_test", with(editOf("b.txt"), object{"testCommand": "make test"}),
		`"passed":true`)
	w.commit()
	c.model.respond(editTargets(""))
	c.want("completed", "copilot_bulk_edit",
		with(editOf("a.txt", "c.txt"), object{"strategy": strategyParallel, "chunkSize": 1}))
	same(t, []string{w.read("a.txt"), w.read("b.txt"), w.read("c.txt")}, []string{"new\n", "new\n", "new\n"})

	session := *c.status().SessionID
	wantText(t, c.call("copilot_session", object{"action": "list"}).text, session)
	wantText(t, c.call("copilot_reset_session", nil).text, session)
	same(t, len(w.running("--acp")), 1)
}

func TestOutsideToolNamedLikeACommand(t *testing.T) {
	w := realWorld(t)
	c := w.set(`COPILOT_ACP_MCP_SERVERS_JSON=[{"name":"db","command":"` + w.role("fake-mcp") + `"}]`).start()
	c.tries(allowed(use("db-execute_sql", object{"query": "select 1"}), "hello"),
		allowed(use("db-execute_sql", object{"command": "git push"}), "hello"))
}
