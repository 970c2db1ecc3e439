// The guard of one turn: its three layers, and what must be done before and after
// a tool that they allow.

package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

// watch belongs to the task that prompts. Copilot's hooks and its reader call it.
type watch struct {
	guard  *guard
	ctx    context.Context
	runID  string
	scope  *scope
	record *record
	git    gitRepo
	box    *runSandbox
	notice func(format string, args ...any)

	// Set for a turn.
	cancel   context.CancelCauseFunc
	hooked   bool // Copilot has loaded our hook
	hooks    []otherHook
	outcomes hookOutcomes
	progress func(title string)
	recheck  func() error // looks again at what Copilot loads
	tally    tally

	mu          sync.Mutex // guards all below; held while judging, so that end waits for a verdict
	ended       bool
	issued      map[string]action     // commands as the hook rewrote them
	outside     map[argumentsKey]bool // the calls of outside tools that the hook allowed
	lastOutside string                // the name of the last one
	denials     []denial
	rejected    *denial           // a refused permission request, which ends the turn
	broken      map[string]string // by file: why the last write to it failed
	sandboxed   *bool             // whether all commands ran in the sandbox; nil if none ran
}

type denial struct {
	Tool   string `json:"tool"`
	Target string `json:"target"`
	Rule   string `json:"rule"`
	Allow  string `json:"allowWith,omitempty"`
	write  bool
	reason string
}

func newDenial(tool string, s *scope, a action, v verdict) denial {
	if a.kind == actRead || a.kind == actWrite {
		a.target = relative(s.root, a.target)
	}
	return denial{Tool: clip(tool, 100), Target: clip(a.target, 300), Rule: v.rule, Allow: v.remedy,
		write: a.kind == actWrite || v.writes != nil, reason: v.reason}
}

// answerHook is the first layer.
func (w *watch) answerHook(tool string, arguments json.RawMessage) hookReply {
	use := readToolUse(tool, arguments)
	use.actions[0] = w.guard.unwrap(use.actions[0])
	w.aimAtCopy(use)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.scope.links.lookAgain()
	verdicts, write, ok := w.decideLocked("hook", tool, use, nil)
	if !ok || !slices.Contains(unhookedTools, tool) {
		w.tally.grant(arguments, ok, touchOf(use, verdicts), write)
	}
	if !ok {
		return hookDenial(verdicts[0])
	}
	switch a := use.actions[0]; {
	case a.kind == actShell || a.kind == actPowerShell:
		command := w.spellLocked(tool, a, verdicts[0])
		if w.issued == nil {
			w.issued = map[string]action{}
		}
		w.issued[command] = a
		// One in the background would outlive the turn, and even a cancellation.
		return hookReply{Args: object{"command": command, "description": use.description, "mode": "sync",
			"initial_wait": max(3600, int(w.guard.cfg.prompt.Seconds())+60)}}
	case a.kind == actOutside:
		if w.outside == nil {
			w.outside = map[argumentsKey]bool{}
		}
		w.outside[keyOf(arguments)], w.lastOutside = true, a.target
	}
	if use.rewrite == nil {
		return hookReply{}
	}
	return hookReply{Args: use.rewrite(verdicts)}
}

func (w *watch) addDenial(tool string, a action, v verdict) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.ended {
		w.denials = append(w.denials, newDenial(tool, w.scope, a, v))
	}
}

func (w *watch) refuseLocked(layer, tool string, a action, v verdict) {
	w.guard.audit(w.runID, layer, tool, a, v)
	if v.rule == "no_turn" {
		return
	}
	d := newDenial(tool, w.scope, a, v)
	w.denials = append(w.denials, d)
	if layer == "permission" {
		w.rejected = &d
	}
}

// decideLocked allows all of a tool's actions, or returns the first denial alone.
// It returns the write that it has begun. begun is that of the hook, if any.
func (w *watch) decideLocked(layer, tool string, use toolUse, begun *write) ([]verdict, *write, bool) {
	w.catchUpLocked()
	refuse := func(a action, v verdict) ([]verdict, *write, bool) {
		w.refuseLocked(layer, tool, a, v)
		return []verdict{v}, nil, false
	}
	if w.ended || w.ctx.Err() != nil {
		return refuse(use.actions[0], noTurn())
	}
	verdicts := make([]verdict, len(use.actions))
	for i, a := range use.actions {
		verdicts[i] = w.judge(use, a)
		if !verdicts[i].allowed {
			return refuse(a, verdicts[i])
		}
	}
	// Copilot runs the hooks of a whole batch first, and then its tools at once.
	if !use.requested && w.tally.pending(touchOf(use, verdicts).rivals()) {
		return refuse(use.actions[0], deny("file_busy", "", "cp, mv and rm cannot run beside another change. "+
			"Send this again now that the other has ended, or join commands with &&."))
	}
	write, err := w.beginWrite(use, verdicts, begun)
	if err != nil {
		return refuse(use.actions[0], unsaved(use.actions[0], err))
	}
	for i, a := range use.actions {
		if err := w.guard.audit(w.runID, layer, tool, a, verdicts[i]); err != nil {
			if write != nil {
				write.end(w.ctx, writeRefused)
			}
			return refuse(a, auditFailed(err))
		}
		if a.kind == actWrite && verdicts[i].temp {
			os.MkdirAll(filepath.Dir(verdicts[i].path), 0o777)
		} else if a.kind == actWrite {
			w.record.makeFolders(verdicts[i].path)
		}
	}
	return verdicts, write, true
}

