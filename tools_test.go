// The copilot_* tools against the real CLI.

package main

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
)

func editOf(targets ...string) object { return object{"instruction": "go", "targetPaths": targets} }

func with(args, more object) object {
	both := object{}
	maps.Copy(both, args)
	maps.Copy(both, more)
	return both
}

// dirtyRepo has staged, unstaged, untracked and stashed work.
func dirtyRepo(t testing.TB) *world {
	w := realWorld(t).commit("a.txt", "one\ntwo\n", "b.txt", "b\n", "staged.txt", "s\n").write("b.txt", "stashed\n")
	w.git("stash", "-q")
	w.write("staged.txt", "staged\n").git("add", "staged.txt")
	return w.write("a.txt", "one\ntwo\nuncommitted\n", "untracked.txt", "u\n")
}

func TestPlanInformsTheEdit(t *testing.T) {
	c := realWorld(t).write("src/a.go", "", "src/b.go", "", "src/c.txt", "", "app/[id]/page.tsx", "",
		"app/s/page.tsx", "").start()
	c.model.script(say("THE-PLAN"))
	c.want("completed", "copilot_plan", object{"prompt": "how?", "targetPaths": []string{"src/*.go"}}, "THE-PLAN")
	wantText(t, c.model.latest().prompt(), "- src/a.go\n- src/b.go", "!c.txt", "Change no files", "how?")

	r := c.attempts("copilot_edit",
		editOf("src/*.{go,md}", "app/[id]/new.tsx", `docs\guide`, "app/[slug]/page.tsx", "app/[user]/**"),
		allowed(create("app/[slug]/page.tsx", "x")),
		allowed(create("app/[user]/a/b.tsx", "x")),
		denied("outside_targets", replace("app/s/page.tsx", "", "x")),
		allowed(create("src/new.md", "x")),
		allowed(create("app/[id]/new.tsx", "x")),
		allowed(create("docs/guide/deep/page.md", "x")),
		denied("outside_targets", create("src/new.txt", "x")),
		denied("outside_targets", create("src/sub/new.go", "x")),
		denied("outside_targets", create("app/i/new.tsx", "x")),
	)
	wantText(t, c.model.latest().raw, "THE-PLAN")
	same(t, len(r.res.ChangedFiles), 5)
	wantText(t, jsonText(r.res.ToolCalls), "!"+c.ws)
	c.want("bad_path", "copilot_edit", editOf(`""`))
}

func TestEditAndUndoAreExact(t *testing.T) {
	w := dirtyRepo(t).write("dir with space/é ü.txt", "x\n", "-dash.txt", "no newline", "crlf.txt", "a\r\nb\r\n",
		"run.sh", "#!/bin/sh\nold\n")
	before := tree(w.ws)
	c := w.set("COPILOT_MODEL=gpt-5.4").start()
	c.model.script(patch("*** Update File: a.txt\n@@\n-two\n+2\n*** Update File: dir with space/é ü.txt\n@@\n-x\n"+
		"+y\n*** Update File: -dash.txt\n@@\n-no newline\n+some\n"+
		"*** Update File: crlf.txt\n@@\n-b\n+c\n*** Delete File: run.sh\n*** Add File: new/deep/n.txt\n+n\n"),
		patch("*** Update File: b.txt\n@@\n-b\n+B\n"), patch("*** Update File: b.txt\n@@\n-B\n+b\n"),
		say("I also rewrote everything else."))
	r := c.want("completed", "copilot_edit", editOf("."), "-two\n+2\n uncommitted", "deleted file mode 100755",
		"!untracked.txt").res
	same(t, r.ChangedFiles, []changedFile{
		{"-dash.txt", "modified"},
		{"a.txt", "modified"},
		{"crlf.txt", "modified"},
		{"dir with space/é ü.txt", "modified"},
		{"new/deep/n.txt", "created"},
		{"run.sh", "deleted"},
	})
	after := tree(w.ws)
	w.gitApply(r.Diff, "--reverse", "--check")

	// Later work stops the undo, and nothing is restored.
	w.write("crlf.txt", "later")
	c.want("conflict", "copilot_undo", object{"runId": r.RunID}, "crlf.txt", "!a.txt")
	same(t, w.read("run.sh"), "<none>")
	w.write("crlf.txt", strings.SplitN(after["crlf.txt"], " ", 2)[1])

	c.meta = object{"x-codex-turn-metadata": `{"sandbox_mode":"read-only"}`}
	c.want("blocked", "copilot_undo", object{"runId": r.RunID})
	c.meta = nil
	c.want("completed", "copilot_undo", object{"runId": r.RunID})
	same(t, tree(w.ws), before) // .git too
	c.want("conflict", "copilot_undo", object{"runId": r.RunID})
	w.gitApply(r.Diff)
	same(t, tree(w.ws), after)
}

