// Benchmarks, on the real CLI with an instant scripted model. docs/performance.md
// has their commands and figures.

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"
)

func benchWorld(b *testing.B) *world {
	w := realWorld(b).set("LOG_LEVEL=error")
	delete(w.env, "COPILOT_ACP_SANDBOX")
	w.binary, w.model.forget = must(plainBinary()), true
	return w
}

func millisOf(f func()) float64 {
	start := time.Now()
	f()
	return float64(time.Since(start).Microseconds()) / 1000
}

func cpuMillis(pid int) (total float64) {
	for _, thread := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))) {
		var nanos float64
		data, _ := os.ReadFile(thread)
		fmt.Sscan(string(data), &nanos)
		total += nanos / 1e6
	}
	return total
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// asker sends a prompt, to the default model if model is "". Its wait ends with the answer.
type asker func(fresh bool, model string) (wait func())

func (w *world) program(words ...string) *exec.Cmd {
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir, cmd.Env = w.ws, w.environ()
	return cmd
}

// timeStart uses the bare pipes, since our client's work would count for a
// good part of the bridge's time.
func timeStart(w *world, words []string) (millis, megabytes float64) {
	cmd := w.program(words...)
	in, out := must(cmd.StdinPipe()), bufio.NewReaderSize(must(cmd.StdoutPipe()), 1<<16)
	requests := []string{
		rpcLine(1, "initialize", object{"protocolVersion": "2025-06-18", "capabilities": object{}}) + "\n",
		rpcLine(2, "tools/list", object{}) + "\n",
	}
	var list []byte
	millis = millisOf(func() {
		check(w.t, cmd.Start())
		for _, request := range requests {
			io.WriteString(in, request)
			list = must(out.ReadSlice('\n'))
		}
	})
	wantText(w.t, string(list), "ask_copilot")
	defer cmd.Wait()
	defer cmd.Process.Kill()
	return millis, float64(procValue(cmd.Process.Pid, "status", "VmRSS")) / (1 << 20)
}

func askBridgeAt(w *world, words ...string) asker {
	c := w.connect(w.program(words...)).introduce("benchmark")
	return func(fresh bool, model string) func() {
		args := object{"prompt": "hi", "freshSession": fresh}
		if model != "" {
			args["model"] = model
		}
		_, answer := c.begin("ask_copilot", args)
		return func() { wantText(w.t, receive(w.t, answer).text, "done") }
	}
}

// askDirectly drives Copilot over ACP with nothing in between. Like a bridge, it
// starts Copilot at the first prompt.
func askDirectly(w *world) asker {
	var c *client
	var persistent string
	return func(fresh bool, model string) func() {
		if c == nil {
			c = w.connect(w.program(resolveShim(w.env["COPILOT_BIN"]), "--acp", "--stdio"))
			c.request("initialize", object{"protocolVersion": 1, "clientCapabilities": object{}})
		}
		done := make(chan reply)
		go func() {
			id := persistent
			if fresh || id == "" {
				_, rest, _ := strings.Cut(c.request("session/new", object{"cwd": w.ws, "mcpServers": []string{}}).raw,
					`"sessionId":"`)
				id, _, _ = strings.Cut(rest, `"`)
			}
			if !fresh {
				persistent = id
			}
			if model != "" {
				c.request("session/set_model", object{"sessionId": id, "modelId": model})
			}
			answer := c.request("session/prompt", promptParams(id, "hi"))
			if fresh {
				c.send("session/close", object{"sessionId": id})
			}
			done <- answer
		}()
		return func() { wantText(w.t, receive(w.t, done).raw, "end_turn") }
	}
}