// judge adds to the policy's verdict what follows from how Copilot's tools work.
func (w *watch) judge(use toolUse, a action) verdict {
	p := &w.guard.cfg.policy
	v := w.judgeAction(a)
	switch {
	case !v.allowed:
	case v.temp && !use.requested && w.tally.pending(touchesSandbox): // which could swap the file for a link
		return deny("file_busy", "", "A command is running, and may change /tmp. Send this again when it has ended.")
	case w.scope.managed.asks && !p.managedAllows(w.scope, a, v):
		return needsApproval() // better here, where the turn goes on, than at the request that would follow
	case use.quotes && p.needsHook(w.scope):
		return p.judge(w.scope, action{actForbidden, a.target})
	case use.patterns && !exists(v.path):
	case use.loads:
		if err := w.recheck(); err != nil {
			return deny("secret_path", "", "%s Go on without it.", asFailure(err).Message)
		}
	case use.search && !exists(v.path): // Copilot would split it at spaces, into paths that were not judged
		return deny("bad_path", "", "%q does not exist. Pass several paths as a list.", a.target)
	case use.search:
		if err := w.hideBelow(v.path); err != nil {
			return deny("bad_path", "", "%q cannot be searched safely: %v. Search a smaller folder.", a.target, err)
		}
	case slices.Contains(use.decodes, a.target):
		if data, _ := readLimited(v.path, maxSavedFile); !utf8.Valid(data) {
			return deny("not_utf8", "convert the file to UTF-8",
				"%q is not UTF-8, and this tool would destroy its other "+
					"characters. Use a command that keeps its bytes, or say what the user should change.", a.target)
		}
	}
	return v
}

// hideBelow keeps all that is closed below dir out of searches.
func (w *watch) hideBelow(dir string) error {
	if within(w.scope.sandboxTemp, dir) { // commands see no secret, so none can be there
		return nil
	}
	found, err := w.guard.cfg.policy.closedBelow(w.scope, dir)
	if err != nil {
		return err
	}
	var globs []string
	for _, path := range found.closed {
		globs = append(globs, searchGlobs(w.scope, path)...)
	}
	return w.guard.hide(w, globs)
}

// beginWrite saves what the allowed tool may change. It returns nil if that is
// nothing, or no more than begun has saved.
func (w *watch) beginWrite(use toolUse, verdicts []verdict, begun *write) (*write, error) {
	next := &write{git: w.git, expect: use.expect}
	for i, a := range use.actions {
		next.paths, next.unseen = append(next.paths, verdicts[i].writes...), next.unseen || verdicts[i].mayWrite
		if a.kind == actWrite && !verdicts[i].temp {
			at, _ := locate(w.scope.root, a.target)
			next.paths = append(next.paths, at.entry, at.real)
		}
	}
	if begun != nil {
		if err := begun.start(w.ctx); err != nil {
			return nil, err
		}
		next.unseen = next.unseen && !begun.unseen
		next.paths = slices.DeleteFunc(next.paths, begun.covers)
	}
	if next.unseen {
		next.paths = append(next.paths, w.record.ownPaths()...)
		for _, t := range w.scope.targets {
			if t.file && t.glob == nil {
				next.paths = append(next.paths, t.base)
			}
		}
	} else if len(next.paths) == 0 {
		return nil, nil
	}
	next.isSecret = func(path string) bool { return w.guard.cfg.policy.secretOf(w.scope, false, path) != nil }
	return next, w.record.beginWrite(w.ctx, next)
}

func unsaved(a action, err error) verdict {
	if busy, ok := errors.AsType[*fileBusy](err); ok {
		return deny("file_busy", "wait for run "+busy.run+", or cancel it",
			"Another run is changing %q. Leave it, and say so.", busy.path)
	}
	return deny("bad_path", "", "%q could not be undone, since %v. Leave it, and say so.", a.target, err)
}

