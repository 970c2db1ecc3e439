// A run's result: one value, cut into pages and rendered as text.

package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	statusRunning   = "running"
	statusCompleted = "completed"
	statusFailed    = "failed"
	statusCancelled = "cancelled"
	statusTimedOut  = "timed_out"

	// Codex cuts a result at about 40,000 bytes of JSON, and Claude Code an error
	// at about 10,000 characters. So pages are measured as JSON.
	pageSize      = 32_000
	errorPageSize = 9_000

	maxDenials   = 200
	maxToolCalls = 10
)

type result struct {
	Status    string   `json:"status"`
	Error     *failure `json:"error,omitempty"`
	RunID     string   `json:"runId,omitempty"`
	SessionID string   `json:"sessionId,omitempty"`
	Session   string   `json:"session,omitempty"`
	Activity  string   `json:"activity,omitempty"`
	Answer    string   `json:"answer,omitempty"`

	Verdict      string        `json:"verdict,omitempty"`
	Reviewed     *reviewed     `json:"reviewed,omitempty"`
	Findings     []finding     `json:"findings,omitempty"`
	Omitted      []omission    `json:"omitted,omitempty"`
	Skipped      []omission    `json:"skipped,omitempty"`
	ChangedFiles []changedFile `json:"changedFiles,omitempty"`
	OtherChanges []changedFile `json:"otherChanges,omitempty"`
	Denials      []denial      `json:"denials,omitempty"`
	Test         *testResult   `json:"test,omitempty"`
	Sandbox      *bool         `json:"sandbox,omitempty"`
	Chunks       []chunk       `json:"chunks,omitempty"`
	Remaining    []string      `json:"remaining,omitempty"`

	Notices         []string    `json:"notices,omitempty"`
	StopReason      string      `json:"stopReason,omitempty"`
	ToolCalls       []toolCall  `json:"toolCalls,omitempty"`
	Plan            []planEntry `json:"plan,omitempty"`
	Usage           usage       `json:"usage,omitzero"`
	ConfiguredModel string      `json:"configuredModel,omitempty"`
	EffectiveModel  string      `json:"effectiveModel,omitempty"`
	ModelSource     string      `json:"modelSource,omitempty"`

	NextCursor string `json:"nextCursor,omitempty"`
	Next       string `json:"next,omitempty"`
	Diff       string `json:"diff,omitempty"`
}

type reviewed struct {
	Target string `json:"target"`
	Base   string `json:"base,omitempty"`
	Head   string `json:"head,omitempty"`
	Files  int    `json:"files"`
	Parts  int    `json:"parts"`
	// Complete is needed because any finding makes the verdict changes_requested, even if files were not seen.
	Complete bool `json:"complete"`
}

type finding struct {
	Severity string   `json:"severity"`
	Path     string   `json:"path,omitempty"`
	Line     int      `json:"line,omitempty"`
	Title    string   `json:"title"`
	Detail   string   `json:"detail,omitempty"`
	Located  bool     `json:"located"`
	FoundBy  []string `json:"foundBy,omitempty"`
}

type omission struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

type changedFile struct {
	Path   string `json:"path"`
	Change string `json:"change"`
}

type chunk struct {
	Files     []string `json:"files"`
	Status    string   `json:"status"`
	Untouched []string `json:"untouched,omitempty"`
}

type testResult struct {
	Command  string `json:"command"`
	ExitCode int    `json:"exitCode"`
	Passed   bool   `json:"passed"`
	TimedOut bool   `json:"timedOut,omitempty"`
	Attempts int    `json:"attempts"`
	Output   string `json:"output,omitempty"`
}

func (r *result) notice(format string, args ...any) {
	if notice := clip(fmt.Sprintf(format, args...), 1000); !slices.Contains(r.Notices, notice) {
		r.Notices = append(r.Notices, notice)
	}
}

func (r *result) addDenials(denials ...denial) {
	for _, d := range denials {
		if len(r.Denials) < maxDenials && !slices.Contains(r.Denials, d) {
			r.Denials = append(r.Denials, d)
		}
	}
}

// shortenToolCalls keeps those that did not complete, then the last, and counts all.
func (r *result) shortenToolCalls() {
	if len(r.ToolCalls) <= maxToolCalls {
		return
	}
	kinds, room := map[string]int{}, maxToolCalls
	for _, call := range r.ToolCalls {
		kinds[cmp.Or(call.Kind, "other")]++
		if call.Status != statusCompleted {
			room--
		}
	}
	var kept []toolCall
	for _, call := range slices.Backward(r.ToolCalls) {
		if call.Status == statusCompleted {
			room--
		}
		if len(kept) < maxToolCalls && (call.Status != statusCompleted || room >= 0) {
			kept = append(kept, call)
		}
	}
	slices.Reverse(kept)
	r.notice("toolCalls lists %d of %d: failed ones, then the last. By kind: %s.",
		len(kept), len(r.ToolCalls), jsonText(kinds))
	r.ToolCalls = kept
}

// text is complete by itself, since some clients show their model nothing else.
// The error comes first, since some show no other sign of failure.
func (r result) text() string {
	var out strings.Builder
	if r.Error != nil {
		fmt.Fprintf(&out, "Error: %s\n\n", r.Error)
	}
	if r.Answer != "" {
		out.WriteString(r.Answer + "\n\n")
	}
	return out.String() + r.fields()
}

