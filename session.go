// Sessions: which one a call gets, and the queue in which it waits its turn.
//
// One goroutine at a time owns a session. It drains the queue, and ends when that
// is empty. Closing and resetting are items in the queue like any call.

package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// maxIdleSessions bounds the sessions that stay open unused, since each has
// MCP servers of its own. Loading one back takes some 30 ms.
const maxIdleSessions = 4

var errReset = fmt.Errorf("its session was reset: %w", errCancelled)

// sessions belongs to the bridge.
type sessions struct {
	cfg   *config
	pool  *pool
	guard *guard

	mu     sync.Mutex // guards all below, and each session's fields but conv
	all    []*session
	idle   []*session   // open and unused, the oldest first
	offers []modelOffer // replaced, never changed
}

type session struct {
	persistent  bool
	fixed       bool // a call has chosen the options
	options     options
	modelSource string
	queue       []*sessionItem // the first is being worked on, while owned
	owned       bool
	idleTimer   *time.Timer
	facts       sessionFacts // as the owner last published them

	conv conversation // the owner's alone
}

// sessionFacts are what others may know of a session.
type sessionFacts struct {
	id, root  string // root is empty until an earlier session has been looked up
	opened    time.Time
	prompts   int
	prompting bool
	agentInfo *acpInfo
	model     string // as observed
	models    []string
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
	// runID and cancel let a reset, or a cancel by session, end the call.
	runID  string
	cancel context.CancelCauseFunc
}

// sessionItem is one use of a session.
type sessionItem struct {
	sessionRequest
	sessionTerms
	work    func(*conversation)
	unwatch func() bool // stops the watch for its context's end
}

// sessionTerms are what a call gets, which may not be what it asked for.
type sessionTerms struct {
	launch      options
	ownEffort   bool // the call itself has named the effort
	modelSource string
	persistent  bool
	notices     []string
}

func (o options) or(other options) options {
	return options{cmp.Or(o.model, other.model), cmp.Or(o.effort, other.effort), cmp.Or(o.agent, other.agent)}
}

// enqueue does not wait. Unless it fails, work is called once: in its turn, or
// with nil if ctx ends before that.
func (ss *sessions) enqueue(ctx context.Context, r sessionRequest, work func(*conversation)) error {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s, terms, err := ss.chooseLocked(r)
	if err != nil {
		return err
	}
	if !slices.Contains(ss.all, s) {
		s.conv = conversation{sessions: ss, session: s, sessionFacts: s.facts, earlier: s.facts.id != ""}
		ss.all = append(ss.all, s)
	}
	item := &sessionItem{sessionRequest: r, sessionTerms: terms, work: work}
	item.unwatch = context.AfterFunc(ctx, func() {
		if ss.withdraw(s, item) {
			work(nil)
		}
	})
	ss.pushLocked(s, item)
	return nil
}

// use is enqueue for a caller that waits.
func (ss *sessions) use(ctx context.Context, r sessionRequest, work func(*conversation) error) error {
	done := make(chan error, 1)
	err := ss.enqueue(ctx, r, func(c *conversation) {
		if c == nil {
			done <- context.Cause(ctx)
		} else {
			done <- work(c)
		}
	})
	if err != nil {
		return err
	}
	return <-done
}

func (ss *sessions) chooseLocked(r sessionRequest) (*session, sessionTerms, error) {
	terms := sessionTerms{launch: r.options.or(ss.cfg.defaults), ownEffort: r.options.effort != "",
		modelSource: ss.cfg.modelSource}
	if r.options.model != "" {
		terms.modelSource = "ask_copilot:fresh_session"
	}
	fresh := &session{facts: sessionFacts{id: r.id, root: r.root}}
	s := ss.findLocked(r.root, r.id)
	switch {
	case r.fresh || s == nil && r.id != "":
		return fresh, terms, nil
	case s == nil:
		s, fresh.persistent = fresh, true
	case !s.persistent:
		return s, terms, nil
	}
	terms.persistent = true
	if !s.fixed {
		if r.options.model != "" {
			terms.modelSource = "ask_copilot:first_persistent_call"
		}
		s.fixed, s.options, s.modelSource = !r.warmUp, terms.launch, terms.modelSource
		return s, terms, nil
	}
	terms.launch = r.options.or(s.options)
	if r.options.model == "" || terms.launch == s.options {
		terms.modelSource = s.modelSource
	}
	switch {
	case terms.launch == s.options:
		return s, terms, nil
	case terms.launch.model != s.options.model && r.strictModel:
		return nil, terms, modelConflict(s.options.model, terms.launch.model)
	case r.id != "":
		return nil, terms, rpcErrorf(codeInvalidParams,
			"session %s keeps the model, agent and effort of its first call: leave them out, or leave out sessionId",
			r.id)
	}
	terms.persistent = false
	terms.notices = []string{"This call ran in a fresh session, without the earlier context: its model, agent or " +
		"reasoningEffort differs from the persistent session's. copilot_reset_session frees them."}
	return fresh, terms, nil
}

func modelConflict(configured, requested string) error {
	err := rpcErrorf(codeInvalidParams,
		"the persistent session uses the model %q, not %q: pass freshSession: true, or call "+
			"copilot_reset_session first",
		cmp.Or(configured, "default"), requested)
	err.Data = object{"reason": "persistent_model_conflict", "configuredModel": orNull(configured),
		"requestedModel": requested}
	return err
}

