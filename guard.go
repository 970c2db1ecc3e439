// The guard puts three layers in front of the policy:
//
//  1. the hook, which sees every tool call, and whose denial lets the turn go on;
//  2. Copilot's permission requests, which are judged again;
//  3. a count afterwards, which stops a turn in which a tool ran unjudged.

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// subagentWait covers a subagent's hook overtaking the event that names its owner.
	subagentWait = 2 * time.Second
)

type guard struct {
	cfg *config

	mu      sync.Mutex
	dir     *privateDir
	watches map[string]*watch // by session, while it has a turn
	owners  map[string]string // a subagent's session, while that has a turn
	adopted chan struct{}     // closed and replaced when owners grows
	hidden  []string          // the globs in ripgrep's configuration
}

func newGuard(cfg *config) *guard {
	return &guard{cfg: cfg, watches: map[string]*watch{}, owners: map[string]string{}, adopted: make(chan struct{})}
}

// private returns the private folder, which the first call makes.
func (g *guard) private() (*privateDir, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.dir == nil {
		dir, err := newPrivateDir(g.cfg.servers)
		if err != nil {
			return nil, fail("guard_failed", "Set TMPDIR to a writable folder with a short path.",
				"Cannot set up the guard's private folder: %v.", err)
		}
		g.dir = dir
		go serveHooks(dir.listener, g.answerHook)
	}
	return g.dir, nil
}

func (g *guard) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.dir != nil {
		g.dir.remove()
	}
}

// hide keeps the files that match globs out of Copilot's searches.
func (g *guard) hide(globs []string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	all := slices.Compact(slices.Sorted(slices.Values(append(globs, g.hidden...))))
	path := g.dir.ripgrepConfig()
	if len(all) == len(g.hidden) && isFile(path) {
		return nil
	}
	var text strings.Builder
	for _, glob := range all {
		fmt.Fprintf(&text, "--iglob=!**/%s\n", glob)
	}
	if err := replaceFile(path, fileState{exists: true, mode: 0o600, data: []byte(text.String())}); err != nil {
		return err
	}
	g.hidden = all
	return nil
}

func (g *guard) adopt(session, subagent string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.watches[session] != nil && g.owners[subagent] != session {
		g.owners[subagent] = session
		close(g.adopted)
		g.adopted = make(chan struct{})
	}
}

// find returns the watch of a session or of a subagent's session, or nil.
func (g *guard) find(id string) *watch {
	for limit := time.After(subagentWait); ; {
		g.mu.Lock()
		w, adopted, idle := g.watches[id], g.adopted, len(g.watches) == 0
		if w == nil {
			w = g.watches[g.owners[id]]
		}
		g.mu.Unlock()
		if w != nil || idle {
			return w
		}
		select {
		case <-adopted:
		case <-limit:
			return nil
		}
	}
}

// watch guards one turn.
type watch struct {
	guard   *guard
	ctx     context.Context
	abort   func(error)
	runID   string
	scope   *scope
	changes *changeSet
	hooked  bool // Copilot has loaded our hook

	// credits are tools that were allowed and have not completed. The hook's
	// input has no call id, so a count is all there is.
	credits atomic.Int64

	mu       sync.Mutex // held while judging, so that end waits for a verdict
	ended    bool
	issued   map[string]action // commands as the hook rewrote them
	outside  string            // the last outside tool that the hook allowed
	denials  []denial
	rejected *denial // a refused permission request, which ends the turn
	viewed   []string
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
	return denial{Tool: clip(tool, 100), Target: clip(a.target, 300), Rule: v.rule, Allow: v.remedy, write: a.kind == actWrite, reason: v.reason}
}

// begin guards the session with w until end is called.
func (g *guard) begin(session string, w *watch) (end func()) {
	w.guard, w.issued = g, map[string]action{}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watches[session] = w
	return func() {
		w.mu.Lock()
		w.ended = true
		w.mu.Unlock()
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.watches, session)
		for subagent, owner := range g.owners {
			if owner == session {
				delete(g.owners, subagent)
			}
		}
	}
}

func noTurn() verdict { return deny("no_turn", "", "No request is in progress. Stop.") }

// answerHook is the first layer.
func (g *guard) answerHook(question json.RawMessage) hookReply {
	var in struct {
		SessionID, ToolName string
		ToolArgs            json.RawMessage
	}
	json.Unmarshal(question, &in)
	w := g.find(in.SessionID)
	if w == nil {
		g.audit("", "hook", in.ToolName, action{}, noTurn())
		return hookDenial(noTurn())
	}
	use := readToolUse(in.ToolName, in.ToolArgs, max(3600, int(g.cfg.prompt.Seconds())+60))
	w.mu.Lock()
	defer w.mu.Unlock()
	verdicts, ok := w.decide("hook", in.ToolName, use)
	if !ok {
		return hookDenial(verdicts[0])
	}
	switch a := use.actions[0]; {
	case a.kind == actShell || a.kind == actPowerShell:
		w.issued[commandToRun(a, verdicts[0])] = a
	case a.kind == actOutside:
		w.outside = a.target
	case a.kind == actRead && !use.search:
		w.viewed = append(w.viewed, verdicts[0].path)
	}
	if !slices.Contains(unhookedTools, in.ToolName) {
		w.credits.Add(1)
	}
	if use.rewrite == nil {
		return hookReply{}
	}
	return hookReply{Args: use.rewrite(verdicts)}
}

