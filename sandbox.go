// The sandbox, in which a command may do anything: it sees no secret, reaches
// nothing, and writes only to a layer that is read when it has ended.
//
//	sandbox.go         a run's sandbox, and a command's way through it
//	sandbox_root.go    the plan of a command's file system
//	sandbox_mask.go    the secrets and git objects that are hidden in it
//	sandbox_tools.go   the folders that it shows, above all toolchains and package caches
//	sandbox_init*.go   the first process inside, which carries the plan out
//	sandbox_rights*.go what that process gives up before the command starts
//	sandbox_git.go     git inside, relayed to the bridge
//	sandbox_layer.go   from the layer to a list of changes, and back
//	sandbox_disk.go    what a command may take of the disk, and getting it back
//	sandbox_check.go   the self-test
//	sandbox_hint.go    why a command may have failed
//
// They know nothing of the policy. They build on every system, and run on Linux alone.

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

const sandboxInitName = programName + "-sandbox"

var (
	// errNoSandbox means that the command has not started.
	errNoSandbox = errors.New("the sandbox cannot be used")
	// errSandboxLimit means that the command has run, and its layer has been emptied unread.
	errSandboxLimit = errors.New("all that the command wrote was dropped")
)

// sandboxView is what the commands of one run see. Its paths are absolute.
type sandboxView struct {
	top      string   // shown at its own path under the run's layer; has no link in it
	over     string   // optional: files laid over top, to which its own path then leads
	deleted  []string // paths in top that over leaves out; they may change between commands
	readable []string // more folders, whose writes are thrown away
	home     string   // shown empty, but for toolchains and caches
	temp     string   // shown as /tmp and at its own path, and written for real
	env      []string // already free of secrets
	network  bool

	// secrets returns the secret files and folders below dir, and every entry named .git.
	secrets func(dir string) ([]string, error)
	// ignored picks the folders of a layer that stay in it whole, unread, for
	// the rest of the run. It gets many at once, and may be nil.
	ignored func(folders []layerChange) (keep func(path string) bool)
	// git answers for git in the repositories whose objects are masked. The
	// command chooses dir and args. Several calls can run at once.
	git func(ctx context.Context, dir string, args []string, stdout, stderr io.Writer) (exitCode int)
}

// settleFunc lands what it may of a command's changes, and says which stay in
// the layer for later commands. A nil keep keeps none.
type settleFunc func(changes []layerChange) (keep func(path string) bool)

// sandbox belongs to one run. Its commands take turns, since two mounts must
// not share an upper folder.
type sandbox struct {
	view   sandboxView
	dir    string // ours alone, and never shown
	limits sandboxLimits

	turn     chan struct{} // held for a whole command; guards the next fields and all in dir
	layer    *layer
	folders  *folderFinder
	private  []string            // what not everyone may read of the system's settings
	masks    map[string][]string // the whiteouts that each mask holds now
	named    []string            // the folders shown so far; see nameFor
	commands int
	closed   bool
	ending   sync.WaitGroup // the last command's init, whose mounts are being taken down

	mu    sync.Mutex // guards the next init, and what the last command saw, which hint reads out of turn
	next  func() (*initProcess, error)
	shown []string
	hid   []string
}

// newSandbox makes a folder of its own in scratch. Every error is an errNoSandbox.
func newSandbox(scratch string, view sandboxView) (*sandbox, error) {
	dir, err := os.MkdirTemp(scratch, "sandbox-")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoSandbox, err)
	}
	s := &sandbox{view: view, dir: dir, turn: make(chan struct{}, 1), masks: map[string][]string{}}
	err = s.prepare()
	if err != nil {
		removeTree(dir)
		return nil, fmt.Errorf("%w: %w", errNoSandbox, err)
	}
	return s, nil
}

// checkShowable fails for a folder that no overlay can show, whatever it holds.
func checkShowable(dir, scratch string) error {
	mounts, _ := mountPoints()
	inside := slices.IndexFunc(mounts, func(mount string) bool { return mount != dir && within(dir, mount) })
	switch {
	case inside >= 0:
		return fmt.Errorf("%q has a mount inside, at %q, which an overlay cannot show", dir, mounts[inside])
	case within(dir, scratch):
		return fmt.Errorf("%q holds the sandbox's own folder %q; set TMPDIR to a folder outside it", dir, scratch)
	case otherCase(dir) != dir && isFolder(dir) == nil && sameEntry(dir, otherCase(dir)):
		return fmt.Errorf("%q lies on a file system that ignores letter case, where nothing can be hidden", dir)
	}
	return nil
}

