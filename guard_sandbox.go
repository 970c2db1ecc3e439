// A run's sandbox, tied to its scope: what the commands see, and their git.

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// runSandbox belongs to a run, or to one of its workers. It is made at the
// first command.
type runSandbox struct {
	temp string // the commands' /tmp
	// origin is the workspace's scope, if the run works in a private copy. Then
	// the copy is laid over the workspace, which has what git ignores.
	origin *scope

	turn  sync.Mutex // held for a whole command; guards watch
	watch *watch     // of the command that is running

	mu    sync.Mutex // guards all below
	box   *sandbox
	bar   error // why commands are plain
	fault error // why they fail
}

func newRunSandbox(s, origin *scope) *runSandbox {
	s.sandboxTemp = filepath.Join(s.privateDir, "tmp-"+rand.Text()[:8])
	return &runSandbox{temp: s.sandboxTemp, origin: origin}
}

// open returns why this run's commands are plain, or nil. Only where its folders
// lie can be a reason. Any other fault may be the doing of Copilot or of the
// repository, and must not send their code outside.
func (rs *runSandbox) open(cfg *config, s *scope) error {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.box != nil || rs.bar != nil || rs.fault != nil {
		return rs.bar
	}
	p := &cfg.policy
	view := sandboxView{top: topOf(s), home: p.home, temp: rs.temp, env: cfg.commandEnv(),
		network: p.hasNetwork(s),
		secrets: rs.secrets, ignored: rs.ignoredFolders, git: rs.git}
	if rs.origin != nil {
		view.top, view.over = topOf(rs.origin), topOf(s)
	}
	closed := func(dir string) bool { return s.host.access(dir) == accessNone }
	if closed(view.top) {
		rs.bar = fmt.Errorf("the calling Codex may not read %q", view.top)
		return rs.bar
	}
	unfit := func(dir string) bool { return checkShowable(dir, s.privateDir) != nil }
	loaded := slices.DeleteFunc(slices.Clone(s.loaded), unfit) // the repository chooses these
	given := slices.DeleteFunc(slices.Concat(s.extraDirs, loaded), closed)
	for _, dir := range slices.Concat(given, p.sandboxPaths, []string{s.tempDir}) {
		if isFolder(dir) == nil && !p.isBroad(dir) && !within(topOf(s), dir) {
			view.readable = append(view.readable, dir)
		}
	}
	for _, dir := range append([]string{view.top}, view.readable...) {
		rs.bar = checkShowable(realPath(dir), s.privateDir)
		if rs.bar != nil {
			return rs.bar
		}
	}
	rs.fault = os.MkdirAll(rs.temp, 0o700)
	if rs.fault == nil {
		rs.box, rs.fault = newSandbox(s.privateDir, view)
	}
	return nil
}

func (rs *runSandbox) expect() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.box != nil && rs.fault == nil {
		rs.box.expect()
	}
}

// close leaves the removal to the background, so that the result need not wait.
func (rs *runSandbox) close(g *guard) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if box := rs.box; box != nil || exists(rs.temp) {
		g.sweeps.Go(func() {
			if box != nil {
				box.close()
			}
			removeTree(rs.temp)
		})
	}
	rs.fault = errors.New("the run has ended")
}

// inScope maps a path that a command sees to the one in the watch's scope.
func (rs *runSandbox) inScope(path string) string {
	if rs.origin == nil || !within(topOf(rs.origin), path) {
		return path
	}
	return filepath.Join(topOf(rs.watch.scope), relative(topOf(rs.origin), path))
}

// inView is the other way.
func (rs *runSandbox) inView(path string) string {
	if rs.origin == nil {
		return path
	}
	return filepath.Join(topOf(rs.origin), relative(topOf(rs.watch.scope), path))
}

// aimAtCopy aims a file tool at the private copy, since commands print its files
// under the workspace's path. It is only for paths that the hook rewrites.
func (w *watch) aimAtCopy(use toolUse) {
	origin, s := w.box.origin, w.scope
	if origin == nil || use.patterns {
		return
	}
	for i, a := range use.actions {
		meant := within(topOf(origin), a.target) && !within(s.privateDir, a.target)
		if !meant || a.kind != actRead && a.kind != actWrite {
			continue
		}
		copied := filepath.Join(topOf(s), relative(topOf(origin), a.target))
		known := exists(copied) || w.record.hasChanged(copied)
		if a.kind == actWrite || known || !w.guard.cfg.policy.inScope(s, a.target) {
			use.actions[i].target = copied
			if at := slices.Index(use.decodes, a.target); at >= 0 {
				use.decodes[at] = copied
			}
		}
	}
}

