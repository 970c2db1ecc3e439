// The scripted model. The real CLI posts to it and really runs the tools that
// it asks for, so a leak is a string found in what it was sent.

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

type model struct {
	url string

	mu       sync.Mutex
	steps    []modelStep
	unbegun  bool      // no prompt has begun the steps yet
	always   modelStep // once the steps have run out
	requests []*modelRequest
	forget   bool // keep no requests, in a long run
	count    int
}

type modelRequest struct {
	Model    string
	Effort   string `json:"reasoning_effort"`
	Messages []struct {
		Role    string
		Content json.RawMessage
	}

	raw  string
	gone <-chan struct{} // Copilot has hung up
}

func (r *modelRequest) text(i int) (text string) {
	if json.Unmarshal(r.Messages[i].Content, &text) != nil {
		return string(r.Messages[i].Content)
	}
	return text
}

func (r *modelRequest) last() string { return r.text(len(r.Messages) - 1) }

func (r *modelRequest) afterTool() bool { return r.Messages[len(r.Messages)-1].Role == "tool" }

// prompt is the newest of the user's messages.
func (r *modelRequest) prompt() string {
	for i, m := range slices.Backward(r.Messages) {
		if m.Role == "user" {
			return r.text(i)
		}
	}
	return ""
}

// targets are the names that the prompt lists.
func (r *modelRequest) targets() (names []string) {
	_, list, _ := strings.Cut(r.prompt(), "Targets:\n")
	list, _, _ = strings.Cut(list, "\n\n")
	for line := range strings.SplitSeq(list, "\n") {
		names = append(names, strings.TrimPrefix(line, "- "))
	}
	return names
}

type modelReply struct {
	text   string
	calls  []modelCall
	status int
	finish string // in place of the usual reason; "broken" ends the stream without one
}

type modelCall struct {
	tool string
	args object
}

type modelStep func(*modelRequest) modelReply

func say(text string) modelStep {
	return func(*modelRequest) modelReply { return modelReply{text: text} }
}

func use(tool string, args object) modelStep {
	return func(*modelRequest) modelReply { return modelReply{calls: []modelCall{{tool, args}}} }
}

func view(path string) modelStep { return use("view", object{"path": path}) }

func create(path, text string) modelStep {
	return use("create", object{"path": path, "file_text": text})
}

func replace(path, old, new string) modelStep {
	return use("edit", object{"path": path, "old_str": old, "new_str": new})
}

func patch(body string) modelStep {
	return use("apply_patch", object{"input": "*** Begin Patch\n" + body + "*** End Patch\n"})
}

func bash(command string) modelStep {
	return use("bash", object{"command": command, "description": "run"})
}

func subagent(mode string) modelStep {
	return use("task", object{
		"agent_type":  "general-purpose",
		"prompt":      "help",
		"description": "help",
		"name":        "helper",
		"mode":        mode,
	})
}

func refuse(status int) modelStep {
	return func(*modelRequest) modelReply { return modelReply{status: status} }
}

// ending says text, and ends the model's call for that reason.
func ending(reason, text string) modelStep {
	return func(*modelRequest) modelReply { return modelReply{text: text, finish: reason} }
}

// saying adds words to a step that uses a tool.
func saying(text string, step modelStep) modelStep {
	return func(r *modelRequest) modelReply {
		reply := step(r)
		reply.text = text
		return reply
	}
}

// together makes the calls of several steps in one batch.
func together(steps ...modelStep) modelStep {
	return func(r *modelRequest) (reply modelReply) {
		for _, step := range steps {
			reply.calls = append(reply.calls, step(r).calls...)
		}
		return reply
	}
}

// gate holds the model at a step until the test opens it.
type gate struct{ reached, open chan struct{} }

func newGate() gate { return gate{make(chan struct{}, 1000), make(chan struct{})} }

func (g gate) then(step modelStep) modelStep {
	return func(r *modelRequest) modelReply {
		g.reached <- struct{}{}
		select {
		case <-g.open:
		case <-r.gone:
		}
		return step(r)
	}
}

func newModel(t testing.TB) *model {
	m := &model{always: say("done")}
	server := httptest.NewServer(m)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	m.url = server.URL + "/v1"
	return m
}

func (m *model) script(steps ...modelStep) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.steps, m.unbegun = steps, len(steps) > 0
}

func (m *model) respond(step modelStep) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.steps, m.unbegun, m.always = nil, false, step
}

func (m *model) seen() []*modelRequest {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

func (m *model) latest() *modelRequest {
	seen := m.seen()
	return seen[len(seen)-1]
}

func (m *model) wasSent(text string) bool {
	return slices.ContainsFunc(m.seen(), func(r *modelRequest) bool { return strings.Contains(r.raw, text) })
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	request := &modelRequest{raw: string(body), gone: r.Context().Done()}
	if json.Unmarshal(body, request) != nil || len(request.Messages) == 0 {
		http.NotFound(w, r)
		return
	}
	m.mu.Lock()
	// The last request of a turn that was stopped can arrive after the next turn's script.
	if m.unbegun && request.afterTool() {
		m.mu.Unlock()
		http.Error(w, "that turn is over", http.StatusBadRequest)
		return
	}
	m.unbegun = false
	m.count++
	step, number := m.always, m.count
	if len(m.steps) > 0 {
		step, m.steps = m.steps[0], m.steps[1:]
	}
	if !m.forget {
		m.requests = append(m.requests, request)
	}
	m.mu.Unlock()

	reply := step(request)
	if reply.status != 0 {
		http.Error(w, `{"error":{"message":"scripted refusal"}}`, reply.status)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(chunk object) {
		chunk["id"], chunk["object"], chunk["model"] = "scripted", "chat.completion.chunk", request.Model
		fmt.Fprintf(w, "data: %s\n\n", jsonText(chunk))
	}
	delta := func(d object) { send(object{"choices": []object{{"index": 0, "delta": d}}}) }
	delta(object{"role": "assistant"})
	for part := range slices.Chunk([]rune(reply.text), 1<<16) {
		delta(object{"content": string(part)})
	}
	finish := "stop"
	for i, call := range reply.calls {
		finish = "tool_calls"
		delta(object{"tool_calls": []object{{"index": i, "id": fmt.Sprintf("call_%d_%d", number, i), "type": "function",
			"function": object{"name": call.tool, "arguments": jsonText(call.args)}}}})
	}
	if reply.finish == "broken" {
		return
	}
	last := object{"choices": []object{{"index": 0, "delta": object{}, "finish_reason": cmp.Or(reply.finish, finish)}},
		"usage": object{"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}}
	if r.TLS != nil { // only the service sends a bill
		last["copilot_usage"] = object{"total_nano_aiu": 100_000_000, "token_details": []object{}}
	}
	send(last)
	io.WriteString(w, "data: [DONE]\n\n")
}