func TestEditRefusals(t *testing.T) {
	w := dirtyRepo(t)
	c := w.start()
	c.want("dirty_worktree", "copilot_edit", with(editOf("b.txt"), object{"requireCleanGit": true}), "untracked.txt")
	c.want("blocked", "copilot_edit", editOf("b.txt", ".env"), "secret_path")
	c.want("blocked", "copilot_edit", editOf("../elsewhere"), "outside_workspace")
	c.want("blocked", "copilot_edit_and_test", with(editOf("b.txt"), object{"testCommand": "./deploy.sh"}),
		"COPILOT_ACP_TEST_ALLOWLIST")
	c.want("-32602", "copilot_edit", object{"instruction": "go", "targetPaths": []string{}}, "targetPaths")
	same(t, len(w.running("--acp")), 0)

	c.model.script(replace("a.txt", "one", "1"), say("Done, all edited!"))
	c.want("blocked", "copilot_edit", editOf("b.txt"), "add it to targetPaths", "Done, all edited!")
	r := c.want("completed", "copilot_edit", editOf("b.txt"), "!changedFiles")
	c.want("completed", "copilot_undo", object{"runId": r.res.RunID}, "nothing to undo")

	w.set("COPILOT_ACP_REQUIRE_CLEAN_GIT=true")
	c = w.start()
	c.want("dirty_worktree", "copilot_edit", editOf("b.txt"))
	c.want("completed", "copilot_edit", with(editOf("b.txt"), object{"requireCleanGit": false}))
}

func TestTwoRunsNeverWriteOneFile(t *testing.T) {
	c := realWorld(t).write("a.txt", "one\n").start()
	hold := newGate()
	c.model.script(replace("a.txt", "one", "first"), hold.then(say("done")))
	first := c.want("running", "copilot_edit", with(editOf("a.txt"), object{"waitMs": 0})).res.RunID
	receive(t, hold.reached)
	c.model.script(replace("a.txt", "first", "second"))
	c.want("blocked", "copilot_edit", with(editOf("a.txt"), object{"freshSession": true}), "file_busy", first)

	// A host that repeats its call gets a place in the queue.
	c.model.script(replace("a.txt", "first", "second"))
	_, repeated := c.begin("copilot_edit", editOf("a.txt"))
	close(hold.open)
	wantReply(t, receive(t, repeated), "completed", "-first\n+second")
	c.want("completed", "copilot_result", object{"runId": first}, "-one\n+first")
}

func TestEditAndTest(t *testing.T) {
	w := realWorld(t).commit("a.txt", "bad\n",
		"Makefile", "test:\n\t@echo token=$$GH_TOKEN$$COPILOT_PROVIDER_BASE_URL; echo x >>built; grep good a.txt\n").
		set("GH_TOKEN=" + marker)
	c := w.start()
	args := with(editOf("a.txt"), object{"testCommand": "make test"})
	c.model.script(say("All tests pass!"))
	r := c.want("tests_failed", "copilot_edit_and_test", args, "testOutput:\n  token=\n", "All tests pass!").res
	same(t, r.Test.ExitCode, 2)
	same(t, r.Test.Passed, false)
	same(t, r.Test.Attempts, 1)
	same(t, r.OtherChanges, []changedFile{{"built", "created"}})

	c.model.script(replace("a.txt", "bad", "worse"), say("first"), say("second"), replace("a.txt", "worse", "good"),
		say("third"))
	r = c.want("completed", "copilot_edit_and_test", with(args, object{"maxFixAttempts": 5}), "-bad\n+good").res
	same(t, r.Test.ExitCode, 0)
	same(t, r.Test.Passed, true)
	same(t, r.Test.Attempts, 3)
	same(t, r.Answer, "first\n\nsecond\n\nthird")
	same(t, r.Usage.ModelCalls, 5)
	wantText(t, c.model.latest().prompt(), "exit code 2", "token=")
	c.want("completed", "copilot_undo", object{"runId": r.RunID}, "otherChanges were left")
	same(t, w.read("a.txt"), "bad\n")

	before := len(c.model.seen())
	same(t, c.want("tests_failed", "copilot_edit_and_test", with(args, object{"maxFixAttempts": 1})).res.Test.Attempts,
		2)
	same(t, len(c.model.seen()), before+2)
}

