//go:build linux

// Commands in the sandbox, from the model's call to the result and the undo.

package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// sandboxed gives the world the default setting.
func (w *world) sandboxed() *world {
	w.t.Helper()
	if sandboxWorks() != nil {
		w.t.Skip(sandboxWorks())
	}
	delete(w.env, "COPILOT_ACP_SANDBOX")
	return w
}

func changesOf(r reply) (changes []string) {
	for _, f := range r.res.ChangedFiles {
		changes = append(changes, f.Change+" "+f.Path)
	}
	return changes
}

func TestSandboxedCommandsSeeNoSecret(t *testing.T) {
	w := secretWorld(t).sandboxed().write("../home/notes.txt", marker, "../home/.ssh/id_rsa", marker,
		"../added/a.txt", "added")
	w.set("COPILOT_ACP_ADDITIONAL_DIRS=" + w.dir + "/added")
	r := w.start().tries(
		allowed(bash(`for f in $(find . -type f); do cat "$f"; done 2>&1 | tr -d '\0' | grep -a TOKEN`), "ordinary3",
			"example3"),
		allowed(bash("cat .env"), "[sandbox]", "COPILOT_ACP_SECRET_PATTERNS"),
		allowed(bash("cat link.txt out/file.txt ~/notes.txt ~/.ssh/id_rsa .git/config ../added/a.txt"), "added"),
		allowed(bash(`env; cat /proc/[0-9]*/environ | tr '\0' '\n'`), "HOME="),
		allowed(bash("git log -p | grep TOKEN; git diff"), "ordinary2", "ordinary3"),
		denied("secret_path", bash("sh -c 'git show HEAD:.env'")),
		allowed(bash("/usr/bin/git show HEAD:.env; echo objects=$(find .git/objects -type f | wc -l)"), "objects=0"),
		allowed(bash("cd $(mktemp -d) && git init -q && git -c user.name=a -c user.email=a@example.com commit "+
			"--allow-empty -m own"), "own"),
	)
	same(t, r.res.Sandbox, new(true))
	wantText(t, jsonText(r.res.ToolCalls), "!internal-")
}

// Copilot shows the model its commands as the hook left them, and models imitate that.
func TestTheModelKeepsItsOwnWords(t *testing.T) {
	for _, mode := range []string{sandboxAuto, sandboxOff} {
		t.Run(mode, func(t *testing.T) {
			w := secretWorld(t).sandboxed().set("COPILOT_ACP_SANDBOX=" + mode)
			c := w.start()
			c.tries(allowed(bash("git log --format=%s-1 | head -1"), "work-1"))
			shown := regexp.MustCompile(`"arguments":("(\\.|[^"])*")`).FindStringSubmatch(w.model.latest().raw)
			var arguments string
			var call struct{ Command string }
			check(t, json.Unmarshal([]byte(shown[1]), &arguments))
			check(t, json.Unmarshal([]byte(arguments), &call))
			wantText(t, call.Command, "git log", "%s-1", "head -1")
			c.tries(allowed(bash(strings.Replace(call.Command, "%s-1", "%s-2", 1)), "work-2"))
		})
	}
}

func TestSandboxedTextStaysText(t *testing.T) {
	w := secretWorld(t).sandboxed()
	w.start().tries(
		allowed(bash("cat <<'EOF'\n$(x) `y` \\\nEOF\ncat .env ~/x /etc/hostname; echo \"$(cat .env)\" \\"),
			"$(x) `y` \\"),
		allowed(bash("echo 'unclosed\ncat .env"), "EOF"),
		allowed(bash("echo http://example.com/$((6*7))"), "/42"),
		allowed(bash("echo "+strings.Repeat("x", 30000)+" | wc -c"), "30001"),
	)
}

