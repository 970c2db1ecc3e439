// Sessions: which one a call gets, and its place in that session's queue.

package main

import (
	"cmp"
	"slices"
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
	on        *process
	onOptions options
	info      *acpSession
	report    string // its answer to /env, once it is set up
	hooked    bool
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
