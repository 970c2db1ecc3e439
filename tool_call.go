// From a call to a run: its workspace, its session and its scope.

package main

import (
	"cmp"
	"context"
	"math"
	"strings"
	"sync"
	"time"
)

// caller is what we know of a client from its name.
type caller struct {
	wait     time.Duration // stays below its time limit
	hardWait bool          // beyond wait it would cancel the run
	textOnly bool          // it gets no structured result, which would cost its model the same tokens again
	unpaged  bool
}

const forever = time.Duration(math.MaxInt64)

func callerNamed(name string) caller {
	switch name {
	case "codex-mcp-client":
		return caller{wait: 270 * time.Second, hardWait: true, textOnly: true}
	case "claude-code":
		return caller{wait: forever, textOnly: true}
	case programName:
		return caller{wait: forever, unpaged: true}
	}
	return caller{wait: 50 * time.Second}
}

func (a *toolArgs) wait(cfg *config) time.Duration {
	wait := cmp.Or(cfg.wait, a.caller.wait)
	switch {
	case a.caller.unpaged: // the command line, whose run would end with it
		return forever
	case a.WaitMs == nil:
		return wait
	case a.caller.hardWait:
		return min(time.Duration(*a.WaitMs)*time.Millisecond, max(wait, a.caller.wait))
	}
	return time.Duration(*a.WaitMs) * time.Millisecond
}

func (a *toolArgs) options() options { return options{a.Model, a.ReasoningEffort, a.Agent} }

// start admits a call of a tool that has a flow.
func (t *tool) start(rr *runner, a *toolArgs) (mcpWork, error) {
	request := runRequest{tool: t.name, request: cmp.Or(a.Prompt, a.Instruction)}
	request.flow = func(ctx context.Context, k *task) error { return t.run(ctx, k, a) }
	if t.prompts {
		session := &sessionRequest{id: strings.TrimSpace(a.SessionID), options: a.options(),
			fresh: a.FreshSession || a.DryRun || a.freshChunks(), strictModel: t.name == toolAsk}
		var err error
		if session.id == "" {
			session.root, err = a.workspace(rr.cfg)
		} else if session.fresh {
			err = rpcErrorf(codeInvalidParams,
				"sessionId continues a session, while freshSession, dryRun and this strategy open new ones: "+
					"pass only one")
		}
		if err != nil {
			return nil, err
		}
		request.session = session
	}
	r, err := rr.start(request)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, progress func(string)) mcpResult {
		ended := r.wait(ctx, a.wait(rr.cfg), 0, progress)
		switch {
		case ctx.Err() == nil:
		case a.caller.unpaged || context.Cause(ctx) == errCancelled:
			r.cancel(errCancelled)
		default:
			r.cancel(errInterrupted)
		}
		switch {
		case a.caller.unpaged: // even after Ctrl-C, the user must learn what changed
			<-r.done
			return present(r.result)
		case ended:
			return present(r.pages()[0])
		}
		return present(r.glance())
	}, nil
}

func (t *tool) run(ctx context.Context, k *task, a *toolArgs) error {
	if t.prompts {
		root, err := k.conv.folder(ctx)
		if err != nil {
			return err
		}
		if err := t.enter(ctx, k, a, root); err != nil {
			return err
		}
		s := *k.scope
		k.guard.sweeps.Go(func() { k.cfg.policy.sandboxBar(&s) }) // the self-test, while Copilot starts
	}
	return t.flow(ctx, k, a)
}

func (t *tool) enter(ctx context.Context, k *task, a *toolArgs, root string) error {
	s, err := t.scope(ctx, k.guard, a, root)
	if err != nil {
		return err
	}
	return k.enter(s)
}

func present(r result) mcpResult {
	return mcpResult{text: r.text(), structured: r, isError: r.Error != nil}
}

func presentFailure(err error) mcpResult {
	return present(result{Status: statusFailed, Error: asFailure(err)})
}

func immediately(out mcpResult) mcpWork {
	return func(context.Context, func(string)) mcpResult { return out }
}

// workspace resolves a call's workspaceRoot. Without one it is the configured
// workspace, else the client's, else the bridge's own folder.
func (a *toolArgs) workspace(cfg *config) (string, error) {
	base := cfg.workspace
	if len(a.roots) > 0 && cfg.sources["COPILOT_ACP_WORKSPACE"] == "" {
		base = a.roots[0]
	}
	return namedFolder(cfg, "workspaceRoot", base, cmp.Or(a.WorkspaceRoot, base))
}

