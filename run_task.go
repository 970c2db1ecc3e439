// A task is what a tool's flow works with: its scope, its session, its record
// and the result so far. Every prompt and every landing goes through here.

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// task belongs to its flow. A part of the work, such as a chunk, gets a copy
// with its own session or scope, and shares the draft.
type task struct {
	cfg      *config
	guard    *guard
	sessions *sessions
	records  func(runID string) (*record, error)
	run      *run
	draft    *draft
	// onRecord returns once the run's record is in a store. Nothing is written or sent before that.
	onRecord func() error

	conv   *conversation // nil if the tool does not prompt
	scope  *scope
	record *record
	box    *runSandbox
	origin string // the workspace, also when the scope is a private copy of it
	quiet  bool   // its flow says what of an answer goes into the result
	part   bool   // its session is not the run's own
}

// draft is the result so far.
type draft struct {
	mu      sync.Mutex // guards all below
	res     result
	answers []string
}

// enter sets the scope of the run.
func (k *task) enter(s *scope) error {
	k.scope, k.origin, k.box = s, s.root, newRunSandbox(s, nil)
	if rawText(s.root) == k.run.head.Root {
		return nil
	}
	err := k.onRecord()
	if err == nil {
		k.record.describe(s.root, "")
	}
	return err
}

func (k *task) git() gitRepo { return newGit(k.cfg, k.origin).in(k.scope.root) }

// inFreshSession runs work with a copy of the task that has a session of its own.
func (k *task) inFreshSession(ctx context.Context, o options, work func(*task) error) error {
	request := sessionRequest{root: k.scope.root, fresh: true, options: o, runID: k.run.head.ID, cancel: k.run.cancel}
	return k.sessions.use(ctx, request, func(c *conversation) error {
		part := *k
		part.conv, part.scope, part.part = c, new(*k.scope), true
		part.box = newRunSandbox(part.scope, k.box.origin) // or workers would wait for each other's commands
		defer part.box.close(k.guard)
		return work(&part)
	})
}

// prepare readies the session, which completes the scope.
func (k *task) prepare(ctx context.Context) error {
	err := k.conv.prepare(ctx, k.scope, k.origin)
	if err == nil && !k.conv.hooked {
		k.scope.unhooked = true
	}
	for _, notice := range k.conv.notices {
		k.notice("%s", notice)
	}
	return cmp.Or(k.onRecord(), context.Cause(ctx), err)
}

// prompt sends one prompt under the guard. It is never sent again.
func (k *task) prompt(ctx context.Context, text string) (answer string, denials []denial, err error) {
	if err := k.prepare(ctx); err != nil {
		return "", nil, err
	}
	c := k.conv
	if !k.part {
		k.run.inSession(c.id, c.persistent)
		k.record.describe("", c.id)
	}
	k.run.report("Copilot is working")

	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	limit := time.AfterFunc(k.cfg.prompt, func() {
		abort(fail(codeTimedOut,
			"What was done until then is below. Ask for less at a time, or raise PROMPT_TIMEOUT_MS.",
			"Copilot did not finish within %v.", k.cfg.prompt))
	})
	defer limit.Stop()
	short := strings.NewReplacer(k.scope.root+string(filepath.Separator), "")
	w, report := k.watch(ctx), c.report
	w.cancel, w.hooked, w.hooks = abort, c.hooked, c.hooks
	w.progress = func(title string) { k.run.report(short.Replace(title)) }
	w.recheck = func() error { return newSessionCheck(k.cfg, k.scope, k.origin).run(report, "") }
	changed := w.followHooks()
	k.guard.begin(c.id, w)
	// Our words come first, or a prompt that starts with / would run as a command.
	turn, err := c.prompt(ctx, k.cfg.policy.briefing(k.scope)+"\n\n"+text, w)
	k.guard.end(c.id, w)
	others := describeFiles(k.scope.root, changed())
	k.update(func(res *result) { res.OtherChanges = append(res.OtherChanges, others...) })

	for i, call := range turn.toolCalls {
		turn.toolCalls[i].Title = short.Replace(call.Title)
	}
	k.absorb(turn, w)
	return turn.answer(), w.denials, cmp.Or(err, turnFailure(turn, w))
}

func (k *task) watch(ctx context.Context) *watch {
	return &watch{guard: k.guard, ctx: ctx, runID: k.run.head.ID, scope: k.scope, record: k.record, git: k.git(),
		box: k.box, notice: k.notice}
}

func turnFailure(turn *acpTurn, w *watch) error {
	switch {
	case turn.failure != nil:
		return turn.failure
	case w.rejected != nil:
		return blocked(*w.rejected)
	case turn.stopReason != "end_turn":
		return fail(codeStoppedEarly, "What it said until then is below. Ask it to go on, or ask for less.",
			"Copilot stopped before the end, for the reason %q.", turn.stopReason)
	}
	return cmp.Or(w.writeFailure(), w.outcomes.failure())
}

