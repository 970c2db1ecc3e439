// A run is one call's life: its place in a queue, its scope, its prompts and
// its result. Every flow goes through here, and no tool repeats these steps.

package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	maxDenials   = 200
	maxToolCalls = 100
)

type run struct {
	bridge  *bridge
	id      string
	tool    *tool
	args    *toolArgs
	request string // its first words, to know it by
	started time.Time
	cancel  context.CancelCauseFunc
	done    chan struct{}

	// Set before the flow starts.
	lease   *lease // nil if the tool does not prompt
	scope   *scope
	changes *changeSet

	mu        sync.Mutex
	res       result
	answers   []string
	toolCalls int
	denied    map[denial]bool
	activity  []string      // the latest lines of progress
	lines     int           // how many there have been
	news      chan struct{} // closed and replaced at each line

	// Valid after done.
	edits []edit
	pages func() []result
}

// A flow is what a tool does once its run has a scope.
type flow func(ctx context.Context, r *run) error

// startRun admits a call without waiting, so calls queue in order of arrival.
func (b *bridge) startRun(t *tool, args *toolArgs) (*run, error) {
	ctx, cancel := context.WithCancelCause(b.ctx)
	r := &run{bridge: b, id: "run-" + strings.ToLower(rand.Text()[:10]), tool: t, args: args, started: time.Now(), cancel: cancel,
		done: make(chan struct{}), news: make(chan struct{}), denied: map[denial]bool{}}
	r.res.RunID = r.id
	r.request = strings.Clone(clip(cmp.Or(args.Prompt, args.Instruction), 80))
	var err error
	if t.prompts {
		err = r.reserve()
	}
	if err == nil {
		if err = b.runs.add(r); err != nil && r.lease != nil {
			r.lease.release()
		}
	}
	if err != nil {
		cancel(nil)
		return nil, err
	}
	go func() {
		defer cancel(nil)
		r.finish(r.execute(ctx))
	}()
	return r, nil
}

func (r *run) sessionRequest(root string) sessionRequest {
	a := r.args
	return sessionRequest{root: root, id: strings.TrimSpace(a.SessionID), fresh: a.FreshSession || a.freshChunks(),
		options: options{a.Model, a.ReasoningEffort, a.Agent}, strictModel: r.tool.name == toolAsk, cancel: func() { r.cancel(errReset) }}
}

func (r *run) reserve() (err error) {
	a, request := r.args, r.sessionRequest("")
	if a.SessionID != "" && request.fresh {
		return rpcErrorf(codeInvalidParams, "sessionId continues a session, while freshSession and this strategy open new ones: pass only one")
	}
	if a.SessionID == "" {
		if request.root, err = r.bridge.workspace(a); err != nil {
			return err
		}
	}
	r.lease, err = r.bridge.sessions.reserve(request)
	return err
}

var errReset = fmt.Errorf("its session was reset: %w", errCancelled)

func (r *run) execute(ctx context.Context) error {
	if r.lease != nil {
		r.report("Waiting for the session")
		root, err := r.lease.wait(ctx)
		if err == nil {
			r.scope, err = r.bridge.scopeFor(ctx, r.tool, r.args, root)
		}
		if err != nil {
			return err
		}
		r.changes = r.newChangeSet(root)
	}
	return r.tool.flow(ctx, r)
}

func (r *run) newChangeSet(root string) *changeSet {
	return newChangeSet(r.id, newGit(r.bridge.cfg, root), &r.bridge.claims)
}

// turn is one prompt, and where it goes.
type turn struct {
	lease   *lease
	scope   *scope
	changes *changeSet
	text    string
}

// turn goes to the call's own session.
func (r *run) turn(text string) turn { return turn{r.lease, r.scope, r.changes, text} }

// turnReport is what a flow needs to know of a turn. The rest goes straight
// into the result.
type turnReport struct {
	answer  string
	denials []denial
	viewed  []string
}

// prompt sends one prompt under the guard. It is never sent again.
func (r *run) prompt(ctx context.Context, t turn) (turnReport, error) {
	cfg := r.bridge.cfg
	err := t.lease.prepare(ctx, t.scope, r.scope.root)
	r.record(func(res *result) { res.Notices, t.lease.notices = append(res.Notices, t.lease.notices...), nil })
	if err != nil || ctx.Err() != nil {
		return turnReport{}, cmp.Or(context.Cause(ctx), err)
	}
	id := t.lease.session.id
	if t.lease == r.lease {
		r.record(func(res *result) {
			if res.SessionID, res.Session = id, "fresh"; t.lease.persistent {
				res.Session = "persistent"
			}
		})
	}
	r.report("Copilot is working")

	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	limit := time.AfterFunc(cfg.prompt, func() {
		abort(fail(codeTimedOut, "What was done until then is below. Ask for less at a time, or raise PROMPT_TIMEOUT_MS.", "Copilot did not finish within %v.", cfg.prompt))
	})
	defer limit.Stop()
	w := &watch{ctx: ctx, abort: abort, runID: r.id, scope: t.scope, changes: t.changes, hooked: t.lease.session.hooked}
	report := t.lease.session.report
	w.recheck = func() error { return newSessionCheck(cfg, t.scope, r.scope.root).run(report, "") }
	end := r.bridge.guard.begin(id, w)
	short := strings.NewReplacer(t.scope.root+string(filepath.Separator), "")
	// Our words come first, or a prompt that starts with / would run as a command.
	out, err := t.lease.prompt(ctx, cfg.policy.briefing(t.scope)+"\n\n"+t.text, acpWatcher{
		started: func(call acpToolCall) {
			w.tally.announce(call.Input)
			r.report(short.Replace(call.Title))
		},
		ended: w.toolEnded, permit: w.permit, abort: abort})
	end()

	for i, call := range out.toolCalls {
		out.toolCalls[i].Title = short.Replace(call.Title)
	}
	out.model = t.lease.session.model
	r.absorb(out, w.denials, t.lease)
	done := turnReport{out.answer, w.denials, w.viewed}
	switch {
	case err != nil:
		return done, err
	case out.failure != nil:
		return done, out.failure
	case w.rejected != nil:
		return done, blocked(*w.rejected)
	case out.stopReason != "end_turn":
		return done, fail(codeStoppedEarly, "What it said until then is below. Ask it to go on, or ask for less.", "Copilot stopped before the end, for the reason %q.", out.stopReason)
	}
	return done, nil
}

