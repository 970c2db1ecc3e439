// One turn's updates, sorted into the answer and everything else.
//
// Provider failures, notices and subagents' words all arrive as plain message
// chunks. A raw event just before each chunk says which it is.

package main

import (
	"cmp"
	"encoding/json"
	"math"
	"strings"
	"time"
)

const (
	maxAnswer  = 128 << 20
	maxNotices = 50
)

var acpEvents = []string{
	"assistant.message_delta", "assistant.usage", "session.error", "session.info", "session.warning",
	"subagent.started", "permission.requested", "assistant.turn_start", "model.call_failure",
}

// acpWatcher follows a turn. Only permit may wait: the others run on the reader.
type acpWatcher interface {
	toolStarted(acpToolCall)
	toolEnded(acpToolCall)
	// permit returns the id of the option to choose, or "" for none. announced
	// is the tool call as it was first reported.
	permit(request acpPermission, announced acpToolCall) string
	abort(cause error)
	report(progress string)
}

type acpToolCall struct {
	ID     string          `json:"toolCallId"`
	Title  string          `json:"title"`
	Kind   string          `json:"kind"`
	Status string          `json:"status"`
	Input  json.RawMessage `json:"rawInput"`
	Output struct {
		Message string `json:"message"`
	} `json:"rawOutput"` // of a tool that failed
	Locations []struct {
		Path string `json:"path"`
	} `json:"locations"`
}

type acpUpdate struct {
	Type string `json:"sessionUpdate"`
	acpToolCall
	Content struct {
		Text string `json:"text"`
	} `json:"content"` // a list in tool updates, which we skip
	Entries []planEntry `json:"entries"`
}

type acpEvent struct {
	Type    string       `json:"type"`
	AgentID string       `json:"agentId"`
	Data    acpEventData `json:"data"`
}

type acpEventData struct {
	MessageID        string  `json:"messageId"`
	InfoType         string  `json:"infoType"`
	ErrorType        string  `json:"errorType"`
	Message          string  `json:"message"`
	StatusCode       int     `json:"statusCode"`
	Model            string  `json:"model"`
	InputTokens      float64 `json:"inputTokens"`
	OutputTokens     float64 `json:"outputTokens"`
	CacheReadTokens  float64 `json:"cacheReadTokens"`
	CacheWriteTokens float64 `json:"cacheWriteTokens"`
	Cost             float64 `json:"cost"`
	FinishReason     string  `json:"finishReason"`
	Interaction      string  `json:"interactionType"`
	Bill             struct {
		NanoCredits float64 `json:"totalNanoAiu"`
	} `json:"copilotUsage"`
	Request struct {
		ID      string `json:"toolCallId"`
		Managed bool   `json:"managedApprovalRequired"`
	} `json:"permissionRequest"`
}

// isConversation is false for a model call on the side, as to shorten the history.
func (d acpEventData) isConversation() bool {
	return d.Interaction == "" || d.Interaction == "conversation-agent" || d.Interaction == "conversation-user"
}

type acpPermission struct {
	ToolCall acpToolCall `json:"toolCall"`
	Options  []struct {
		ID   string `json:"optionId"`
		Kind string `json:"kind"`
	} `json:"options"`

	// From the raw event before it.
	managed     bool // the organisation wants a person's answer
	unexplained bool // the event was too large to say
}

type planEntry struct {
	Content string `json:"content"`
	Status  string `json:"status,omitempty"`
}

type toolCall struct {
	Title  string `json:"title"`
	Kind   string `json:"kind,omitempty"`
	Status string `json:"status,omitempty"`
}

// usage is summed from single model calls, because the figure in a prompt's
// result is the whole session's.
type usage struct {
	InputTokens       int     `json:"inputTokens"`
	OutputTokens      int     `json:"outputTokens"`
	TotalTokens       int     `json:"totalTokens"`
	CachedReadTokens  int     `json:"cachedReadTokens"`
	CachedWriteTokens int     `json:"cachedWriteTokens"`
	ModelCalls        int     `json:"modelCalls"`
	Cost              float64 `json:"cost"` // the sum of the models' multipliers
	AICredits         float64 `json:"aiCredits,omitempty"`
}

func (u *usage) add(v usage) {
	u.InputTokens += v.InputTokens
	u.OutputTokens += v.OutputTokens
	u.TotalTokens = u.InputTokens + u.OutputTokens
	u.CachedReadTokens += v.CachedReadTokens
	u.CachedWriteTokens += v.CachedWriteTokens
	u.ModelCalls += v.ModelCalls
	u.Cost += v.Cost
	u.AICredits = math.Round((u.AICredits+v.AICredits)*1e9) / 1e9 // the bill is in billionths
}

