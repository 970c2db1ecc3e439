// Runs and their changes, on the real CLI: other people's work, failed writes,
// restarts, and dry runs.

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
)

func (w *world) appendTo(name, text string) {
	file := must(os.OpenFile(w.path(name), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644))
	must(file.WriteString(text))
	check(w.t, file.Close())
}

// settled waits until the bridge has read what the last tool wrote, since a hook does.
func settled() modelStep { return use("list_bash", object{}) }

func runOf(r reply) object { return object{"runId": r.res.RunID} }

func TestOtherPeoplesChangesStay(t *testing.T) {
	w := realWorld(t)
	c := w.start()
	user := func() { w.appendTo("a.txt", "mine\n") }
	edit := func(steps ...modelStep) reply {
		t.Helper()
		w.write("a.txt", "one\n2\n3\n4\nfive\n")
		c.model.script(steps...)
		r := c.want("completed", "copilot_edit", editOf("a.txt"), "!+mine")
		same(t, r.res.OtherChanges, []changedFile{{"a.txt", "modified"}})
		return r
	}
	r := edit(replace("a.txt", "one", "1"), after(user, say("done")))
	c.want("conflict", "copilot_undo", runOf(r))
	same(t, w.read("a.txt"), "1\n2\n3\n4\nfive\nmine\n")

	r = edit(replace("a.txt", "no such text", "x"), after(user, say("done")))
	c.want("completed", "copilot_undo", runOf(r), "nothing to undo")
	same(t, w.read("a.txt"), "one\n2\n3\n4\nfive\nmine\n")

	between := func() { w.write("a.txt", "1\n2\nmine\n4\nfive\n") }
	r = edit(replace("a.txt", "one", "1"), settled(), after(between, replace("a.txt", "five", "5")))
	c.want("completed", "copilot_undo", runOf(r))
	same(t, w.read("a.txt"), "one\n2\nmine\n4\nfive\n")

	over := func() { w.write("a.txt", "mine\n2\n3\n4\nfive\n") }
	r = edit(replace("a.txt", "one", "1"), settled(), after(over, replace("a.txt", "five", "5")))
	wantText(t, r.text, "-one\n+1", "-five\n+5", "only the later ones")
	c.want("completed", "copilot_undo", runOf(r))
	same(t, w.read("a.txt"), "mine\n2\n3\n4\nfive\n")
}

func TestTwoBridgesShareTheStore(t *testing.T) {
	w := realWorld(t).write("a.txt", "one\n")
	first, second := w.start(), w.start()
	hold := newGate()
	w.model.script(replace("a.txt", "one", "first"), hold.then(say("THE-ANSWER")))
	run := first.want("running", "copilot_edit", with(editOf("a.txt"), object{"waitMs": 0}))
	receive(t, hold.reached)
	w.model.script(replace("a.txt", "first", "second"))
	second.want("blocked", "copilot_edit", editOf("a.txt"), "file_busy", run.res.RunID)
	second.want("running", "copilot_result", with(runOf(run), object{"waitMs": 0}))
	second.want("still_running", "copilot_undo", runOf(run))
	second.want("still_running", "copilot_session", with(runOf(run), object{"action": "cancel"}), "another bridge")
	_, waiting := second.begin("copilot_result", runOf(run))
	close(hold.open)
	wantReply(t, receive(t, waiting), "completed", "THE-ANSWER", "+first")
	first.stop()

	out, code := w.cli("", "call", "copilot_undo", jsonText(runOf(run)))
	wantText(t, out, "Undid run")
	same(t, code, 0)
	same(t, w.read("a.txt"), "one\n")
	wantText(t, second.call("copilot_session", nil).text, run.res.RunID, "copilot_undo")
	same(t, must(os.Stat(w.store().dir)).Mode().Perm(), 0o700)
	second.attempts("copilot_plan", object{"prompt": "go", "additionalDirs": []string{w.store().dir}},
		denied("protected_path", view(w.store().dir+"/lock")))
}

func TestChangesOfATest(t *testing.T) {
	w := realWorld(t).commit("src/a.txt", "bad\n", "src/snapshot.txt", "old\n",
		"notes.txt", "",
		"Makefile",
		"test:\n\t@grep -q fixed src/snapshot.txt || { echo tested >src/snapshot.txt; echo lost >notes.txt; false; }\n")
	c := w.write("notes.txt", "uncommitted\n").start()
	c.model.script(replace("src/a.txt", "bad", "good"), say("first"), replace("src/snapshot.txt", "tested", "fixed"))
	r := c.want("completed", "copilot_edit_and_test",
		with(editOf("src"), object{"testCommand": "make test", "maxFixAttempts": 1}), "-old\n+fixed")
	same(t, r.res.OtherChanges, []changedFile{{"notes.txt", "modified"}})
	c.want("completed", "copilot_undo", runOf(r), r.res.RunID+overwrittenSuffix)
	same(t, w.read("src/a.txt"), "bad\n")
	same(t, w.read("src/snapshot.txt"), "old\n")
	same(t, w.read("notes.txt"), "lost\n")
	c.want("completed", "copilot_undo", object{"runId": r.res.RunID + overwrittenSuffix})
	same(t, w.read("notes.txt"), "uncommitted\n")
}

