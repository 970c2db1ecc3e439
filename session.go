// Sessions: which one a call gets, its place in that session's queue, and
// bringing the session up in a process.

package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

type sessions struct {
	cfg   *config
	pool  *pool
	guard *guard

	mu  sync.Mutex
	all []*session
}

type session struct {
	// Guarded by the mutex of sessions.
	persistent  bool
	id, root    string // root is empty until an earlier session has been looked up
	options     options
	fixed       bool // a call has chosen the options
	modelSource string
	leases      []*lease      // those not yet released, in order of arrival
	tail        chan struct{} // closed when the last lease has passed the session on
	earlier     bool          // it comes from before this bridge
	prompts     int
	prompting   bool
	opened      time.Time
	agentInfo   *acpInfo
	model       string // as observed
	models      []string

	// Owned by the lease at the head of the queue.
	on              *process
	onOptions       options
	info            *acpSession
	checked, hooked bool
}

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

// sessionRequest is what a call asks for.
type sessionRequest struct {
	root, id string
	fresh    bool
	options  options
	// strictModel refuses another model than the persistent session's.
	strictModel bool
	// warmUp leaves the options for the first real call to fix.
	warmUp bool
	// cancel ends the call, if its session is reset.
	cancel func()
}

func (o options) or(other options) options {
	return options{cmp.Or(o.model, other.model), cmp.Or(o.effort, other.effort), cmp.Or(o.agent, other.agent)}
}

// reserve takes a place in a queue without waiting. The caller must release it.
func (ss *sessions) reserve(r sessionRequest) (*lease, error) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	l := &lease{sessions: ss, done: make(chan struct{}), cancel: r.cancel, options: r.options.or(ss.cfg.defaults), source: ss.cfg.modelSource}
	if r.options.model != "" {
		l.source = "ask_copilot:fresh_session"
	}
	s := ss.findLocked(r.root, r.id)
	switch {
	case r.fresh:
		s = &session{root: r.root}
	case s == nil && r.id != "":
		s = &session{id: r.id, earlier: true}
	case s == nil:
		s = &session{root: r.root, persistent: true}
	}
	if s.persistent && s.fixed {
		l.options = r.options.or(s.options)
		switch {
		case l.options == s.options:
			l.source = s.modelSource
		case l.options.model != s.options.model && r.strictModel:
			return nil, modelConflict(s.options.model, l.options.model)
		case r.id != "":
			return nil, rpcErrorf(codeInvalidParams, "session %s keeps the model, agent and effort of its first call: leave them out, or leave out sessionId", s.id)
		default:
			if r.options.model == "" {
				l.source = s.modelSource
			}
			s = &session{root: r.root}
			l.notices = append(l.notices, "This call ran in a fresh session, without the earlier context: its model, agent or reasoningEffort differs from the persistent session's. copilot_reset_session frees them.")
		}
	} else if s.persistent && !r.warmUp {
		if r.options.model != "" {
			l.source = "ask_copilot:first_persistent_call"
		}
		s.fixed, s.options, s.modelSource = true, l.options, l.source
	}
	if !slices.Contains(ss.all, s) {
		ss.all = append(ss.all, s)
	}
	l.session, l.persistent, l.prev = s, s.persistent, s.tail
	s.tail, s.leases = l.done, append(s.leases, l)
	return l, nil
}

func modelConflict(configured, requested string) error {
	err := rpcErrorf(codeInvalidParams, "the persistent session uses the model %q, not %q: pass freshSession: true, or call copilot_reset_session first",
		cmp.Or(configured, "default"), requested)
	err.Data = object{"reason": "persistent_model_conflict", "configuredModel": orNull(configured), "requestedModel": requested}
	return err
}

// orNull makes the zero value a JSON null.
func orNull[T comparable](v T) *T {
	if v == *new(T) {
		return nil
	}
	return &v
}

