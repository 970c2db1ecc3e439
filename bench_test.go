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

// asker sends a prompt. Its wait ends with the answer.
type asker func(fresh bool) (wait func())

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
	requests := []string{rpcLine(1, "initialize", object{"protocolVersion": "2025-06-18", "capabilities": object{}}) + "\n", rpcLine(2, "tools/list", object{}) + "\n"}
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
	return func(fresh bool) func() {
		_, answer := c.begin("ask_copilot", object{"prompt": "hi", "freshSession": fresh})
		return func() { wantText(w.t, receive(w.t, answer).text, "done") }
	}
}

// askDirectly drives Copilot over ACP with nothing in between. Like a bridge, it
// starts Copilot at the first prompt.
func askDirectly(w *world) asker {
	var c *client
	var persistent string
	return func(fresh bool) func() {
		if c == nil {
			c = w.connect(w.program(resolveShim(w.env["COPILOT_BIN"]), "--acp", "--stdio"))
			c.request("initialize", object{"protocolVersion": 1, "clientCapabilities": object{}})
		}
		done := make(chan reply)
		go func() {
			id := persistent
			if fresh || id == "" {
				_, rest, _ := strings.Cut(c.request("session/new", object{"cwd": w.ws, "mcpServers": []string{}}).raw, `"sessionId":"`)
				id, _, _ = strings.Cut(rest, `"`)
			}
			if !fresh {
				persistent = id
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
func BenchmarkCompare(b *testing.B) {
	const rounds = 7
	names, sides := []string{"bridge", "floor"}, [][]string{{must(plainBinary())}, nil}
	if peer := strings.Fields(os.Getenv("BRIDGE_BENCH_PEER")); len(peer) > 0 {
		names, sides = append(names, "peer"), append(sides, peer)
	}
	measures := []string{"start to tools/list, ms", "idle memory, MB", "first call, ms", "later call, ms", "fresh call, ms", "8 at once: all memory, MB", "8 at once: time beyond the model, ms"}
	samples := make([][7][]float64, len(sides))
	for range rounds {
		for i, command := range sides {
			record := func(measure int, value float64) { samples[i][measure] = append(samples[i][measure], value) }
			w := benchWorld(b).commit("README.md", "hello")
			ask := askDirectly(w)
			if command != nil {
				for range 9 {
					millis, megabytes := timeStart(w, command)
					record(0, millis)
					record(1, megabytes)
				}
				ask = askBridgeAt(w, command...)
			}
			record(2, millisOf(func() { ask(false)() }))
			for measure, calls := range []int{20, 15} {
				for range calls {
					time.Sleep(30 * time.Millisecond) // what a side does after its answer must not fall into the next call
					record(3+measure, millisOf(func() { ask(measure == 1)() }))
				}
			}
			time.Sleep(time.Second)
			hold := newGate()
			w.model.respond(hold.then(say("done")))
			var waits []func()
			beyond := millisOf(func() {
				for range 8 {
					waits = append(waits, ask(true))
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
			w.signal("", os.Kill)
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
		return millisOf(func() { ask(true)() }) / 100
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
				r = c.want("completed", "copilot_bulk_edit", with(editOf("src"), object{"strategy": strategy, "chunkSize": 1}), "+new")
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
			for i, call := range interfaces {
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
						b.Fatalf("%s: %.1000s", j.name, r.raw)
					}
					if strings.Contains(j.tool, "edit") && i < 2 {
						undo = append(undo, millisOf(func() { wantReply(b, call("copilot_undo", object{"runId": r.res.RunID}), "completed") }))
					} else if strings.Contains(j.tool, "edit") {
						w.git("checkout", "-q", ".")
					}
				}
				fmt.Fprintf(table, "\t%.1f", median(took))
			}
			fmt.Fprintf(table, "\t%.1f\t%d\n", (cpuMillis(c.cmd.Process.Pid)-cpu)/float64(repeats), peakMemory(c.cmd.Process.Pid)>>20)
			if undo != nil {
				fmt.Fprintf(table, "  its undo\t%.1f\t%.1f\t-\t\t\n", median(undo[:repeats]), median(undo[repeats:]))
			}
		}
		w.signal("--acp", os.Kill)
	}
	fresh := func(args object) object { return with(args, object{"freshSession": true}) }
	ask, test := object{"prompt": "hi"}, with(editOf("a.txt"), object{"testCommand": "make test"})
	repo := func() *world { return benchWorld(b).write("a.txt", "old\n", "Makefile", "test:\n\t@true\n") }

	run(repo().commit().write("new.txt", "x\n"), 5, job{"ask", "ask_copilot", ask, nil}, job{"plan", "copilot_plan", ask, nil}, job{"review", "copilot_review", nil, nil},
		job{"edit", "copilot_edit", editOf("a.txt"), edit}, job{"edit and test", "copilot_edit_and_test", test, edit}, job{"bulk edit", "copilot_bulk_edit", editOf("a.txt"), nil},
		job{"session list", "copilot_session", nil, nil}, job{"status", "copilot_session_status", nil, nil}, job{"reset", "copilot_reset_session", nil, nil},
		job{"health", "copilot_health", nil, nil}, job{"version", "copilot_version", nil, nil})
	for _, scale := range []int{1, 10} {
		label := func(format string, n int) string { return fmt.Sprintf(format, n*scale) }
		w := repo().manyFiles("src", 10_000*scale).commit().write("new.txt", "x\n")
		fmt.Fprintf(table, "%s\t%.1f\t\t\t\t\n", label("git status itself, %d files", 10_000), min(millisOf(func() { w.git("status") }), millisOf(func() { w.git("status") })))
		run(w, 3, job{label("edit, %d files", 10_000), "copilot_edit", editOf("a.txt"), edit}, job{label("edit and test, %d files", 10_000), "copilot_edit_and_test", test, edit},
			job{label("review, %d files", 10_000), "copilot_review", nil, nil})
		run(w, 1, job{label("parallel_worktrees, %d files", 10_000), "copilot_bulk_edit", with(editOf("src/d0/f?.txt"), object{"strategy": strategyParallel, "chunkSize": 3}), nil})

		w = repo().manyFiles("src", 100*scale).commit()
		run(w, 1, job{label("bulk edit of %d files", 100), "copilot_bulk_edit", with(editOf("src"), object{"strategy": strategyChunked}), nil},
			job{label("turn of %d tool calls", 100), "ask_copilot", fresh(ask), func() []modelStep { return viewMany(100 * scale) }})
		for i := range 100 * scale {
			w.write(fmt.Sprintf("src/d%d/f%d.txt", i/100, i), strings.Repeat("a changed line of 25 bytes\n", 200))
		}
		run(w, 3, job{label("review of a %d KB diff", 500), "copilot_review", fresh(nil), nil})
		run(w, 1, job{label("answer of %d MB", 2), "ask_copilot", fresh(ask), one(say(strings.Repeat("twenty bytes of text", 100_000*scale)))})
	}
}
