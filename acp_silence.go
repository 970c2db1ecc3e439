// Progress for the times when a turn shows none.

package main

import (
	"fmt"
	"time"
)

const longSilence = 20 * time.Second

// acpSilence says why nothing happens, since Copilot waits without a word. It
// belongs to a turn.
type acpSilence struct {
	since  time.Time
	reason string // if Copilot has given one
	told   bool
}

// hear takes each message of the turn, and returns the progress to report, or "".
func (s *acpSilence) hear(e acpEvent) string {
	s.since = time.Now()
	switch {
	case e.Type == "model.call_failure" && e.Data.StatusCode == 429:
		s.reason, s.told = "Copilot is rate limited, and waits to ask again", true
		return s.reason
	case s.told:
		s.reason, s.told = "", false
		return "Copilot is working"
	}
	return ""
}

func (s *acpSilence) check() string {
	quiet := time.Since(s.since).Round(time.Second)
	if quiet < longSilence {
		return ""
	}
	s.told = true
	if s.reason != "" {
		return fmt.Sprintf("%s (%v so far)", s.reason, quiet)
	}
	return fmt.Sprintf("The model has sent nothing for %v", quiet)
}

// watchSilence reports a turn's long silences until stop is called. A tool that
// runs is its own explanation, unless it is a subagent that waits out a rate limit.
func (a *acpAgent) watchSilence(t *acpTurn) (stop func()) {
	done := make(chan struct{})
	go func() {
		for tick := time.Tick(longSilence / 2); ; {
			select {
			case <-done:
				return
			case <-tick:
			}
			a.mu.Lock()
			if len(t.running) == 0 || t.silence.reason != "" {
				t.report(t.silence.check())
			}
			a.mu.Unlock()
		}
	}()
	return func() { close(done) }
}