// acpTurn is what one prompt brings. Its agent's lock guards it until the prompt
// returns, and then it is the caller's.
type acpTurn struct {
	stopReason, model string
	failure           *failure // the provider's
	notices           []string
	toolCalls         []toolCall
	plan              []planEntry
	usage             usage

	watcher acpWatcher // nil if no model is called
	said    acpAnswer
	silence acpSilence
	next    acpEvent // explains the chunk that follows
	running map[string]runningCall
	managed map[string]bool // by tool call, once an event has said
}

type runningCall struct {
	acpToolCall
	index int // in toolCalls
}

func newTurn(watcher acpWatcher) *acpTurn {
	return &acpTurn{watcher: watcher, silence: acpSilence{since: time.Now()},
		running: map[string]runningCall{}, managed: map[string]bool{}}
}

func (t *acpTurn) answer() string { return string(t.said.text) }

func (t *acpTurn) report(progress string) {
	if progress != "" && t.watcher != nil {
		t.watcher.report(progress)
	}
}

func (t *acpTurn) event(e acpEvent) {
	t.report(t.silence.hear(e))
	if e.AgentID == "" {
		t.said.follow(e)
	}
	switch d := e.Data; e.Type {
	case "subagent.started", "assistant.turn_start", "model.call_failure":
	case "permission.requested":
		t.managed[d.Request.ID] = t.managed[d.Request.ID] || d.Request.Managed
	case "assistant.usage":
		t.usage.add(usage{
			InputTokens:       int(d.InputTokens),
			OutputTokens:      int(d.OutputTokens),
			CachedReadTokens:  int(d.CacheReadTokens),
			CachedWriteTokens: int(d.CacheWriteTokens),
			ModelCalls:        1,
			Cost:              d.Cost,
			AICredits:         d.Bill.NanoCredits / 1e9,
		})
		if e.AgentID == "" && d.isConversation() {
			t.model = cmp.Or(d.Model, t.model)
		}
	default:
		t.next = e
		if e.Type == "session.error" && e.AgentID == "" {
			t.failure = providerFailure(d, "")
		}
	}
}

func (t *acpTurn) update(u acpUpdate) {
	t.report(t.silence.hear(acpEvent{}))
	switch u.Type {
	case "agent_message_chunk":
		t.chunk(u.Content.Text)
	case "plan":
		t.plan = u.Entries
		for i := range t.plan {
			t.plan[i].Content = clip(t.plan[i].Content, 500)
		}
	case "tool_call":
		if t.watcher == nil {
			return
		}
		t.running[u.ID] = runningCall{u.acpToolCall, len(t.toolCalls)}
		t.toolCalls = append(t.toolCalls, toolCall{Title: clip(u.Title, 200), Kind: u.Kind})
		t.watcher.toolStarted(u.acpToolCall)
		fallthrough
	case "tool_call_update":
		call, ok := t.running[u.ID]
		if !ok || u.Status == "" {
			return
		}
		t.toolCalls[call.index].Status = u.Status
		if u.Status == "completed" || u.Status == "failed" {
			delete(t.running, u.ID)
			call.Status, call.Output = u.Status, u.Output
			t.watcher.toolEnded(call.acpToolCall)
		}
	}
}

func (t *acpTurn) chunk(text string) {
	e := t.next
	t.next = acpEvent{}
	switch {
	case e.Type == "session.error" && e.AgentID == "":
		t.failure = providerFailure(e.Data, text)
	case strings.HasPrefix(e.Type, "session."):
		// changedFiles says better which files were created.
		if e.Data.InfoType != "file_created" && len(t.notices) < maxNotices {
			t.notices = append(t.notices, clip(text, 500))
		}
	case e.AgentID != "":
	case len(t.said.text)+len(text) > maxAnswer:
		if t.watcher != nil {
			t.watcher.abort(fail(codeOutputLimit, "Ask for less, or have Copilot write it to a file.",
				"The answer passed %d MB.", maxAnswer>>20))
		}
	default:
		t.said.add(e.Data.MessageID, text)
	}
}

// permission answers a request. Outside a turn, t is nil and nothing is approved.
func (t *acpTurn) permission(request acpPermission) rpcWork {
	refusal := object{"outcome": object{"outcome": "cancelled"}}
	if t == nil || t.watcher == nil {
		return rpcReady(refusal)
	}
	announced := t.running[request.ToolCall.ID].acpToolCall
	managed, explained := t.managed[request.ToolCall.ID]
	request.managed, request.unexplained = managed, !explained
	return func() (any, error) {
		if id := t.watcher.permit(request, announced); id != "" {
			return object{"outcome": object{"outcome": "selected", "optionId": id}}, nil
		}
		return refusal, nil
	}
}