func TestOtherEncodingsAreNotDestroyed(t *testing.T) {
	const latin1, shiftJIS = "caf\xe9 1\n", "\x93\xfa\x96\x7b 1\n"
	w := realWorld(t).write("latin.txt", latin1, "jis.txt", shiftJIS, "utf8.txt", "café 1\n")
	c := w.start()
	c.model.script(replace("latin.txt", "1", "2"))
	c.want("blocked", "copilot_edit", editOf("latin.txt"), "not_utf8")
	w.set("COPILOT_MODEL=gpt-5.4").start().tries(denied("not_utf8", patch("*** Update File: jis.txt\n@@\n+2\n")),
		allowed(patch("*** Update File: utf8.txt\n@@\n+2\n")), allowed(patch("*** Delete File: latin.txt\n")))
	same(t, w.read("jis.txt"), shiftJIS)
}

func TestClientClosesMidEdit(t *testing.T) {
	for name, end := range map[string]func(*client){
		"closed": (*client).stop,
		"killed": func(c *client) { c.cmd.Process.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			w := realWorld(t).write("a.txt", "one\n")
			c, hold := w.start(), newGate()
			c.model.script(replace("a.txt", "one", "two"), hold.then(say("never")))
			run := c.want("running", "copilot_edit", with(editOf("a.txt"), object{"waitMs": 0}))
			c.begin("ask_copilot", object{"prompt": "waits in the queue"})
			receive(t, hold.reached)
			end(c)
			receive(t, c.exited)
			c = w.start()
			c.want("interrupted", "copilot_result", runOf(run), "status: interrupted", "-one\n+two")
			same(t, strings.Count(c.call("copilot_session", nil).text, `"interrupted"`), 2)
			c.want("completed", "copilot_undo", runOf(run))
			same(t, w.read("a.txt"), "one\n")
		})
	}
}

func TestStoreIsOptional(t *testing.T) {
	w := realWorld(t).write("a.txt", "one\n", "../file", "")
	c := w.start()
	c.call("copilot_session", nil)
	same(t, exists(w.store().dir), false)

	c = w.set("COPILOT_ACP_STATE_DIR=" + w.dir + "/file/state").start()
	r := c.ask(replace("a.txt", "one", "two"))
	wantText(t, r.text, "will not outlast the bridge")
	c.want("completed", "copilot_undo", runOf(r))
	same(t, w.read("a.txt"), "one\n")
}

func TestStatusAndResultComeTogether(t *testing.T) {
	t.Parallel()
	c := newWorld(t).withFake("").start()
	for range 300 {
		r := c.call("ask_copilot", object{"prompt": "hi", "waitMs": 0})
		for r.res.Status == statusRunning {
			r = c.call("copilot_result", with(runOf(r), object{"waitMs": 0}))
		}
		same(t, r.res.Answer, "fine")
	}
}

func TestTempFolderIsCleaned(t *testing.T) {
	w := realWorld(t).write("a.txt", "one\n")
	c := w.start()
	clean := func() { check(t, os.RemoveAll(w.privateDirs()[0])) }
	c.ask()
	clean()
	c.tries(allowed(replace("a.txt", "one", "two")))
	c.model.script(after(clean, replace("a.txt", "two", "three")), newGate().then(say("never")))
	c.want("guard_failed", "ask_copilot", object{"prompt": "go"}, "Call again")
	c.tries(allowed(replace("a.txt", "two", "three")))
	same(t, w.read("a.txt"), "three\n")
}

func TestUnreadLogStopsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	unread, stderr, err := os.Pipe()
	check(t, err)
	defer unread.Close()
	defer stderr.Close()
	cmd := w.command()
	cmd.Stderr = stderr
	c := w.connect(cmd)
	for range 1000 {
		wantText(t, c.call("copilot_reset_session", object{"reason": strings.Repeat("x", 400)}).text, "reset")
	}
	c.stop()
}