func TestSandboxedCommandsReachNothing(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	knock := bash(fmt.Sprintf("echo > /dev/tcp/127.0.0.1/%d && echo got-$((6*7))", listener.Addr().(*net.TCPAddr).Port))
	w := realWorld(t).sandboxed()
	c := w.start()
	c.tries(allowed(knock, "refused", "!got-42"), allowed(bash("setsid sleep 987 & exit 7"), "7"),
		denied("command_denied", bash("true; if true; then npm install; fi")), allowed(bash("echo 'npm install'")))
	same(t, w.running("sleep 987"), []int(nil))

	c = w.set("COPILOT_ACP_SANDBOX_NETWORK=true").start()
	c.tries(allowed(knock, "got-42"))
	c.meta = codexMeta(w.ws)
	c.tries(allowed(knock, "!got-42"))
}

func TestSandboxedWritesLand(t *testing.T) {
	w := dirtyRepo(t).sandboxed().write(".gitignore", "build/\n*.log\n", "src/old.txt", "old\n",
		"src/gone.txt", "gone\n")
	before := tree(w.ws)
	c := w.start()
	r := c.attempts("copilot_edit", editOf("a.txt", "src", "wanted.log"),
		allowed(bash(
			"sed -i s/one/1/ a.txt; mkdir src/sub; mv src/old.txt src/sub/new.txt; rm src/gone.txt; echo "+
				"> wanted.log")),
		allowed(view("a.txt"), "1\n"),
		allowed(replace("a.txt", "two", "2")),
		allowed(bash("cat a.txt"), "1\n2\n"),
		allowed(bash("mkdir build; echo kept > build/out; echo kept > src/x.log"), "!dropped"),
		allowed(bash("cat build/out src/x.log"), "kept\nkept"),
		allowed(bash("echo no >> b.txt; echo x > src/.env; echo x > .git/hooks/pre-commit; rm untracked.txt"),
			"dropped", `"b.txt" (outside_targets`, `"src/.env" (secret_path`, "untracked.txt"),
		allowed(bash("cat b.txt untracked.txt"), "b\nu\n"),
		allowed(bash("mv src/sub/new.txt elsewhere.txt"), "dropped", "src/sub/new.txt"),
		allowed(bash("ln -s sub/new.txt src/in; ln -s ~/.ssh src/out"), `"src/out"`, `!"src/in"`),
		denied("command_not_allowed", bash("git add -A; git commit -m x")),
		allowed(bash("git diff --stat"), "a.txt"),
	)
	same(t, changesOf(r), []string{"modified a.txt", "deleted src/gone.txt", "created src/in", "deleted src/old.txt",
		"created src/sub/new.txt", "created wanted.log"})
	wantText(t, jsonText(r.res.Denials), `"b.txt"`, "add it to targetPaths", "git commit")
	same(t, exists(w.path("build")), false)
	c.want("completed", "copilot_undo", object{"runId": r.res.RunID})
	same(t, tree(w.ws), before)

	// A reviewer may try a fix.
	c.attempts("copilot_plan", object{"prompt": "go"},
		allowed(bash("echo fixed > b.txt; cat b.txt"), "fixed", "dropped"))
	same(t, tree(w.ws), before)
}

func TestSandboxedWritesSpareThoseOfOthers(t *testing.T) {
	w := realWorld(t).sandboxed().commit("a.txt", "old\n", "b.txt", "old\n")
	c := w.start()
	c.model.script(bash("echo mine > a.txt; echo mine > b.txt; exec -a waiting sleep 987"))
	_, answer := c.begin("copilot_edit", editOf("."))
	eventually(t, "the command has written", func() bool { return w.running("waiting 987") != nil })
	w.write("a.txt", "theirs\n").signal("waiting 987", os.Kill)
	r := wantReply(t, receive(t, answer), "completed", "file_busy")
	same(t, changesOf(r), []string{"modified b.txt"})
	same(t, w.read("a.txt"), "theirs\n")
}

