// Faults: crashes, signals, oversized input and a soak.

package main

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

func (w *world) privateDirs() []string {
	return must(filepath.Glob(w.dir + "/tmp/" + privatePrefix + "*"))
}

func (w *world) worktrees() []string { return must(filepath.Glob(w.dir + "/tmp/*/worktree-*")) }

// procValue reads a line such as "VmRSS: 12 kB" from a file in /proc, in bytes.
func procValue(pid int, file, key string) (size int) {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	_, rest, _ := strings.Cut(string(data), "\n"+key+":")
	fmt.Sscan(rest, &size)
	return size << 10
}

func peakMemory(pid int) int { return procValue(pid, "status", "VmHWM") }

func TestCopilotIsKilledMidTurn(t *testing.T) {
	w := realWorld(t).write("a.txt", "one\n").set("COPILOT_ACP_COMMAND_ALLOWLIST=sleep 600")
	c := w.start()
	c.want("completed", "ask_copilot", object{"prompt": "remember APRICOT"})
	c.model.script(saying("PARTIAL", replace("a.txt", "one", "two")), bash("sleep 600"))
	_, answer := c.begin("ask_copilot", object{"prompt": "ONLY-ONCE"})
	eventually(t, "the command runs", func() bool { return len(w.running("sleep 600")) > 0 })
	w.signal("--acp", os.Kill)
	wantReply(t, receive(t, answer), "copilot_exited", "PARTIAL", "-one\n+two", "exit code 137")
	same(t, len(w.running("sleep 600")), 0)

	same(t, c.ask(say("back")).res.Answer, "back")
	wantText(t, c.model.latest().raw, "APRICOT")
	same(t, len(c.model.seen()), 4)
	if n := strings.Count(c.model.latest().raw, "ONLY-ONCE"); n > 1 {
		t.Errorf("the prompt was sent %d times", n)
	}
}

func TestFrozenCopilotIsReplaced(t *testing.T) {
	w := realWorld(t).write("a.txt", "one\n").set("CANCEL_GRACE_MS=100")
	c := w.start()
	c.want("completed", "ask_copilot", object{"prompt": "remember APRICOT"})
	hold := newGate()
	c.model.script(replace("a.txt", "one", "two"), hold.then(say("never")))
	run := c.want("running", "ask_copilot", object{"prompt": "go", "waitMs": 0}).res.RunID
	receive(t, hold.reached)
	check(t, w.program("sh", "-c", fmt.Sprint("kill -STOP ", w.running("--acp")[0])).Run())
	c.call("copilot_session", object{"action": "cancel", "runId": run})
	c.want("cancelled", "copilot_result", object{"runId": run}, "-one\n+two")
	c.ask()
	wantText(t, c.model.latest().raw, "APRICOT")
	same(t, len(w.running("--acp")), 1)
}

func TestTimeOutMidEditSerial(t *testing.T) {
	c := realWorld(t).write("a.txt", "one\n").set("PROMPT_TIMEOUT_MS=5000").start()
	c.model.script(saying("PARTIAL", replace("a.txt", "one", "two")), newGate().then(say("never")))
	r := c.want("timed_out", "copilot_edit", editOf("a.txt"), "status: timed_out", "PARTIAL", "-one\n+two",
		"PROMPT_TIMEOUT_MS")
	same(t, c.ask(say("next")).res.Answer, "next")
	c.want("completed", "copilot_undo", object{"runId": r.res.RunID})
	same(t, c.read("a.txt"), "one\n")
}

func TestNothingOutlivesTheBridge(t *testing.T) {
	for name, end := range map[string]func(*client){
		"SIGINT":        func(c *client) { c.cmd.Process.Signal(os.Interrupt) },
		"SIGTERM":       func(c *client) { c.cmd.Process.Signal(syscall.SIGTERM) },
		"SIGKILL":       func(c *client) { c.cmd.Process.Kill() },
		"end of input":  func(c *client) { c.stdin.Close() },
		"closed output": func(c *client) { c.stdout.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			w := realWorld(t).commit("a.txt", "old\n",
				"Makefile", "test:\n\t@trap '' TERM; setsid sleep 601 & sleep 602\n")
			before := tree(w.ws)
			c := w.start()
			// One run is in its test, and another in a command of Copilot's, in a worktree.
			args := with(editOf("a.txt"), object{"testCommand": "make test", "waitMs": 0})
			c.want("running", "copilot_edit_and_test", args)
			eventually(t, "the test runs", func() bool { return len(w.running("sleep 601")) == 2 })
			c.model.script(bash("make test"))
			c.want("running", "copilot_bulk_edit", with(args, object{"strategy": strategyParallel}))
			eventually(t, "the command runs", func() bool { return len(w.running("sleep 601")) == 4 })

			end(c)
			receive(t, c.exited)
			if name == "SIGKILL" {
				eventually(t, "all processes end", func() bool { return len(w.processes()) == 0 })
				same(t, len(w.worktrees()), 1)
				w.cli("", "policy")
			}
			same(t, w.processes(), map[int]string{})
			same(t, len(tree(w.dir+"/tmp")), 1)
			same(t, tree(w.ws), before)
		})
	}
}

