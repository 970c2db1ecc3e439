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

func resultAnswer(b *bridge, a *toolArgs) (mcpWork, error) {
	r, err := b.runs.find(a.RunID)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, progress func(string)) mcpResult {
		if !r.wait(ctx, b.waitFor(a), math.MaxInt, progress) {
			return present(r.glance())
		}
		pages := r.pages()
		n, err := strconv.Atoi(cmp.Or(strings.TrimSpace(a.Cursor), "1"))
		if err != nil || n < 1 || n > len(pages) {
			return present(result{Status: statusFailed, Error: fail(codeBadCursor, "Pass the nextCursor of a page, or none for the first.",
				"Run %s has %d pages, and %q is none of them.", r.id, len(pages), clip(a.Cursor, 100))})
		}
		return present(pages[n-1])
	}, nil
}

type runSummary struct {
	RunID     string `json:"runId"`
	Tool      string `json:"tool"`
	Status    string `json:"status"`
	SessionID string `json:"sessionId,omitempty"`
	AgeMs     int64  `json:"ageMs"`
	Request   string `json:"request,omitempty"`
}

func summarize(runs []*run) []runSummary {
	list := []runSummary{}
	for _, r := range runs {
		g := r.glance()
		list = append(list, runSummary{r.id, r.tool.name, g.Status, g.SessionID, time.Since(r.started).Milliseconds(), r.request})
	}
	return list
}

func sessionAnswer(b *bridge, a *toolArgs) (mcpWork, error) {
	id := strings.TrimSpace(a.SessionID)
	unknown := fail(codeUnknownSession, "copilot_session with action list shows the sessions.", "The bridge has no open session %q.", clip(id, 100))
	switch a.Action {
	case "clear":
		if a.RunID != "" {
			return nil, rpcErrorf(codeInvalidParams, "copilot_session: clear takes sessionId, not runId; use cancel to end a run")
		}
		cleared := b.sessions.reset(func(s *session) bool { return id == "" || s.id == id })
		if id != "" && len(cleared) == 0 {
			return nil, unknown
		}
		return immediately(asJSON(object{"cleared": cleared})), nil
	case "cancel":
		var runs []*run
		switch {
		case a.RunID != "":
			r, err := b.runs.find(a.RunID)
			if err != nil {
				return nil, err
			}
			runs = []*run{r}
		case id == "":
			return nil, rpcErrorf(codeInvalidParams, "copilot_session: cancel needs runId or sessionId")
		default:
			runs = slices.DeleteFunc(b.runs.all(), func(r *run) bool { return !b.sessions.holds(id, r.lease) })
			if len(runs) == 0 && !slices.ContainsFunc(summarize(b.runs.all()), func(r runSummary) bool { return r.SessionID == id }) {
				return nil, unknown
			}
		}
		for _, r := range runs {
			r.cancel(errCancelled)
		}
		return func(ctx context.Context, progress func(string)) mcpResult {
			for _, r := range runs { // so that the statuses are final
				r.wait(ctx, min(b.cfg.grace+time.Second, b.waitFor(a)), math.MaxInt, progress)
			}
			return asJSON(object{"runs": summarize(runs)})
		}, nil
	}
	return immediately(asJSON(object{"sessions": b.sessions.list(), "runs": summarize(b.runs.all())})), nil
}

func statusAnswer(b *bridge, a *toolArgs) (mcpWork, error) {
	root, err := b.workspace(a)
	return immediately(asJSON(b.sessions.status(root))), err
}

func resetAnswer(b *bridge, a *toolArgs) (mcpWork, error) {
	root, err := b.workspace(a)
	if err != nil {
		return nil, err
	}
	ids := b.sessions.reset(func(s *session) bool { return s.persistent && s.root == root })
	b.log.Info("session reset", "workspace", root, "reason", clip(a.Reason, 500))
	return immediately(asJSON(object{"reset": true, "workspaceRoot": root, "cleared": ids})), nil
}
