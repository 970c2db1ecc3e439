// The guard puts three layers in front of the policy:
//
//  1. the hook, which sees every tool call, and whose denial lets the turn go on;
//  2. Copilot's permission requests, which are judged again;
//  3. a tally afterwards, which stops a turn in which a tool ran unjudged.
//
// This file has what all sessions share. guard_watch.go guards one turn.

package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// subagentWait is needed because a subagent's hook can arrive before the event that names its owner.
const subagentWait = 2 * time.Second

// guard belongs to the bridge.
type guard struct {
	cfg          *config
	sandboxFault func() error   // the outcome of the self-test, which runs once
	sweeps       sync.WaitGroup // work in the private folder that nothing else waits for

	mu      sync.Mutex // guards all below; a watch's lock is taken before it
	dir     *privateDir
	watches map[string]*watch   // by session, while it has a turn
	owners  map[string]string   // a subagent's session, while that has a turn
	adopted chan struct{}       // closed and replaced when owners grows
	hidden  map[*watch][]string // the globs that each turn's searches leave out
	jobs    map[string]job      // by ticket: the commands that wait to be relayed
}

func newGuard(cfg *config) *guard {
	g := &guard{cfg: cfg, watches: map[string]*watch{}, owners: map[string]string{}, adopted: make(chan struct{}),
		hidden: map[*watch][]string{}, jobs: map[string]job{}}
	g.sandboxFault = sync.OnceValue(func() error {
		dir, err := g.private()
		if err != nil {
			return err
		}
		return checkSandbox(dir.path)
	})
	return g
}

// private returns the private folder. The first call makes it, and a later one
// makes it again if the temp folder has been cleaned.
func (g *guard) private() (*privateDir, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var err error
	if g.dir == nil {
		g.dir, err = newPrivateDir()
		g.sweeps.Go(sweepPrivateDirs)
	}
	if err == nil && !g.dir.isWhole() {
		err = g.dir.furnish(g.cfg.servers, g.serve)
	}
	if err != nil {
		return nil, fail(codeGuardFailed, "Set TMPDIR to a writable folder with a short path, and restart the bridge.",
			"Cannot set up the guard's private folder: %w.", err)
	}
	return g.dir, nil
}

func (g *guard) close() {
	g.sweeps.Wait()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.dir != nil {
		g.dir.remove()
	}
}

// begin guards the session with w until end is called.
func (g *guard) begin(session string, w *watch) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watches[session] = w
}

func (g *guard) end(session string, w *watch) {
	w.end()
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.watches, session)
	delete(g.hidden, w)
	maps.DeleteFunc(g.owners, func(_, owner string) bool { return owner == session })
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
		w := cmp.Or(g.watches[id], g.watches[g.owners[id]])
		adopted, idle := g.adopted, len(g.watches) == 0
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

func noTurn() verdict { return deny("no_turn", "", "No request is in progress. Stop.") }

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
	return w.answerHook(in.ToolName, in.ToolArgs)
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
	path := g.dir.ripgrepConfig()
	if err := os.WriteFile(path+".new", []byte(text.String()), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// relay returns the words of a command that runs job, once, before ctx ends.
func (g *guard) relay(ctx context.Context, job job) []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	ticket := rand.Text()[:12]
	g.jobs[ticket] = job
	context.AfterFunc(ctx, func() { g.redeem(ticket) })
	return []string{g.dir.self, relayCommand, socketIn(g.dir.path), ticket}
}

func (g *guard) redeem(ticket string) job {
	g.mu.Lock()
	defer g.mu.Unlock()
	job := g.jobs[ticket]
	delete(g.jobs, ticket)
	return job
}