func TestSweepSparesTheLiving(t *testing.T) {
	t.Parallel()
	w := newWorld(t).withFake("").write("../tmp/"+privatePrefix+"notes/file", "mine")
	w.start().want("completed", "ask_copilot", object{"prompt": "hi"})
	// A bridge that is just starting has a socket that does not listen yet.
	starting := w.dir + "/tmp/" + privatePrefix + "1"
	check(t, os.Mkdir(starting, 0o700))
	check(t, os.MkdirAll(binIn(starting), 0o700))
	socket := must(net.ListenUnix("unix", &net.UnixAddr{Name: socketIn(starting)}))
	socket.SetUnlinkOnClose(false)
	socket.Close()
	w.cli("", "policy")
	same(t, len(w.privateDirs()), 3)
}

func TestLongTempFolder(t *testing.T) {
	t.Parallel()
	w := newWorld(t).withFake("")
	long := w.dir + "/" + strings.Repeat("t", 120)
	w.write(long+"/x", "").set("TMPDIR="+long).start().want("completed", "ask_copilot", object{"prompt": "hi"})
}

func TestReplacedBinaryKeepsWorking(t *testing.T) {
	w := realWorld(t).write(".env", marker, "a.txt", "ordinary")
	w.binary = w.dir + "/my bin/" + programName
	w.write(w.dir+"/my bin/install", "#!/bin/sh\n")
	install := w.command(must(testBinary()), w.binary)
	install.Path = "/bin/cp"
	check(t, install.Run())
	c := w.start()
	c.status()
	check(t, os.Rename(w.dir+"/my bin/install", w.binary))
	c.tries(allowed(view("a.txt"), "ordinary"), denied("secret_path", view(".env")))
}

func TestOversizedLine(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.binary = must(plainBinary())
	c := w.start()
	refused := c.expect("null")
	io.WriteString(c.stdin, `{"jsonrpc":"2.0","id":1,"method":"ping","params":{"x":"`)
	for chunk, i := bytes.Repeat([]byte("x"), 1<<20), 0; i < 200; i++ {
		c.stdin.Write(chunk)
	}
	io.WriteString(c.stdin, "\"}}\n")
	wantReply(t, receive(t, refused), "-32600", "32 MB")
	if peak := peakMemory(c.cmd.Process.Pid); peak > 150<<20 {
		t.Errorf("the bridge grew to %d MB", peak>>20)
	}
	refused = c.expect("null")
	io.WriteString(c.stdin, `{"jsonrpc":"2.0","id":1,"method":"ping","params":`+strings.Repeat("[", 1<<20)+"\n")
	wantReply(t, receive(t, refused), "-32700", "depth")
	wantText(t, c.request("ping", nil).raw, `"result":{}`)
}

func TestTooManyRuns(t *testing.T) {
	t.Parallel()
	c := newWorld(t).withFake("on session/prompt\n  await session/cancel\n  end\n").start()
	args := object{"prompt": "hi", "waitMs": 0}
	first := c.want("running", "ask_copilot", args).res.RunID
	eventually(t, "it prompts", func() bool { return c.status().ActivePrompt })
	last := ""
	for range maxActiveRuns - 1 {
		last = c.want("running", "ask_copilot", args).res.RunID
	}
	c.want("busy", "ask_copilot", args)
	c.call("copilot_session", object{"action": "cancel", "runId": first})
	c.want("completed", "copilot_result", object{"runId": last})
	for range 50 {
		c.want("completed", "ask_copilot", object{"prompt": "hi"})
	}
	c.want("cancelled", "copilot_result", object{"runId": first})
}