// permit is the second layer. A refusal here ends the turn, which is why the
// hook has refused first.
func (w *watch) permit(request acpPermission, announced acpToolCall) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	use, tool := w.requestedUse(request.ToolCall, announced), request.ToolCall.Kind
	use.requested = true
	_, write, allowed := w.decideLocked("permission", tool, use, w.tally.writeOf(announced.Input))
	if write != nil || allowed && !w.hooked && tool != "read" {
		w.tally.add(announced.Input, write, !w.hooked)
	}
	if allowed && w.needsPerson(request, use) {
		w.refuseLocked("permission", tool, use.actions[0], needsApproval())
		allowed = false
	}
	if w.ctx.Err() != nil {
		return "" // ACP wants "cancelled" then
	}
	chosen, kind := "", ""
	for _, option := range request.Options {
		fits := option.Kind == "reject_once" || allowed && option.Kind == "allow_once"
		if fits && option.ID == w.guard.cfg.preferredOption {
			chosen, kind = option.ID, option.Kind
			break
		}
		if fits && kind != "allow_once" {
			chosen, kind = option.ID, option.Kind
		}
	}
	if allowed && kind != "allow_once" {
		w.refuseLocked("permission", tool, use.actions[0],
			deny("permission_option", "unset PREFERRED_PERMISSION_OPTION_ID",
				"The option to allow it once was not preferred, or not offered."))
	}
	return chosen
}

// needsPerson reports whether the organisation forbids us to approve a request.
// A command in our own wrapping matches none of its rules, so it has been judged
// by them as the model wrote it.
func (w *watch) needsPerson(request acpPermission, use toolUse) bool {
	if w.scope.managed.asks {
		return (request.managed || request.unexplained) && !use.wrapped
	}
	return request.managed
}

func (w *watch) abort(cause error) { w.cancel(cause) }

func (w *watch) report(progress string) { w.progress(progress) }

func (w *watch) toolStarted(call acpToolCall) {
	w.tally.announce(call.Input)
	w.progress(call.Title)
}

// toolEnded is the third layer. It runs on the reader, so it must not wait for a verdict.
func (w *watch) toolEnded(call acpToolCall) {
	w.outcomes.note(call, w.hooks, w.scope.root)
	judged, wrote := w.tally.settle(call)
	if wrote {
		go func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.catchUpLocked()
		}()
	}
	switch {
	case judged:
	case isOwnHookFailure(call.Output.Message):
		w.abort(fail(codeGuardFailed, "Call again: the guard's folder is made anew if it is gone.",
			"Copilot's hook could not reach the bridge, so %q was denied and the turn stopped.", clip(call.Title, 200)))
	case call.Status == "completed" && w.needsVerdict(call):
		w.abort(fail(codeGuardFailed,
			"Look at `git status` for changes that are not reported here, and run `"+programName+" doctor`.",
			"Copilot ran %q without the guard having allowed it, so the turn was stopped.", clip(call.Title, 200)))
	}
}

func isOwnHookFailure(message string) bool {
	return strings.HasPrefix(message, `Denied by preToolUse hook from "`+pluginPrefix) ||
		strings.HasPrefix(message, "Denied by preToolUse hook: Denied by policy (guard_unreachable)")
}

func (w *watch) needsVerdict(call acpToolCall) bool {
	if !w.hooked && !slices.Contains([]string{"edit", "delete", "move", "execute"}, call.Kind) {
		return false // Copilot does not ask about the others
	}
	var fields toolFields
	if call.Kind != "read" && w.hooked || len(call.Locations) > 0 || json.Unmarshal(call.Input, &fields) != nil {
		return true
	}
	unhooked := fields["agent_id"] != nil || fields["shellId"] != nil || !w.hooked // one of unhookedTools
	return !unhooked || fields["path"] != nil || fields["command"] != nil
}

// catchUpLocked reads the files of the tools that have ended.
func (w *watch) catchUpLocked() {
	for _, ended := range w.tally.takeEnded() {
		how, cause := writeDone, ""
		if ended.failed {
			how = writeRefused
		}
		if ended.failed && isSystemError(ended.message) {
			how, cause = writeBroken, ended.message
		}
		if err := ended.write.end(context.WithoutCancel(w.ctx), how); err != nil {
			cause = strings.TrimSpace(cause + " " + err.Error())
		}
		if w.broken == nil {
			w.broken = map[string]string{}
		}
		for _, path := range ended.write.paths {
			if cause != "" || how == writeDone && !ended.write.unseen {
				w.broken[path] = cause
			}
		}
	}
}

// isSystemError reads the message of a tool that failed.
func isSystemError(message string) bool {
	first, _, _ := strings.Cut(message, "\n") // the rest may quote the file
	return slices.ContainsFunc(strings.Fields("ENOSPC EDQUOT EFBIG EIO EACCES EPERM EROFS EBUSY ETXTBSY"),
		func(code string) bool { return strings.Contains(first, "Error: "+code+":") })
}

// end takes no more verdicts, and reads the files of the tools that never ended.
func (w *watch) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended, w.denials = true, append(w.denials, w.outcomes.denials...)
	w.tally.endAll()
	w.catchUpLocked()
}

// writeFailure is for after the end. A write that a later one made good does not count.
func (w *watch) writeFailure() error {
	for _, path := range sortedKeys(w.broken) {
		if cause := w.broken[path]; cause != "" {
			return fail(codeWriteFailed, "Fix the cause, then call again. The file is as it was before that write.",
				"Copilot could not write %q: %s.", relative(w.scope.root, path), clip(cause, 500))
		}
	}
	return nil
}