// fields is all of the text that follows the answer.
func (r result) fields() string {
	var out strings.Builder
	out.WriteString("---\n")
	rest, testOutput := r, ""
	rest.Answer, rest.Diff = "", ""
	if r.Test != nil {
		rest.Test = new(*r.Test)
		testOutput, rest.Test.Output = r.Test.Output, ""
	}
	fields := json.NewDecoder(bytes.NewReader(jsonLine(rest)))
	for fields.Token(); fields.More(); {
		key, _ := fields.Token()
		var value json.RawMessage
		fields.Decode(&value)
		var plain string
		if key == "error" {
			plain = string(r.Error.Code)
		} else if json.Unmarshal(value, &plain) != nil || strings.ContainsFunc(plain, unicode.IsControl) {
			plain = string(value)
		}
		fmt.Fprintf(&out, "%s: %s\n", key, plain)
	}
	if testOutput != "" {
		out.WriteString("testOutput:\n" + indented(testOutput, "  "))
	}
	if r.Diff != "" {
		out.WriteString("diff:\n" + r.Diff)
	}
	return out.String()
}

func indented(text, indent string) string {
	if text == "" {
		return ""
	}
	return indent + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n"+indent) + "\n"
}

// pages cuts the result so that its texts and lists join to the whole again.
// The single values are on every page.
func (r result) pages() []result {
	head := result{Status: r.Status, Error: r.Error, RunID: r.RunID, SessionID: r.SessionID, Session: r.Session,
		Verdict: r.Verdict, Reviewed: r.Reviewed, Sandbox: r.Sandbox, StopReason: r.StopReason, Usage: r.Usage,
		ConfiguredModel: r.ConfiguredModel, EffectiveModel: r.EffectiveModel, ModelSource: r.ModelSource}
	var testOutput string
	if r.Test != nil {
		head.Test = new(*r.Test)
		testOutput, head.Test.Output = r.Test.Output, ""
	}
	size := pageSize
	if r.Error != nil {
		size = errorPageSize
	}
	const labels = 600 // the keys, and the pointer to the next page
	size = max(size-jsonSize(jsonText(head))-labels, 1000)
	var pages []result
	for more := true; more; {
		page, p := head, pager{room: size / 2}
		lists := func() {
			takeItems(&p, &page.Notices, &r.Notices)
			takeItems(&p, &page.Denials, &r.Denials)
			takeItems(&p, &page.Findings, &r.Findings)
			takeItems(&p, &page.ChangedFiles, &r.ChangedFiles)
			takeItems(&p, &page.OtherChanges, &r.OtherChanges)
			takeItems(&p, &page.Omitted, &r.Omitted)
			takeItems(&p, &page.Skipped, &r.Skipped)
			takeItems(&p, &page.Remaining, &r.Remaining)
			takeItems(&p, &page.Chunks, &r.Chunks)
		}
		lists() // first with half the room, so that a long answer does not bury them
		p.room, p.more = p.room+size/2, false
		if r.Test != nil {
			page.Test = new(*head.Test)
			page.Test.Output = p.takeText(&testOutput, len("  "))
		}
		page.Answer, page.Diff = p.takeText(&r.Answer, 0), p.takeText(&r.Diff, 0)
		lists()
		takeItems(&p, &page.Plan, &r.Plan)
		takeItems(&p, &page.ToolCalls, &r.ToolCalls)
		more = p.more
		if more {
			page.NextCursor = strconv.Itoa(len(pages) + 2)
			page.Next = fmt.Sprintf("This is page %d, and more follows. "+
				"Call copilot_result with runId %s and cursor %s.", len(pages)+1, r.RunID, page.NextCursor)
		}
		pages = append(pages, page)
	}
	return pages
}

type pager struct {
	room    int
	started bool // the page holds something
	more    bool // something did not fit
}

func takeItems[T any](p *pager, page, rest *[]T) {
	for ; len(*rest) > 0; *rest = (*rest)[1:] {
		size := jsonSize(jsonText((*rest)[0])) + len(",")
		if size > p.room && p.started {
			p.more = true
			return
		}
		*page, p.room, p.started = append(*page, (*rest)[0]), p.room-size, true
	}
}

// takeText cuts between characters. Each line costs indent more.
func (p *pager) takeText(rest *string, indent int) string {
	text := *rest
	for i, r := range text {
		size := runeJSONSize(r)
		if r == '\n' {
			size += indent
		}
		if size > p.room {
			text, p.more = text[:i], true
			break
		}
		p.room, p.started = p.room-size, true
	}
	*rest = (*rest)[len(text):]
	return text
}

// jsonSize is the length of s inside a JSON string.
func jsonSize(s string) (size int) {
	for _, r := range s {
		size += runeJSONSize(r)
	}
	return size
}

func runeJSONSize(r rune) int {
	switch {
	case r == '"' || r == '\\' || r == '\n' || r == '\r' || r == '\t':
		return 2
	case r < ' ' || r == '\u2028' || r == '\u2029' || r == utf8.RuneError:
		return 6
	}
	return utf8.RuneLen(r)
}
