// Runs: a call's life from its admission to its result, and finding it again
// later, in this bridge or in the store.

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	maxActiveRuns = 64
	// listedRuns is how many of the ended runs a list shows: of those that
	// changed files, and of the rest.
	listedRuns = 70
)

// errInterrupted is the cause of the runs that their bridge's exit ends.
var errInterrupted = errors.New("the bridge ended")

// runner starts runs and finds them. It belongs to the bridge.
type runner struct {
	ctx      context.Context
	cfg      *config
	log      *slog.Logger
	guard    *guard
	sessions *sessions
	store    *store
	working  sync.WaitGroup

	mu     sync.Mutex // guards all below
	closed bool
	active int
	runs   map[string]*run // those in progress, and for a while those that are being read
	spare  *store          // in the private folder, once the store has failed
}

// runRequest is a call that is to become a run.
type runRequest struct {
	tool, request string
	session       *sessionRequest // nil if the tool does not prompt
	flow          func(context.Context, *task) error
}

// start admits a call without waiting, so calls queue in order of arrival.
func (rr *runner) start(request runRequest) (*run, error) {
	ctx, cancel := context.WithCancelCause(rr.ctx)
	now := time.Now()
	head := runHead{ID: newRunID(now), Tool: request.tool, Request: strings.Clone(clip(request.request, 80)),
		Started: now}
	if request.session != nil {
		head.Root = rawText(request.session.root)
	}
	r := newRun(head, cancel)
	if err := rr.admit(r); err != nil {
		cancel(nil)
		return nil, err
	}
	k := &task{cfg: rr.cfg, guard: rr.guard, sessions: rr.sessions, records: rr.load, run: r, draft: &draft{},
		record: newRecord()}
	k.onRecord = sync.OnceValue(func() error { return rr.begin(k) })
	work := func(c *conversation) {
		defer cancel(nil)
		k.conv = c
		err := context.Cause(ctx)
		if err == nil {
			err = request.flow(ctx, k)
		}
		rr.finish(k, err)
	}
	if request.session == nil {
		go work(nil)
	} else {
		r.report("Waiting for the session")
		request.session.runID, request.session.cancel = r.head.ID, cancel
		if err := rr.sessions.enqueue(ctx, *request.session, work); err != nil {
			cancel(nil)
			rr.leave(r, 0)
			rr.working.Done()
			return nil, err
		}
	}
	go k.onRecord() // while the run waits its turn, or readies its session
	return r, nil
}

func (rr *runner) admit(r *run) error {
	rr.mu.Lock()
	defer rr.mu.Unlock()
	if rr.closed {
		return errCancelled
	}
	if rr.active >= maxActiveRuns {
		return fail(codeBusy, "Wait for one with copilot_result, or cancel some with copilot_session.",
			"%d runs are in progress, which is the limit.", maxActiveRuns)
	}
	rr.active++
	rr.runs[r.head.ID] = r
	rr.working.Add(1)
	return nil
}

// leave counts the run as ended, and keeps it in memory for a while.
func (rr *runner) leave(r *run, while time.Duration) {
	rr.mu.Lock()
	defer rr.mu.Unlock()
	rr.active--
	rr.keepLocked(r, while)
}

func (rr *runner) keepLocked(r *run, while time.Duration) {
	if while == 0 {
		delete(rr.runs, r.head.ID)
		return
	}
	rr.runs[r.head.ID] = r
	time.AfterFunc(while, func() {
		rr.mu.Lock()
		defer rr.mu.Unlock()
		delete(rr.runs, r.head.ID)
	})
}

// begin puts the task's record into the store, or else into the private folder.
func (rr *runner) begin(k *task) error {
	cause := rr.store.begin(k.record, k.run.head)
	if cause == nil {
		return nil
	}
	private, err := rr.guard.private()
	if err != nil {
		return err
	}
	k.notice("This run will not outlast the bridge, because the state folder cannot be written (%v). "+
		"Set COPILOT_ACP_STATE_DIR.", cause)
	rr.mu.Lock()
	rr.spare = cmp.Or(rr.spare, &store{dir: filepath.Join(private.path, "runs")})
	spare := rr.spare
	rr.mu.Unlock()
	return spare.begin(k.record, k.run.head)
}

// finish measures what changed, also after a failure, and publishes the result.
func (rr *runner) finish(k *task, err error) {
	defer rr.working.Done()
	r, while := k.run, time.Duration(0)
	if k.box != nil {
		k.box.close(rr.guard)
	}
	unstored := k.onRecord()
	k.record.settle()
	res := k.result(err)
	res.describeChanges(rr.cfg, k.record)
	if unstored == nil {
		unstored = k.record.close(res.Status, jsonLine(res))
		defer rr.working.Go(func() { k.record.store.sweepIfDue(k.record.head) })
	}
	if unstored != nil {
		res.Notices = append(res.Notices,
			fmt.Sprintf("This result could not be stored, and is kept for an hour: %v.", unstored))
		while = time.Hour
	} else if len(res.Answer)+len(res.Diff) > pageSize {
		while = time.Minute
	}
	rr.log.Info("run ended", "run", r.head.ID, "tool", r.head.Tool, "status", res.Status,
		"took", time.Since(r.head.Started).Round(time.Millisecond))
	rr.leave(r, while)
	r.publish(res)
}

