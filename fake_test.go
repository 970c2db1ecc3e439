// Transcripts, and the stand-ins that play them: this test binary under another
// name. The fake agent is for what the real CLI will not do on demand.
//
// In testdata/agent, a line that starts with one of these words is the test's:
//
//	env NAME=value          a setting
//	call CODE TOOL JSON     a call, and the status or error code that it must have
//	want TEXT               in the last result; !TEXT must not be
//	heard TEXT              in what the agent was sent, once it has been
//
// "on METHOD" opens the agent's reaction to one such request. Reactions are used
// up in order, across processes; without one the agent just succeeds. The
// indented lines below it are sent, with $ID, $SID and $WS filled in, except:
//
//	say TEXT, end           a message chunk; the turn's normal end
//	greet                   the usual answer to initialize
//	await TEXT              read until a line holds TEXT
//	big N                   a chunk of N bytes
//	raw "GO STRING"         those bytes
//	exit N, freeze, spawn   exit; stop reading for good; leave a grandchild on the pipe

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

var roles = map[string]func(){"fake-copilot": fakeAgent, "fake-mcp": fakeMCPServer}

// role returns a path at which this test binary plays the named role.
func (w *world) role(name string) string {
	path := filepath.Join(w.dir, name)
	if !exists(path) {
		check(w.t, os.Symlink(must(os.Executable()), path))
	}
	return path
}

// withFake has the fake agent play script.
func (w *world) withFake(script string) *world {
	return w.write(w.dir+"/fake/script", script).set("COPILOT_BIN="+w.role("fake-copilot"), "FAKE_DIR="+w.dir+"/fake")
}

func TestAgentTranscripts(t *testing.T) {
	for _, file := range must(filepath.Glob("testdata/agent/*.txt")) {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			t.Parallel()
			script := string(must(os.ReadFile(file)))
			w := newWorld(t).withFake(script).write("a.txt", "one\n", ".env", marker)
			var c *client
			var last reply
			for line := range strings.Lines(script) {
				switch word, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " "); word {
				case "env":
					w.set(rest)
				case "call":
					if c == nil {
						c = w.start()
					}
					parts := strings.SplitN(rest, " ", 3)
					var args object
					check(t, json.Unmarshal([]byte(parts[2]), &args))
					last = c.want(parts[0], parts[1], args)
				case "want":
					wantText(t, last.text, rest)
				case "heard":
					eventually(t, "the agent hears "+rest, func() bool {
						return strings.Contains(w.read(w.dir+"/fake/heard"), rest)
					})
				case "#", "on", "":
				default:
					t.Fatalf("%s: unknown line %q", file, line)
				}
			}
			c.stop()
			if left := w.processes(); len(left) > 0 {
				t.Errorf("left running: %v", left)
			}
			if used, all := len(must(filepath.Glob(w.dir+"/fake/used-*"))), strings.Count(script,
				"\non "); used != all {
				t.Errorf("%d of %d reactions were used", used, all)
			}
		})
	}
}