func (s *sandbox) prepare() error {
	if _, err := mountPoints(); err != nil {
		return err
	}
	s.dir = realPath(s.dir)
	s.folders = findFolders(&s.view, s.dir)
	for _, dir := range s.folders.given {
		if err := checkShowable(dir, s.dir); err != nil {
			return err
		}
	}
	if within(realPath(s.view.temp), s.dir) {
		return fmt.Errorf("the commands' temp folder holds the sandbox's own folder %q", s.dir)
	}
	s.limits = defaultSandboxLimits(s.dir)
	s.layer = newLayer(filepath.Join(s.dir, "layer"), &s.view, &s.limits)
	s.private = privateSettings("/etc", "/usr/etc", "/usr/local/etc")
	return s.furnish()
}

// run runs script with bash in dir, and then calls settle, also with no changes
// and after a cancel. When it returns, no process of the command is left.
func (s *sandbox) run(ctx context.Context, dir, script string, output io.Writer, settle settleFunc) (int, error) {
	return s.runOn(ctx, s.layer, dir, script, output, settle)
}

// runFresh is run on an empty layer, which is then thrown away. The run's own
// layer waits untouched, and the caches, the home and /tmp are shared with it.
func (s *sandbox) runFresh(ctx context.Context, dir, script string, output io.Writer, settle settleFunc) (int, error) {
	return s.runOn(ctx, newLayer(filepath.Join(s.dir, "fresh"), &s.view, &s.limits), dir, script, output, settle)
}

func (s *sandbox) runOn(
	ctx context.Context, l *layer, dir, script string, output io.Writer, settle settleFunc,
) (int, error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return -1, context.Cause(ctx)
	}
	if ctx.Err() != nil {
		return -1, context.Cause(ctx)
	}
	if s.closed {
		return -1, errors.New("the run's sandbox is closed")
	}
	s.ending.Wait()
	if l != s.layer {
		defer l.empty()
	}
	// A volatile overlay needs a new work folder for each mount. Removing the
	// old ones would add a quarter to a command's cost, so they go at the end.
	s.commands++
	work := filepath.Join(s.dir, fmt.Sprint("work-", s.commands))

	started := time.Now()
	plan, err := s.plan(l, dir, work)
	if err != nil {
		return -1, fmt.Errorf("%w: %w", errNoSandbox, err)
	}
	plan.Script, plan.Started = script, started
	code, err := s.execute(ctx, l, plan, output)
	if errors.Is(err, errNoSandbox) {
		return -1, err
	}
	if err == nil {
		err = l.settle(started, settle)
	} else {
		s.emptyCaches()
	}
	if err != nil {
		l.empty()
		return code, err
	}
	return code, context.Cause(ctx)
}

// execute runs the command, with the relay and the watch on the disk beside it.
func (s *sandbox) execute(ctx context.Context, l *layer, plan *sandboxPlan, output io.Writer) (int, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopRelay, err := s.relayGit(ctx, func() bool { return l.writtenSince(plan.Started) })
	if err != nil {
		return -1, fmt.Errorf("%w: %w", errNoSandbox, err)
	}
	defer stopRelay()
	stopWatch := s.watchDisk(cancel)
	code := -1
	process, err := s.takeInit()
	if err == nil {
		code, err = process.run(ctx, plan, output)
		s.ending.Go(process.discard)
	}
	if err != nil {
		err = fmt.Errorf("%w: %w", errNoSandbox, err)
	}
	return code, cmp.Or(err, stopWatch())
}

// expect starts the next command's init, which is a third of its cost, while
// that command is still on its way.
func (s *sandbox) expect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = sync.OnceValues(func() (*initProcess, error) { return startInit(s.view.network) })
		go s.next()
	}
}

func (s *sandbox) takeInit() (*initProcess, error) {
	s.mu.Lock()
	next := s.next
	s.next = nil
	s.mu.Unlock()
	if next == nil {
		return startInit(s.view.network)
	}
	return next()
}

// close waits for the command that is running, and removes all but view.temp.
func (s *sandbox) close() error {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	s.closed = true
	s.ending.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		if unused, err := s.next(); err == nil {
			unused.discard()
		}
		s.next = nil
	}
	return removeTree(s.dir)
}
