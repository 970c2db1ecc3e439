// The ACP client: sessions and prompts. It knows nothing of MCP.

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"sync"
	"time"
)

// acpSession is what session/new and session/load tell about a session.
type acpSession struct {
	ID      string      `json:"sessionId"`
	Options []acpOption `json:"configOptions"`
	Modes   struct {
		Available []struct {
			ID string `json:"id"`
		} `json:"availableModes"`
	} `json:"modes"`
	Models struct {
		Current   string `json:"currentModelId"`
		Available []struct {
			ID   string `json:"modelId"`
			Meta struct {
				Cost string `json:"copilotUsage"`
			} `json:"_meta"`
		} `json:"availableModels"`
	} `json:"models"`
}

type acpOption struct {
	ID      string          `json:"id"`
	Current json.RawMessage `json:"currentValue"`
	Choices []struct {
		Value string `json:"value"`
	} `json:"options"`
}

// option returns the current value of a config option, and its choices.
func (s *acpSession) option(id string) (current string, choices []string) {
	for _, option := range s.Options {
		if option.ID == id {
			json.Unmarshal(option.Current, &current)
			for _, choice := range option.Choices {
				if choice.Value != "" {
					choices = append(choices, choice.Value)
				}
			}
		}
	}
	return current, choices
}

// open loads the session id, or makes a new one if id is empty.
func (a *acpAgent) open(ctx context.Context, id, dir string) (*acpSession, error) {
	type opened struct {
		session *acpSession
		err     error
	}
	done := make(chan opened)
	// The request is seen through even when nobody waits for it any more, as when
	// an MCP server is stuck. Otherwise its session would stay open for good.
	a.inOrder(id, func() {
		session, err := a.request(context.WithoutCancel(ctx), id, dir)
		select {
		case done <- opened{session, err}:
		case <-ctx.Done():
			a.closeNow(session.ID)
		}
	})
	select {
	case result := <-done:
		return result.session, result.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// inOrder runs f in the background, after all that was started so for the session.
func (a *acpAgent) inOrder(id string, f func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	before, done := a.busy[id], make(chan struct{})
	if id != "" {
		a.busy[id] = done
	}
	go func() {
		if before != nil {
			<-before
		}
		f()
		close(done)
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.busy[id] == done {
			delete(a.busy, id)
		}
	}()
}

func (a *acpAgent) request(ctx context.Context, id, dir string) (*acpSession, error) {
	method, params := "session/new", object{"cwd": dir, "mcpServers": []string{}}
	if id != "" {
		method, params["sessionId"] = "session/load", id
	}
	session := &acpSession{ID: id}
	err := a.call(ctx, method, params, session)
	if failedWith(err, codeAuthRequired) && a.authMethod != "" {
		err = a.call(ctx, "authenticate", object{"methodId": a.authMethod}, nil)
		if err == nil {
			err = a.call(ctx, method, params, session)
		}
	}
	if failedWith(err, codeAuthRequired) || failedWith(err, codeAccessDenied) ||
		failedWith(err, codeServiceUnreachable) {
		a.unfit.Store(true) // a process that started signed out stays so
	}
	return session, err
}

// selectAgent sets a custom agent, since Copilot ignores --agent under ACP.
func (a *acpAgent) selectAgent(ctx context.Context, s *acpSession, name string) error {
	current, known := s.option("agent")
	if name == "" || name == current {
		return nil
	}
	err := a.setOption(ctx, s, "agent", name)
	if failedWith(err, codeCopilotError) {
		return fail(codeUnknownAgent, "Pass one of the known names as agent, or leave it out.",
			"Copilot has no agent %q here. Known agents: %s.", name, cmp.Or(strings.Join(known, ", "), "none"))
	}
	return err
}

func (a *acpAgent) setOption(ctx context.Context, s *acpSession, id, value string) error {
	var reply acpSession
	err := a.call(ctx, "session/set_config_option", object{"sessionId": s.ID, "configId": id, "value": value}, &reply)
	if reply.Options != nil {
		s.Options = reply.Options
	}
	return err
}

// setMode takes a mode's id, or the short name at the end of that URL.
func (a *acpAgent) setMode(ctx context.Context, s *acpSession, mode string) error {
	var known []string
	for _, m := range s.Modes.Available {
		name := m.ID[strings.LastIndex(m.ID, "#")+1:]
		if m.ID == mode || strings.EqualFold(name, mode) {
			return a.call(ctx, "session/set_mode", object{"sessionId": s.ID, "modeId": m.ID}, nil)
		}
		known = append(known, name)
	}
	return fail(codeBadConfig, "Fix ACP_SESSION_MODES_JSON and restart the bridge.",
		"Copilot has no mode %q. Known modes: %s.", mode, strings.Join(known, ", "))
}

// folderOf returns the folder of a stored session.
func (a *acpAgent) folderOf(ctx context.Context, id string) (string, error) {
	for params := (object{}); ; {
		var page struct {
			Sessions []struct{ SessionID, Cwd string }
			Next     string `json:"nextCursor"`
		}
		if err := a.call(ctx, "session/list", params, &page); err != nil {
			return "", err
		}
		for _, s := range page.Sessions {
			if s.SessionID == id {
				return s.Cwd, nil
			}
		}
		if page.Next == "" || page.Next == params["cursor"] {
			return "", fail(codeUnknownSession, "Pass the sessionId of an earlier result, or leave it out.",
				"Copilot has no session %q.", clip(id, 100))
		}
		params["cursor"] = page.Next
	}
}

// closeSession does not wait. Loading the session again does.
func (a *acpAgent) closeSession(id string) {
	a.inOrder(id, func() {
		time.Sleep(2 * time.Millisecond) // closing keeps Copilot's cores busy, so the call's result goes first
		a.closeNow(id)
	})
}

func (a *acpAgent) closeNow(id string) {
	if id == "" {
		return
	}
	if err := a.call(context.Background(), "session/close", object{"sessionId": id}, nil); err != nil {
		a.log.Debug("closing a session", "error", err)
	}
}

// command returns Copilot's answer to one of its commands that only report, such
// as /env. It calls no model and leaves no trace in the history.
func (a *acpAgent) command(ctx context.Context, id, text string) (string, error) {
	turn := newTurn(nil)
	detach := a.attach(id, turn)
	err := a.call(ctx, "session/prompt", promptParams(id, text), nil)
	detach()
	return turn.answer(), err
}

func promptParams(id, text string) object {
	return object{"sessionId": id, "prompt": []object{{"type": "text", "text": text}}}
}

// prompt runs one turn, which holds what arrived, also beside an error. When ctx
// ends it cancels the turn, and ends a Copilot that does not obey.
func (a *acpAgent) prompt(ctx context.Context, id, text string, watcher acpWatcher) (*acpTurn, error) {
	turn := newTurn(watcher)
	detach := a.attach(id, turn)
	defer a.watchSilence(turn)()
	var reply struct {
		StopReason string `json:"stopReason"`
	}
	pending, err := a.conn.send(ctx, a.conn.write, "session/prompt", promptParams(id, text), detach)
	if err == nil {
		defer pending.forget()
		err = pending.await(ctx, &reply)
		if err != nil && err == context.Cause(ctx) {
			a.cancel(id, pending, &reply)
		}
	}
	detach()
	turn.stopReason = turn.said.stopReason(reply.StopReason)
	if ctx.Err() != nil {
		return turn, context.Cause(ctx)
	}
	return turn, a.explain("session/prompt", err)
}

func (a *acpAgent) cancel(id string, prompt rpcPending, reply any) {
	ctx, stop := context.WithTimeout(context.Background(), a.grace)
	defer stop()
	a.conn.notify(ctx, "session/cancel", object{"sessionId": id})
	if prompt.await(ctx, reply) == context.DeadlineExceeded {
		a.log.Warn("Copilot ignored a cancellation and is being replaced")
		a.stop(fail(codeCopilotExited, "Call again: the session comes back with its context.",
			"Copilot ignored a cancellation for %v (CANCEL_GRACE_MS), so the bridge ended it.", a.grace))
	}
}

// attach sends the session's updates to turn until detach is called. Updates
// outside a turn, such as the history that session/load replays, are dropped.
func (a *acpAgent) attach(id string, turn *acpTurn) (detach func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.turns[id] = turn
	return sync.OnceFunc(func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.turns, id)
	})
}

// acpParams holds the parameters of all that Copilot sends.
type acpParams struct {
	SessionID string    `json:"sessionId"`
	Update    acpUpdate `json:"update"`
	acpEvent
	acpPermission
}

func (a *acpAgent) handle(m *rpcMessage) (rpcWork, error) {
	var p acpParams
	// A field of another type than we expect is left empty. The guard refuses
	// what it cannot read, so that fails closed.
	json.Unmarshal(m.Params, &p)
	a.mu.Lock()
	defer a.mu.Unlock()
	turn := a.turns[p.SessionID]
	switch {
	case *m.Method == "session/request_permission":
		return turn.permission(p.acpPermission), nil
	case turn == nil:
	case *m.Method == "session/update":
		turn.update(p.Update)
	case *m.Method == "github.com/copilot/sessionEvent":
		if p.AgentID != "" {
			a.onSubagent(p.SessionID, p.AgentID)
		}
		turn.event(p.acpEvent)
	}
	return nil, nil
}
