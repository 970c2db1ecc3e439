// The limits that come from outside: the client's roots, Codex's sandbox, and an
// organisation's rules.

package main

import (
	"net/url"
	"os"
	"testing"
)

func fileURI(path string) string { return (&url.URL{Scheme: "file", Path: path}).String() }

func rootsOf(paths ...string) object {
	var roots []object
	for _, path := range paths {
		roots = append(roots, object{"uri": fileURI(path)})
	}
	return object{"roots": roots}
}

func (c *client) answerRoots(reply object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.roots = reply
}

func TestWorkspaceFollowsTheRoots(t *testing.T) {
	w := realWorld(t).write("../first one/a.txt", "FIRST", "../second/a.txt", "SECOND", "a.txt", "OWN")
	first, second := w.dir+"/first one", w.dir+"/second"
	hello := object{"protocolVersion": "2025-06-18", "capabilities": object{"roots": object{}}}
	c := w.start()
	c.request("initialize", hello)
	c.answerRoots(object{"result": rootsOf(first, second)})
	c.tries(
		allowed(view("a.txt"), "FIRST"),
		allowed(view(second+"/a.txt"), "SECOND"),
		denied("outside_workspace", create(second+"/b.txt", "x")),
	)
	c.answerRoots(object{"result": rootsOf(second)})
	c.tries(allowed(view("a.txt"), "SECOND"), denied("outside_workspace", view(first+"/a.txt")))
	c.answerRoots(object{"error": object{"code": codeNoMethod, "message": "no"}})
	c.tries(allowed(view("a.txt"), "OWN"))

	meta := object{metaVersion: mcpStateless, metaCapabilities: object{"roots": object{}}}
	status := object{"name": "copilot_session_status", "_meta": meta}
	wantText(t, c.request("tools/call", status).raw, `"resultType":"input_required"`, `"method":"roots/list"`)
	wantText(t, c.request("tools/call", with(status, object{"inputResponses": object{"roots": rootsOf(second)}})).text,
		second)

	c = w.set("COPILOT_ACP_WORKSPACE=" + w.ws).start()
	c.request("initialize", hello)
	c.answerRoots(object{"result": rootsOf(first)})
	wantText(t, c.call("copilot_session_status", nil).text, w.ws)
}

// codexMeta is what a workspace-write Codex in cwd sends. more holds pairs of a path and its access.
func codexMeta(cwd string, more ...string) object {
	entries := []object{{"path": object{"type": "special", "value": object{"kind": "root"}}, "access": "read"}}
	for pairs := append([]string{cwd, "write"}, more...); len(pairs) > 0; pairs = pairs[2:] {
		entries = append(entries, object{"path": object{"type": "path", "path": pairs[0]}, "access": pairs[1]})
	}
	profile := object{
		"type":        "managed",
		"network":     "restricted",
		"file_system": object{"type": "restricted", "entries": entries},
	}
	return object{codexSandboxKey: object{"sandboxCwd": fileURI(cwd), "permissionProfile": profile}}
}

func TestCodexBoundsEveryWrite(t *testing.T) {
	w := realWorld(t).write("../project/private/notes.txt", "TOKEN="+marker, "../project/a.txt", "TOKEN=ordinary",
		"../added/x", "")
	project, c := w.dir+"/project", w.start()
	run := c.ask(create("mine.txt", "x")).res.RunID
	c.meta = codexMeta(project, project+"/.agents", "read", project+"/private", "deny", w.dir+"/added", "write")
	c.tries(allowed(create("new.txt", "x")), denied("host_read_only", create(".agents/note.md", "x")),
		denied("secret_path", view("private/notes.txt")), allowed(grep("TOKEN"), "ordinary"))
	same(t, w.read("../project/new.txt"), "x")
	c.want("blocked", "copilot_edit", with(editOf("b.txt"), object{"workspaceRoot": w.ws}), "host_read_only")
	c.want("blocked", "copilot_undo", object{"runId": run}, "host_read_only")
	c.attempts("ask_copilot", object{"prompt": "go", "workspaceRoot": w.dir + "/added"},
		allowed(create("new.txt", "x")))
}

func TestManagedRulesHold(t *testing.T) {
	w := realWorld(t).commit().write("src/a.txt", "TOKEN="+marker+"\n", "src/b.txt", "TOKEN=ordinary\n",
		"asked.txt", "old\n")
	w.signedIn().manage(object{
		"permissions": object{
			"deny":  []string{"Read(/src/a.txt)", "Shell(git log *)"},
			"ask":   []string{"Edit(/asked.txt)"},
			"allow": []string{"Read(**)", "Edit(/*.txt)", "Shell(git show *)", "Shell(git log *)"},
		},
	})
	c := w.start()
	c.want("completed", "copilot_review", nil, `{"path":"src/a.txt","reason":"secret_path"}`)
	wantText(t, c.model.latest().prompt(), "ordinary", "!"+marker)
	w.commit()
	c.tries(
		denied("secret_path", view("src/a.txt")),
		allowed(view("src/b.txt"), "ordinary"),
		allowed(grep("TOKEN"), "ordinary"),
		allowed(bash("git show HEAD"), "ordinary"),
		denied("managed_rule", bash("git --no-pager log -1")),
		denied("needs_approval", bash("git status")),
		denied("managed_rule", replace("asked.txt", "old", "new")),
		denied("needs_approval", create("src/new.txt", "x")),
		allowed(create("new.txt", "x")),
	)
	same(t, w.read("asked.txt"), "old\n")
	same(t, w.read("new.txt"), "x")
}

// With rules that the bridge cannot read, Copilot's own mark on a request decides.
func TestManagedApprovalIsNeverGiven(t *testing.T) {
	w := realWorld(t).write("asked.txt", "old\n")
	w.signedIn().manage(object{"permissions": object{"ask": []string{"Edit(/asked.txt)"}}})
	c := w.start()
	c.ask()
	w.write(w.env["XDG_CACHE_HOME"]+"/copilot/managed-settings/"+
		must(os.ReadDir(w.env["XDG_CACHE_HOME"] + "/copilot/managed-settings"))[0].Name(), "{}")
	c.model.script(replace("asked.txt", "old", "new"))
	c.want("blocked", "ask_copilot", object{"prompt": "go"}, "needs_approval")
	same(t, w.read("asked.txt"), "old\n")
}

func TestDenyToolCoversRelayedGit(t *testing.T) {
	c := realWorld(t).commit().set(`COPILOT_ARGS_JSON=["--deny-tool","shell(git log)"]`).start()
	c.tries(denied("managed_rule", bash("git log -1")), allowed(bash("git status"), "main"))
}

func TestGitHubToolsAreListedByName(t *testing.T) {
	w := realWorld(t)
	w.signedIn()
	w.start().tries(allowed(use("github-mcp-server-get_file_contents", object{"path": "README.md"})),
		denied("tool_not_allowed", use("github-mcp-server-list_secret_scanning_alerts", object{})))
}