func TestCancelIsObeyedAtOnce(t *testing.T) {
	w := realWorld(t).write("a.txt", "old\n", "../stuck", "#!/bin/sh\ntouch ../started; exec sleep 600")
	hold := newGate()
	c := w.start()
	c.model.respond(hold.then(say("never")))
	run := c.want("running", "copilot_bulk_edit",
		with(editOf("a.txt"), object{"strategy": strategyChunked, "waitMs": 0}))
	receive(t, hold.reached)
	var waiting sync.WaitGroup
	for range maxInFlight + 1 {
		_, answer := c.begin("copilot_result", with(runOf(run), object{"waitMs": 600_000}))
		waiting.Go(func() { <-answer })
	}
	var list struct{ Sessions []sessionStatus }
	check(t, json.Unmarshal([]byte(c.call("copilot_session", nil).text), &list))
	wantText(t, c.call("copilot_session", object{"action": "cancel", "sessionId": *list.Sessions[0].SessionID}).text,
		run.res.RunID, "cancelled")
	waiting.Wait()

	// With these limits, only the cancellation itself can end the call.
	c = w.set(`COPILOT_ACP_MCP_SERVERS_JSON=[{"name":"stuck","command":"`+w.dir+`/stuck"}]`,
		"STARTUP_TIMEOUT_MS=600000").start()
	run = c.want("running", "ask_copilot", object{"prompt": "hi", "waitMs": 0})
	eventually(t, "the server starts", func() bool { return exists(w.dir + "/started") })
	wantText(t, c.call("copilot_session", with(runOf(run), object{"action": "cancel"})).text, "cancelled")
	same(t, len(c.model.seen()), 1)
}

func TestIdleSessionsClose(t *testing.T) {
	w := realWorld(t)
	c := w.set(`COPILOT_ACP_MCP_SERVERS_JSON=[{"name":"g","command":"` + w.role("fake-mcp") + `"}]`).start()
	at := func(i int) object {
		w.write(fmt.Sprint("../w", i, "/a"), "")
		return object{"prompt": fmt.Sprint("remember WORD", i), "workspaceRoot": fmt.Sprint(w.dir, "/w", i)}
	}
	for i := range 10 {
		c.want("completed", "ask_copilot", at(i))
	}
	eventually(t, "their servers end", func() bool { return len(w.running("fake-mcp")) <= maxIdleSessions })
	c.want("completed", "ask_copilot", with(at(0), object{"prompt": "again"}), "!lost")
	wantText(t, c.model.latest().raw, "WORD0")
}

func TestDryRunAndApply(t *testing.T) {
	for name, prepare := range map[string]func(*world){
		"in git":      func(w *world) { w.commit() },
		"outside git": func(*world) {},
	} {
		t.Run(name, func(t *testing.T) {
			w := realWorld(t).write("a.txt", "old\n", "b.txt", "old\n", ".env", marker)
			prepare(w)
			before, c := tree(w.ws), w.start()
			c.meta = object{"x-codex-turn-metadata": object{"sandbox_mode": "read-only"}}
			r := c.attempts("copilot_edit", with(editOf("a.txt", "new"), object{"dryRun": true}),
				allowed(replace("a.txt", "old", "new")),
				allowed(create("new/deep/n.txt", "n\n")),
				denied("outside_targets", replace("b.txt", "old", "x")),
				allowed(grep("."), "b.txt"),
			)
			wantText(t, r.text, "-old\n+new", "+++ b/new/deep/n.txt", "copilot_apply", "!changedFiles")
			same(t, tree(w.ws), before)
			c.want("blocked", "copilot_apply", runOf(r), "host_read_only")
			c.stop()

			c = w.write("a.txt", "mine\n").start()
			c.want("conflict", "copilot_apply", runOf(r), "a.txt")
			w.write("a.txt", "old\n")
			applied := c.want("completed", "copilot_apply", runOf(r))
			same(t, applied.res.ChangedFiles, []changedFile{{"a.txt", "modified"}, {"new/deep/n.txt", "created"}})
			c.want("nothing_to_apply", "copilot_apply", runOf(applied))
			c.want("completed", "copilot_undo", runOf(applied))
			same(t, tree(w.ws), before)

			c.model.script(replace("a.txt", "old", "new"))
			r = c.want("completed", "copilot_bulk_edit", with(editOf("*.txt"), object{"dryRun": true}), "+new")
			same(t, r.res.Chunks, []chunk{{[]string{"a.txt", "b.txt"}, "completed", []string{"b.txt"}}})
			same(t, tree(w.ws), before)
		})
	}
}

func TestUndoIsJudged(t *testing.T) {
	w := realWorld(t)
	r := w.start().ask(create("a.conf", "x"))
	w.set("COPILOT_ACP_SECRET_PATTERNS=*.conf").start().want("blocked", "copilot_undo", runOf(r), "secret_path")
	w.set("COPILOT_ACP_SECRET_PATTERNS=", "COPILOT_ACP_ALLOW_WRITES=none").start().
		want("blocked", "copilot_undo", runOf(r), "writes_off")
	same(t, w.read("a.conf"), "x")
}

func TestArgumentsInStrings(t *testing.T) {
	_, args, err := parseCall(mcpCall{Name: "copilot_edit",
		Arguments: []byte(`{"instruction":"x","targetPaths":"[\"a\",\"b\"]","dryRun":"true","waitMs":" 20000"}`)},
		false)
	check(t, err)
	same(t, args.TargetPaths, []string{"a", "b"})
	same(t, args.DryRun, true)
	same(t, *args.WaitMs, 20000)
}