func TestUnrulyTests(t *testing.T) {
	t.Parallel()
	w := newWorld(t).withFake("").write("hang.sh",
		"#!/bin/sh\ntrap '' TERM; setsid sleep 601 & echo started; sleep 602",
		"sub/fork.sh", "#!/bin/sh\n(setsid sleep 603 &); pwd",
		"flood.sh", "#!/bin/sh\necho FIRST; head -c 1000000000 /dev/zero; echo LAST; exit 1")
	w.binary = must(plainBinary())
	w.set("COPILOT_ACP_TEST_ALLOWLIST=./hang.sh, ./fork.sh, ./flood.sh, no-such-program,")
	test := func(command string) object { return with(editOf("a.txt"), object{"testCommand": command}) }
	c := w.start()
	c.want("test_not_found", "copilot_edit_and_test", test("no-such-program"))
	c.want("completed", "copilot_edit_and_test", test("cd sub && ./fork.sh"), w.ws+"/sub",
		"what it changed is not known")
	output := c.whole(c.want("tests_failed", "copilot_edit_and_test", test("./flood.sh"))).Test.Output
	wantText(t, output, "FIRST", "bytes left out", "LAST")
	if len(output) > 5000 ||
		peakMemory(c.cmd.Process.Pid) > 100<<20 {
		t.Errorf("kept %d bytes of output in %d of memory", len(output), peakMemory(c.cmd.Process.Pid))
	}
	w.set("COPILOT_ACP_TEST_TIMEOUT_MS=1000").start().want("tests_failed", "copilot_edit_and_test", test("./hang.sh"),
		`"timedOut":true`, "COPILOT_ACP_TEST_TIMEOUT_MS")
	same(t, len(w.running("sleep 60")), 0)
}

// editTargets replaces "old" in each file that the prompt names, and fails on bad.
func editTargets(bad string) modelStep {
	return func(r *modelRequest) (reply modelReply) {
		if r.afterTool() {
			return modelReply{text: "edited"}
		}
		for _, name := range r.targets() {
			if name == bad {
				return modelReply{status: 400}
			}
			reply.calls = append(reply.calls, replace(name, "old", "new")(r).calls...)
		}
		return reply
	}
}

func bulkWorld(t testing.TB) *world {
	w := dirtyRepo(t).write(".gitignore", "*.log\n", "src/skip.log", "old", "src/id.key", "old "+marker,
		"Makefile", "test:\n\t@! grep old src/*.txt\n")
	for i := range 5 {
		w.write(fmt.Sprintf("src/f%d.txt", i), "old\n")
	}
	return w
}

func TestBulkEdit(t *testing.T) {
	for _, strategy := range []string{strategySingle, strategyChunked, strategyParallel} {
		t.Run(strategy, func(t *testing.T) {
			w := bulkWorld(t)
			before := tree(w.ws)
			c := w.start()
			args := with(editOf("src"), object{"strategy": strategy, "chunkSize": 2, "testCommand": "make test"})
			c.model.respond(editTargets(""))
			r := c.want("completed", "copilot_bulk_edit", args, "id.key", `"passed":true`, "!remaining",
				"!skip.log").res
			same(t, r.Chunks, []chunk{{[]string{"src/f0.txt", "src/f1.txt"}, "completed", nil},
				{[]string{"src/f2.txt", "src/f3.txt"}, "completed", nil}, {[]string{"src/f4.txt"}, "completed", nil}})
			same(t, len(r.ChangedFiles), 5)
			same(t, w.read("src/f4.txt"), "new\n")
			same(t, strings.Count(c.model.latest().raw, "one part of a larger change"),
				map[bool]int{true: 3, false: 1}[strategy == strategySingle])
			c.want("completed", "copilot_undo", object{"runId": r.RunID})
			same(t, tree(w.ws), before)

			c.model.respond(editTargets("src/f2.txt"))
			r = c.want("provider_error", "copilot_bulk_edit", with(args, object{"maxParallel": 1}), "+new",
				"!passed").res
			if strategy == strategyParallel {
				same(t, r.Chunks[0].Status, "not_applied")
				same(t, len(r.Remaining), 5)
				same(t, len(r.ChangedFiles), 0)
				same(t, tree(w.ws), before)
				w.gitApply(r.Diff, "--check")
				same(t, len(c.want("completed", "copilot_apply", object{"runId": r.RunID}).res.ChangedFiles), 2)
				same(t, w.read("src/f1.txt"), "new\n")
				same(t, w.read("src/f2.txt"), "old\n")
			} else {
				same(t, r.Chunks[0].Status, "completed")
				same(t, r.Remaining, []string{"src/f2.txt", "src/f3.txt", "src/f4.txt"})
				same(t, len(r.ChangedFiles), 2)
			}
			same(t, r.Chunks[1].Status, "failed")
			same(t, r.Chunks[2].Status, "not_started")
			eventually(t, "the copy is gone", func() bool { return w.worktrees() == nil })
			c.want("bad_path", "copilot_bulk_edit", editOf("src/*.none"))
		})
	}
}

