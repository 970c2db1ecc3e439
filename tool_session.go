// The tools that look at runs and sessions, or end them. None of them prompts.

package main

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// asJSON presents a value that is not a run's result.
func asJSON(v any) mcpResult { return mcpResult{text: jsonText(v), structured: v} }

func resultAnswer(rr *runner, a *toolArgs) (mcpWork, error) {
	return func(ctx context.Context, progress func(string)) mcpResult {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		r, err := rr.find(ctx, strings.TrimSpace(a.RunID))
		if err != nil {
			return presentFailure(err)
		}
		if !r.wait(ctx, a.wait(rr.cfg), math.MaxInt, progress) {
			return present(r.glance())
		}
		if a.caller.unpaged && a.Cursor == "" {
			return present(r.result)
		}
		pages := r.pages()
		n, err := strconv.Atoi(cmp.Or(strings.TrimSpace(a.Cursor), "1"))
		if err != nil || n < 1 || n > len(pages) {
			return presentFailure(fail(codeBadCursor, "Pass the nextCursor of a page, or none for the first.",
				"Run %s has no page %q: its last is %d.", r.head.ID, clip(a.Cursor, 100), len(pages)))
		}
		return present(pages[n-1])
	}, nil
}

func sessionAnswer(rr *runner, a *toolArgs) (mcpWork, error) {
	id := strings.TrimSpace(a.SessionID)
	switch a.Action {
	case "clear":
		if a.RunID != "" {
			return nil, rpcErrorf(codeInvalidParams,
				"copilot_session: clear takes sessionId, not runId; use cancel to end a run")
		}
		cleared := rr.sessions.reset("", id)
		if id != "" && len(cleared) == 0 {
			return nil, unknownSession(id)
		}
		return immediately(asJSON(object{"cleared": cleared})), nil
	case "cancel":
		return cancelAnswer(rr, a, id)
	}
	sessions := rr.sessions.list()
	return func(context.Context, func(string)) mcpResult {
		runs, more := rr.list()
		list := object{"sessions": sessions, "runs": runs}
		if more > 0 {
			list["olderRuns"] = more
		}
		return asJSON(list)
	}, nil
}

func unknownSession(id string) error {
	return fail(codeUnknownSession, "copilot_session with action list shows the sessions.",
		"The bridge has no open session %q.", clip(id, 100))
}

func cancelAnswer(rr *runner, a *toolArgs, sessionID string) (mcpWork, error) {
	runIDs, known := []string{strings.TrimSpace(a.RunID)}, true
	switch {
	case a.RunID != "":
		if r := rr.inMemory(runIDs[0]); r != nil && r.cancel != nil {
			r.cancel(errCancelled)
		}
	case sessionID == "":
		return nil, rpcErrorf(codeInvalidParams, "copilot_session: cancel needs runId or sessionId")
	default:
		runIDs, known = rr.sessions.cancel(sessionID)
	}
	return func(ctx context.Context, progress func(string)) mcpResult {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		if !known {
			ended, _ := rr.list()
			if !slices.ContainsFunc(ended, func(r runSummary) bool { return r.SessionID == sessionID }) {
				return presentFailure(unknownSession(sessionID))
			}
		}
		runs := []runSummary{}
		for _, id := range runIDs {
			r, err := rr.find(ctx, id)
			if err == nil && r.cancel == nil && !r.ended() {
				err = fail(codeStillRunning, "Cancel it in the client that started it.",
					"Run %s belongs to another bridge.", id)
			}
			if err != nil {
				return presentFailure(err)
			}
			r.wait(ctx, min(rr.cfg.grace+time.Second, a.wait(rr.cfg)), math.MaxInt, progress) // for its final status
			runs = append(runs, r.summary())
		}
		return asJSON(object{"runs": runs})
	}, nil
}

func statusAnswer(rr *runner, a *toolArgs) (mcpWork, error) {
	root, err := a.workspace(rr.cfg)
	status := rr.sessions.status(root)
	return func(ctx context.Context, _ func(string)) mcpResult {
		status.Models = rr.sessions.models(ctx)
		return asJSON(status)
	}, err
}

func resetAnswer(rr *runner, a *toolArgs) (mcpWork, error) {
	root, err := a.workspace(rr.cfg)
	if err != nil {
		return nil, err
	}
	ids := rr.sessions.reset(root, "")
	rr.log.Info("session reset", "workspace", root, "reason", clip(a.Reason, 500))
	return immediately(asJSON(object{"reset": true, "workspaceRoot": root, "cleared": ids})), nil
}
