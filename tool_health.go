// copilot_health, which is also the doctor command, and copilot_version.

package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"strings"
)

type healthCheck struct {
	Name   string    `json:"name"`
	OK     bool      `json:"ok"`
	Detail string    `json:"detail"`
	Code   errorCode `json:"code,omitempty"`
	Fix    string    `json:"fix,omitempty"`
}

type healthReport struct {
	OK         bool          `json:"ok"`
	Checks     []healthCheck `json:"checks"`
	Sessions   int           `json:"sessions"`
	ActiveRuns int           `json:"activeRuns"`
}

func (h *healthReport) check(name string, err error, format string, args ...any) bool {
	c := healthCheck{Name: name, OK: err == nil, Detail: fmt.Sprintf(format, args...)}
	if err != nil {
		f := asFailure(err)
		c.Detail, c.Code, c.Fix, h.OK = f.Message, f.Code, f.Hint, false
	}
	h.Checks = append(h.Checks, c)
	return c.OK
}

func healthAnswer(b *bridge, a *toolArgs) (mcpWork, error) {
	return func(ctx context.Context, _ func(string)) mcpResult {
		h := &healthReport{OK: true, Sessions: len(b.sessions.list())}
		for _, r := range b.runs.all() {
			if !r.ended() {
				h.ActiveRuns++
			}
		}
		b.checkHealth(ctx, a, h)
		var text strings.Builder
		if !h.OK {
			text.WriteString("Error: the bridge is not ready. Apply each fix below.\n")
		}
		for _, c := range h.Checks {
			if c.OK {
				fmt.Fprintf(&text, "ok    %-10s %s\n", c.Name, c.Detail)
			} else {
				fmt.Fprintf(&text, "FAIL  %-10s %s (%s)\n      fix: %s\n", c.Name, c.Detail, c.Code, c.Fix)
			}
		}
		fmt.Fprintf(&text, "sessions: %d, active runs: %d\n", h.Sessions, h.ActiveRuns)
		return mcpResult{text: text.String(), structured: h, isError: !h.OK}
	}, nil
}

// checkHealth goes the way of a real call, up to the prompt.
func (b *bridge) checkHealth(ctx context.Context, a *toolArgs, h *healthReport) {
	p := &b.cfg.policy
	settings := h.check("settings", cmp.Or(b.configErr, b.cfg.checkAuditLog()), "%s %s, approval mode %s", programName, version(), p.mode)
	gitVersion, err := newGit(b.cfg, b.cfg.workspace).in("").output(ctx, "--version")
	h.check("git", err, "%s", strings.TrimSpace(gitVersion))
	if !settings {
		return
	}
	root, err := b.workspace(a)
	about := "a git repository"
	if repoTop(root) == "" {
		about = "not in git: reviews of a diff and parallel_worktrees need that"
	}
	if p.readOnlyCause(&tool{}, &toolArgs{}, root) != nil {
		about = "read-only, as the home folder or above it: pass workspaceRoot to edit"
	}
	if !h.check("workspace", err, "%s (%s)", root, about) {
		return
	}
	l, _ := b.sessions.reserve(sessionRequest{root: root, fresh: true, cancel: func() {}})
	defer l.release()
	if err := l.connect(ctx); err != nil {
		h.check("copilot", err, "")
		return
	}
	h.check("copilot", nil, "%s, version %s", l.process.agent.path, l.process.agent.info.Version)
	if !h.check("sign-in", l.open(ctx), "Copilot opens sessions") {
		return
	}
	err = l.prepare(ctx, &scope{root: root}, root)
	about = "the hook is loaded, and the workspace passes its checks"
	if !l.session.hooked {
		about = "the hook is not loaded, which this policy can do without"
	}
	h.check("guard", err, "%s", about)
}

func versionAnswer(b *bridge, _ *toolArgs) (mcpWork, error) {
	return func(ctx context.Context, _ func(string)) mcpResult {
		report := object{"bridge": version(), "go": runtime.Version(), "platform": runtime.GOOS + "/" + runtime.GOARCH, "mcpProtocols": mcpVersions()}
		if process, err := b.pool.acquire(ctx, b.cfg.defaults, b.cfg.policy.searchPathFor(b.cfg.workspace)); err != nil {
			report["copilotError"] = asFailure(err)
		} else {
			defer b.pool.release(process)
			report["copilot"], report["copilotPath"] = process.agent.info.Version, process.agent.path
		}
		return asJSON(report)
	}, nil
}
