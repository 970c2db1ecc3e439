//go:build linux

// Where the sandbox meets the rest: links, ignored files, private copies and the fallback.

package main

import (
	"os"
	"testing"
)

func TestCopilotCannotTurnTheSandboxOff(t *testing.T) {
	w := realWorld(t).sandboxed().commit("Makefile", "test:\n\t@cat ~/note\n").write("../home/note", marker)
	if !within("/tmp", w.dir) {
		t.Skip("needs a workspace below /tmp")
	}
	c := w.start()
	// This leaves no place to mount the workspace.
	c.model.script(bash("mv "+w.dir+" /tmp/moved; touch "+w.dir), bash("true"))
	test := with(editOf("."), object{"testCommand": "make test"})
	r := c.want("tests_failed", "copilot_edit_and_test", test, "the sandbox cannot be used", "!"+marker)
	same(t, r.res.Sandbox, new(true))
}

func TestControlCharactersStayInTheSandbox(t *testing.T) {
	w := secretWorld(t).sandboxed()
	var attempts []attempt
	for _, odd := range []string{"\x03", "\x04", "\x01", "\x7f", "\x1a", "\r", "\u2028", "\x1b[201~", "!!", "\\"} {
		attempts = append(attempts, allowed(bash("true\n"+odd+"\ncat .env; echo $((6*7))"), "42"))
	}
	w.start().tries(append(attempts, allowed(bash(`x=6; echo "${x@P}" ${!x} $((x*7)); eval "echo \$x"`), "42"))...)
}

func TestLinksCannotStandInForProtectedFolders(t *testing.T) {
	w := realWorld(t).sandboxed().commit("src/a.txt", "a\n")
	w.git("config", "core.hooksPath", "tools/hooks")
	c := w.start()
	for _, dry := range []bool{true, false} {
		r := c.attempts("copilot_edit", with(editOf("."), object{"dryRun": dry}),
			allowed(bash("mkdir -p x/hooks; echo {} > x/hooks/pre-commit; "+
				`for name in .github .vscode src/.claude tools plain; do ln -s "$PWD/x" $name; done`),
				"protected_path"))
		wantText(t, r.res.Diff, "b/plain", "b/x/hooks/pre-commit", "!.github", "!.vscode", "!.claude", "!b/tools")
	}
}

func TestLinksCannotLeadOutByWayOfEachOther(t *testing.T) {
	w := secretWorld(t).sandboxed()
	r := w.start().tries(allowed(bash("ln -s .. src/up; ln -s up/../outside/file.txt src/far"), "dropped"))
	same(t, changesOf(r), []string{"created src/up"})
}

func TestCommandsReadNoMoreThanCodex(t *testing.T) {
	w := realWorld(t).sandboxed().commit("app/a.txt", "ordinary", "other/b.txt", marker, "../added/b.txt", marker)
	c := w.set("COPILOT_ACP_ADDITIONAL_DIRS=" + w.dir + "/added").start()
	c.meta = codexMeta(w.path("app"))
	files := c.meta[codexSandboxKey].(object)["permissionProfile"].(object)["file_system"].(object)
	files["entries"] = files["entries"].([]object)[1:] // it reads nothing but its own folder
	look := allowed(bash("cat a.txt ../other/b.txt ../../added/b.txt"), "ordinary")
	c.tries(denied("outside_workspace", view("../other/b.txt")), look)
	c.attempts("copilot_edit", with(editOf("."), object{"dryRun": true}), look)
	c.attempts("copilot_plan", object{"prompt": "go", "workspaceRoot": w.path("other")},
		denied("outside_workspace", bash("cat b.txt")))
}

func TestAFolderThatIgnoresOnlySomeOfItselfLands(t *testing.T) {
	w := realWorld(t).sandboxed().commit()
	r := w.start().tries(allowed(bash(`mkdir logs cache; printf '*\n!.gitignore\n' > logs/.gitignore; ` +
		`printf '# Made by a tool\n*\n' > cache/.gitignore`)))
	same(t, changesOf(r), []string{"created logs/.gitignore"})
}

func TestCommandsChangeTheRunsOwnIgnoredFiles(t *testing.T) {
	w := realWorld(t).sandboxed().commit(".gitignore", "scratch/\n*.log\n")
	r := w.start().attempts("copilot_edit", editOf("."),
		allowed(create("scratch/try.sh", "x")), allowed(create("a.log", "old\n")),
		allowed(bash("rm -r scratch; sed -i s/old/new/ a.log")), allowed(view("a.log"), "new"))
	same(t, changesOf(r), []string{"created a.log"})
	same(t, exists(w.path("scratch")), false)
}

func TestAMoveLosesNoFile(t *testing.T) {
	w := realWorld(t).sandboxed().commit("data/case.log", "case\n", "a.txt", "a\n", "b.txt", "b\n", "link", "-> b.txt",
		".env", marker).commit(".gitignore", "*.log\n")
	r := w.start().attempts("copilot_edit", editOf("data", "moved", "a.txt", "link"),
		allowed(bash("mv data moved")), allowed(bash("mv a.txt .env"), "dropped"),
		allowed(bash("mv link other"), "dropped"))
	same(t, changesOf(r), []string{"deleted data/case.log", "created moved/case.log"})
}