func blocked(d denial) *failure {
	hint := "No setting allows it: do that part yourself."
	if d.Allow != "" {
		hint = "To allow it: " + d.Allow + "."
	}
	cause, _, _ := strings.Cut(d.reason, ". ") // the rest is advice for Copilot
	return fail(codeBlocked, hint, "The policy denied %s on %q (%s): %s.",
		d.Tool, d.Target, d.Rule, strings.TrimSuffix(cause, "."))
}

// admit audits a verdict that the bridge has reached by itself, and returns the
// error with which a denial fails the run.
func (k *task) admit(tool string, a action, v verdict) error {
	if err := k.guard.audit(k.run.head.ID, "bridge", tool, a, v); err != nil && v.allowed {
		v = auditFailed(err)
	}
	if v.allowed {
		return nil
	}
	d := newDenial(tool, k.scope, a, v)
	k.update(func(res *result) { res.addDenials(d) })
	return blocked(d)
}

// land puts changes into the workspace whose contents are in the record from.
func (k *task) land(ctx context.Context, from *record, changes []change, conflictHint string) error {
	return k.record.land(landing{
		ctx:          ctx,
		git:          k.git(),
		changes:      changes,
		conflictHint: conflictHint,
		content:      func(c change) ([]byte, error) { return from.content(c.To) },
		judge: func(c change) error {
			v := k.cfg.policy.judgeEntry(k.scope, c.path(), !c.From.isContent() && !c.To.isContent())
			return k.admit(k.run.head.Tool, action{actWrite, c.path()}, v)
		},
	})
}

func (k *task) update(change func(*result)) {
	k.draft.mu.Lock()
	defer k.draft.mu.Unlock()
	change(&k.draft.res)
}

// say adds the bridge's own words to the answer.
func (k *task) say(format string, args ...any) {
	k.update(func(*result) { k.draft.answers = append(k.draft.answers, fmt.Sprintf(format, args...)) })
}

// notice tells the caller something that the result would mislead without, so
// it stays even with telemetry off.
func (k *task) notice(format string, args ...any) {
	k.update(func(res *result) { res.notice(format, args...) })
}

// absorb adds a turn to the result.
func (k *task) absorb(turn *acpTurn, w *watch) {
	d := k.draft
	d.mu.Lock()
	defer d.mu.Unlock()
	res := &d.res
	if answer := turn.answer(); answer != "" && !k.quiet {
		d.answers = append(d.answers, answer)
	}
	res.addWatch(w)
	if !k.cfg.telemetry {
		return
	}
	for _, notice := range k.cfg.policy.withoutHidden(turn.notices) {
		if len(res.Notices) < maxNotices {
			res.notice("%s", notice)
		}
	}
	res.ToolCalls = append(res.ToolCalls, turn.toolCalls...)
	if turn.plan != nil {
		res.Plan = turn.plan
	}
	res.StopReason, res.EffectiveModel = clip(turn.stopReason, 100), clip(cmp.Or(k.conv.model, res.EffectiveModel), 200)
	res.ConfiguredModel, res.ModelSource = k.conv.launch.model, k.conv.modelSource
	if k.cfg.usage {
		res.Usage.add(turn.usage)
	}
}

// result ends the draft.
func (k *task) result(err error) result {
	d, now := k.draft, k.run.glance()
	d.mu.Lock()
	defer d.mu.Unlock()
	res := d.res
	res.Status, res.RunID, res.SessionID, res.Session = statusOf(err), now.RunID, now.SessionID, now.Session
	res.Answer = strings.Join(d.answers, "\n\n")
	if err != nil {
		res.Error = runFailure(err)
	}
	res.shortenToolCalls()
	return res
}

func statusOf(err error) string {
	switch {
	case err == nil:
		return statusCompleted
	case errors.Is(err, errInterrupted):
		return statusInterrupted
	case errors.Is(err, errCancelled):
		return statusCancelled
	case failedWith(err, codeTimedOut):
		return statusTimedOut
	}
	return statusFailed
}

func runFailure(err error) *failure {
	switch {
	case errors.Is(err, errInterrupted):
		return fail(codeInterrupted, "What it changed until then is below, and copilot_undo takes that back.",
			"The run's bridge ended before the run did.")
	case errors.Is(err, errReset):
		return fail(codeCancelled, "Call again to start over.", "The run was cancelled, because its session was reset.")
	}
	return asFailure(err)
}

// addWatch is for a watch that has ended.
func (r *result) addWatch(w *watch) {
	r.addDenials(w.denials...)
	if w.sandboxed != nil && (r.Sandbox == nil || *r.Sandbox) {
		r.Sandbox = w.sandboxed
	}
}