// close admits no more runs. Its channel is closed when the last has ended.
func (rr *runner) close() <-chan struct{} {
	rr.mu.Lock()
	defer rr.mu.Unlock()
	rr.closed = true
	done := make(chan struct{})
	go func() {
		rr.working.Wait()
		close(done)
	}()
	return done
}

func (rr *runner) stores() []*store {
	rr.mu.Lock()
	defer rr.mu.Unlock()
	return slices.DeleteFunc([]*store{rr.store, rr.spare}, func(s *store) bool { return s == nil })
}

// mayShow keeps a bridge to its allowed roots, though it shares the store.
func (rr *runner) mayShow(head runHead) bool {
	roots, root := rr.cfg.policy.allowedRoots, string(head.Root)
	return roots == nil || root == "" || root == rr.cfg.workspace || withinAny(roots, root)
}

// load returns the record of a run of any bridge.
func (rr *runner) load(id string) (*record, error) {
	for _, s := range rr.stores() {
		record, err := s.load(id)
		if err == nil && rr.mayShow(record.head) || err != nil && err != errNoRecord {
			return record, err
		}
	}
	if r := rr.inMemory(id); r != nil && !r.ended() { // it was admitted this instant
		return &record{head: r.head}, nil
	}
	return nil, fail(codeUnknownRun, "copilot_session with action list shows the runs.",
		"There is no run %q. Runs are kept for 14 days, within 1 GB.", clip(id, 100))
}

func (rr *runner) inMemory(id string) *run {
	rr.mu.Lock()
	defer rr.mu.Unlock()
	return rr.runs[id]
}

// find returns a run of any bridge. One that is in progress elsewhere is
// followed until ctx ends, and cannot be cancelled.
func (rr *runner) find(ctx context.Context, id string) (*run, error) {
	if r := rr.inMemory(id); r != nil {
		return r, nil
	}
	record, err := rr.load(id)
	if err != nil {
		return nil, err
	}
	r := newRun(record.head, nil)
	if record.head.Status == "" {
		r.report("Running in another bridge")
		go rr.follow(ctx, r)
		return r, nil
	}
	r.publish(rr.storedResult(record))
	if len(r.pages()) > 1 { // or each page would read the whole again
		rr.mu.Lock()
		defer rr.mu.Unlock()
		rr.keepLocked(r, time.Minute)
	}
	return r, nil
}

func (rr *runner) follow(ctx context.Context, r *run) {
	for tick := time.Tick(100 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		record, err := rr.load(r.head.ID)
		if err != nil {
			r.publish(result{Status: statusFailed, Error: asFailure(err), RunID: r.head.ID})
			return
		}
		if record.head.Status != "" {
			r.publish(rr.storedResult(record))
			return
		}
	}
}

// storedResult reads a run's result, or rebuilds it from the journal if it is missing.
func (rr *runner) storedResult(record *record) result {
	var res result
	data, err := os.ReadFile(filepath.Join(record.dir, resultName))
	if err == nil {
		err = json.Unmarshal(data, &res)
	}
	if err == nil && res.RunID == record.head.ID {
		return res
	}
	res = result{RunID: record.head.ID, SessionID: record.head.SessionID, Status: record.head.Status}
	if res.Status == statusInterrupted {
		res.Error = runFailure(errInterrupted)
	} else {
		res.Error = asFailure(damagedRecord(res.RunID, errors.New("its answer is lost, and only its changes are left")))
	}
	res.describeChanges(rr.cfg, record)
	return res
}

type runSummary struct {
	RunID     string `json:"runId"`
	Tool      string `json:"tool"`
	Status    string `json:"status"`
	SessionID string `json:"sessionId,omitempty"`
	AgeMs     int64  `json:"ageMs"`
	Request   string `json:"request,omitempty"`
}

func summaryOf(head runHead) runSummary {
	return runSummary{head.ID, head.Tool, cmp.Or(head.Status, statusRunning), head.SessionID,
		time.Since(head.Started).Milliseconds(), head.Request}
}

// list returns the runs of all bridges, oldest first, and how many it leaves out.
func (rr *runner) list() (list []runSummary, more int) {
	found := map[string]runSummary{}
	rr.mu.Lock()
	for id, r := range rr.runs {
		found[id] = r.summary()
	}
	rr.mu.Unlock()
	for _, s := range rr.stores() {
		heads, older := s.list(listedRuns)
		more += older
		for _, head := range heads {
			if _, here := found[head.ID]; !here && rr.mayShow(head) {
				found[head.ID] = summaryOf(head)
			}
		}
	}
	list = []runSummary{}
	for _, id := range sortedKeys(found) {
		list = append(list, found[id])
	}
	return list, more
}

func (rr *runner) activeRuns() int {
	rr.mu.Lock()
	defer rr.mu.Unlock()
	return rr.active
}