// findLocked returns the session with id, or if that is empty root's persistent one.
func (ss *sessions) findLocked(root, id string) *session {
	for _, s := range ss.all {
		if id != "" && s.facts.id == id || id == "" && s.persistent && s.facts.root == root {
			return s
		}
	}
	return nil
}

func (ss *sessions) pushLocked(s *session, item *sessionItem) {
	s.queue = append(s.queue, item)
	ss.idle = slices.DeleteFunc(ss.idle, func(other *session) bool { return other == s })
	if s.idleTimer != nil {
		s.idleTimer.Stop()
	}
	if !s.owned {
		s.owned = true
		go ss.own(s)
	}
}

// closeLocked has the session taken out of its process, in its turn.
func (ss *sessions) closeLocked(s *session) {
	ss.pushLocked(s, &sessionItem{work: (*conversation).close, unwatch: func() bool { return true }})
}

// withdraw reports whether the item was still waiting.
func (ss *sessions) withdraw(s *session, item *sessionItem) bool {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	at := slices.Index(s.queue, item)
	if at > 0 {
		s.queue = slices.Delete(s.queue, at, at+1)
	}
	return at > 0
}

// own is the session's goroutine.
func (ss *sessions) own(s *session) {
	for item := ss.next(s, nil); item != nil; item = ss.next(s, item) {
		item.unwatch()
		s.conv.sessionTerms = item.sessionTerms
		item.work(&s.conv)
		s.conv.release()
	}
}

// next takes done off the queue. If nothing is left it gives the session up.
func (ss *sessions) next(s *session, done *sessionItem) *sessionItem {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if done != nil {
		s.queue = slices.Delete(s.queue, 0, 1)
	}
	open := s.conv.on != nil
	if len(s.queue) == 0 && open && !s.persistent {
		ss.closeLocked(s)
	}
	if len(s.queue) > 0 {
		return s.queue[0]
	}
	s.owned = false
	s.fixed = s.fixed && s.facts.prompts > 0 // options that never worked must not bind the next call
	if !s.persistent {
		ss.all = slices.DeleteFunc(ss.all, func(other *session) bool { return other == s })
	} else if open {
		ss.restLocked(s)
	}
	return nil
}

func (ss *sessions) restLocked(s *session) {
	ss.idle = append(ss.idle, s)
	s.idleTimer = time.AfterFunc(ss.cfg.idle, func() {
		ss.mu.Lock()
		defer ss.mu.Unlock()
		if slices.Contains(ss.idle, s) {
			ss.closeLocked(s)
		}
	})
	if len(ss.idle) > maxIdleSessions {
		ss.closeLocked(ss.idle[0])
	}
}

// publish shows others the owner's facts.
func (c *conversation) publish() {
	c.sessions.mu.Lock()
	defer c.sessions.mu.Unlock()
	c.session.facts = c.sessionFacts
}

// reset ends sessions with their calls, and returns their ids: the one with id,
// or else root's persistent one, or else all. The next call on such a workspace
// starts without context.
func (ss *sessions) reset(root, id string) []string {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ids, found := []string{}, ss.findLocked(root, id)
	for _, s := range ss.all {
		if s != found && (root != "" || id != "") {
			continue
		}
		if s.facts.id != "" {
			ids = append(ids, s.facts.id)
		}
		s.cancelLocked(errReset)
		s.persistent = false
		ss.closeLocked(s)
	}
	return ids
}

// cancel ends the calls that use the session with id, and returns their runs.
func (ss *sessions) cancel(id string) (runIDs []string, known bool) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := ss.findLocked("", id)
	if s == nil {
		return nil, false
	}
	return s.cancelLocked(errCancelled), true
}

func (s *session) cancelLocked(cause error) (runIDs []string) {
	for _, item := range s.queue {
		if item.cancel != nil {
			item.cancel(cause)
			runIDs = append(runIDs, item.runID)
		}
	}
	return runIDs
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

	Models []modelOffer `json:"models,omitempty"` // only where one session is asked about
}

func (ss *sessions) status(root string) sessionStatus {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	return ss.statusLocked(cmp.Or(ss.findLocked(root, ""), &session{facts: sessionFacts{root: root}, persistent: true}))
}

func (ss *sessions) list() []sessionStatus {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	list := []sessionStatus{}
	for _, s := range ss.all {
		inUse := slices.ContainsFunc(s.queue, func(item *sessionItem) bool { return item.runID != "" })
		if s.facts.id != "" && (s.persistent || inUse) {
			list = append(list, ss.statusLocked(s))
		}
	}
	return list
}

func (ss *sessions) statusLocked(s *session) sessionStatus {
	f := s.facts
	status := sessionStatus{Started: f.id != "", WorkspaceRoot: f.root, Persistent: s.persistent,
		SessionID: orNull(f.id), PromptCount: f.prompts, AgentInfo: f.agentInfo, ActivePrompt: f.prompting,
		ConfiguredModel: orNull(ss.cfg.defaults.model), EffectiveModel: orNull(f.model),
		ModelSource: ss.cfg.modelSource, AvailableModels: append([]string{}, f.models...)}
	if s.fixed {
		status.ConfiguredModel, status.ModelSource = orNull(s.options.model), s.modelSource
	}
	if !f.opened.IsZero() {
		status.SessionAgeMs = new(time.Since(f.opened).Milliseconds())
	}
	return status
}