func fakeAgent() {
	dir := os.Getenv("FAKE_DIR")
	heard := must(os.OpenFile(dir+"/heard", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600))
	fmt.Fprintln(heard, jsonText(os.Args[1:]))
	var plugin struct{ Name string }
	json.Unmarshal(must(os.ReadFile(os.Args[slices.Index(os.Args, "--plugin-dir")+1]+"/plugin.json")), &plugin)
	reactions := strings.Split("\n"+string(must(os.ReadFile(dir+"/script"))), "\non ")[1:]
	in := bufio.NewReader(os.Stdin)
	next := func() string {
		line, err := in.ReadString('\n')
		if err != nil {
			os.Exit(0)
		}
		heard.WriteString(line)
		return line
	}
	for sessions := 0; ; {
		line := next()
		var m struct {
			ID     json.RawMessage
			Method string
			Params struct{ SessionID string }
		}
		json.Unmarshal([]byte(line), &m)
		if m.ID == nil || m.Method == "" {
			continue
		}
		if strings.Contains(line, `"text":"/env"`) {
			m.Method = "/env"
		} else if strings.Contains(line, `"text":"/sandbox policy"`) {
			m.Method = "/sandbox"
		} else if m.Method == "session/new" {
			sessions++
			m.Params.SessionID = fmt.Sprintf("s-%d-%d", os.Getpid(), sessions)
		}
		steps := map[string]string{
			"initialize": "greet",
			"/env": "say **Custom Instructions**\\n**Hooks**\\n- preToolUse: 1 hook (sources: `" +
				plugin.Name + "`)\nend",
			"/sandbox":       "say Command sandboxing is disabled.\nend",
			"session/prompt": "say fine\nend",
		}[m.Method]
		if steps == "" {
			steps = `{"jsonrpc":"2.0","id":$ID,"result":{"sessionId":"$SID"}}`
		}
		for i, reaction := range reactions {
			if method, body, _ := strings.Cut(reaction, "\n"); method == m.Method &&
				os.Mkdir(fmt.Sprint(dir, "/used-", i), 0o700) == nil {
				steps = ""
				for line := range strings.Lines(body) {
					if strings.HasPrefix(line, "  ") {
						steps += line
					}
				}
				break
			}
		}
		fill := strings.NewReplacer("$ID", string(m.ID), "$SID", m.Params.SessionID, "$WS", must(os.Getwd()))
		for step := range strings.Lines(steps) {
			fakeStep(strings.TrimSpace(step), fill, next)
		}
	}
}

func fakeStep(step string, fill *strings.Replacer, next func() string) {
	word, rest, _ := strings.Cut(step, " ")
	switch number, _ := strconv.Atoi(rest); word {
	case "big":
		rest = strings.Repeat("x", number)
		fallthrough
	case "say":
		step = `{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"$SID",` +
			`"update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"` + rest + `"}}}}`
	case "greet":
		step = `{"jsonrpc":"2.0","id":$ID,"result":{"protocolVersion":1,` +
			`"agentInfo":{"name":"Fake","version":"1.0.102"},` +
			`"agentCapabilities":{"loadSession":true,"sessionCapabilities":{"close":{},"list":{}}}}}`
	case "end":
		step = `{"jsonrpc":"2.0","id":$ID,"result":{"stopReason":"end_turn"}}`
	case "await":
		for !strings.Contains(next(), rest) {
		}
		return
	case "raw":
		fmt.Print(fill.Replace(must(strconv.Unquote(rest))))
		return
	case "exit":
		os.Exit(number)
	case "freeze":
		signal.Ignore(syscall.SIGTERM)
		time.Sleep(time.Hour)
	case "spawn":
		cmd := exec.Command("setsid", "sleep", "3600")
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		cmd.Start()
		return
	}
	fmt.Println(fill.Replace(step))
}

// fakeMCPServer offers the tools hello and execute_sql, which return GREETING.
func fakeMCPServer() {
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		var m struct {
			ID     json.RawMessage
			Method string
		}
		json.Unmarshal(in.Bytes(), &m)
		if m.ID == nil {
			continue
		}
		reply := object{"jsonrpc": "2.0", "id": m.ID}
		switch m.Method {
		case "initialize":
			reply["result"] = object{
				"protocolVersion": "2025-06-18",
				"capabilities":    object{"tools": object{}},
				"serverInfo":      object{"name": "fake", "version": "1"},
			}
		case "tools/list":
			reply["result"] = object{"tools": []object{{"name": "hello", "inputSchema": object{"type": "object"}},
				{"name": "execute_sql", "inputSchema": object{"type": "object"}}}}
		case "tools/call":
			reply["result"] = object{"content": []object{{"type": "text", "text": "hello " + os.Getenv("GREETING")}}}
		default:
			reply["error"] = object{"code": codeNoMethod, "message": "no"}
		}
		fmt.Println(jsonText(reply))
	}
}