// findLocked returns the session with id, or if that is empty root's persistent one.
func (ss *sessions) findLocked(root, id string) *session {
	for _, s := range ss.all {
		if id != "" && s.id == id || id == "" && s.persistent && s.root == root {
			return s
		}
	}
	return nil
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
	if l.process != nil && l.process.usable() {
		return nil
	}
	if l.process != nil {
		l.sessions.pool.release(l.process)
	}
	l.process, err = l.sessions.pool.acquire(ctx, l.options)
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
	if id != "" && failedWith(err, "copilot_error") {
		if !s.persistent {
			return err
		}
		l.notices = append(l.notices, fmt.Sprintf("The earlier context is lost, and this call ran in a new session. %s", asFailure(err).Message))
		info, err = agent.open(l.sessions.pool.ctx, "", s.root)
	}
	if err != nil {
		return err
	}
	s.on, s.onOptions, s.info, s.checked = l.process, l.options, info, false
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

// prepare opens the session and, before its first prompt, checks what it has
// loaded. origin is the folder whose trust counts.
func (l *lease) prepare(ctx context.Context, sc *scope, origin string) error {
	if err := l.open(ctx); err != nil {
		return err
	}
	s, cfg := l.session, l.sessions.cfg
	var err error
	if !s.checked {
		err = l.check(ctx, origin)
	}
	if err == nil && !s.hooked && (cfg.policy.needsHook(sc) || cfg.skipsRequests()) {
		err = fail("guard_failed", "Remove disableAllHooks from .github/copilot/settings.json or .claude/settings.json, or ask who manages Copilot about allowManagedHooksOnly. "+
			"COPILOT_ACP_DENY_SECRET_PATHS=false runs without the hook, and lets Copilot read secret files.",
			"Copilot has not loaded the bridge's hook, without which this call's policy cannot hold. No prompt was sent.")
	}
	if err != nil {
		s.close(ctx) // it keeps what it loaded, even once the user has mended the cause
	}
	return err
}

func (l *lease) check(ctx context.Context, origin string) error {
	s, agent, guard := l.session, l.process.agent, l.sessions.guard
	dir, err := guard.private()
	if err != nil {
		return err
	}
	report, err := agent.environment(l.sessions.pool.ctx, s.id)
	if err != nil {
		return err
	}
	if s.hooked, err = guard.checkSession(report, s.root, origin, dir.plugin); err != nil {
		return err
	}
	// Only now, since choosing an agent can start its MCP servers.
	if err := l.configure(ctx); err != nil {
		return err
	}
	s.checked = true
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

// holds reports whether l is in the queue of the session with id.
func (ss *sessions) holds(id string, l *lease) bool {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := ss.findLocked("", id)
	return s != nil && slices.Contains(s.leases, l)
}

// reset ends the sessions that match, with their calls, and returns their ids.
// The next call on such a workspace starts without context.
func (ss *sessions) reset(match func(*session) bool) []string {
	ids := []string{}
	var closers []*lease
	ss.mu.Lock()
	for _, s := range ss.all {
		if !match(s) {
			continue
		}
		if s.id != "" {
			ids = append(ids, s.id)
		}
		for _, l := range s.leases {
			l.cancel()
		}
		closer := &lease{sessions: ss, session: s, prev: s.tail, done: make(chan struct{})}
		s.persistent, s.tail, closers = false, closer.done, append(closers, closer)
	}
	ss.mu.Unlock()
	for _, closer := range closers {
		closer.release()
	}
	return ids
}

// sessionStatus has every key even when its value is unknown, as callers of the
// first bridge expect.
type sessionStatus struct {
	Started         bool     `json:"started"`
	WorkspaceRoot   string   `json:"workspaceRoot"`
	Persistent      bool     `json:"persistent"`
	SessionID       *string  `json:"sessionId"`
	SessionAgeMs    *int64   `json:"sessionAgeMs"`
	PromptCount     int      `json:"promptCount"`
	AgentInfo       *acpInfo `json:"agentInfo"`
	ConfiguredModel *string  `json:"persistentConfiguredModel"`
	EffectiveModel  *string  `json:"effectiveModel"`
	ModelSource     string   `json:"modelSource"`
	AvailableModels []string `json:"availableModels"`
	ActivePrompt    bool     `json:"activePrompt"`
}

func (ss *sessions) status(root string) sessionStatus {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	return ss.statusLocked(cmp.Or(ss.findLocked(root, ""), &session{root: root, persistent: true}))
}

func (ss *sessions) list() []sessionStatus {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	list := []sessionStatus{}
	for _, s := range ss.all {
		if s.id != "" && (s.persistent || len(s.leases) > 0) {
			list = append(list, ss.statusLocked(s))
		}
	}
	return list
}

func (ss *sessions) statusLocked(s *session) sessionStatus {
	status := sessionStatus{Started: s.id != "", WorkspaceRoot: s.root, Persistent: s.persistent, SessionID: orNull(s.id), PromptCount: s.prompts,
		AgentInfo: s.agentInfo, ConfiguredModel: orNull(ss.cfg.defaults.model), EffectiveModel: orNull(s.model), ModelSource: ss.cfg.modelSource,
		AvailableModels: append([]string{}, s.models...), ActivePrompt: s.prompting}
	if s.fixed {
		status.ConfiguredModel, status.ModelSource = orNull(s.options.model), s.modelSource
	}
	if !s.opened.IsZero() {
		status.SessionAgeMs = new(time.Since(s.opened).Milliseconds())
	}
	return status
}
