// From the folders and switches of a call to its scope.

package main

import (
	"cmp"
	"context"
	"sync"
)

// workspace resolves a call's workspaceRoot. Without one it is the configured
// workspace, else the client's, else the bridge's own folder.
func (b *bridge) workspace(a *toolArgs) (string, error) {
	base := b.cfg.workspace
	if len(a.roots) > 0 && b.cfg.sources["COPILOT_ACP_WORKSPACE"] == "" {
		base = a.roots[0]
	}
	return b.namedFolder("workspaceRoot", base, cmp.Or(a.WorkspaceRoot, "."))
}

// namedFolder resolves a folder that the caller chose.
func (b *bridge) namedFolder(argument, base, folder string) (string, error) {
	p := &b.cfg.policy
	at, err := locate(base, p.expandHome(unquote(folder)))
	if err == nil {
		err = isFolder(at.real)
	}
	if err != nil {
		return "", fail(codeBadPath, "Pass the absolute path of a folder.", "%s %q cannot be used: %v.", argument, clip(folder, 300), err)
	}
	if p.allowedRoots != nil && !withinAny(p.allowedRoots, at.real) && at.real != b.cfg.workspace && (argument == "workspaceRoot" || !withinAny(p.operatorDirs, at.real)) {
		return "", fail(codeBlocked, "Name a folder within them, or add it to COPILOT_ACP_ALLOWED_ROOTS.",
			"%s %q is outside the allowed roots %s.", argument, at.real, jsonText(p.allowedRoots))
	}
	return at.real, nil
}

// scopeFor says what a call may do in the folder of its session.
func (b *bridge) scopeFor(ctx context.Context, t *tool, a *toolArgs, root string) (*scope, error) {
	p := &b.cfg.policy
	// A continued session's folder is judged like any other.
	if _, err := b.namedFolder("workspaceRoot", root, root); err != nil {
		return nil, err
	}
	if named, err := b.workspace(a); a.WorkspaceRoot != "" && (err != nil || named != root) {
		return nil, fail(codeBadPath, "Leave out workspaceRoot or sessionId.", "That session belongs to %q, not to %q.", root, a.WorkspaceRoot)
	}
	private, err := b.guard.private()
	if err != nil {
		return nil, err
	}
	s := &scope{root: root, privateDir: private.path, tempDir: private.temp(), ask: t.name == toolAsk, noTools: a.AllowTools != nil && !*a.AllowTools,
		tests: a.AllowTests || a.TestCommand != "", readOnly: p.readOnlyCause(t, a, root),
		controlsAt: b.controlsOnce(ctx, root)}
	managed, _ := b.cfg.managedRules() // read again, strictly, before a prompt
	p.limit(s, a.host, managed)
	if p.extraMode == "none" {
		if len(a.AdditionalDirs) > 0 {
			return nil, fail(codeBlocked, "Leave out additionalDirs, or set COPILOT_ACP_ADDITIONAL_DIRS_MODE=read-only.", "The policy allows no additional folders.")
		}
		return s, nil
	}
	s.extraDirs = append(s.extraDirs, p.operatorDirs...)
	for _, folder := range a.roots {
		if real, err := b.namedFolder("additionalDirs", root, folder); err == nil && real != root {
			s.extraDirs = append(s.extraDirs, real)
		}
	}
	for _, folder := range a.AdditionalDirs {
		real, err := b.namedFolder("additionalDirs", root, folder)
		if err != nil {
			return nil, err
		}
		s.extraDirs = append(s.extraDirs, real)
	}
	return s, nil
}

// controlsOnce reads each repository's controls at most once.
func (b *bridge) controlsOnce(ctx context.Context, root string) func(string) ([]string, error) {
	var known sync.Map
	return func(dir string) ([]string, error) {
		dir = cmp.Or(repoTop(dir), dir)
		read, _ := known.LoadOrStore(dir, sync.OnceValues(func() ([]string, error) {
			return newGit(b.cfg, root).in(dir).controls(ctx)
		}))
		return read.(func() ([]string, error))()
	}
}

func (p *policy) readOnlyCause(t *tool, a *toolArgs, root string) *verdict {
	switch {
	case t.readOnly:
		return new(deny("read_only_call", "copilot_edit or ask_copilot", "%s is read-only. Say what you would change.", t.name))
	case p.isBroad(root):
		return new(deny("broad_workspace", "pass the project's folder as workspaceRoot", "The workspace %q is the home folder or above it, so it is read-only. Say that the caller should pass workspaceRoot.", root))
	case !a.host.writesIn(root):
		return new(denyByHost(root))
	}
	return nil
}