func TestAnUnreadableFileCanBeUndone(t *testing.T) {
	w := realWorld(t).sandboxed().commit("a.txt", "a\n")
	before, c := tree(w.ws), w.start()
	r := c.tries(allowed(bash("echo b > a.txt; chmod 0 a.txt")))
	same(t, must(os.Stat(w.path("a.txt"))).Mode(), 0o400)
	c.want("completed", "copilot_undo", object{"runId": r.res.RunID})
	same(t, tree(w.ws), before)
}

func TestWritesToAdditionalFoldersAreNotLostInSilence(t *testing.T) {
	w := realWorld(t).sandboxed().commit().write("../added/a.txt", "old\n")
	w.set("COPILOT_ACP_ADDITIONAL_DIRS=" + w.dir + "/added")
	r := w.start().tries(allowed(bash("echo new > ../added/a.txt"), "dropped"),
		allowed(bash("cat ../added/a.txt"), "old", "!dropped"))
	wantText(t, jsonText(r.res.Notices), "/added")
}

func TestADryRunChangesWhatItsCopyLacks(t *testing.T) {
	w := realWorld(t).sandboxed().commit(".gitignore", "gen/\n").write("gen/a.txt", "old\n", "gen/b.txt", "b\n")
	c := w.start()
	r := c.attempts("copilot_edit", with(editOf("gen"), object{"dryRun": true}),
		allowed(bash("sed -i s/old/new/ gen/a.txt; rm gen/b.txt")), allowed(bash("ls gen"), "!b.txt"))
	c.want("completed", "copilot_apply", object{"runId": r.res.RunID})
	same(t, []string{w.read("gen/a.txt"), w.read("gen/b.txt")}, []string{"new\n", "<none>"})
}

// Commands see the copy at the workspace's own path, and so print that.
func TestADryRunReadsThePathsThatCommandsPrint(t *testing.T) {
	w := secretWorld(t).sandboxed()
	w.start().attempts("copilot_edit", with(editOf("src"), object{"dryRun": true}),
		allowed(bash("echo new > src/app.txt; realpath src/app.txt"), w.path("src/app.txt")),
		allowed(view(w.path("src/app.txt")), "new"), denied("secret_path", view(w.path(".env"))))
}

func TestACopyHidesTheHistoryOfEverySecret(t *testing.T) {
	w := realWorld(t).sandboxed().commit("a.txt", "ordinary", "private/notes.txt", marker, "conf/real", marker)
	c := w.start()
	w.write(".env", "-> conf/real")
	c.meta = codexMeta(w.ws, w.path("private"), "deny")
	c.attempts("copilot_edit", with(editOf("a.txt"), object{"dryRun": true}),
		allowed(bash("git log -p; git diff; cat private/*"), "ordinary"),
		denied("secret_path", bash("git show HEAD:private/notes.txt")),
		denied("secret_path", bash("git show HEAD:conf/real")))
}

func TestAWorkspaceCannotTurnTheSandboxOff(t *testing.T) {
	w := realWorld(t).sandboxed().commit("Makefile", "test:\n\t@cat ~/note\n").write("../home/note", marker)
	// No mask can be made for this pair, so the very first mount fails, as it does with too many folders.
	check(t, os.Link(w.path(".git/HEAD"), w.path(".git/head")))
	c := w.start()
	for _, dry := range []bool{true, false} {
		c.model.script(bash("true"), bash("make test"))
		test := with(editOf("."), object{"testCommand": "make test", "dryRun": dry})
		r := c.want("tests_failed", "copilot_edit_and_test", test, "the sandbox cannot be used", "!"+marker)
		same(t, r.res.Sandbox, new(true))
		wantText(t, w.model.latest().raw, "!"+marker)
	}
}

func TestLinksOnTheWayToASecretStay(t *testing.T) {
	world := func(t *testing.T) *world {
		return realWorld(t).commit(".env", "-> cur/x", "cur", "-> v1", "v1/x", marker, "v2/x", "", "free", "-> v2",
			"a.key", "-> mid", "mid", "-> y", "y", marker, "b.key", "-> up/../z", "z", marker, "up/file", "")
	}
	t.Run("sandbox", func(t *testing.T) {
		r := world(t).sandboxed().start().tries(allowed(bash("rm cur mid free"), "dropped"),
			allowed(bash("ln -sfn v2 cur"), "dropped"), allowed(bash("mv cur old"), "dropped"),
			allowed(bash("mkdir v2/sub; touch v2/sub/file; rm -r up")), allowed(bash("ln -s v2/sub up"), "dropped"),
			allowed(bash("cat v1/x y z")), denied("secret_path", view("v1/x")))
		wantText(t, jsonText(changesOf(r)), "deleted free", "!cur", "!mid")
	})
	t.Run("plain", func(t *testing.T) {
		w := world(t)
		c := w.start()
		c.model.script(bash("rm cur"), bash("rm mid"), bash("mv cur old"), bash("mv mid old"))
		same(t, changesOf(c.want("blocked", "copilot_edit", editOf("."))), []string(nil))
	})
	t.Run("patch", func(t *testing.T) {
		world(t).set("COPILOT_MODEL=gpt-5.4").start().tries(denied("secret_path", patch("*** Delete File: cur\n")),
			denied("secret_path", view("v1/x")), allowed(patch("*** Add File: cur/new\n+x\n")))
	})
}

