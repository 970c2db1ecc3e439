// Runs under what only the system can do to them: a kill at each system call, a
// full disk, and other users' files.

package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"unsafe"
)

// killAt runs cmd under a tracer, and kills it as it enters the nth of these
// system calls. It reports false if the program ended first.
func killAt(t *testing.T, cmd *exec.Cmd, n int, calls ...uint64) (killed bool) {
	const getSyscallInfo, entering = 0x420e, 1
	runtime.LockOSThread() // a tracer is a thread
	defer runtime.UnlockOSThread()
	// We wait for its group alone, since this thread may have started other tests' children.
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true, Setpgid: true}
	check(t, cmd.Start())
	defer cmd.Process.Release()
	pid := cmd.Process.Pid
	var status syscall.WaitStatus
	must(syscall.Wait4(pid, &status, 0, nil))
	check(t, syscall.PtraceSetOptions(pid, syscall.PTRACE_O_TRACECLONE|syscall.PTRACE_O_TRACESYSGOOD))
	for thread, signal := pid, 0; ; {
		syscall.PtraceSyscall(thread, signal)
		var err error
		thread, err = syscall.Wait4(-pid, &status, syscall.WALL, nil)
		if err != nil && err != syscall.EINTR || thread == pid && !status.Stopped() {
			return killed
		}
		signal = int(status.StopSignal())
		if signal == int(syscall.SIGTRAP|0x80) {
			var info [11]uint64
			syscall.Syscall6(syscall.SYS_PTRACE, getSyscallInfo, uintptr(thread), unsafe.Sizeof(info),
				uintptr(unsafe.Pointer(&info)), 0, 0)
			if byte(info[0]) == entering && slices.Contains(calls, info[3]) {
				n--
			}
			if n == 0 && !killed {
				killed = syscall.Kill(pid, syscall.SIGKILL) == nil
			}
		}
		if signal&0x7f == int(syscall.SIGTRAP) || signal == int(syscall.SIGSTOP) || !status.Stopped() {
			signal = 0
		}
	}
}

// keepWriting is a second writer, at work in a file of its own. stop returns what it wrote.
func (w *world) keepWriting() (stop func() string) {
	var written strings.Builder
	var writer sync.WaitGroup
	done := make(chan struct{})
	writer.Go(func() {
		for i := 0; i < 200; i++ {
			select {
			case <-done:
				return
			default:
				line := fmt.Sprintln("line", i)
				w.appendTo("busy.txt", line)
				written.WriteString(line)
			}
		}
	})
	return func() string {
		close(done)
		writer.Wait()
		return written.String()
	}
}

func (w *world) callJSON(tool string, args object) (r result) {
	out, _ := w.cli("", "call", tool, jsonText(args), "--json")
	check(w.t, json.Unmarshal([]byte(out), &r))
	return r
}

func TestKillAtEachStepOfALanding(t *testing.T) {
	names := []string{"a.txt", "in-place.txt", "gone.txt", "made/new.txt"}
	states := map[string][]string{
		"before": {"a\n", "b\n", "gone\n", "<none>"},
		"after":  {"AA\n", "BB\n", "<none>", "new\n"},
	}
	for tool, from := range map[string]string{"copilot_apply": "before", "copilot_undo": "after"} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.binary = must(plainBinary())
			set := func(state string) {
				check(t, os.RemoveAll(w.ws))
				for i, content := range states[state] {
					if content != "<none>" {
						w.write(names[i], content)
					}
				}
				syscall.Setxattr(w.path("in-place.txt"), "user.note", []byte("x"), 0)
			}
			set("before")
			edit, dry := w.record(), w.record()
			w.edit(edit, func() { set("after") }, names...)
			check(t, dry.propose(edit, edit.changes()))
			check(t, edit.close(statusCompleted, nil))
			check(t, dry.close(statusCompleted, nil))
			args := jsonText(object{
				"runId": map[string]string{"copilot_apply": dry.head.ID, "copilot_undo": edit.head.ID}[tool],
			})

			random, outcomes := rand.New(rand.NewPCG(11, 0)), map[string]int{}
			for step, killed := 1, true; killed; step++ {
				set(from)
				stop := w.keepWriting()
				killed = killAt(t, w.command("call", tool, args), step, syscall.SYS_WRITE, syscall.SYS_PWRITE64,
					syscall.SYS_RENAMEAT,
					syscall.SYS_UNLINKAT, syscall.SYS_MKDIRAT, syscall.SYS_FCHMOD, syscall.SYS_FCHMODAT)
				busy, touched := stop(), random.IntN(len(names)+2)
				// The user goes on in one of the files, unless it is missing or torn.
				touch := touched < len(names) && strings.HasSuffix(w.read(names[touched]), "\n")
				if touch {
					w.appendTo(names[touched], "mine\n")
				}
				w.cli("")
				var got []string
				for _, name := range names {
					got = append(got, strings.TrimSuffix(w.read(name), "mine\n"))
				}
				for state, want := range states {
					if slices.Equal(got, want) {
						outcomes[state]++
					}
				}
				if outcomes["before"]+outcomes["after"] != step ||
					touch && !strings.HasSuffix(w.read(names[touched]), "mine\n") ||
					busy != "" && w.read("busy.txt") != busy ||
					strings.Contains(fmt.Sprint(tree(w.ws)), ".copilot-acp-") {
					t.Fatalf("after a kill at step %d and a change to file %d: %q", step, touched, got)
				}
			}
			if outcomes["before"] < 5 || outcomes["after"] < 5 {
				t.Errorf("too few steps: %v", outcomes)
			}
		})
	}
}

