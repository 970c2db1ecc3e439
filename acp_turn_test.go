// Turns that do not go straight: broken streams, token limits and waits.

package main

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAnswerAfterARetry(t *testing.T) {
	w, _ := signedWorld(t)
	c := w.start()
	r := c.ask(saying("Looking.", view(".")), ending("broken", "The first att"), say("The second attempt."))
	same(t, r.res.Answer, "Looking.\n\nThe second attempt.")
	r = c.ask(saying("Asking.", subagent("sync")), ending("broken", "the hel"), say("the helper"), say("Mine."))
	same(t, r.res.Answer, "Asking.\n\nMine.")
}

func TestAnswerAfterAContinuation(t *testing.T) {
	w, _ := signedWorld(t)
	r := w.start().ask(ending("length", "One whole wo"), ending("broken", "lf"), say("rd."))
	same(t, r.res.Answer, "One whole word.")
}

func TestAnswerThatIsCutOff(t *testing.T) {
	w, _ := signedWorld(t)
	c := w.start()
	w.model.script(ending("content_filter", "Half"))
	c.want("stopped_early", "ask_copilot", object{"prompt": "go"}, "Half", "stopReason: refusal")
	c.ask(saying("Asking.", subagent("sync")), ending("content_filter", "the hel"), say("Mine."))
	w.model.respond(ending("length", "more"))
	c.want("stopped_early", "ask_copilot", object{"prompt": "go"}, "moremore", "stopReason: max_tokens")
}

func TestRateLimitShowsInProgress(t *testing.T) {
	w, _ := signedWorld(t)
	c := w.start()
	c.meta = object{"progressToken": 1}
	w.model.respond(refuse(429))
	run := c.want("running", "ask_copilot", object{"prompt": "go", "waitMs": 0}).res.RunID
	eventually(t, "the wait is the run's activity", func() bool {
		return strings.Contains(c.call("copilot_result", object{"runId": run, "waitMs": 50}).res.Activity,
			"rate limited")
	})
	w.model.respond(say("at last"))
	c.want("completed", "copilot_result", object{"runId": run}, "at last")
	c.mu.Lock()
	defer c.mu.Unlock()
	same(t, slices.Contains(c.progress, "Copilot is working"), true)
}

func TestLongSilenceShowsInProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines []string
		a, turn := &acpAgent{}, newTurn(&watch{progress: func(line string) { lines = append(lines, line) }})
		defer a.watchSilence(turn)()
		after := func(wait time.Duration, f func()) {
			time.Sleep(wait)
			a.mu.Lock()
			defer a.mu.Unlock()
			f()
		}
		after(35*time.Second, func() {
			turn.update(acpUpdate{Type: "tool_call", acpToolCall: acpToolCall{ID: "1", Title: "Running tests"}})
		})
		after(time.Minute, func() {
			same(t, lines, []string{"The model has sent nothing for 20s", "The model has sent nothing for 30s",
				"Copilot is working", "Running tests"})
		})
	})
}
