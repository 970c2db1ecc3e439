// The Copilot processes: started on demand, shared by sessions, and ended when
// idle. One serves every model.

package main

import (
	"cmp"
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// maxIdleProcesses bounds the memory of a caller that needs many processes.
const maxIdleProcesses = 3

// pool belongs to the bridge.
type pool struct {
	ctx   context.Context
	cfg   *config
	guard *guard
	log   *slog.Logger
	alive sync.WaitGroup

	mu        sync.Mutex // guards the list, and the users and timer of each process
	processes []*process
}

type process struct {
	flags options // what its sessions cannot choose for themselves
	path  string  // its PATH

	ready   chan struct{} // closed when agent or err is set
	agent   *acpAgent
	err     error
	end     context.CancelFunc
	hasCopy bool // its hook can run in its own sandbox
	// stamps holds, by folder, the instruction files as its first session saw them.
	stamps     sync.Map
	unconfined atomic.Bool // it has said that its own sandbox is off

	users int
	idle  *time.Timer
}

func (p *process) usable() bool {
	select {
	case <-p.ready:
		return p.err == nil && !p.agent.unfit.Load()
	default:
		return true
	}
}

// acquire returns a started process, which the caller must release.
func (p *pool) acquire(ctx context.Context, o options, path string) (*process, error) {
	o = p.cfg.processFlags(o)
	p.mu.Lock()
	if p.ctx.Err() != nil {
		p.mu.Unlock()
		return nil, errCancelled
	}
	at := slices.IndexFunc(p.processes, func(c *process) bool {
		return c.flags == o && c.path == path && c.usable()
	})
	if at < 0 {
		at, p.processes = len(p.processes), append(p.processes, p.start(o, path))
	}
	c := p.processes[at]
	c.users++
	if c.idle != nil {
		c.idle.Stop()
	}
	p.mu.Unlock()
	select {
	case <-ctx.Done():
	case <-c.ready:
	}
	if err := context.Cause(ctx); err != nil || c.err != nil {
		p.release(c)
		if err == nil {
			err = c.err
		}
		return nil, err
	}
	return c, nil
}

func (p *pool) release(c *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.users--
	if c.users > 0 {
		return
	}
	if !c.usable() || len(p.processes) > maxIdleProcesses {
		p.retireLocked(c)
		return
	}
	c.idle = time.AfterFunc(p.cfg.idle, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if c.users == 0 {
			p.retireLocked(c)
		}
	})
}

func (p *pool) retireLocked(c *process) {
	if c.idle != nil {
		c.idle.Stop()
	}
	c.end()
	p.processes = slices.DeleteFunc(p.processes, func(other *process) bool { return other == c })
}

// start runs a process's whole life in the background. That belongs to no one
// call, so a caller that gives up does not fail the others.
func (p *pool) start(o options, path string) *process {
	ctx, end := context.WithCancel(p.ctx)
	c := &process{flags: o, path: path, ready: make(chan struct{}), end: end}
	p.alive.Go(func() {
		c.agent, c.err = p.launch(ctx, c)
		close(c.ready)
		if c.err == nil {
			select {
			case <-ctx.Done():
				c.agent.stop(nil)
			case <-c.agent.dead:
			}
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.retireLocked(c)
	})
	return c
}

func (p *pool) launch(ctx context.Context, c *process) (*acpAgent, error) {
	paths, err := findCopilot(p.cfg.copilotBin, p.cfg.getenv)
	if err != nil {
		return nil, err
	}
	dir, err := p.guard.private()
	if err != nil {
		return nil, err
	}
	if managed, _ := p.cfg.managedRules(); managed.sandbox {
		p.guard.useCopy() // it spares a restart; the session's check reports a failure
	}
	c.hasCopy = p.guard.hasCopy()
	o := c.flags
	args, env := dir.launch(p.cfg, c.path)
	if o.model != "" {
		args = append(args, "--model", o.model)
	}
	if o.effort != "" {
		args = append(args, "--effort", o.effort)
	}
	config := acpConfig{
		args:       append(args, p.cfg.copilotArgs...),
		env:        env,
		dir:        p.cfg.workspace,
		startup:    p.cfg.startup,
		grace:      p.cfg.grace,
		authMethod: p.cfg.authMethod,
		logDir:     filepath.Join(p.cfg.copilotHome(), "logs"),
		onSubagent: p.guard.adopt,
		log:        p.log,
	}
	if isFolder(config.dir) != nil {
		config.dir = dir.temp() // the default workspace is gone, but the call's is not
	}
	var first error
	for _, path := range paths {
		agent, err := startAgent(ctx, path, config)
		if err == nil || ctx.Err() != nil {
			return agent, err
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

// wait returns when every process is gone. The pool's context must have ended.
func (p *pool) wait() {
	p.mu.Lock()
	p.processes = nil // the lock lets a start that is under way count itself
	p.mu.Unlock()
	p.alive.Wait()
}