func TestKillAtEachStepOfAnEdit(t *testing.T) {
	w := realWorld(t)
	w.binary = must(plainBinary())
	random, undone := rand.New(rand.NewPCG(11, 1)), 0
	for step, killed := 2, true; killed; step++ { // the first begins the journal
		check(t, os.RemoveAll(w.store().dir))
		w.write("a.txt", "one\n", "busy.txt", "").model.script(replace("a.txt", "one", "two"))
		stop := w.keepWriting()
		killed = killAt(t, w.command("call", "copilot_edit", jsonText(editOf("."))), step, syscall.SYS_PWRITE64)
		busy := stop()
		eventually(t, "Copilot ends", func() bool { return len(w.processes()) == 0 })
		edited, mine := w.read("a.txt") == "two\n", []string{"", "mine\n"}[random.IntN(2)*(step%2)]
		w.appendTo("a.txt", mine)

		run := object{"runId": slices.Concat(w.store().ids(shelfActive), w.store().ids(shelfChanged))[0]}
		r := w.callJSON("copilot_result", run)
		if killed && r.Status != statusInterrupted || mine == "" && strings.Contains(r.Diff, "+two") != edited {
			t.Fatalf("step %d: the file holds %q, and the result is %s", step, w.read("a.txt"), jsonText(r))
		}
		w.callJSON("copilot_undo", run)
		if got := w.read("a.txt"); mine == "" && got != "one\n" || !strings.HasSuffix(got, mine) ||
			w.read("busy.txt") != busy {
			t.Fatalf("step %d: after the undo the file holds %q", step, got)
		}
		if edited && mine == "" {
			undone++
		}
	}
	if undone < 2 {
		t.Errorf("only %d kills came after the write", undone)
	}
}

// unprivileged runs a program in namespaces of its own, in which it may mount,
// and then loses the right to pass over a file's mode.
func (w *world) unprivileged(setUp string) *client {
	script := setUp + ` && exec setpriv --bounding-set=-dac_override,-dac_read_search,-fowner "$0"`
	return w.connect(w.program("unshare", "--map-root-user", "--mount", "sh", "-c", script, must(testBinary())))
}

func TestFailedWritesFailTheRun(t *testing.T) {
	w := realWorld(t).write("small/x", "", "locked.txt", "one\n", "closed/a.txt", "one\n")
	check(t, os.Chmod(w.path("locked.txt"), 0o444))
	check(t, os.Chmod(w.path("closed"), 0o555))
	t.Cleanup(func() { os.Chmod(w.path("closed"), 0o755) })
	c := w.unprivileged("mount -t tmpfs -o size=16k none small && echo one >small/a.txt")
	c.model.script(replace("small/a.txt", "one", strings.Repeat("x", 30_000)), say("All done!"))
	c.want("write_failed", "copilot_edit", editOf("small"), "ENOSPC", "!changedFiles")
	c.tries(allowed(view("small/a.txt"), "one"))

	c.model.script(replace("locked.txt", "one", "two"), say("All done!"))
	c.want("write_failed", "copilot_edit", editOf("locked.txt"), "EACCES")
	c.want("completed", "copilot_undo", runOf(c.ask(replace("closed/a.txt", "one", "two"))))
	same(t, w.read("closed/a.txt"), "one\n")
}

func TestUndoKeepsOwnersAndLinks(t *testing.T) {
	w := newWorld(t).write("owned.txt", "1", "noted.txt", "1", "linked.txt", "1")
	owner := os.Geteuid()
	if owner == 0 {
		owner = 4321
	}
	check(t, os.Chown(w.path("owned.txt"), owner, -1))
	noted := syscall.Setxattr(w.path("noted.txt"), "user.note", []byte("x"), 0) == nil
	r := w.record()
	w.edit(r, func() { w.write("owned.txt", "2", "noted.txt", "2", "linked.txt", "2") }, "owned.txt", "noted.txt",
		"linked.txt")
	check(t, r.close(statusCompleted, nil))
	check(t, os.Link(w.path("linked.txt"), w.dir+"/twin"))

	w.write("noted.txt", "later")
	same(t, asFailure(w.undo(r)).Code, codeConflict)
	same(t, isHardLinked(w.path("linked.txt")), true)
	check(t, w.write("noted.txt", "2").undo(r))
	same(t, w.read("owned.txt"), "1")
	same(t, w.read("noted.txt"), "1")
	same(t, w.read("linked.txt"), "1")
	same(t, w.read("../twin"), "2")
	same(t, int(must(os.Stat(w.path("owned.txt"))).Sys().(*syscall.Stat_t).Uid), owner)
	same(t, hasAttributes(w.path("noted.txt")), noted)
}

func TestPrivateCopyCopes(t *testing.T) {
	w := realWorld(t).commit("a.txt", "old\n", "b.txt", "old\n", "unreadable", "x").write("huge.bin", "")
	check(t, os.Truncate(w.path("huge.bin"), 100<<20))
	check(t, os.Chmod(w.path("unreadable"), 0))
	w.write("../home/.gitconfig", "[safe]\ndirectory = "+w.ws+"\n")
	hold := newGate()
	w.model.respond(hold.then(editTargets("")))
	// Git's own switch, since a namespace of ours has no second user.
	c := w.set("GIT_TEST_ASSUME_DIFFERENT_OWNER=1").unprivileged("true")
	_, answer := c.begin("copilot_bulk_edit",
		with(editOf("*.txt"), object{"strategy": strategyParallel, "chunkSize": 1, "maxParallel": 8}))
	select {
	case <-hold.reached:
	case r := <-answer:
		t.Fatal(r.text)
	}
	same(t, len(fmt.Sprint(tree(w.worktrees()[0]))) < 1<<20, true)
	close(hold.open)
	wantReply(t, receive(t, answer), "completed", "+new", "huge.bin")
}
