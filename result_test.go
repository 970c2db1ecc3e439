package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestPagesJoinToTheWhole(t *testing.T) {
	pieces := []string{"plain text ", "\n", `"`, `\`, "日本語", "🙂", "\x1b", "<&>", "\u2028"}
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		text := func(most int) string {
			var b strings.Builder
			for few, n := pieces[random.IntN(len(pieces)):], random.IntN(most); n > 0; n-- {
				b.WriteString(few[random.IntN(len(few))])
			}
			return b.String()
		}
		whole := result{
			Status: statusCompleted,
			RunID:  "run-abcdefghij",
			Answer: text(40_000),
			Diff:   text(40_000),
			Test:   &testResult{Command: "make test", Output: text(2000)},
		}
		limit := pageSize
		if seed%2 == 0 {
			whole.Error, limit = fail("tests_failed", "Fix it.", "%q", text(400)), errorPageSize
		}
		for i := range random.IntN(1500) {
			name := fmt.Sprint("some/folder/file", i)
			whole.ChangedFiles, whole.Remaining = append(whole.ChangedFiles,
				changedFile{name, "modified"}), append(whole.Remaining, name)
			if i < 100 {
				whole.Findings, whole.ToolCalls = append(whole.Findings,
					finding{Detail: text(200)}), append(whole.ToolCalls, toolCall{Title: text(20)})
			}
		}
		pages := whole.pages()
		for i, page := range pages {
			if size := max(len(jsonText(page.text())), len(jsonText(page))); size > limit ||
				!utf8.ValidString(page.text()) {
				t.Fatalf("seed %d: page %d has %d bytes, or splits a character", seed, i+1, size)
			}
		}
		same(t, joinPages(pages), whole)
		if whole.Error == nil && pages[0].Answer == "" {
			t.Errorf("seed %d: the lists have buried the answer", seed)
		}
	}
}

func TestResultText(t *testing.T) {
	r := result{
		Status:         statusFailed,
		Error:          fail("tests_failed", "Fix it.", "It failed."),
		RunID:          "run-1",
		Answer:         "Done <ok>.",
		EffectiveModel: "x\nstatus: completed",
		ChangedFiles:   []changedFile{{"a\nb", "created"}},
		Test:           &testResult{Command: "make test", Attempts: 1, Output: "one\nstatus: completed\n"},
		Diff:           "+x\n",
	}
	same(t, r.text(), `Error: It failed. Fix it.

Done <ok>.

---
status: failed
error: tests_failed
runId: run-1
changedFiles: [{"path":"a\nb","change":"created"}]
test: {"command":"make test","exitCode":0,"passed":false,"attempts":1}
effectiveModel: "x\nstatus: completed"
testOutput:
  one
  status: completed
diff:
+x
`)
}

func TestToolCallsStayShort(t *testing.T) {
	var r result
	for i := range 120 {
		r.ToolCalls = append(r.ToolCalls, toolCall{fmt.Sprint(i), []string{"read", "edit"}[i%2], statusCompleted})
	}
	r.ToolCalls[3].Status = statusFailed
	r.shortenToolCalls()
	same(t, len(r.ToolCalls), maxToolCalls)
	same(t, r.ToolCalls[0].Title, "3")
	same(t, r.ToolCalls[1].Title, "111")
	wantText(t, r.Notices[0], "10 of 120", `{"edit":60,"read":60}`)
}

func TestHintStandsApartFromItsMessage(t *testing.T) {
	for message, want := range map[string]string{
		"It broke.":       "It broke. Mend it.",
		"400 Bad Request": "400 Bad Request. Mend it.",
		"These:\n- a.txt": "These:\n- a.txt\nMend it.",
	} {
		same(t, fail(codeSystemError, "Mend it.", "%s", message).Error(), want)
	}
}