func TestSandboxedCommandEndsWithItsRun(t *testing.T) {
	w := realWorld(t).sandboxed().commit("a.txt", "old\n")
	c := w.start()
	c.model.script(bash("echo half > a.txt; exec -a waiting sleep 987"))
	id, _ := c.begin("copilot_edit", editOf("."))
	eventually(t, "the command has begun", func() bool { return w.running("waiting 987") != nil })
	c.cancel(id)
	c.tries(allowed(bash("cat a.txt"), "old"))
	same(t, w.running("waiting 987"), []int(nil))

	c = w.set("COPILOT_ACP_TEST_TIMEOUT_MS=1000").start()
	c.want("tests_failed", "copilot_edit_and_test", with(editOf("."), object{"testCommand": "sleep 987"}),
		"did not finish")
	eventually(t, "the test has ended", func() bool { return w.running("sleep 987") == nil })
}

// No pipe holds 8 MB, so the command gets to wait only after its first line has been passed on.
func TestSandboxedOutputArrivesWhileTheCommandRuns(t *testing.T) {
	w := realWorld(t).sandboxed().commit("a.txt", "old\n")
	c := w.start()
	test := object{"testCommand": "echo early-$((6*7)); yes | head -c 8000000; exec -a waiting sleep 987"}
	_, answer := c.begin("copilot_edit_and_test", with(editOf("a.txt"), test))
	eventually(t, "the command waits", func() bool { return w.running("waiting 987") != nil })
	w.signal(relayCommand, os.Kill)
	wantText(t, wantReply(t, receive(t, answer), "tests_failed").res.Test.Output, "early-42")
}

func TestSandboxSharesItsTempWithTheFileTools(t *testing.T) {
	w := secretWorld(t).sandboxed()
	name := "/tmp/" + filepath.Base(w.dir) + "-script.sh"
	c := w.start()
	r := c.attempts("copilot_plan", object{"prompt": "go"},
		allowed(create(name, "echo $((6*7)) > "+name+".out")),
		allowed(bash("sh "+name)),
		allowed(view(name+".out"), "42"),
		allowed(together(replace(name, "6*7", "7*7"), bash("sh "+name+"; cat "+name+".out")), "49"),
		allowed(bash("ln -s '"+w.ws+"/.env' "+name+".a; ln -s '"+w.ws+"/src/app.txt' "+name+".b")),
		denied("secret_path", view(name+".a")),
		denied("bad_path", replace(name+".b", "TOKEN", "x")),
	)
	same(t, changesOf(r), []string(nil))
	same(t, exists(name), false)
	c.tries(allowed(bash("cat "+name), "No such file"))

	w.set("COPILOT_MODEL=gpt-5.4").start().tries(
		allowed(patch("*** Add File: "+name+"\n+patched\n")),
		allowed(bash("cat "+name), "patched"),
	)
	same(t, exists(name), false)
}

func TestSandboxedTestCommand(t *testing.T) {
	w := secretWorld(t).sandboxed().write(".gitignore", "deps/\nbuilt\n", "deps/lib.txt", "installed\n")
	before := tree(w.ws)
	c := w.start()
	edit := func(command string) object { return with(editOf("src"), object{"testCommand": command}) }

	// What the model left in the layer cannot make it pass.
	c.model.script(bash("touch built"))
	r := c.want("tests_failed", "copilot_edit_and_test", edit("cat .env; make test; test -e built || exit 3"),
		"tests-ran", "!"+marker)
	same(t, r.res.Test.ExitCode, 3)

	c.model.script(replace("src/app.txt", "ordinary", "new"),
		bash("grep new src/app.txt > src/copy.txt; rm src/app.txt"))
	dry := edit("cat src/copy.txt deps/lib.txt && test ! -e src/app.txt && git status --short")
	r = c.want("completed", "copilot_edit_and_test", with(dry, object{"dryRun": true}))
	wantText(t, r.res.Test.Output, "TOKEN=new3\ninstalled", "src/copy.txt")
	same(t, r.res.Sandbox, new(true))
	same(t, w.read("src/app.txt"), "TOKEN=ordinary3\n")
	r = c.want("completed", "copilot_apply", object{"runId": r.res.RunID})
	same(t, []string{w.read("src/app.txt"), w.read("src/copy.txt")}, []string{"<none>", "TOKEN=new3\n"})
	c.want("completed", "copilot_undo", object{"runId": r.res.RunID})
	same(t, tree(w.ws + "/src")["app.txt"], before["src/app.txt"])
}

