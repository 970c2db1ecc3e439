// A lease's life: its turn in the queue, bringing the session up in a process,
// the checks before a first prompt, and passing the session on.

package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// lease is a call's place in a session's queue, and then its use of the session.
type lease struct {
	sessions   *sessions
	session    *session
	prev, done chan struct{}
	cancel     func()
	persistent bool
	options    options
	source     string // of the model

	process *process
	notices []string
}

// wait returns the session's folder once it is this lease's turn.
func (l *lease) wait(ctx context.Context) (string, error) {
	if l.prev != nil {
		select {
		case <-l.prev:
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
	}
	s := l.session
	if s.root != "" {
		return s.root, nil
	}
	if err := l.connect(ctx); err != nil {
		return "", err
	}
	folder, err := l.process.agent.folderOf(ctx, s.id)
	if err == nil {
		folder, err = resolve(folder)
	}
	l.update(func() { s.root = folder })
	return folder, err
}

func (l *lease) update(change func()) {
	l.sessions.mu.Lock()
	defer l.sessions.mu.Unlock()
	change()
}

// connect makes sure that the lease holds a working process.
func (l *lease) connect(ctx context.Context) (err error) {
	path := l.sessions.cfg.policy.searchPathFor(cmp.Or(l.session.root, l.sessions.cfg.workspace))
	if l.process != nil && l.process.usable() && l.process.path == path {
		return nil
	}
	if l.process != nil {
		l.sessions.pool.release(l.process)
	}
	l.process, err = l.sessions.pool.acquire(ctx, l.options, path)
	return err
}

// open brings the session up in a process: as it is, loaded back, or new.
func (l *lease) open(ctx context.Context) error {
	if err := l.connect(ctx); err != nil {
		return err
	}
	s, agent := l.session, l.process.agent
	if s.on == l.process && s.onOptions == l.options {
		return nil
	}
	s.close(ctx)
	id := s.id
	if s.prompts == 0 && !s.earlier {
		id = "" // Copilot stores no session that was never used
	}
	// A request that is abandoned would leave its session open in the process.
	info, err := agent.open(l.sessions.pool.ctx, id, s.root)
	if id != "" && failedWith(err, codeCopilotError) {
		if !s.persistent {
			return err
		}
		l.notices = append(l.notices, fmt.Sprintf("The earlier context is lost, and this call ran in a new session. %s", asFailure(err).Message))
		info, err = agent.open(l.sessions.pool.ctx, "", s.root)
	}
	if err != nil {
		return err
	}
	s.on, s.onOptions, s.info, s.report = l.process, l.options, info, ""
	l.update(func() {
		if s.id != info.ID {
			s.id, s.opened, s.prompts = info.ID, time.Now(), 0
		}
		s.agentInfo = &agent.info
		s.model, s.models = info.models()
	})
	return nil
}

// configure sets what Copilot ignores in session/new and on its command line.
func (l *lease) configure(ctx context.Context) error {
	cfg, agent, info := l.sessions.cfg, l.process.agent, l.session.info
	for _, id := range sortedKeys(cfg.sessionOptions) {
		if err := agent.setOption(ctx, info, id, cfg.sessionOptions[id]); err != nil {
			return err
		}
	}
	if cfg.sessionMode != "" {
		if err := agent.setMode(ctx, info, cfg.sessionMode); err != nil {
			return err
		}
	}
	return agent.selectAgent(ctx, info, l.options.agent)
}

// prepare opens the session and checks what it has
// loaded. origin is the folder whose trust counts.
func (l *lease) prepare(ctx context.Context, sc *scope, origin string) error {
	if err := l.open(ctx); err != nil {
		return err
	}
	s, cfg := l.session, l.sessions.cfg
	err := l.check(ctx, sc, origin)
	if err == nil && !s.hooked && (cfg.policy.needsHook(sc) || cfg.skipsRequests()) {
		err = fail(codeGuardFailed, "Remove disableAllHooks from .github/copilot/settings.json or .claude/settings.json, or ask who manages Copilot about allowManagedHooksOnly. "+
			"COPILOT_ACP_DENY_SECRET_PATHS=false runs without the hook, and lets Copilot read secret files.",
			"Copilot has not loaded the bridge's hook, without which this call's policy cannot hold. No prompt was sent.")
	}
	if err != nil {
		s.close(ctx) // it keeps what it loaded, even once the user has mended the cause
	}
	return err
}

func (l *lease) check(ctx context.Context, sc *scope, origin string) error {
	s, agent, cfg := l.session, l.process.agent, l.sessions.cfg
	dir, err := l.sessions.guard.private()
	if err != nil {
		return err
	}
	// The list stands while the files do, so a later prompt needs only the walk.
	report := s.report
	if report == "" {
		report, err = agent.environment(l.sessions.pool.ctx, s.id)
	}
	if err != nil {
		return err
	}
	managed, err := cfg.managedRules() // Copilot has fetched them by now
	if err != nil {
		return err
	}
	cfg.policy.limit(sc, sc.host, managed)
	check := newSessionCheck(cfg, sc, origin)
	err = check.run(report, dir.plugin)
	first, _ := l.process.stamps.LoadOrStore(s.root, check.stamp.String())
	s.hooked, sc.loaded = check.hooked, check.loaded
	if err != nil {
		return err
	}
	if first != check.stamp.String() {
		// Copilot reads a folder's instructions once, and would give every later
		// session the old ones. So this takes a new process.
		s.close(ctx)
		agent.unfit.Store(true)
		if err := l.open(ctx); err != nil {
			return err
		}
		return l.check(ctx, sc, origin)
	}
	if check.missing != nil || s.report != "" {
		return check.missing
	}
	// Only now, since choosing an agent can start its MCP servers.
	if err := l.configure(ctx); err != nil {
		return err
	}
	s.report = report
	return nil
}

// skipsRequests reports whether the operator may have told Copilot not to ask.
func (c *config) skipsRequests() bool {
	args := strings.Join(c.copilotArgs, " ")
	return strings.Contains(args, "--allow") || strings.Contains(args, "--yolo") || strings.Contains(args+c.sessionMode, "autopilot") || len(c.sessionOptions) > 0
}

// prompt runs one turn on the prepared session.
func (l *lease) prompt(ctx context.Context, text string, watcher acpWatcher) (acpOutcome, error) {
	s := l.session
	l.update(func() { s.prompts, s.prompting = s.prompts+1, true })
	out, err := l.process.agent.prompt(ctx, s.id, text, watcher)
	l.update(func() { s.prompting, s.model = false, cmp.Or(out.model, s.model) })
	return out, err
}

// close takes the session out of its process. Copilot keeps it on disk.
func (s *session) close(ctx context.Context) {
	if s.on != nil && s.on.usable() {
		s.on.agent.closeSession(context.WithoutCancel(ctx), s.id)
	}
	s.on = nil
}

// release gives up the lease. It does not wait for a fresh session to close.
func (l *lease) release() {
	ss, s := l.sessions, l.session
	l.update(func() {
		s.leases = slices.DeleteFunc(s.leases, func(other *lease) bool { return other == l })
		if len(s.leases) == 0 && s.prompts == 0 {
			s.fixed = false // options that never worked must not bind the next call
		}
	})
	go func() {
		if l.prev != nil {
			<-l.prev
		}
		last := func() bool { return s.tail == l.done && !s.persistent }
		var closing bool
		if l.update(func() { closing = last() }); closing {
			s.close(context.Background())
		}
		if l.process != nil {
			ss.pool.release(l.process)
		}
		l.update(func() {
			if last() {
				ss.all = slices.DeleteFunc(ss.all, func(other *session) bool { return other == s })
			}
		})
		close(l.done)
	}()
}