// decide allows all of a tool's actions, or returns the first denial alone.
func (w *watch) decide(layer, tool string, use toolUse) ([]verdict, bool) {
	refuse := func(a action, v verdict) ([]verdict, bool) {
		w.guard.audit(w.runID, layer, tool, a, v)
		if d := newDenial(tool, w.scope, a, v); v.rule != "no_turn" {
			w.denials = append(w.denials, d)
			if layer == "permission" {
				w.rejected = &d
			}
		}
		return []verdict{v}, false
	}
	if w.ended || w.ctx.Err() != nil {
		return refuse(use.actions[0], noTurn())
	}
	verdicts := make([]verdict, len(use.actions))
	for i, a := range use.actions {
		if verdicts[i] = w.guard.cfg.policy.judge(w.scope, a); !verdicts[i].allowed {
			return refuse(a, verdicts[i])
		}
	}
	for i, a := range use.actions {
		if v := w.prepare(a, verdicts[i], use.search); !v.allowed {
			return refuse(a, v)
		}
	}
	for i, a := range use.actions {
		if err := w.guard.audit(w.runID, layer, tool, a, verdicts[i]); err != nil {
			return refuse(a, auditFailed(err))
		}
	}
	for i, a := range use.actions {
		if a.kind == actWrite {
			// Copilot's create needs the folder, and has no tool that makes one.
			os.MkdirAll(filepath.Dir(verdicts[i].path), 0o777)
		}
	}
	return verdicts, true
}

// prepare does what must come before an allowed action, and denies if it cannot.
func (w *watch) prepare(a action, v verdict, search bool) verdict {
	var err error
	switch {
	case search && !exists(v.path): // Copilot would split it at spaces, into paths that were not judged
		return deny("bad_path", "", "%q does not exist. Pass several paths as a list.", a.target)
	case search:
		err = w.guard.hide(w.guard.cfg.policy.secretGlobs(w.scope.root))
	case a.kind == actWrite:
		at, _ := locate(w.scope.root, a.target)
		err = errors.Join(w.changes.save(at.entry), w.changes.save(at.real))
	case v.mayWrite:
		w.changes.expectOthers(w.ctx)
	}
	if busy, ok := errors.AsType[*fileBusy](err); ok {
		return deny("file_busy", "wait for run "+busy.run+", or cancel it", "Another run is changing %q. Leave it, and say so.", a.target)
	} else if err != nil {
		return deny("bad_path", "", "%q cannot be used safely: %v. Leave it, and say so.", a.target, err)
	}
	return v
}

// permit is the second layer. A refusal here ends the turn, which is why the
// hook has refused first.
func (w *watch) permit(request acpPermission, announced acpToolCall) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	use := w.requestedUse(request.ToolCall, announced)
	_, allowed := w.decide("permission", request.ToolCall.Kind, use)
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
		d := newDenial(request.ToolCall.Kind, w.scope, use.actions[0], deny("permission_option", "unset PREFERRED_PERMISSION_OPTION_ID", "The option to allow it once was not preferred, or not offered."))
		w.denials, w.rejected = append(w.denials, d), &d
	} else if allowed && !w.hooked && request.ToolCall.Kind != "read" {
		w.credits.Add(1)
	}
	return chosen
}

// requestedUse reads a permission request, which tells less than the hook's input.
func (w *watch) requestedUse(call, announced acpToolCall) toolUse {
	var fields toolFields
	json.Unmarshal(call.Input, &fields)
	var use toolUse
	kind := actRead
	if announced.Kind == "execute" && call.Kind != "execute" { // about a command's paths or URLs, which are judged with it
		json.Unmarshal(announced.Input, &fields)
		return oneAction(shellKind(), fields.text("command"))
	}
	switch call.Kind {
	case "execute":
		return w.requestedCommand(fields.text("command"))
	case "edit", "delete", "move":
		// The request for a move names only where it goes.
		var patch string
		if json.Unmarshal(announced.Input, &patch) == nil {
			use = patchUse(patch)
		}
		kind = actWrite
	case "read", "search":
	default:
		// It lacks the server's name, so it rides on what the hook allowed.
		if w.outside != "" {
			return oneAction(actOutside, w.outside)
		}
		return oneAction(actOutside, "("+call.Title+")")
	}
	paths := []string{fields.text("fileName"), fields.text("path")}
	for _, location := range call.Locations {
		paths = append(paths, location.Path)
	}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		if path != "" && !(kind == actRead && !exists(path) && len(call.Locations) > 1) { // the paths of several, joined
			use.actions = append(use.actions, action{kind, path})
		}
	}
	if use.actions == nil {
		return malformed("The request names no file")
	}
	return use
}

func (w *watch) requestedCommand(command string) toolUse {
	if a, ok := w.issued[command]; ok {
		return toolUse{actions: []action{a}}
	}
	a := action{shellKind(), command}
	if strings.Contains(commandToRun(a, w.guard.cfg.policy.judge(w.scope, a)), gitHide) {
		return malformed("This git command has not been through the hook, which keeps secret files out of it")
	}
	return toolUse{actions: []action{a}}
}

// completed is the third layer. It runs on the reader, so it takes no lock.
func (w *watch) completed(call acpToolCall) {
	if !w.hooked && !slices.Contains([]string{"edit", "delete", "move", "execute"}, call.Kind) {
		return // Copilot does not ask about the others
	}
	if (call.Kind == "read" || !w.hooked) && len(call.Locations) == 0 {
		var fields toolFields
		if json.Unmarshal(call.Input, &fields) == nil && fields["path"] == nil && fields["command"] == nil &&
			(fields["agent_id"] != nil || fields["shellId"] != nil || !w.hooked) {
			return // one of unhookedTools
		}
	}
	if w.credits.Add(-1) < 0 {
		w.abort(fail("guard_failed", "Look at `git status` for changes that are not reported here, and run `"+programName+" doctor`.",
			"Copilot ran %q without the guard having allowed it, so the turn was stopped.", clip(call.Title, 200)))
	}
}
