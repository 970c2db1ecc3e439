// A run as those who wait for it see it: its progress, and then its result.

package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"
)

const (
	heartbeat       = 10 * time.Second
	activityBacklog = 1024
)

// run is written by its task, and read by anyone.
type run struct {
	head   runHead                 // as it began
	cancel context.CancelCauseFunc // nil for a run of another bridge
	done   chan struct{}

	// Set before done is closed, and never changed.
	result result
	pages  func() []result

	mu        sync.Mutex // guards all below
	sessionID string
	session   string
	activity  []string      // the latest lines of progress
	lines     int           // how many there have been
	news      chan struct{} // closed and replaced at each line
}

func newRun(head runHead, cancel context.CancelCauseFunc) *run {
	return &run{head: head, cancel: cancel, sessionID: head.SessionID, done: make(chan struct{}),
		news: make(chan struct{})}
}

func (r *run) publish(res result) {
	r.result, r.pages = res, sync.OnceValue(res.pages)
	close(r.done)
}

func (r *run) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

func (r *run) inSession(id string, persistent bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sessionID, r.session = id, "fresh"
	if persistent {
		r.session = "persistent"
	}
}

// report tells those who wait what the run is doing. It runs on Copilot's
// reader too, so it only signals, and they do the writing.
func (r *run) report(line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	line = clip(strings.Join(strings.Fields(line), " "), 200)
	r.activity = append(r.activity[max(0, len(r.activity)-activityBacklog):], line)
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
		unseen := r.lines - min(seen, r.lines)
		lines, news := r.activity[max(0, len(r.activity)-unseen):], r.news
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
			progress(fmt.Sprintf("Still running after %v", time.Since(r.head.Started).Round(time.Second)))
		case <-timeout:
			return r.ended()
		case <-ctx.Done():
			return false
		}
	}
}

// glance is the result for a run that has not ended.
func (r *run) glance() result {
	r.mu.Lock()
	defer r.mu.Unlock()
	res := result{Status: statusRunning, RunID: r.head.ID, SessionID: r.sessionID, Session: r.session}
	res.Next = fmt.Sprintf("The run goes on; do not repeat the call. "+
		"Call copilot_result with runId %s to wait for its result.", r.head.ID)
	if len(r.activity) > 0 {
		res.Activity = r.activity[len(r.activity)-1]
	}
	return res
}

func (r *run) summary() runSummary {
	head := r.head
	head.SessionID = r.glance().SessionID
	if r.ended() {
		head.Status = r.result.Status
	}
	return summaryOf(head)
}
