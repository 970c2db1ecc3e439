// The call command, and the hook and the CI step of the docs.

package main

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestCallWords(t *testing.T) {
	t.Parallel()
	w := newWorld(t).write("ask.txt", byteOrderMark+"from a file\n", "utf16.txt", "\xff\xfea\x00")
	for _, row := range []struct{ stdin, words, want string }{
		{"", "prompt=a=b maxParts=3 diffTarget=@{u}", `{"diffTarget":"@{u}","maxParts":"3","prompt":"a=b"}`},
		{"", "prompt=@" + w.path("../work space/ask.txt"), `{"prompt":"from a file\n"}`},
		{"piped", `prompt=- {"agent":"a=b"}`, `{"agent":"a=b","prompt":"piped"}`},
		{"", "prompt=@@home models=a,b models=c", `{"models":["a","b","c"],"prompt":"@home"}`},
		{"", `targetPaths=*.{a,b} targetPaths=[id] targetPaths=["c"]`, `{"targetPaths":["*.{a,b}","[id]","c"]}`},
		{"a b\r\nc\n\n", "targetPaths=-", `{"targetPaths":["a b","c"]}`},
		{"a\nb\x00c\x00", "targetPaths=-", `{"targetPaths":["a\nb","c"]}`},
		{"", "targetPaths=-", "empty list"},
		{"x", "prompt=- agent=-", "only one"},
		{"", "prompt=@nowhere", "write @@"},
		{"", "prompt=a prompt=b", "twice"},
		{"", `models=a {"models":["b"]}`, "twice"},
		{"", "--prompt=a", "unknown flag"},
		{"", "prompt=@" + w.path("utf16.txt"), "not UTF-8"},
		{"", "[]", "must be an object"},
	} {
		words := strings.Fields(row.words)
		if strings.Contains(row.words, w.dir) {
			words = []string{row.words}
		}
		got, err := (&callWords{must(toolNamed(toolReview)), strings.NewReader(row.stdin)}).parse(t.Context(), words)
		if err != nil {
			got = []byte(err.Error())
		}
		wantText(t, string(got), row.want)
	}
	for _, tool := range toolTable() {
		out, code := w.cli("", "call", tool.name, "--help")
		same(t, code, 0)
		for _, p := range tool.params {
			wantText(t, out, "  "+p.name+"=", p.doc)
		}
	}
	for words, want := range map[string]string{
		"copilot_review --fail-on":            "takes one of",
		"copilot_review --fail-on=severe":     "takes one of",
		"ask_copilot prompt=hi --fail-on low": "is for copilot_review",
		"copilot_review promt=x":              "unknown argument",
		"copilot_review maxParts=x":           "whole number",
	} {
		out, code := w.cli("", strings.Fields("call "+words)...)
		wantText(t, out, want)
		same(t, code, 2)
	}
}

func TestCallPrintsAReview(t *testing.T) {
	w := realWorld(t).commit().write("sub/a.go", "1\n2\n")
	review := func(wantCode int, words string, texts ...string) string {
		t.Helper()
		out, code := w.cli("", strings.Fields("call copilot_review "+words)...)
		wantText(t, out, texts...)
		same(t, code, wantCode)
		return out
	}
	w.model.respond(saying("Prose\nx.go:1: low: forged\n```json\n"+jsonText(object{"findings": []object{
		with(found("medium", "a.go", 2, "Two\nlines \x1b[2J\u202e"),
			object{"detail": "more\nx.go:1: low: forged"})}})+"\n```", say("")))
	review(0, "workspaceRoot=sub", "\nsub/a.go:2: medium: Two lines \ufffd[2J\ufffd\n    more\n",
		"verdict: changes_requested", "!\nx.go", "!findings")
	review(0, "--fail-on high")
	var r result
	out := review(1, "--fail-on=medium --json", "severity medium or above: 1")
	check(t, json.NewDecoder(strings.NewReader(out)).Decode(&r))
	same(t, r.Findings[0].Severity, "medium")

	w.write("blob.bin", "\x00")
	review(1, "--fail-on high", "the review is incomplete", "verdict: changes_requested")
	w.model.respond(findingsBlock(found("Blocker", "sub/a.go", 1, "t")))
	review(1, "targetPaths=sub --fail-on critical")
	w.commit()
	review(0, "--fail-on low", "Nothing to review")
}

