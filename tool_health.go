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
	Sandbox    bool          `json:"sandbox"`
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

func healthAnswer(rr *runner, a *toolArgs) (mcpWork, error) {
	return func(ctx context.Context, _ func(string)) mcpResult {
		h := &healthReport{OK: true, Sessions: len(rr.sessions.list()), ActiveRuns: rr.activeRuns()}
		h.checkAll(ctx, rr, a)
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

// checkAll goes the way of a real call, up to the prompt.
func (h *healthReport) checkAll(ctx context.Context, rr *runner, a *toolArgs) {
	cfg := rr.cfg
	settings := h.check("settings", cmp.Or(cfg.err, cfg.checkAuditLog()), "%s %s, approval mode %s",
		programName, version(), cfg.policy.mode)
	gitVersion, err := newGit(cfg, cfg.workspace).in("").output(ctx, "--version")
	h.check("git", err, "%s", strings.TrimSpace(gitVersion))
	if !settings {
		return
	}
	root, err := a.workspace(cfg)
	about := "a git repository"
	if repoTop(root) == "" {
		about = "not in git: reviews of a diff and parallel_worktrees need that"
	}
	if cfg.policy.isBroad(root) {
		about = "read-only, as the home folder or above it: pass workspaceRoot to edit"
	}
	if h.check("workspace", err, "%s (%s)", root, about) {
		rr.sessions.use(ctx, sessionRequest{root: root, fresh: true}, func(c *conversation) error {
			h.checkCopilot(ctx, c)
			return nil
		})
		h.checkSandbox(ctx, rr, a, root)
	}
}

// checkSandbox fails only if the sandbox is required, since plain commands work too.
func (h *healthReport) checkSandbox(ctx context.Context, rr *runner, a *toolArgs, root string) {
	p := &rr.cfg.policy
	s, bar := (&tool{}).scope(ctx, rr.guard, a, root)
	if bar == nil {
		bar = p.sandboxBar(s)
	}
	if bar == nil {
		box := newRunSandbox(s, nil)
		bar = box.open(rr.cfg, s)
		box.close(rr.guard)
	}
	h.Sandbox = bar == nil
	switch {
	case h.Sandbox:
		h.check("sandbox", nil, "true: any command runs, contained")
	case p.sandbox == sandboxRequired:
		err := fail(codeSandboxRequired, "Mend that, or set COPILOT_ACP_SANDBOX=auto.", "false: %w", bar)
		h.check("sandbox", err, "")
	default:
		h.check("sandbox", nil, "false, so commands are plain: %v", bar)
	}
}

func (h *healthReport) checkCopilot(ctx context.Context, c *conversation) {
	if err := c.connect(ctx); err != nil {
		h.check("copilot", err, "")
		return
	}
	h.check("copilot", nil, "%s, version %s", c.process.agent.path, c.process.agent.info.Version)
	if !h.check("sign-in", c.open(ctx), "Copilot opens sessions") {
		return
	}
	err := c.prepare(ctx, &scope{root: c.root}, c.root)
	about := "the hook is loaded, and the workspace passes its checks"
	if !c.hooked {
		about = "the hook is not loaded, which this policy can do without"
	}
	if c.sandbox.isOn(false) {
		about += "; it runs in Copilot's own sandbox"
	}
	h.check("guard", err, "%s", about)
}

func versionAnswer(rr *runner, _ *toolArgs) (mcpWork, error) {
	return func(ctx context.Context, _ func(string)) mcpResult {
		report := object{"bridge": version(), "go": runtime.Version(), "platform": runtime.GOOS + "/" + runtime.GOARCH,
			"mcpProtocols": mcpVersions()}
		cfg, pool := rr.cfg, rr.sessions.pool
		process, err := pool.acquire(ctx, cfg.defaults, cfg.policy.searchPathFor(cfg.workspace))
		if err != nil {
			report["copilotError"] = asFailure(err)
		} else {
			defer pool.release(process)
			report["copilot"], report["copilotPath"] = process.agent.info.Version, process.agent.path
		}
		return asJSON(report)
	}, nil
}