// The bridge runs inside the test here, so that its goroutines can be counted.
func TestSoakSerial(t *testing.T) {
	const calls, width = 2000, 16
	w := realWorld(t).set("PROMPT_TIMEOUT_MS=3000", "CANCEL_GRACE_MS=3000", "COPILOT_ACP_IDLE_MS=1000",
		"LOG_LEVEL=error").commit("Makefile", "test:\n\t@true\n")
	for worker := range width {
		w.write(fmt.Sprintf("f%d.txt", worker), "old\n")
	}
	t.Setenv("TMPDIR", w.env["TMPDIR"])
	w.set("COPILOT_ACP_WORKSPACE="+w.ws, "PATH="+os.Getenv("PATH"))
	w.model.forget = true
	w.model.respond(func(r *modelRequest) modelReply {
		switch prompt := r.prompt(); {
		case strings.Contains(prompt, "HANG"):
			<-r.gone
		case strings.Contains(prompt, "Targets:") && !r.afterTool():
			return replace(r.targets()[0], "old", "old+")(r)
		}
		return modelReply{text: "done"}
	})

	input, stdin := io.Pipe()
	stdout, output := io.Pipe()
	c := &client{world: w, stdin: stdin, waiting: map[string]chan reply{}}
	b := newBridge(must(loadConfig(w.environ())), t.Output())
	served := make(chan struct{})
	go func() {
		b.server().serveStdio(t.Context(), input, output)
		b.close()
		output.Close()
		close(served)
	}()
	go c.readReplies(stdout)
	usage := func() (goroutines, files int, heap uint64) {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return runtime.NumGoroutine(), len(must(filepath.Glob("/proc/self/fd/*"))), stats.HeapAlloc
	}
	idle := func() bool { return len(w.processes()) == 0 }
	c.ask()
	eventually(t, "Copilot ends when idle", idle)
	goroutines, files, heap := usage()

	var workers sync.WaitGroup
	var mu sync.Mutex
	outcomes := map[string]int{}
	for worker := range width {
		workers.Go(func() {
			random, lastRun := rand.New(rand.NewPCG(1, uint64(worker))), "none"
			edit := with(editOf(fmt.Sprintf("f%d.txt", worker)), object{"freshSession": true})
			for range calls / width {
				tool, args, cancel := "ask_copilot", object{"prompt": "hi", "freshSession": random.IntN(2) == 0}, false
				switch n := random.IntN(200); {
				case n == 0:
					w.signal("--acp", os.Kill)
				case n < 3:
					args = object{"prompt": "HANG", "freshSession": true}
				case n < 6:
					tool, args = "copilot_reset_session", nil
				case n < 26:
					cancel = true
				case n < 36:
					tool, args = "copilot_edit", edit
				case n < 40:
					tool, args = "copilot_edit_and_test", with(edit, object{"testCommand": "make test"})
				case n < 46:
					tool, args = "copilot_review", object{"freshSession": true}
				case n < 56:
					args["waitMs"] = 0
				case n < 130:
					tool, args = []string{"copilot_result", "copilot_undo"}[n%2], object{"runId": lastRun}
				case n < 150:
					tool, args = []string{"copilot_session", "copilot_session_status"}[n%2], nil
				}
				id, answer := c.begin(tool, args)
				if cancel {
					time.Sleep(time.Duration(random.IntN(50)) * time.Millisecond) // to land anywhere in the call
					c.cancel(id)
					continue
				}
				select {
				case r := <-answer:
					if r.res.RunID != "" {
						lastRun = r.res.RunID
					}
					mu.Lock()
					outcomes[r.code()]++
					mu.Unlock()
				case <-time.After(patience):
					t.Errorf("no reply to %s %v", tool, args)
					return
				}
			}
		})
	}
	workers.Wait()
	t.Log(outcomes)
	for code := range outcomes {
		if !strings.Contains(
			"completed running cancelled timed_out copilot_exited unknown_run still_running conflict blocked", code) {
			t.Errorf("%d calls ended as %s", outcomes[code], code)
		}
	}
	if outcomes["completed"] < calls/4 || outcomes["copilot_exited"] == 0 || outcomes["timed_out"] == 0 {
		t.Errorf("the soak lacks successes or faults: %v", outcomes)
	}
	eventually(t, "every run ends", func() bool {
		return !strings.Contains(c.call("copilot_session", nil).text, `"running"`)
	})
	c.ask()
	c.mu.Lock()
	same(t, c.strays, nil) // a second reply to any call would be here
	clear(c.waiting)
	c.mu.Unlock()
	eventually(t, "all is as it began", func() bool {
		g, f, h := usage()
		return idle() && g <= goroutines && f <= files && h < heap+2<<20
	})
	stdin.Close()
	receive(t, served)
	same(t, len(w.privateDirs()), 0)
}