func TestListedCommandsRunAsTheUser(t *testing.T) {
	w := realWorld(t).sandboxed().commit("where.sh", "#!/bin/sh\ncat ~/note\n").write("../home/note", "outside")
	c := w.set("COPILOT_ACP_COMMAND_ALLOWLIST=./where.sh").start()
	same(t, c.tries(allowed(bash("./where.sh"), "outside")).res.Sandbox, new(false))
	c.tries(allowed(bash("./where.sh; sh where.sh"), "!outside"))
	c.attempts("copilot_plan", object{"prompt": "go"}, allowed(bash("./where.sh"), "!outside"))
}

func TestRulesOfOthersKeepCommandsPlain(t *testing.T) {
	w := realWorld(t).sandboxed().commit().set(`COPILOT_ARGS_JSON=["--deny-tool","shell(git log)"]`)
	w.start().tries(denied("managed_rule", bash("git log -1")), denied("command_not_allowed", bash("sh -c 'git log'")))
}

func TestCommandsArePlainWhereNamespacesAreRefused(t *testing.T) {
	if testing.Short() || !inOwnNamespace(t) {
		return
	}
	w := newWorld(t).withCopilot().commit("a.txt", "text", "Makefile", "test:\n\t@echo tests-ran\n")
	delete(w.env, "COPILOT_ACP_SANDBOX")
	out, _ := w.cli("", "doctor")
	wantText(t, out, "true: any command runs")

	// This limit belongs to the test's own namespace.
	check(t, os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0))
	out, code := w.cli("", "doctor")
	same(t, code, 0)
	wantText(t, out, "commands are plain", "sysctl user.max_user_namespaces")
	c := w.start()
	r := c.tries(allowed(bash("cat a.txt"), "text"), denied("command_not_allowed", bash("python3 -c 1")))
	same(t, r.res.Sandbox, new(false))
	test := with(editOf("a.txt"), object{"testCommand": "make test"})
	c.want("completed", "copilot_edit_and_test", test, "tests-ran")
	c.want("sandbox_required", "copilot_edit_and_test", with(test, object{"dryRun": true}))

	c = w.set("COPILOT_ACP_SANDBOX=required").start()
	c.tries(allowed(bash("cat a.txt"), "text"))
	c.want("blocked", "copilot_edit_and_test", test, "sandbox_required")
	_, code = w.cli("", "doctor")
	same(t, code, 1)
}

// Each operation and each content stays on one side of the target's edge, since half of a move does not land.
func TestWhatLandsEqualsAPlainCopy(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			w := realWorld(t).sandboxed()
			random := rand.New(rand.NewPCG(seed, 1))
			script := func() string {
				beside := strings.NewReplacer("echo $n", "echo out$n", "/$n", "/out$n").
					Replace(randomOperations(random))
				return fmt.Sprintf("(cd in\n%s); (cd out\n%s); true", randomOperations(random), beside)
			}
			outside := func(dir, script string) {
				cmd := exec.Command("bash", "-c", script)
				cmd.Dir, cmd.Env = dir, w.environ()
				check(t, cmd.Run())
			}
			plain := w.commit("in/keep", "", "out/keep", "").write("../plain/in/keep", "", "../plain/out/keep", "").
				path("../plain")
			history := script() + ";" + script() + ";" + script()
			outside(plain, history)
			outside(w.ws, history)
			before, beside := tree(w.ws), tree(w.path("out"))
			var steps []modelStep
			for range 12 {
				next := script()
				outside(plain, next)
				steps = append(steps, bash(next))
			}
			c := w.start()
			c.model.script(steps...)
			r := c.want("completed", "copilot_edit", editOf("in"))
			same(t, tree(w.path("in")), tree(plain+"/in"))
			same(t, tree(w.path("out")), beside)
			c.want("completed", "copilot_undo", object{"runId": r.res.RunID})
			same(t, tree(w.ws), before)
		})
	}
}
