// Runs outlive their calls: the table that keeps them, and waiting for one.

package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	maxActiveRuns = 64
	keptRuns      = 50
	// keptBytes bounds the answers, diffs and saved files of the runs that are kept.
	keptBytes = 512 << 20

	heartbeat       = 10 * time.Second
	activityBacklog = 1024
)

type runTable struct {
	working sync.WaitGroup

	mu     sync.Mutex
	closed bool
	active []*run
	ended  []*run // oldest first
}

func (t *runTable) add(r *run) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return errCancelled
	}
	if len(t.active) >= maxActiveRuns {
		return fail(codeBusy, "Wait for one with copilot_result, or cancel some with copilot_session.", "%d runs are in progress, which is the limit.", maxActiveRuns)
	}
	t.active = append(t.active, r)
	t.working.Add(1)
	return nil
}

func (t *runTable) finished(r *run) {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.working.Done()
	t.active = slices.DeleteFunc(t.active, func(other *run) bool { return other == r })
	t.ended = append(t.ended, r)
	size := 0
	for i, kept := range slices.Backward(t.ended) {
		if size += kept.size(); kept != r && (size > keptBytes || len(t.ended)-i > keptRuns) {
			t.ended = slices.Delete(t.ended, 0, i+1)
			break
		}
	}
}

func (r *run) size() int {
	size := len(r.res.Answer) + len(r.res.Diff)
	for _, e := range r.edits {
		size += len(e.before.data) + len(e.after.data)
	}
	return size
}

// close admits no more runs. Its channel is closed when the last has ended.
func (t *runTable) close() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	done := make(chan struct{})
	go func() {
		t.working.Wait()
		close(done)
	}()
	return done
}

func (t *runTable) all() []*run {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Concat(t.ended, t.active)
}

func (t *runTable) find(id string) (*run, error) {
	for _, r := range t.all() {
		if r.id == strings.TrimSpace(id) {
			return r, nil
		}
	}
	return nil, fail(codeUnknownRun, "copilot_session with action list shows the runs that are kept.",
		"There is no run %q. Only the last %d are kept, and only until the bridge exits.", clip(id, 100), keptRuns)
}

// report tells those who wait what the run is doing. It runs on Copilot's
// reader too, so it only signals, and they do the writing.
func (r *run) report(line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.activity = append(r.activity[max(0, len(r.activity)-activityBacklog):], clip(strings.Join(strings.Fields(line), " "), 200))
	r.lines++
	close(r.news)
	r.news = make(chan struct{})
}

// wait reports whether the run ended within limit. It forwards the progress
// from line number seen on.
func (r *run) wait(ctx context.Context, limit time.Duration, seen int, progress func(string)) bool {
	timeout, beat := time.After(limit), time.Tick(heartbeat)
	for ended := r.ended(); ; {
		r.mu.Lock()
		lines, news := r.activity[max(0, len(r.activity)-(r.lines-min(seen, r.lines))):], r.news
		seen = r.lines
		r.mu.Unlock()
		for _, line := range lines {
			progress(line)
		}
		if ended {
			return true
		}
		select {
		case <-r.done:
			ended = true
		case <-news:
		case <-beat:
			progress(fmt.Sprintf("Still running after %v", time.Since(r.started).Round(time.Second)))
		case <-timeout:
			return r.ended()
		case <-ctx.Done():
			return false
		}
	}
}

func (r *run) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// glance describes a run that may not have ended.
func (r *run) glance() result {
	r.mu.Lock()
	defer r.mu.Unlock()
	res := result{Status: r.res.Status, RunID: r.id, SessionID: r.res.SessionID, Session: r.res.Session}
	if res.Status == "" {
		res.Status = statusRunning
		res.Next = fmt.Sprintf("The run goes on; do not repeat the call. Call copilot_result with runId %s to wait for its result.", r.id)
		if len(r.activity) > 0 {
			res.Activity = r.activity[len(r.activity)-1]
		}
	}
	return res
}