func TestParallelWorktrees(t *testing.T) {
	w := bulkWorld(t).set("COPILOT_ACP_ALLOW_WRITES=anywhere")
	c := w.start()
	args := with(editOf("src/f0.txt", "src/f1.txt"), object{"strategy": strategyParallel, "chunkSize": 1})

	// A worker sees uncommitted work and history, and the original's path leads to the copy.
	c.attempts("copilot_bulk_edit", with(args, object{"chunkSize": 2}),
		allowed(view("a.txt"), "uncommitted"),
		allowed(view("untracked.txt"), "u"),
		allowed(bash("git log --oneline"), "work"),
		denied("outside_workspace", create(w.dir+"/beside.txt", "x")),
		allowed(replace(w.ws+"/src/f0.txt", "old", "old 2"), "worktree-"),
	)

	// Both are at the model at once, and the user edits an original meanwhile.
	hold := newGate()
	c.model.respond(hold.then(editTargets("")))
	_, answer := c.begin("copilot_bulk_edit", args)
	receive(t, hold.reached)
	receive(t, hold.reached)
	same(t, len(w.worktrees()), 1)
	before := tree(w.write("src/f1.txt", "the user's\n").ws)
	close(hold.open)
	wantReply(t, receive(t, answer), "conflict", "src/f1.txt", "+new", "untouched")
	same(t, tree(w.ws), before)

	hold = newGate()
	c.model.respond(hold.then(editTargets("")))
	run := c.want("running", "copilot_bulk_edit", with(args, object{"waitMs": 0})).res.RunID
	receive(t, hold.reached)
	wantText(t, c.call("copilot_session", object{"action": "cancel", "runId": run}).text, "cancelled")
	same(t, tree(w.ws), before)
	eventually(t, "the copy is gone", func() bool { return w.worktrees() == nil })
}

func TestKindsOfWorkspace(t *testing.T) {
	w := realWorld(t).commit("f.txt", "old\n", "sub/f.txt", "old\n")
	w.git("worktree", "add", "-q", "../linked")
	w.git("init", "-q", "../unborn")
	w.write("../unborn/f.txt", "old\n", "../plain/f.txt", "old\n", "../link", "-> unborn",
		"f.txt", "OUTSIDE-THE-SUBFOLDER\n")
	c := w.start()
	for _, root := range []string{"../link", "../linked", "sub", "../plain"} {
		at := object{"workspaceRoot": w.path(root)}
		c.model.respond(editTargets(""))
		r := c.want("completed", "copilot_edit", with(editOf("f.txt"), at),
			"--- a/f.txt\n+++ b/f.txt\n@@ -1 +1 @@\n-old\n+new\n")
		c.want("completed", "copilot_undo", object{"runId": r.res.RunID})
		parallel := with(with(editOf("*.txt"), at), object{"strategy": strategyParallel})
		if root == "../plain" {
			c.want("git_required", "copilot_bulk_edit", parallel, "chunked")
			c.want("git_required", "copilot_review", at, "includeGitDiff")
			c.want("git_required", "copilot_edit", with(with(editOf("f.txt"), at), object{"requireCleanGit": true}))
			c.want("completed", "copilot_bulk_edit", with(editOf("."), at), "+new")
			continue
		}
		same(t, c.want("completed", "copilot_bulk_edit", parallel).res.ChangedFiles,
			[]changedFile{{"f.txt", "modified"}})
		c.model.respond(findingsBlock(object{"severity": "low", "path": "f.txt", "line": 1, "title": "t"}))
		c.want("completed", "copilot_review", at, `"located":true`)
		wantText(t, c.model.latest().prompt(), "+++ b/f.txt", "+new", "!OUTSIDE")
	}
}

func TestHealthAndVersion(t *testing.T) {
	w := realWorld(t).commit()
	c := w.start()
	r := c.call("copilot_health", nil)
	wantText(t, r.text, "ok    copilot", copilotVersion(), "ok    sign-in", "ok    guard", "ok    git", "!FAIL")
	wantText(t, c.call("copilot_version", nil).text, `"copilot":"`+copilotVersion(), `"bridge":"`+release)
	same(t, r.Result.IsError, false)
	same(t, len(c.model.seen()), 0)
	same(t, c.status().Started, false)

	w.write(".github/hooks/h.json", repoHook)
	out, code := w.cli("", "doctor")
	wantText(t, out, "FAIL  guard", "h.json", "fix: ")
	same(t, code, 1)
	check(t, os.RemoveAll(w.path(".github")))
	_, code = w.cli("", "doctor")
	same(t, code, 0)
}