// BenchmarkCompare measures this bridge, Copilot driven directly, and the bridge
// whose command is in BRIDGE_BENCH_PEER. The sides take turns, round by round.
// Like a user, each keeps its home and temp folder from start to start.
func BenchmarkCompare(b *testing.B) {
	const rounds = 7
	names, sides := []string{"bridge", "floor"}, [][]string{{must(plainBinary())}, nil}
	if peer := strings.Fields(os.Getenv("BRIDGE_BENCH_PEER")); len(peer) > 0 {
		names, sides = append(names, "peer"), append(sides, peer)
	}
	measures := []string{
		"start to tools/list, ms", "idle memory, MB", "first call, ms", "later call, ms", "fresh call, ms",
		"8 at once: all memory, MB", "8 at once: time beyond the model, ms", "fresh call with another model, ms",
	}
	samples := make([][8][]float64, len(sides))
	var worlds []*world
	for range sides {
		worlds = append(worlds, benchWorld(b).commit("README.md", "hello"))
	}
	for round := range 1 + rounds {
		for i, command := range sides {
			record := func(measure int, value float64) {
				if round > 0 { // the first fills the caches
					samples[i][measure] = append(samples[i][measure], value)
				}
			}
			w := worlds[i]
			w.model.respond(say("done"))
			ask := askDirectly(w)
			if command != nil {
				for range 9 {
					millis, megabytes := timeStart(w, command)
					record(0, millis)
					record(1, megabytes)
				}
				ask = askBridgeAt(w, command...)
			}
			record(2, millisOf(func() { ask(false, "")() }))
			for measure, calls := range []int{20, 15} {
				for range calls {
					// What a side does after its answer must not fall into the next call.
					time.Sleep(30 * time.Millisecond)
					record(3+measure, millisOf(func() { ask(measure == 1, "")() }))
				}
			}
			for n := range 3 {
				time.Sleep(30 * time.Millisecond)
				record(7, millisOf(func() { ask(true, fmt.Sprint("other-", n))() }))
			}
			time.Sleep(time.Second)
			hold := newGate()
			w.model.respond(hold.then(say("done")))
			var waits []func()
			beyond := millisOf(func() {
				for range 8 {
					waits = append(waits, ask(true, ""))
				}
				for range 8 {
					receive(b, hold.reached)
				}
			})
			memory := 0
			for pid := range w.processes() {
				memory += procValue(pid, "status", "VmRSS")
			}
			record(5, float64(memory)/(1<<20))
			record(6, beyond+millisOf(func() {
				close(hold.open)
				for _, wait := range waits {
					wait()
				}
			}))
			// Copilot saves its compiled code as it ends, so each side ends as its user would end it.
			w.signal("", os.Interrupt)
			eventually(b, "all has ended", func() bool { return len(w.processes()) == 0 })
		}
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\nmedian\t%s\tbridge/floor\tpeer/bridge\n", strings.Join(names, "\t"))
	for m, measure := range measures {
		cell := func(side, over int) {
			switch {
			case max(side, over) >= len(sides) || samples[side][m] == nil || over >= 0 && samples[over][m] == nil:
				fmt.Fprint(table, "\t-")
			case over < 0:
				fmt.Fprintf(table, "\t%.1f", median(samples[side][m]))
			default:
				fmt.Fprintf(table, "\t%.2f", median(samples[side][m])/median(samples[over][m]))
			}
		}
		fmt.Fprint(table, measure)
		for side := range sides {
			cell(side, -1)
		}
		cell(0, 1)
		cell(2, 0)
		fmt.Fprintln(table)
	}
	table.Flush()
}

// viewMany has the model view a file n times in one turn, ten at a time.
func viewMany(n int) (steps []modelStep) {
	for range n / 10 {
		steps = append(steps, func(r *modelRequest) modelReply {
			return modelReply{calls: slices.Repeat(view("a.txt")(r).calls, 10)}
		})
	}
	return steps
}

// BenchmarkHook is what the guard adds to a tool call: the same turn of 100
// calls, one after the other, through the bridge and with Copilot driven directly.
func BenchmarkHook(b *testing.B) {
	w := benchWorld(b).commit("a.txt", "hello")
	guarded, direct := askBridgeAt(w, w.binary), askDirectly(w)
	turn := func(ask asker) float64 {
		w.model.script(slices.Repeat([]modelStep{view("a.txt")}, 100)...)
		return millisOf(func() { ask(true, "")() }) / 100
	}
	turn(guarded)
	turn(direct)
	var with, without []float64
	for b.Loop() {
		with, without = append(with, turn(guarded)), append(without, turn(direct))
	}
	b.ReportMetric(median(without), "direct-ms/tool")
	b.ReportMetric(median(with)-median(without), "added-ms/tool")
}

func (w *world) manyFiles(folder string, n int) *world {
	for i := range n {
		w.write(fmt.Sprintf("%s/d%d/f%d.txt", folder, i/100, i), fmt.Sprintf("old %d\n", i))
	}
	return w
}

// BenchmarkSandbox is what the sandbox adds to a command after a run's first, and
// what the native Codex program in BRIDGE_BENCH_CODEX adds with its own.
func BenchmarkSandbox(b *testing.B) {
	for _, files := range []int{10, 100_000} {
		b.Run(fmt.Sprint(files, "-files"), func(b *testing.B) {
			w := benchWorld(b).manyFiles("src", files).commit()
			boxed := w.start()
			plain := w.set("COPILOT_ACP_SANDBOX=off").start()
			inTurn := func(c *client) float64 {
				var gaps []float64
				last := time.Now()
				step := after(func() { gaps, last = append(gaps, time.Since(last).Seconds()*1000), time.Now() },
					bash("true"))
				w.model.script(slices.Repeat([]modelStep{step}, 30)...)
				r := c.want("completed", "ask_copilot", object{"prompt": "go", "freshSession": true})
				same(b, r.res.Sandbox, new(c == boxed))
				return median(gaps[2:])
			}
			inShell := func(words ...string) float64 {
				var took []float64
				for range 15 {
					took = append(took,
						millisOf(func() { check(b, w.program(append(words, "bash", "-c", "true")...).Run()) }))
				}
				return median(took)
			}
			var ours, theirs []float64
			for b.Loop() {
				ours = append(ours, inTurn(boxed)-inTurn(plain))
				if codex := os.Getenv("BRIDGE_BENCH_CODEX"); codex != "" {
					state := jsonText(codexMeta(w.ws)[codexSandboxKey])
					theirs = append(theirs, inShell(codex, "sandbox", "--sandbox-state-json", state, "--")-inShell())
				}
			}
			b.ReportMetric(median(ours), "added-ms")
			if theirs != nil {
				b.ReportMetric(median(theirs), "codex-added-ms")
			}
		})
	}
}

// BenchmarkStrategies edits 4 chunks with a model that takes a second for each.
func BenchmarkStrategies(b *testing.B) {
	w := benchWorld(b).manyFiles("src", 4).commit()
	c := w.start()
	c.ask()
	w.model.respond(func(r *modelRequest) modelReply {
		if !r.afterTool() {
			time.Sleep(time.Second)
		}
		return editTargets("")(r)
	})
	took := map[string][]float64{}
	for b.Loop() {
		for _, strategy := range []string{strategyChunked, strategyParallel} {
			var r reply
			took[strategy] = append(took[strategy], millisOf(func() {
				r = c.want("completed", "copilot_bulk_edit",
					with(editOf("src"), object{"strategy": strategy, "chunkSize": 1}), "+new")
			}))
			c.want("completed", "copilot_undo", object{"runId": r.res.RunID})
		}
	}
	b.ReportMetric(median(took[strategyChunked]), "chunked-ms")
	b.ReportMetric(median(took[strategyParallel]), "parallel-ms")
}

// BenchmarkTools times each tool through each interface, on a small input and on
// two larger ones that differ tenfold. A call includes reading all its pages.
func BenchmarkTools(b *testing.B) {
	type job struct {
		name, tool string
		args       object
		steps      func() []modelStep
	}
	one := func(step modelStep) func() []modelStep { return func() []modelStep { return []modelStep{step} } }
	edit := one(replace("a.txt", "old", "new"))
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "\nmedian ms\tstdio\tHTTP\tcommand line\tbridge's own CPU, stdio\tits peak MB")

	run := func(w *world, repeats int, jobs ...job) {
		w.model.respond(func(r *modelRequest) modelReply {
			if strings.Contains(r.prompt(), "larger change") {
				return editTargets("")(r)
			}
			return findingsBlock()(r)
		})
		c, h := w.start(), w.serveHTTP()
		interfaces := []func(string, object) reply{c.call, h.call, func(tool string, args object) reply {
			out, code := w.cli("", "call", tool, jsonText(args), "--json")
			return parseReply(fmt.Appendf(nil, `{"result":{"isError":%t,"structuredContent":%s}}`, code != 0, out))
		}}
		for _, call := range interfaces[:2] {
			call("ask_copilot", object{"prompt": "warm up"})
		}
		for _, j := range jobs {
			fmt.Fprint(table, j.name)
			var undo []float64
			cpu := cpuMillis(c.cmd.Process.Pid)
			for _, call := range interfaces {
				var took []float64
				for range repeats {
					if j.steps != nil {
						w.model.script(j.steps()...)
					}
					var r reply
					took = append(took, millisOf(func() {
						for r = call(j.tool, j.args); r.res.NextCursor != "" || r.res.Status == statusRunning; {
							r = call("copilot_result", object{"runId": r.res.RunID, "cursor": r.res.NextCursor})
						}
					}))
					if r.Error != nil || r.Result.IsError {
						w.t.Fatalf("%s: %.1000s", j.name, r.raw)
					}
					if strings.Contains(j.tool, "edit") && j.args["dryRun"] == nil {
						undo = append(undo, millisOf(func() {
							wantReply(w.t, call("copilot_undo", object{"runId": r.res.RunID}), "completed")
						}))
					}
				}
				fmt.Fprintf(table, "\t%.1f", median(took))
			}
			fmt.Fprintf(table, "\t%.1f\t%d\n", (cpuMillis(c.cmd.Process.Pid)-cpu)/float64(repeats),
				peakMemory(c.cmd.Process.Pid)>>20)
			if undo != nil {
				fmt.Fprintf(table, "  its undo\t%.1f\t%.1f\t%.1f\t\t\n",
					median(undo[:repeats]), median(undo[repeats:2*repeats]), median(undo[2*repeats:]))
			}
		}
		w.signal("--acp", os.Kill)
	}
	fresh := func(args object) object { return with(args, object{"freshSession": true}) }
	ask, test := object{"prompt": "hi"}, with(editOf("a.txt"), object{"testCommand": "make test"})
	repo := func(b *testing.B) *world {
		return benchWorld(b).write("a.txt", "old\n", "Makefile", "test:\n\t@true\n")
	}

	dry, command := with(editOf("a.txt"), object{"dryRun": true}), one(bash("ls"))
	parallel := with(editOf("src/d0/f?.txt"), object{"strategy": strategyParallel, "chunkSize": 3})

	b.Run("small", func(b *testing.B) {
		run(repo(b).commit().write("new.txt", "x\n"), 5,
			job{"ask", "ask_copilot", ask, nil},
			job{"ask, with a command", "ask_copilot", ask, command},
			job{"plan", "copilot_plan", ask, nil},
			job{"review", "copilot_review", nil, nil},
			job{"edit", "copilot_edit", editOf("a.txt"), edit},
			job{"dry run", "copilot_edit", dry, edit},
			job{"edit and test", "copilot_edit_and_test", test, edit},
			job{"session list", "copilot_session", nil, nil},
			job{"health", "copilot_health", nil, nil})
	})
	for _, scale := range []int{1, 10} {
		large := func(name string, n int, measure func(w *world, n int)) {
			b.Run(fmt.Sprint(name, "-", n*scale), func(b *testing.B) {
				fmt.Fprintf(table, "%d %s\t\t\t\t\t\n", n*scale, name)
				measure(repo(b), n*scale)
			})
		}
		large("files", 10_000, func(w *world, n int) {
			run(w.manyFiles("src", n).commit().write("new.txt", "x\n"), 3,
				job{"edit", "copilot_edit", editOf("a.txt"), edit},
				job{"edit and test", "copilot_edit_and_test", test, edit},
				job{"review", "copilot_review", nil, nil})
			run(w, 1, job{"dry run", "copilot_edit", dry, edit},
				job{"parallel_worktrees", "copilot_bulk_edit", parallel, nil})
		})
		large("dependencies", 30_000, func(w *world, n int) {
			run(w.manyFiles("node_modules", n).commit(".gitignore", "node_modules\n"), 3,
				job{"ask, with a command", "ask_copilot", ask, command},
				job{"ask, with a search", "ask_copilot", ask, one(grep("old"))})
		})
		large("written", 1_000, func(w *world, n int) {
			write := bash(fmt.Sprintf("mkdir out; cd out; seq %d | split -l 1 -a 4", n))
			run(w.commit(), 1, job{"edit by a command", "copilot_edit", editOf("out"), one(write)})
		})
		large("runs", 1_000, func(w *world, n int) {
			w.commit().storeRuns(n)
			run(w, 5, job{"edit", "copilot_edit", editOf("a.txt"), edit},
				job{"session list", "copilot_session", nil, nil})
		})
		large("changed", 100, func(w *world, n int) {
			chunked := with(editOf("src"), object{"strategy": strategyChunked})
			run(w.manyFiles("src", n).commit(), 1, job{"bulk edit", "copilot_bulk_edit", chunked, nil})
			for i := range n {
				w.write(fmt.Sprintf("src/d%d/f%d.txt", i/100, i), strings.Repeat("a changed line of 25 bytes\n", 190))
			}
			run(w, 3, job{"review, 5 KB each", "copilot_review", fresh(object{"maxParts": 32}), nil})
		})
		large("calls", 100, func(w *world, n int) {
			run(w, 1, job{"one turn", "ask_copilot", fresh(ask), func() []modelStep { return viewMany(n) }})
		})
		large("megabytes", 2, func(w *world, n int) {
			run(w, 1, job{
				"one answer", "ask_copilot", fresh(ask), one(say(strings.Repeat("twenty bytes of text", 50_000*n))),
			})
		})
	}
}

// storeRuns fills the store with copies of one real run.
func (w *world) storeRuns(n int) {
	c := w.start()
	id := c.ask(create("stored.txt", "x")).res.RunID
	c.stop()
	dir := must(filepath.Glob(w.dir + "/home/.local/state/" + programName + "/*/" + id))[0]
	for range n {
		check(w.t, os.CopyFS(filepath.Join(dir, "..", newRunID(time.Now())), os.DirFS(dir)))
	}
}
