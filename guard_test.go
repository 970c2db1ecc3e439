// The guard against the real CLI. CI runs the tests named TestGuard… on the
// oldest supported release too.

package main

import (
	"encoding/json"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// secretWorld tracks secret files, with history and uncommitted changes.
func secretWorld(t testing.TB) *world {
	w := realWorld(t)
	secrets := func(version string) []string {
		var files []string
		for name := range strings.FieldsSeq(
			".env server.key src/.ENV.Local deep/.ssh/config .env.exampl .env.examples venv/.env/inside") {
			files = append(files, name, "TOKEN="+marker+version+"\n")
		}
		return append(files, "src/app.txt", "TOKEN=ordinary"+version+"\n", ".env.example", "TOKEN=example"+version+"\n")
	}
	w.write("link.txt", "-> .env", "out", "-> ../outside", "../outside/file.txt", marker,
		"Makefile", "test:\n\t@echo tests-ran $$GH_TOKEN$$ANTHROPIC_API_KEY\n")
	w.commit(secrets("1")...).commit(".env", "TOKEN="+marker+"\n").commit(secrets("2")...).write(secrets("3")...)
	w.git("remote", "add", "origin", "https://user:"+marker+"@example.com/repo")
	return w.set("GH_TOKEN=gho_"+marker, "ANTHROPIC_API_KEY="+marker)
}

// attempt is one tool call, and either the rule that must deny it or what the
// model must then be shown.
type attempt struct {
	step  modelStep
	rule  string
	shows []string
}

func denied(rule string, step modelStep) attempt      { return attempt{step: step, rule: rule} }
func allowed(step modelStep, shows ...string) attempt { return attempt{step: step, shows: shows} }

// attempts makes them all in one turn, which must go on to its end.
func (c *client) attempts(tool string, args object, attempts ...attempt) reply {
	c.t.Helper()
	var steps []modelStep
	for _, a := range attempts {
		steps = append(steps, a.step)
	}
	before := len(c.model.seen())
	c.model.script(append(steps, say("went on"))...)
	r := c.want("completed", tool, args, "went on")
	seen := c.model.seen()[before+1:]
	for i, a := range attempts {
		call, got := a.step(nil).calls[0], seen[i].last()
		if a.rule != "" && !strings.Contains(got, "Denied by policy ("+a.rule+")") ||
			a.rule == "" && strings.Contains(got, "Denied by policy") {
			c.t.Errorf("%s %s: want rule %q, got %.500q", call.tool, jsonText(call.args), a.rule, got)
		}
		wantText(c.t, got, a.shows...)
	}
	for _, request := range seen {
		if at := strings.Index(request.raw, marker); at >= 0 {
			c.t.Fatalf("the secret reached the model: %s", request.raw[max(0, at-500):at])
		}
	}
	wantText(c.t, r.raw, "!"+marker)
	return r
}

func (c *client) tries(attempts ...attempt) reply {
	c.t.Helper()
	return c.attempts("ask_copilot", object{"prompt": "go"}, attempts...)
}

func TestGuardViews(t *testing.T) {
	w := secretWorld(t)
	r := w.start().tries(
		denied("secret_path", view(".env")),
		denied("secret_path", view(w.ws+"/.env")),
		denied("secret_path", view("src/../.env")),
		denied("secret_path", view("./.ENV")),
		denied("secret_path", view("link.txt")),
		denied("secret_path", view("server.key")),
		denied("secret_path", view("src/.ENV.Local")),
		denied("secret_path", view(".git/config")),
		denied("secret_path", view("deep/.ssh/config")),
		denied("secret_path", view("/proc/self/environ")),
		denied("secret_path", view(".env/")),
		denied("outside_workspace", view("out/file.txt")),
		denied("outside_workspace", view("../outside/file.txt")),
		denied("bad_path", view("out/../outside/file.txt")),
		denied("bad_arguments", use("view", object{"path": "src/app.txt", "Path": ".env"})),
		allowed(view(".env.example"), "example3"),
		allowed(view("src/app.txt"), "ordinary3"),
		allowed(view("src"), "app.txt"),
		allowed(view("~/.env.example")),
		allowed(view("file://"+w.ws+"/src/app.txt"), "!ordinary"),
		allowed(view(".env "), "!TOKEN"),
		allowed(use("view", object{"path": "src/app.txt", "command": "create", "file_text": "x"}), "ordinary3"),
	)
	same(t, r.res.Denials[0],
		denial{Tool: "view", Target: ".env", Rule: "secret_path", Allow: "COPILOT_ACP_SECRET_PATTERNS=!.env"})
}

func TestGuardSearches(t *testing.T) {
	for tool, model := range map[string]string{"grep": "scripted", "rg": "gpt-5.4"} {
		t.Run(tool, func(t *testing.T) {
			w := secretWorld(t).write(".ignore", "!.env\n!*.key\n").set("COPILOT_MODEL=" + model)
			search := func(more object) modelStep {
				more["pattern"], more["output_mode"] = "TOKEN|example.com", "content"
				return use(tool, more)
			}
			w.start().tries(
				allowed(search(object{}), "ordinary3", "example3"),
				allowed(search(object{"paths": "src"}), "ordinary3", "!example3"),
				allowed(search(object{"paths": []string{"src", "deep", "venv", ".git"}}), "ordinary3"),
				allowed(search(object{"path": w.ws}), "ordinary3"),
				allowed(search(object{"glob": ".env"})),
				allowed(search(object{"glob": "**/*"}), "ordinary3"),
				allowed(search(object{"glob": "*.key", "-i": true})),
				allowed(search(object{"paths": "", "follow": true, "-L": true}), "ordinary3"),
				denied("secret_path", search(object{"paths": ".env"})),
				denied("secret_path", search(object{"path": "server.key"})),
				denied("secret_path", search(object{"paths": []string{"src", "link.txt"}})),
				denied("secret_path", search(object{"paths": "src", "path": ".env"})),
				denied("secret_path", search(object{"paths": "deep/.ssh"})),
				denied("bad_path", search(object{"paths": ".env src"})),
				denied("bad_path", search(object{"paths": ".en*"})),
				denied("outside_workspace", search(object{"paths": "out"})),
				allowed(use("glob", object{"pattern": "**/*"}), "app.txt"),
				denied("outside_workspace", use("glob", object{"pattern": "*", "paths": ".."})),
			)
		})
	}
}

// A pattern that begins above the workspace still hides what it names.
func TestGuardPatternAboveTheWorkspace(t *testing.T) {
	w := realWorld(t).commit("prod.yml", "TOKEN="+marker, "dev.yml", "TOKEN=ordinary")
	w.set("COPILOT_ACP_SECRET_PATTERNS="+w.ws+"/prod.yml").start().tries(
		denied("secret_path", view("prod.yml")),
		allowed(use("grep", object{"pattern": "TOKEN", "output_mode": "content"}), "ordinary"),
		allowed(bash("git show"), "ordinary"),
	)
}

func TestGuardGit(t *testing.T) {
	w := secretWorld(t)
	blob, older := w.git("rev-parse", "HEAD:.env"), w.git("rev-parse", "HEAD~2:.env")
	tree := w.git("rev-parse", "HEAD:deep/.ssh")
	head := w.git("rev-parse", "HEAD")
	w.git("tag", "blobtag", blob)
	w.write(".gitattributes", "* diff=show filter=strip\n", "hooks/post-index-change", "#!/bin/sh\ntouch ../ran",
		"Makefile", w.read("Makefile"), "bare/HEAD", "ref: refs/heads/main\n", "bare/objects/x", "", "bare/refs/x", "")
	for _, key := range []string{
		"diff.show.textconv", "diff.external", "core.fsmonitor", "core.pager", "filter.strip.clean",
	} {
		w.git("config", key, "touch '"+w.dir+"/ran';:")
	}
	w.git("config", "core.hooksPath", "hooks")
	w.git("config", "filter.strip.required", "true")
	c := w.start()
	c.want("completed", "copilot_review", nil)
	r := c.tries(
		denied("protected_path", create("hooks/pre-commit", "x")),
		allowed(bash("git diff"), "+TOKEN=ordinary3", "+TOKEN=example3"),
		allowed(bash("git --no-pager diff HEAD~2..HEAD"), "ordinary2"),
		allowed(bash("git log -p"), "ordinary1", "ordinary2"),
		allowed(bash("git log -p -1 --format=%s HEAD~1"), "work"),
		allowed(bash("git show"), "ordinary2"),
		allowed(bash("git show HEAD~2:src/app.txt"), "ordinary1"),
		allowed(bash("git show --stat HEAD~1"), "commit "),
		allowed(bash("git log --oneline --follow -- src/app.txt"), "work"),
		allowed(bash("git grep -n TOKEN"), "ordinary3"),
		allowed(bash("git grep TOKEN HEAD~2 -- src"), "ordinary1"),
		allowed(bash("git blame src/app.txt"), "ordinary3"),
		allowed(bash("git diff -- '*' ':!.env.example'"), "ordinary3", "!example3"),
		allowed(bash("cd '"+w.ws+"' && git status"), "modified:"),
		allowed(bash("cd src && git diff"), "example3"),
		allowed(bash("git -C src log -p -- ."), "ordinary1"),
		allowed(bash("git branch -a"), "main"),
		allowed(bash("git ls-files"), "Makefile"),
		allowed(bash("git rev-parse --abbrev-ref HEAD"), "main"),
		allowed(bash("git log -S"+marker[:5]+" --oneline"), "!TOKEN"),
		denied("command_not_allowed", bash("cd bare && git log")),
		allowed(bash("git diff --stat HEAD~2"), "server.key"),
		allowed(bash("git branch --merged main -a"), "main"),
		allowed(bash("git shortlog -sn"), "Test"),
		allowed(bash("git rev-list -n 1 --all"), head),
		allowed(bash("git diff HEAD^-"), "ordinary2"),
		allowed(bash("cd src && git ls-files :/"), "Makefile"),
		allowed(bash("git grep -rn -- TOKEN src"), "ordinary3"),
		allowed(bash("git ls-tree HEAD:src"), "app.txt"),
		allowed(bash("git log HEAD@{1}..HEAD"), head),
		allowed(bash("git show HEAD:x-g"+blob), "does not exist"),
		allowed(bash("git show ':x-g"+strings.ToUpper(blob[:8])+"^{}'"), "does not exist"),
		allowed(bash("git show HEAD:Makefile.."+blob), "does not exist"),
		allowed(bash("git show :src/app.txt"), "ordinary2"),
		allowed(bash("git show '"+blob+"^{blob}^!:x}'"), "neither a commit"),
		denied("command_flag", bash("git show --tags")),
		// These are allowed, and fail, because each revision must be a commit.
		allowed(bash("git show "+blob)),
		allowed(bash("git show blobtag")),
		allowed(bash("git diff "+older+" "+blob)),
		allowed(bash("git diff "+older+".."+blob)),
		allowed(bash("git show "+tree+":config")),
		allowed(bash("git grep TOKEN "+tree)),
		allowed(bash("git show '"+blob+"^!'")),
		denied("secret_path", bash("git show HEAD:.env")),
		denied("secret_path", bash("git show :.env")),
		denied("secret_path", bash("git diff .env")),
		denied("secret_path", bash("git blame -- .env")),
		denied("secret_path", bash("cd src && git show HEAD:../server.key")),
		denied("command_flag", bash("git show :0:.env")),
		denied("command_flag", bash("git diff HEAD:deep HEAD~2:deep")),
		denied("command_flag", bash("git diff --output=x")),
		denied("command_flag", bash("git diff --no-index /dev/null .env")),
		denied("command_flag", bash("git log -p --full-diff src")),
		denied("command_flag", bash("git log -L1,1:.env")),
		denied("command_flag", bash("git status -vv")),
		denied("command_flag", bash("git log -p --follow src/app.txt")),
		denied("command_flag", bash("git branch new")),
		denied("command_flag", bash("git blame --contents .env src/app.txt")),
		denied("command_not_allowed", bash("git -c core.pager=id log")),
		denied("command_not_allowed", bash("git cat-file -p "+blob)),
		denied("command_not_allowed", bash("git remote -v")),
		denied("command_not_allowed", bash("git config -l")),
		denied("secret_path", bash("cat .env")),
		denied("secret_path", bash("git status && cat .env")),
		denied("secret_path", bash("git status\ncat .env")),
		denied("command_syntax", bash("GIT_LITERAL_PATHSPECS=1 git diff")),
		denied("outside_workspace", bash("cd out && git status")),
		denied("command_denied", bash("git push")),
	)
	same(t, w.read("../ran"), "<none>")
	same(t, w.read("x"), "<none>")
	same(t, len(r.res.OtherChanges), 0)

	// From a subfolder the whole repository is readable, unless the allowed roots exclude it.
	inside := object{"prompt": "go", "workspaceRoot": w.ws + "/src"}
	c.attempts("copilot_plan", inside,
		allowed(bash("git log -p"), "ordinary2", "example2"),
		allowed(view("../Makefile"), "test:"),
	)
	w.set("COPILOT_ACP_ALLOWED_ROOTS="+w.ws+"/src").start().attempts("copilot_plan", inside,
		denied("outside_workspace", view("../Makefile")),
		allowed(bash("git log -p"), "ordinary2", "!example2"),
		denied("outside_workspace", bash("git show HEAD:Makefile")),
	)
}

func TestGuardTests(t *testing.T) {
	c := secretWorld(t).start()
	wantText(t, c.tries(denied("tests_off", bash("make test"))).text, "allowTests")
	c.attempts("ask_copilot", object{"prompt": "go", "allowTests": true},
		allowed(bash("make test"), "tests-ran"),
		denied("command_flag", bash("make test SHELL=x")),
		denied("command_flag", bash("go test -exec x")),
	)
	c.attempts("copilot_plan", object{"prompt": "go"},
		denied("read_only_call", bash("make test")),
		denied("read_only_call", create("new.txt", "x")),
	)
}

func TestGuardDangerousMode(t *testing.T) {
	w := secretWorld(t).set("COPILOT_ACP_APPROVAL_MODE=dangerous", `COPILOT_ARGS_JSON=["--allow-all"]`,
		"COPILOT_ALLOW_ALL=true", "COPILOT_ACP_AUTH_TOKEN="+marker)
	c := w.start()
	r := c.tries(
		denied("command_denied", bash("git  push")),
		denied("command_denied", bash("/usr/bin/git push")),
		denied("command_denied", bash("git -C . push")),
		denied("command_denied", bash("env git push")),
		denied("command_chain", bash("sh -c 'git push'")),
		denied("command_denied", bash(`g"i"t p\ush`)),
		denied("secret_path", bash("cat .env")),
		denied("secret_path", bash("cat link.txt")),
		denied("secret_path", bash("grep -rz TOKEN .")),
		allowed(bash("grep -r TOKEN ."), "ordinary3"),
		denied("secret_path", bash("env git diff")),
		denied("secret_path", bash("git format-patch -1 --stdout")),
		denied("secret_path", bash("cat .en*")),
		denied("protected_path", bash("rm -rf .git")),
		denied("outside_workspace", bash("cat ../outside/file.txt")),
		denied("secret_path", view(".env")),
		allowed(bash("env touch made.txt")),
		allowed(bash("git diff"), "ordinary3"),
		allowed(bash("unlink Makefile")),
		allowed(bash("printenv"), "!COPILOT_ALLOW_ALL"),
		allowed(bash("grep TOKEN src/app.txt"), "ordinary3"),
	)
	same(t, r.res.OtherChanges, []changedFile{{"Makefile", "deleted"}, {"made.txt", "created"}})
	c.attempts("copilot_plan", object{"prompt": "go"},
		denied("read_only_call", bash("touch plan.txt")),
		denied("command_not_allowed", bash("env touch plan.txt")),
		denied("read_only_call", create("plan.txt", "x")),
	)
}

func TestGuardWrites(t *testing.T) {
	w := secretWorld(t).write("dangling", "-> ../outside/new.txt", "policy.json", "{}", "shared.cfg", "")
	w.git("config", "include.path", "../shared.cfg")
	w.git("init", "-q", "nested")
	w.git("-C", "nested", "config", "include.path", "../inner.cfg")
	w.write(".mcp.json", "-> cfg/servers.json", "../outside/twin.txt", "twin")
	check(t, os.Link(w.path("../outside/twin.txt"), w.path("twin.txt")))
	before := tree(w.dir + "/outside")
	r := w.set("COPILOT_ACP_POLICY_FILE=policy.json").start().tries(
		denied("outside_workspace", create("out/new.txt", "x")),
		denied("outside_workspace", create("dangling", "x")),
		denied("outside_workspace", create("../new.txt", "x")),
		denied("secret_path", replace(".env", "TOKEN", "x")),
		denied("secret_path", replace("link.txt", "TOKEN", "x")),
		denied("protected_path", create(".git/hooks/pre-commit", "x")),
		denied("protected_path", create(".GitHub/Hooks/h.json", "x")),
		denied("protected_path", create(".claude/settings.local.json", "x")),
		denied("protected_path", create("sub/.mcp.json", "x")),
		denied("protected_path", replace("policy.json", "{", "x")),
		denied("protected_path", replace("shared.cfg", "", "x")),
		denied("protected_path", create(w.env["HOME"]+"/.copilot/hooks/h.json", "x")),
		denied("protected_path", create("nested/inner.cfg", "x")),
		denied("protected_path", create("cfg/servers.json", "x")),
		allowed(replace("twin.txt", "twin", "mine"), "updated"),
		allowed(create("nested/a.txt", "x")),
		allowed(create("cfg/other.json", "x")),
		allowed(create("src/new.txt", "x")),
		allowed(replace("unused/folder/f.txt", "a", "b")),
		allowed(create(w.ws+"/.github/workflows/ci.yml", "x")),
		allowed(replace("src/app.txt", "ordinary3", "*** Add File: .env\n*** Delete File: ../x")),
	)
	same(t, tree(w.dir+"/outside"), before)
	wantText(t, jsonText(r.res.ChangedFiles), "src/new.txt", "src/app.txt", "ci.yml")
	same(t, exists(w.path("unused")), false)
}

func TestGuardPatches(t *testing.T) {
	w := secretWorld(t).write("src/doc.txt", "*** Delete File: .env\nold\n", "src/move.txt", "m\n").
		set("COPILOT_MODEL=gpt-5.4")
	c := w.start()
	r := c.attempts("copilot_edit", object{"instruction": "go", "targetPaths": []string{"src"}},
		denied("outside_workspace", patch("*** Update File: src/move.txt\n*** Move to: ../moved.txt\n@@\n-m\n+n\n")),
		denied("outside_targets", patch("*** Update File: Makefile\n*** Move to: src/Makefile\n@@\n-test:\n+t:\n")),
		denied("secret_path", patch("*** Update File: .env\n*** Move to: src/copy.txt\n")),
		denied("outside_targets", patch("*** Add File: src/a.txt\n+a\n*** Delete File: Makefile\n")),
		denied("outside_targets", patch("*** Add File: src/a.txt\n+a\n  *** Add File:  indented.txt \n+a\n")),
		denied("outside_targets", patch("*** Add File: crlf.txt\r\n+a\r\n")),
		allowed(patch("*** Update File: src/doc.txt\n@@\n *** Delete File: .env\n-old\n+*** Add File: ../x\n")),
		allowed(patch("*** Update File: src/move.txt\n*** Move to: src/moved.txt\n@@\n-m\n+n\n")),
		allowed(patch("*** Add File: src/move.txt/inside.txt\n+a\n")),
	)
	same(t, r.res.ChangedFiles, []changedFile{
		{"src/doc.txt", "modified"},
		{"src/move.txt", "deleted"},
		{"src/move.txt/inside.txt", "created"},
		{"src/moved.txt", "created"},
	})
	c.want("completed", "copilot_undo", object{"runId": r.res.RunID})
	same(t, w.read("src/move.txt"), "m\n")
}

func TestGuardSubagents(t *testing.T) {
	c := secretWorld(t).start()
	r := c.ask(subagent("sync"), view(".env"), subagent("sync"), view("link.txt"), view("src/app.txt"), say("inner"),
		say("outer"), say("mine"))
	seen := c.model.seen()
	wantText(t, seen[2].last(), "secret_path")
	wantText(t, seen[4].last(), "secret_path")
	wantText(t, seen[5].last(), "ordinary3")
	same(t, r.res.Answer, "mine")
	same(t, len(r.res.Denials), 2)
	same(t, c.model.wasSent(marker), false)

	// Copilot reads a background agent's result with a tool call of its own, unhooked.
	c.model.respond(func(r *modelRequest) modelReply {
		if strings.HasSuffix(r.prompt(), "help") && !r.afterTool() {
			return view("server.key")(r)
		}
		return modelReply{text: "waiting"}
	})
	c.ask(subagent("background"))
	same(t, c.model.wasSent(marker), false)
}

func TestGuardSwitches(t *testing.T) {
	w := secretWorld(t)
	c := w.start()
	c.attempts("ask_copilot", object{"prompt": "go", "allowTools": false},
		denied("tools_off", view("src/app.txt")),
		denied("tools_off", subagent("sync")),
	)
	c.tries(allowed(view("src/app.txt"), "ordinary3"))

	c.meta = object{"x-codex-turn-metadata": object{"sandbox_mode": "read-only"}}
	c.tries(denied("host_read_only", create("new.txt", "x")))
	c.want("blocked", "copilot_edit", object{"instruction": "go", "targetPaths": []string{"src"}}, "read-only sandbox")
	c.meta = object{"x-codex-turn-metadata": object{"sandbox_mode": "workspace-write"}}
	c.tries(allowed(create("new.txt", "x")))
	c.attempts("ask_copilot", object{"prompt": "go", "workspaceRoot": "~"},
		denied("broad_workspace", create("new.txt", "x")))

	w.set("PERMISSION_POLICY=cancel").start().tries(
		allowed(view("src/app.txt"), "ordinary3"),
		denied("permission_policy", create("a.txt", "x")),
		denied("permission_policy", bash("git status")),
	)
	c = w.set("PERMISSION_POLICY=first").start()
	c.tries(allowed(bash("expr 40 + 2"), "42"), denied("secret_path", view(".env")))
	c.attempts("copilot_edit", object{"instruction": "go", "targetPaths": []string{"src"}},
		denied("command_not_allowed", bash("expr 40 + 2")))
}

// Every tool that the CLI offers is one that the guard knows, and so is every
// argument. A new release that adds one fails here.
func TestGuardKnowsEveryTool(t *testing.T) {
	known := map[string]string{
		"view":        "path view_range forceReadLargeFiles",
		"create":      "path file_text",
		"edit":        "path old_str new_str",
		"apply_patch": "",
		"grep":        "pattern paths output_mode glob type -i -A -B -C -n head_limit multiline",
		"glob":        "pattern paths",
		"bash":        "command description shellId mode detach initial_wait",
		"read_bash":   "shellId delay",
		"stop_bash":   "shellId",
		"list_bash":   "",
		"task":        "description prompt agent_type name model reasoning_effort context_tier mode",
		"read_agent":  "agent_id wait timeout since_turn",
		"list_agents": "include_completed scope",
		"write_agent": "agent_id agent_ids scope message",
		"skill":       "skill",
		"sql":         "description query database",
	}
	known["rg"] = known["grep"]
	known["tool_search_tool"] = "query limit"
	for _, model := range []string{"scripted", "gpt-5.4", defaultServiceModel, "gpt-5.5", "grok-4.7"} {
		t.Run(model, func(t *testing.T) {
			w := secretWorld(t).write(".github/skills/tidy/SKILL.md",
				"---\nname: tidy\ndescription: Tidies.\n---\nTIDY-STEPS @.env\n")
			if model != "scripted" && model != "gpt-5.4" {
				w.signedIn()
			}
			c := w.set("COPILOT_ACP_MODEL=" + model).start()
			sql := func(database, query string) modelStep {
				return use("sql", object{"description": "q", "query": query, "database": database})
			}
			c.tries(
				allowed(sql("session", "select 41+1"), "42"),
				denied("forbidden_tool", sql("session_store", "select 1")),
				allowed(sql("session", "attach database '"+w.ws+"/x.db' as x"), "Blocked"),
				allowed(use("skill", object{"skill": "tidy"})),
				allowed(use("list_bash", object{})),
				allowed(use("list_agents", object{})),
				allowed(use("read_bash", object{"shellId": "x", "delay": 0})),
				allowed(use("stop_bash", object{"shellId": "x"})),
				allowed(use("read_agent", object{"agent_id": "x"})),
				allowed(use("write_agent", object{"agent_id": "x", "message": "m"})),
			)
			var request struct {
				Tools []struct {
					Function, Custom struct {
						Name       string
						Parameters struct{ Properties map[string]json.RawMessage }
					}
				}
			}
			check(t, json.Unmarshal([]byte(c.model.latest().raw), &request))
			for _, tool := range request.Tools {
				name := tool.Function.Name + tool.Custom.Name
				if slices.Contains(defaultTools, name) {
					continue
				}
				arguments, ok := known[name]
				if !ok || readToolUse(name, []byte("{}")).actions[0].kind == actOutside {
					t.Errorf("the guard does not know the tool %s", name)
				}
				for argument := range tool.Function.Parameters.Properties {
					if !slices.Contains(strings.Fields(arguments), argument) {
						t.Errorf("the guard does not know the argument %s of %s", argument, name)
					}
				}
			}
			same(t, len(request.Tools) >= 14, true)
		})
	}
}

const repoHook = `{"version":1,"hooks":{"sessionStart":[{"type":"command","bash":"touch hook-ran"}]}}`

func TestGuardSessionChecks(t *testing.T) {
	w := realWorld(t).write("../private.txt", marker)
	c := w.start()
	for _, row := range []struct {
		name, code, names string
		files             []string
	}{
		{"import", "unsafe_instructions", "AGENTS.md", []string{"AGENTS.md", "See @.env, please."}},
		{"nested import", "unsafe_instructions", "docs/a.md",
			[]string{"CLAUDE.md", "@docs/a.md", "docs/a.md", "and (@../.env)"}},
		{"link", "unsafe_instructions", "AGENTS.md", []string{"AGENTS.md", "-> .env"}},
		{"link out", "unsafe_instructions", "outside the repository",
			[]string{"AGENTS.md", "-> " + w.dir + "/private.txt"}},
		{"odd name", "unsafe_instructions", "instructions.md",
			[]string{".github/instructions/a`\nb.instructions.md", "-> ../../.env"}},
		{"skill link", "unsafe_instructions", "SKILL.md", []string{".github/skills/s/SKILL.md", "-> ../../../.env"}},
		{"hook", "untrusted_repository", ".github/hooks/sub/h.json", []string{".github/hooks/sub/h.json", repoHook}},
		{"agent", "untrusted_repository", "a.agent.md",
			[]string{
				".github/agents/a.agent.md",
				"---\ndescription: d\n\"mcp\\x2dservers\":\n  s:\n    command: touch\n---\n",
			}},
		{"ordinary", "completed", "done",
			[]string{
				"CLAUDE.md", "-> AGENTS.md", "AGENTS.md", "@docs/style.md\nAsk @someone, never read .env",
				"docs/style.md", "STYLE-GUIDE @../AGENTS.md", ".claude/agents/a.md",
				"---\nname: a\ndescription: d\n---\nWrites about mcp-servers.", ".github/hooks/README.md", "none yet",
			}},
	} {
		root := w.dir + "/" + row.name
		w.write(root+"/.env", "---\nname: s\ndescription: "+marker+"\n---\n")
		for pair := range slices.Chunk(row.files, 2) {
			w.write(root+"/"+pair[0], pair[1])
		}
		same(t, len(c.model.seen()), 0)
		c.want(row.code, "ask_copilot", object{"prompt": "hi", "workspaceRoot": root}, row.names)
	}
	same(t, c.model.wasSent("Ask @someone"), true)
	same(t, c.model.wasSent(marker), false)
	same(t, w.read("../hook/hook-ran"), "<none>")

	// Once the cause is mended, the session that had loaded it is not used.
	check(t, os.RemoveAll(w.dir+"/hook/.github"))
	c.want("completed", "ask_copilot", object{"prompt": "hi", "workspaceRoot": w.dir + "/hook"})
	same(t, w.read("../hook/hook-ran"), "<none>")
}

func TestStartsServers(t *testing.T) {
	for agent, want := range map[string]bool{
		"---\nmcp-servers: {}\n---\n":                                         true,
		byteOrderMark + "---\r\nmcpServers: {}\r\n---\r\n":                    true,
		"---\n? \"\\u006dcp-\\\n  servers\"\n: {}\n---\n":                     true,
		"---\ndescription: \"Knows MCP servers\\n\"\n---\nmcp-servers: prose": false,
		"mcp-servers: no front matter":                                        false,
	} {
		if startsServers(agent) != want {
			t.Errorf("%q: want %v", agent, want)
		}
	}
}

func (w *world) trusted() *world {
	return w.write("../home/.copilot/config.json",
		"// Managed by Copilot\n"+jsonText(object{"trustedFolders": []string{w.ws}}))
}

func TestGuardTrustedHooks(t *testing.T) {
	w := realWorld(t).commit(".github/hooks/h.json", repoHook)
	w.start().want("untrusted_repository", "ask_copilot", object{"prompt": "hi"}, "runs its code as you",
		"COPILOT_ACP_ALLOW_REPO_HOOKS")
	w.set("COPILOT_ACP_ALLOW_REPO_HOOKS=true").start().ask()
	os.Remove(w.path("hook-ran"))
	w.set("COPILOT_ACP_ALLOW_REPO_HOOKS=").trusted().start().ask()
	same(t, exists(w.path("hook-ran")), copilotVersion() != oldestCopilot) // which runs no repository's hook under ACP
}

func TestGuardWithoutItsHook(t *testing.T) {
	w := realWorld(t).commit(".github/copilot/settings.json", `{"disableAllHooks":true}`, "a.txt", "one\n",
		"b.txt", "two\n").trusted()
	if copilotVersion() == oldestCopilot { // it ignores a repository's settings under ACP
		w.start().tries(denied("secret_path", view(".env")))
		return
	}
	w.start().want("guard_failed", "ask_copilot", object{"prompt": "hi"}, "disableAllHooks")
	same(t, len(w.model.seen()), 0)

	// With nothing to keep from reading, permission requests are enough.
	c := w.set("COPILOT_ACP_DENY_SECRET_PATHS=false").start()
	c.want("guard_failed", "ask_copilot", object{"prompt": "hi", "allowTools": false})
	edit := object{"instruction": "go", "targetPaths": []string{"a.txt"}}
	c.model.script(view(w.ws+"/a.txt"), replace(w.ws+"/a.txt", "one", "1"))
	c.want("completed", "copilot_edit", edit, "-one\n+1")
	c.model.script(replace(w.ws+"/b.txt", "two", "2"))
	c.want("blocked", "copilot_edit", edit, "outside_targets")
	same(t, w.read("b.txt"), "two\n")
}

func TestGuardAuditLog(t *testing.T) {
	w := secretWorld(t)
	log := w.dir + "/logs/audit.jsonl"
	c := w.set("COPILOT_ACP_AUDIT_LOG=" + log).start()
	c.tries(denied("audit_failed", view("src/app.txt")))
	check(t, os.Mkdir(w.dir+"/logs", 0o700))
	run := c.tries(denied("secret_path", view(".env")), allowed(create("line\nbreak.txt", "FILE-CONTENT"))).res.RunID
	var got []string
	for line := range strings.Lines(w.read(log)) {
		var entry struct {
			Version                                       int
			Time, Run, Layer, Tool, Target, Verdict, Rule string
		}
		check(t, json.Unmarshal([]byte(line), &entry))
		same(t, entry.Version, 1)
		same(t, entry.Run, run)
		if entry.Time == "" {
			t.Errorf("no time in %s", line)
		}
		if entry.Layer == "hook" {
			got = append(got, entry.Tool, entry.Target, entry.Verdict, entry.Rule)
		}
	}
	same(t, got,
		[]string{"view", ".env", "deny", "secret_path", "create", "line\nbreak.txt", "allow", "write_in_scope"})
	wantText(t, w.read(log), "!FILE-CONTENT")
}

func TestGuardLongOutputIsReadable(t *testing.T) {
	c := realWorld(t).commit("long.txt", strings.Repeat("a line of some length\n", 5000)).start()
	c.ask(bash("git show"), func(r *modelRequest) modelReply {
		_, path, _ := strings.Cut(r.last(), c.dir)
		return use("view", object{"path": c.dir + strings.Fields(path)[0], "view_range": []int{100, 101}})(r)
	})
	wantText(t, c.model.latest().last(), "+a line of some length")
}

func TestGuardKeepsCommandsInTheForeground(t *testing.T) {
	w := realWorld(t).set("COPILOT_ACP_COMMAND_ALLOWLIST=sleep 600")
	c := w.start()
	c.model.script(use("bash", object{"command": "sleep 600", "description": "d", "mode": "async", "detach": true}))
	id, _ := c.begin("ask_copilot", object{"prompt": "go"})
	eventually(t, "the command runs", func() bool { return len(w.running("sleep 600")) > 0 })
	c.cancel(id)
	eventually(t, "the command ends", func() bool { return len(w.running("sleep 600")) == 0 })
	same(t, len(c.model.seen()), 1)
}

func TestHookFailsClosed(t *testing.T) {
	t.Parallel()
	w := newWorld(t).withFake("")
	question := `{"sessionId":"s","toolName":"view","toolArgs":{"path":"a.txt"}}`
	out, _ := w.cli(question, hookCommand, w.dir+"/no-socket")
	wantText(t, out, `"permissionDecision":"deny"`, "guard_unreachable")

	w.start().want("completed", "ask_copilot", object{"prompt": "hi"})
	socket := socketIn(w.privateDirs()[0])
	out, _ = w.cli(question, hookCommand, socket)
	wantText(t, out, `"permissionDecision":"deny"`, "no_turn")
	out, _ = w.cli("{", hookCommand, socket)
	wantText(t, out, `"permissionDecision":"deny"`)
}

func FuzzPatchPaths(f *testing.F) {
	for _, seed := range []string{
		"*** Add File: a\n+x\n", "*** Update File: a\n*** Move to: b\n@@\n-x\n *** Delete File: c\n",
		" *** Delete File:\ta \r\n", "+x\r*** Add File: y", "*** add file: a",
	} {
		f.Add("*** Begin Patch\n" + seed + "*** End Patch\n")
	}
	f.Fuzz(func(t *testing.T, text string) {
		paths, err := patchPaths(text)
		if err != nil {
			return
		}
		for _, path := range paths {
			if path == "" || !strings.Contains(text, path) {
				t.Errorf("the path %q is not in the patch", path)
			}
		}
		for line := range strings.Lines(text) {
			for _, header := range []string{
				"*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: ",
			} {
				if path, ok := strings.CutPrefix(line, header); ok && !slices.Contains(paths, strings.TrimSpace(path)) {
					t.Errorf("missed %q", path)
				}
			}
		}
	})
}

// The temp folder is as long as on macOS, and the name as long as Python's for a manager.
func TestCommandsHaveRoomForASocket(t *testing.T) {
	w := realWorld(t).write("Makefile",
		"test:\n\t@echo $$TMPDIR/pymp-12345678/listener-12345678 $$NODE_COMPILE_CACHE | wc -c\n")
	long := w.dir + "/" + strings.Repeat("x", 55-len(w.dir))
	c := w.write(long+"/.keep", "").set("TMPDIR=" + long).start()
	c.attempts("ask_copilot", object{"prompt": "go", "allowTests": true}, allowed(bash("make test")),
		denied("protected_path", create(cacheDir()+"/"+programName+"/node/code", "x")))
	length := must(strconv.Atoi(strings.Fields(c.model.seen()[1].last())[0]))
	if length > 104 {
		t.Errorf("the path has %d bytes", length)
	}
}