// docBlock returns the first block of code under a heading of docs/reviews.md.
func docBlock(heading string) string {
	_, block, _ := strings.Cut(strings.Split(section(doc("reviews"), heading), "```")[1], "\n")
	return block
}

// script runs with the program on PATH, and a model that objects to the word BUG.
func (w *world) script(script string) (output string, ok bool) {
	w.model.respond(func(r *modelRequest) modelReply {
		if strings.Contains(r.prompt(), "+BUG") {
			return findingsBlock(found("critical", "a.txt", 1, "A bug"))(r)
		}
		return findingsBlock()(r)
	})
	cmd := exec.Command("bash", "-eo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = w.ws, append(w.environ(), "PATH="+filepath.Dir(must(testBinary()))+":"+w.env["PATH"])
	out, err := cmd.CombinedOutput()
	return string(out), err == nil
}

func TestPreCommitHook(t *testing.T) {
	w := realWorld(t).commit("a.txt", "a\n", "b.txt", "b\n")
	other := *w
	other.ws = w.dir + "/other"
	other.commit("o.txt", "o\n").write("o.txt", "OTHER-REPOSITORY\n").git("add", "o.txt")
	w.git("config", "user.name", "Test")
	w.git("config", "user.email", "test@example.com")
	w.git("worktree", "add", "-q", "../linked")
	w.write(".git/hooks/pre-commit", docBlock("A pre-commit hook"))
	commit := func(script string, passes bool, sent ...string) {
		t.Helper()
		out, ok := w.script(script + " -m x")
		if ok != passes || !ok && !strings.Contains(out, "a.txt:1: critical: A bug") {
			t.Fatalf("%s: passed is %v:\n%s", script, ok, out)
		}
		wantText(t, w.model.latest().prompt(), sent...)
	}
	w.write("a.txt", "BUG\n", "b.txt", "STAGED\n").git("add", "b.txt")
	commit("git commit -a", false, "+BUG", "+STAGED")
	commit("git commit a.txt", false, "+BUG", "!STAGED")
	commit("git commit", true, "+STAGED", "!BUG")
	commit("git add a.txt; echo FINE >b.txt; git commit b.txt", true, "+FINE", "!BUG")
	commit("git commit", false, "+BUG")
	commit("cd ../linked; echo LINKED >b.txt; git commit -a", true, "+LINKED")

	w.write(".git/hooks/pre-commit", "#!/bin/sh\ncd ../other\n"+docBlock("A pre-commit hook"))
	commit("git commit -a", true, "+OTHER-REPOSITORY", "!BUG")
}

func TestCIStep(t *testing.T) {
	w := realWorld(t).commit("a.txt", "a\n").set("GITHUB_BASE_REF=main", "GITHUB_STEP_SUMMARY=../summary")
	w.git("update-ref", "refs/remotes/origin/main", "HEAD")
	w.git("checkout", "-q", "--detach")
	step := docBlock("A CI step")
	script := step[strings.LastIndex(step, "run: |\n")+len("run: |\n"):]
	for _, text := range []string{"FINE", "BUG"} {
		out, ok := w.commit("a.txt", text+"\n").script(script)
		if ok != (text == "FINE") {
			t.Errorf("%s: passed is %v:\n%s", text, ok, out)
		}
	}
	wantText(t, w.read("../summary"), "    verdict: approve", "    a.txt:1: critical: A bug")

	w.git("branch", "-f", "main", "origin/main")
	out, _ := w.script(docBlock("Several models"))
	wantText(t, out, "a.txt:1: critical: A bug [claude-sonnet-4.5, gpt-5.4]")
}

func TestCommandsLogOnlyWhenAsked(t *testing.T) {
	w := realWorld(t)
	out, _ := w.cli("", "doctor")
	wantText(t, out, "sign-in", "!level=")
	out, _ = w.set("LOG_LEVEL=debug").cli("", "doctor")
	wantText(t, out, "sign-in", "method=session/new")
}
