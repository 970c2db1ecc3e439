// The guard puts three layers in front of the policy:
//
//  1. the hook, which sees every tool call, and whose denial lets the turn go on;
//  2. Copilot's permission requests, which are judged again;
//  3. a tally afterwards, which stops a turn in which a tool ran unjudged.

package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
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
	watches map[string]*watch   // by session, while it has a turn
	owners  map[string]string   // a subagent's session, while that has a turn
	adopted chan struct{}       // closed and replaced when owners grows
	hidden  map[*watch][]string // the globs that each turn's searches leave out
	tickets map[string]ticket   // the commands that wait to be relayed
}

func newGuard(cfg *config) *guard {
	return &guard{cfg: cfg, watches: map[string]*watch{}, owners: map[string]string{}, adopted: make(chan struct{}),
		hidden: map[*watch][]string{}, tickets: map[string]ticket{}}
}

// private returns the private folder, which the first call makes.
func (g *guard) private() (*privateDir, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.dir == nil {
		dir, err := newPrivateDir(g.cfg.servers)
		if err != nil {
			return nil, fail(codeGuardFailed, "Set TMPDIR to a writable folder with a short path.",
				"Cannot set up the guard's private folder: %v.", err)
		}
		g.dir = dir
		go g.serve(dir.listener)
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

// hide keeps the files that match globs out of searches until w's turn ends.
// Ripgrep's configuration is one for all sessions.
func (g *guard) hide(w *watch, globs []string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.hidden[w] = slices.Compact(slices.Sorted(slices.Values(append(globs, g.hidden[w]...))))
	var text strings.Builder
	for _, globs := range g.hidden {
		for _, glob := range globs {
			fmt.Fprintf(&text, "--iglob=!%s\n", glob) // it wins over the model's --glob
		}
	}
	return replaceFile(g.dir.ripgrepConfig(), fileState{exists: true, mode: 0o600, data: []byte(text.String())})
}

// A job is a command that the bridge runs for Copilot. It returns the exit code.
type job func(stdout, stderr io.Writer) int

type ticket struct {
	owner *watch
	job   job
}

// relay returns the words of a command that runs job, once, during w's turn.
func (g *guard) relay(w *watch, job job) []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	id := rand.Text()
	g.tickets[id] = ticket{w, job}
	return []string{g.dir.self, relayCommand, socketIn(g.dir.path), id}
}

func (g *guard) redeem(id string) job {
	g.mu.Lock()
	defer g.mu.Unlock()
	t := g.tickets[id]
	delete(g.tickets, id)
	return t.job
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

	recheck func() error // looks again at what Copilot loads
	tally   tally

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
		delete(g.hidden, w)
		maps.DeleteFunc(g.tickets, func(_ string, t ticket) bool { return t.owner == w })
		for subagent, owner := range g.owners {
			if owner == session {
				delete(g.owners, subagent)
			}
		}
	}
}

func noTurn() verdict { return deny("no_turn", "", "No request is in progress. Stop.") }

// answerHook is the first layer.
func (g *guard) answerHook(question []byte) hookReply {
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
	use := readToolUse(in.ToolName, in.ToolArgs)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.scope.links.lookAgain()
	verdicts, ok := w.decide("hook", in.ToolName, use)
	if !ok || !slices.Contains(unhookedTools, in.ToolName) {
		w.tally.grant(in.ToolArgs, ok)
	}
	if !ok {
		return hookDenial(verdicts[0])
	}
	switch a := use.actions[0]; {
	case a.kind == actShell || a.kind == actPowerShell:
		command := w.spell(a, verdicts[0])
		w.issued[command] = a
		// One in the background would outlive the turn, and even a cancellation.
		return hookReply{Args: object{"command": command, "description": use.description, "mode": "sync",
			"initial_wait": max(3600, int(g.cfg.prompt.Seconds())+60)}}
	case a.kind == actOutside:
		w.outside = a.target
	case a.kind == actRead && !use.search:
		w.viewed = append(w.viewed, verdicts[0].path)
	}
	if use.rewrite == nil {
		return hookReply{}
	}
	return hookReply{Args: use.rewrite(verdicts)}
}