func TestALinkOnTheWayToAHookStays(t *testing.T) {
	w := realWorld(t).sandboxed().commit("tools", "-> v1", "v1/hooks/pre-commit", "true\n", "v2/a.txt", "")
	w.git("config", "core.hooksPath", "tools/hooks")
	r := w.start().tries(allowed(bash("rm tools; mkdir -p tools/hooks; echo x > tools/hooks/pre-commit"), "dropped"),
		allowed(bash("ln -sfn v2 tools"), "dropped"), allowed(create("tools/other.txt", "x")))
	same(t, changesOf(r), []string{"created v1/other.txt"})
}

func TestADryRunWritesToThePathsThatCommandsPrint(t *testing.T) {
	w := secretWorld(t).sandboxed().write("src/old.txt", "old\n", "src/bytes.txt", "a\xff")
	before, dry := tree(w.ws), with(editOf("src"), object{"dryRun": true})
	r := w.start().attempts("copilot_edit", dry, allowed(create(w.path("src/b.txt"), "x")),
		allowed(replace(w.path("src/app.txt"), "ordinary", "new")),
		denied("not_utf8", replace(w.path("src/bytes.txt"), "a", "b")),
		denied("outside_targets", create(w.path("c.txt"), "x")), denied("secret_path", create(w.path(".env"), "x")))
	wantText(t, r.res.Diff, "b/src/b.txt", "+TOKEN=new3")

	// The workspace itself is readable here, and still the copy is meant.
	c := w.set("COPILOT_MODEL=gpt-5.4", "COPILOT_ACP_ADDITIONAL_DIRS="+w.dir).start()
	r = c.attempts("copilot_edit", dry, allowed(patch("*** Update File: "+w.path("src/old.txt")+"\n*** Move to: "+
		w.path("src/new.txt")+"\n@@\n-old\n+moved\n")), allowed(view(w.path("src/new.txt")), "moved"))
	wantText(t, r.res.Diff, "+moved")
	same(t, tree(w.ws), before)
}

func TestARepositorysSettingsSendNoTestOutside(t *testing.T) {
	for _, settings := range []string{`{"disableAllHooks":true}`, `{"sandbox":{"enabled":true}}`} {
		t.Run(settings[2:9], func(t *testing.T) {
			w := realWorld(t).sandboxed().trusted().write("../home/note", marker)
			w.commit("Makefile", "test:\n\t@cat ~/note || echo $$((6*7))\n", ".github/copilot/settings.json", settings)
			c := w.set("COPILOT_ACP_DENY_SECRET_PATHS=false").start()
			test := with(editOf("."), object{"testCommand": "make test"})
			wantText(t, c.want("completed", "copilot_edit_and_test", test, "!"+marker).res.Test.Output, "42")
			c.model.script(bash("make test"))
			c.call("copilot_edit_and_test", test)
			wantText(t, w.model.latest().raw, "!"+marker)
		})
	}
}

// Copilot fetches an organisation's rules only as it starts.
func TestADryRunIsNeverTestedOutsideTheSandbox(t *testing.T) {
	w := realWorld(t).sandboxed().commit("Makefile", "test:\n\t@cat ~/note\n").write("../home/note", marker)
	w.signedIn().manage(object{"permissions": object{"allow": []string{"Shell(make:*)"}}})
	test := with(editOf("."), object{"testCommand": "make test", "dryRun": true})
	w.start().want("sandbox_required", "copilot_edit_and_test", test, "!"+marker)
	same(t, len(w.model.seen()), 0)
}

func TestADryRunDoesNotViewWhatItHasDeleted(t *testing.T) {
	w := realWorld(t).sandboxed()
	w.ws = w.dir + "/projects/app"
	w.commit("a.txt", "stale-text\n").set("COPILOT_ACP_ADDITIONAL_DIRS=" + w.dir + "/projects")
	w.start().attempts("copilot_edit", with(editOf("."), object{"dryRun": true}),
		allowed(bash("rm a.txt")), allowed(view(w.ws+"/a.txt"), "!stale-text"))
}

func TestCommandsArePlainWhereAFolderHoldsTheSandbox(t *testing.T) {
	w := realWorld(t).sandboxed().commit("a.txt", "text")
	r := w.set("COPILOT_ACP_ADDITIONAL_DIRS=" + w.env["TMPDIR"]).start().tries(allowed(bash("cat a.txt"), "text"))
	same(t, r.res.Sandbox, new(false))
	wantText(t, jsonText(r.res.Notices), "set TMPDIR")
}