// run runs one command, and lands what it may. fresh starts it on an empty layer.
func (rs *runSandbox) run(w *watch, tool, script string, fresh bool, output io.Writer) (exitCode int) {
	rs.turn.Lock()
	defer rs.turn.Unlock()
	rs.watch = w
	rs.mu.Lock()
	fault := rs.fault
	rs.mu.Unlock()
	if fault != nil {
		return notStarted(w, fault, output)
	}
	if rs.origin != nil {
		rs.box.view.deleted = nil
		for _, c := range w.record.changes() {
			if c.To.Kind == "" {
				rs.box.view.deleted = append(rs.box.view.deleted, rs.inView(c.path()))
			}
		}
	}
	run, kept := rs.box.run, &excerpt{headSize: 4000, tailSize: 8000}
	if fresh {
		run = rs.box.runFresh
	}
	settled := &settlement{rs: rs, w: w, tool: tool}
	code, err := run(w.ctx, rs.inView(w.scope.root), script, io.MultiWriter(kept, output), settled.settle)
	if errors.Is(err, errNoSandbox) {
		return notStarted(w, err, output)
	}
	notes := settled.notes()
	if err != nil && w.ctx.Err() == nil {
		notes, code = append(notes, fmt.Sprintf("%v.", err)), max(code, 1)
	} else if hint := rs.box.hint(kept.String()); code != 0 && hint != "" {
		notes = append(notes, hint)
		w.notice("A command failed, perhaps because of the sandbox. %s", hint)
	}
	for _, note := range notes {
		fmt.Fprintf(output, "\n[sandbox] %s\n", note)
	}
	return code
}

func notStarted(w *watch, cause error, output io.Writer) (exitCode int) {
	w.notice("A command did not run, because %v. COPILOT_ACP_SANDBOX=off runs plain commands, as you.", cause)
	fmt.Fprintf(output, "[sandbox] The command did not run, because %v.\n", cause)
	return 126
}

func (rs *runSandbox) secrets(dir string) ([]string, error) {
	p, s := &rs.watch.guard.cfg.policy, rs.watch.scope
	if rs.origin != nil && within(topOf(rs.origin), dir) {
		s = rs.origin
	}
	var found findings
	var err error
	if p.isShut(s, dir) { // a toolchain's folder, which only commands see
		found, err = s.secrets.find(dir, func(string) bool { return false })
	} else {
		found, err = p.closedBelow(s, dir)
	}
	return append(found.closed, found.gitDirs...), err
}

// git answers for git inside, with the read-only git that plain commands have.
func (rs *runSandbox) git(ctx context.Context, dir string, args []string, stdout, stderr io.Writer) int {
	w := rs.watch
	p := &w.guard.cfg.policy
	// Go asks for its version stamp with this, which our own flags say already.
	if len(args) > 1 && args[0] == "-c" && fold(args[1]) == "log.showsignature=false" {
		args = args[2:]
	}
	words := []string{"git"}
	for _, arg := range args {
		words = append(words, rs.inScope(arg))
	}
	a := action{actShell, joinCommand([]step{{words: words}}, false)}
	v := p.judgeFolder(w.scope, w.scope.root, rs.inScope(dir))
	if v.allowed {
		var known bool
		v, known = p.judgeGit(w.scope, v.path, words, false)
		if !known {
			v = deny("command_not_allowed", "", "In this repository git only reads, and not with every command. "+
				"Use plain mv and rm, and leave commits to the user.")
		}
	}
	if err := w.guard.audit(w.runID, "bridge", "git", a, v); err != nil && v.allowed {
		v = auditFailed(err)
	}
	if v.allowed {
		return relayGit(ctx, w.guard.cfg, w.scope, v.steps[0].git, stdout, stderr)
	}
	if meansToWrite([]step{{words: words}}) {
		v.writes = []string{}
	}
	idle := v.rule == "command_not_allowed" || v.rule == "command_flag" // build tools ask much in vain
	if !idle || v.writes != nil || slices.ContainsFunc(args, isGitWrite) {
		w.addDenial("git", a, v)
	}
	fmt.Fprintln(stderr, hookDenial(v).Reason)
	return gitFatal
}

func isGitWrite(word string) bool {
	return among("add commit push pull stash switch reset merge rebase cherry-pick revert clean", word)
}