func blocked(d denial) *failure {
	hint := "No setting allows it: do that part yourself."
	if d.Allow != "" {
		hint = "To allow it: " + d.Allow + "."
	}
	cause, _, _ := strings.Cut(d.reason, ". ") // the rest is advice for Copilot
	return fail(codeBlocked, hint, "The policy denied %s on %q (%s): %s.", d.Tool, d.Target, d.Rule, strings.TrimSuffix(cause, "."))
}

// refuse fails the run on a verdict that was reached before any prompt.
func (r *run) refuse(tool string, a action, v verdict) error {
	d := newDenial(tool, r.scope, a, v)
	r.bridge.guard.audit(r.id, "bridge", tool, a, v)
	r.record(func(res *result) { res.Denials = append(res.Denials, d) })
	return blocked(d)
}

func (r *run) record(change func(*result)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.res)
}

// notice tells the caller something that the result would mislead without, so
// it stays even with telemetry off.
func (r *run) notice(format string, args ...any) {
	r.record(func(res *result) { res.Notices = append(res.Notices, clip(fmt.Sprintf(format, args...), 1000)) })
}

// absorb adds a turn to the result.
func (r *run) absorb(out acpOutcome, denials []denial, l *lease) {
	cfg := r.bridge.cfg
	r.record(func(res *result) {
		if out.answer != "" {
			r.answers = append(r.answers, out.answer)
		}
		for _, d := range denials {
			if !r.denied[d] && len(res.Denials) < maxDenials {
				r.denied[d], res.Denials = true, append(res.Denials, d)
			}
		}
		if !cfg.telemetry {
			return
		}
		for _, notice := range out.notices {
			if !slices.Contains(res.Notices, notice) && len(res.Notices) < maxNotices {
				res.Notices = append(res.Notices, notice)
			}
		}
		r.toolCalls += len(out.toolCalls)
		res.ToolCalls = append(res.ToolCalls, out.toolCalls[:min(len(out.toolCalls), maxToolCalls-len(res.ToolCalls))]...)
		if out.plan != nil {
			res.Plan = out.plan
		}
		res.StopReason, res.EffectiveModel = clip(out.stopReason, 100), clip(cmp.Or(out.model, res.EffectiveModel), 200)
		res.ConfiguredModel, res.ModelSource = l.options.model, l.source
		if cfg.usage {
			res.Usage.add(out.usage)
		}
	})
}

// finish measures what changed, also after a failure, and publishes the result.
func (r *run) finish(err error) {
	var changed, others []changedFile
	var diff string
	if c := r.changes; c != nil {
		var unread []string
		r.edits, unread = c.edits()
		for _, e := range r.edits {
			changed = append(changed, describeChange(c.git.dir, e.path, e.before.exists, e.after.exists))
		}
		var steering []string
		for _, file := range changed {
			if matchesAny(steeringPatterns, file.Path) {
				steering = append(steering, file.Path)
			}
		}
		if steering != nil {
			r.notice("These changed files steer later agents, so read their diff: %s", jsonText(steering))
		}
		var known bool
		if others, known = c.others(r.bridge.ctx); !known {
			r.notice("A command or outside tool ran. Without git's view of the workspace, what it changed is not known.")
		}
		for _, path := range unread {
			others = append(others, describeChange(c.git.dir, path, true, true))
		}
		diff, c.before = diffOf(c.git.dir, r.edits), nil
		removeEmptyDirs(c.newDirs)
		c.claims.release(c)
	}
	if r.lease != nil {
		r.lease.release()
	}
	if r.toolCalls > maxToolCalls {
		r.notice("toolCalls lists the first %d of %d.", maxToolCalls, r.toolCalls)
	}
	r.record(func(res *result) {
		res.Answer, r.answers = strings.Join(r.answers, "\n\n"), nil
		res.ChangedFiles, res.OtherChanges, res.Diff = changed, others, cmp.Or(diff, res.Diff)
		if res.Status = statusOf(err); err != nil {
			res.Error = asFailure(err)
		}
		if errors.Is(err, errReset) {
			res.Error.Message = "The run was cancelled, because its session was reset."
		}
		r.args = &toolArgs{} // a prompt can be large, and the run is kept
		r.pages = sync.OnceValue(res.pages)
	})
	r.bridge.log.Info("run ended", "run", r.id, "tool", r.tool.name, "status", r.res.Status, "took", time.Since(r.started).Round(time.Millisecond))
	r.bridge.runs.finished(r)
	close(r.done)
}

func statusOf(err error) string {
	switch {
	case err == nil:
		return statusCompleted
	case errors.Is(err, errCancelled):
		return statusCancelled
	case failedWith(err, codeTimedOut):
		return statusTimedOut
	}
	return statusFailed
}