// namedFolder resolves a folder that the caller chose.
func namedFolder(cfg *config, argument, base, folder string) (string, error) {
	p := &cfg.policy
	if folder != base {
		folder = p.expandHome(unquote(folder))
	}
	at, err := locate(base, folder)
	if err == nil {
		err = isFolder(at.real)
	}
	if err != nil {
		return "", fail(codeBadPath, "Pass the absolute path of a folder.", "%s %q cannot be used: %w.",
			argument, clip(folder, 300), err)
	}
	opened := at.real == cfg.workspace || argument != "workspaceRoot" && withinAny(p.operatorDirs, at.real)
	if p.allowedRoots != nil && !withinAny(p.allowedRoots, at.real) && !opened {
		return "", fail(codeBlocked, "Name a folder within them, or add it to COPILOT_ACP_ALLOWED_ROOTS.",
			"%s %q is outside the allowed roots %s.", argument, at.real, jsonText(p.allowedRoots))
	}
	return at.real, nil
}

// scope says what a call may do in root.
func (t *tool) scope(ctx context.Context, g *guard, a *toolArgs, root string) (*scope, error) {
	cfg, p := g.cfg, &g.cfg.policy
	// The folder of a continued session, or of an earlier run, is judged like any other.
	if _, err := namedFolder(cfg, "workspaceRoot", root, root); err != nil {
		return nil, err
	}
	if a.WorkspaceRoot != "" {
		if named, _ := a.workspace(cfg); named != root {
			return nil, fail(codeBadPath, "Leave out workspaceRoot or sessionId.",
				"That session belongs to %q, not to %q.", root, a.WorkspaceRoot)
		}
	}
	private, err := g.private()
	if err != nil {
		return nil, err
	}
	s := &scope{root: root, privateDir: private.path, tempDir: private.temp(), ask: t.name == toolAsk,
		noTools: a.AllowTools != nil && !*a.AllowTools, tests: a.AllowTests || a.TestCommand != "",
		readOnly: t.readOnlyCause(p, a, root), controlsAt: controlsOnce(ctx, newGit(cfg, root)),
		sandboxFault: g.sandboxFault}
	managed, _ := cfg.managedRules() // read again, strictly, before a prompt
	p.limit(s, a.host, managed)
	s.extraDirs, err = a.extraDirs(cfg, root)
	return s, err
}

func (a *toolArgs) extraDirs(cfg *config, root string) ([]string, error) {
	if cfg.policy.extraMode == "none" {
		if len(a.AdditionalDirs) > 0 {
			return nil, fail(codeBlocked,
				"Leave out additionalDirs, or set COPILOT_ACP_ADDITIONAL_DIRS_MODE=read-only.",
				"The policy allows no additional folders.")
		}
		return nil, nil
	}
	dirs := append([]string{}, cfg.policy.operatorDirs...)
	for _, folder := range a.roots {
		if real, err := namedFolder(cfg, "additionalDirs", root, folder); err == nil && real != root {
			dirs = append(dirs, real)
		}
	}
	for _, folder := range a.AdditionalDirs {
		real, err := namedFolder(cfg, "additionalDirs", root, folder)
		if err != nil {
			return nil, err
		}
		dirs = append(dirs, real)
	}
	return dirs, nil
}

// controlsOnce reads each repository's controls at most once.
func controlsOnce(ctx context.Context, git gitRepo) func(string) ([]string, error) {
	var known sync.Map
	ctx = context.WithoutCancel(ctx) // a cancelled command's changes are still judged
	return func(dir string) ([]string, error) {
		dir = cmp.Or(repoTop(dir), dir)
		read, _ := known.LoadOrStore(dir,
			sync.OnceValues(func() ([]string, error) { return git.in(dir).controls(ctx) }))
		return read.(func() ([]string, error))()
	}
}

func (t *tool) readOnlyCause(p *policy, a *toolArgs, root string) *verdict {
	switch {
	case t.readOnly:
		return new(deny("read_only_call", "copilot_edit or ask_copilot",
			"%s is read-only. Say what you would change.", t.name))
	case p.isBroad(root):
		return new(deny("broad_workspace", "pass the project's folder as workspaceRoot",
			"The workspace %q is the home folder or above it, so it is read-only. "+
				"Say that the caller should pass workspaceRoot.", root))
	case !a.host.writesIn(root) && !a.DryRun:
		return new(denyByHost(root))
	}
	return nil
}