// spell writes an allowed command for Copilot's shell.
func (w *watch) spell(a action, v verdict) string {
	cfg, powershell, text := w.guard.cfg, a.kind == actPowerShell, a.target
	if v.steps != nil {
		steps := slices.Clone(v.steps)
		for i, st := range steps {
			if st.git != nil {
				steps[i].words = w.guard.relay(w, func(stdout, stderr io.Writer) int {
					return relayGit(w.ctx, cfg, w.scope, st.git, stdout, stderr)
				})
			}
		}
		text = joinCommand(steps, powershell)
	}
	if v.mayWrite {
		text = unsetCommand(cfg.secretVariables(), powershell) + text
	}
	return text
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
	p, verdicts := &w.guard.cfg.policy, make([]verdict, len(use.actions))
	for i, a := range use.actions {
		verdicts[i] = p.judge(w.scope, a)
		if !verdicts[i].allowed {
			return refuse(a, verdicts[i])
		}
		// Better here, where the turn goes on, than at the request that would follow.
		if w.scope.managed.asks && !p.managedAllows(w.scope, a, verdicts[i]) {
			return refuse(a, needsApproval())
		}
	}
	if use.loads {
		if err := w.recheck(); err != nil {
			return refuse(use.actions[0], deny("secret_path", "", "%s Go on without it.", asFailure(err).Message))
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
		err = w.hideBelow(v.path)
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
	if allowed && w.needsPerson(request, use) {
		w.guard.audit(w.runID, "permission", request.ToolCall.Kind, use.actions[0], needsApproval())
		d := newDenial(request.ToolCall.Kind, w.scope, use.actions[0], needsApproval())
		w.denials, w.rejected, allowed = append(w.denials, d), &d, false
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
		d := newDenial(request.ToolCall.Kind, w.scope, use.actions[0], deny("permission_option", "unset PREFERRED_PERMISSION_OPTION_ID", "The option to allow it once was not preferred, or not offered."))
		w.denials, w.rejected = append(w.denials, d), &d
	} else if allowed && !w.hooked && request.ToolCall.Kind != "read" {
		w.tally.grant(announced.Input, true)
	}
	return chosen
}

// needsPerson reports whether the organisation forbids us to approve a request.
// A command in our own wrapping matches none of its rules, so it is judged as the
// model wrote it.
func (w *watch) needsPerson(request acpPermission, use toolUse) bool {
	if !request.managed && !(request.unexplained && w.scope.managed.asks) {
		return false
	}
	return !use.wrapped || !w.scope.managed.asks
}

// hideBelow keeps all that is closed below dir out of searches.
func (w *watch) hideBelow(dir string) error {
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

// requestedUse reads a permission request, which tells less than the hook's input.
func (w *watch) requestedUse(call, announced acpToolCall) toolUse {
	var fields toolFields
	json.Unmarshal(call.Input, &fields)
	var use toolUse
	kind := actRead
	if announced.Kind == "execute" && call.Kind != "execute" { // about a command's paths or URLs, which are judged with it
		json.Unmarshal(announced.Input, &fields)
		use = oneAction(shellKind(), fields.text("command"))
		_, unchanged := w.issued[fields.text("command")]
		use.wrapped = w.hooked && !unchanged
		return use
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
		return toolUse{actions: []action{a}, wrapped: a.target != command}
	}
	a := action{shellKind(), command}
	steps := w.guard.cfg.policy.judge(w.scope, a).steps
	if len(w.scope.secrets.rules) > 0 && slices.ContainsFunc(steps, func(st step) bool { return st.git != nil }) {
		return malformed("This git command has not been through the hook, which keeps secret files out of it")
	}
	return toolUse{actions: []action{a}}
}

// toolEnded is the third layer. It runs on the reader, so it must not wait for a verdict.
func (w *watch) toolEnded(call acpToolCall, completed bool) {
	if w.tally.settle(call.Input, completed) || !completed {
		return
	}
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
	w.abort(fail(codeGuardFailed, "Look at `git status` for changes that are not reported here, and run `"+programName+" doctor`.",
		"Copilot ran %q without the guard having allowed it, so the turn was stopped.", clip(call.Title, 200)))
}
