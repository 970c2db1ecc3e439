// From the folders and switches of a call to its scope.

package main

import (
	"context"
	"encoding/json"
	"path/filepath"
	"sync"
)

// codexReadOnly reads the sandbox of the calling Codex. The bridge runs outside
// that sandbox, and must not be a way around it.
func codexReadOnly(meta map[string]json.RawMessage) bool {
	raw := meta["x-codex-turn-metadata"]
	var nested string
	if json.Unmarshal(raw, &nested) == nil {
		raw = json.RawMessage(nested)
	}
	var turn struct {
		Mode string `json:"sandbox_mode"`
	}
	json.Unmarshal(raw, &turn)
	return turn.Mode == "read-only"
}

// workspace resolves a call's workspaceRoot, which may be empty.
func (b *bridge) workspace(root string) (string, error) {
	if root == "" {
		return b.cfg.workspace, nil
	}
	return b.namedFolder("workspaceRoot", b.cfg.workspace, root)
}

// namedFolder resolves a folder that the caller chose.
func (b *bridge) namedFolder(argument, base, folder string) (string, error) {
	p := &b.cfg.policy
	at, err := locate(base, p.expandHome(unquote(folder)))
	if err == nil {
		err = isFolder(at.real)
	}
	if err != nil {
		return "", fail("bad_path", "Pass the absolute path of a folder.", "%s %q cannot be used: %v.", argument, clip(folder, 300), err)
	}
	if p.allowedRoots != nil && !withinAny(p.allowedRoots, at.real) && at.real != b.cfg.workspace && (argument == "workspaceRoot" || !withinAny(p.operatorDirs, at.real)) {
		return "", fail("blocked", "Name a folder within them, or add it to COPILOT_ACP_ALLOWED_ROOTS.",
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
	if named, err := b.workspace(a.WorkspaceRoot); a.WorkspaceRoot != "" && (err != nil || named != root) {
		return nil, fail("bad_path", "Leave out workspaceRoot or sessionId.", "That session belongs to %q, not to %q.", root, a.WorkspaceRoot)
	}
	private, err := b.guard.private()
	if err != nil {
		return nil, err
	}
	s := &scope{root: root, privateDir: private.path, tempDir: private.temp(), ask: t.name == toolAsk, noTools: a.AllowTools != nil && !*a.AllowTools,
		tests: a.AllowTests || a.TestCommand != "", readOnly: p.readOnlyCause(t, a, root),
		controlsAt: b.controlsOnce(ctx)}
	if p.extraMode == "none" {
		if len(a.AdditionalDirs) > 0 {
			return nil, fail("blocked", "Leave out additionalDirs, or set COPILOT_ACP_ADDITIONAL_DIRS_MODE=read-only.", "The policy allows no additional folders.")
		}
		return s, nil
	}
	s.extraDirs = append(s.extraDirs, p.operatorDirs...)
	for _, folder := range a.AdditionalDirs {
		real, err := b.namedFolder("additionalDirs", root, folder)
		if err != nil {
			return nil, err
		}
		s.extraDirs = append(s.extraDirs, real)
	}
	return s, nil
}

// controlsOnce reads each folder's controls at most once.
func (b *bridge) controlsOnce(ctx context.Context) func(string) controls {
	var mu sync.Mutex
	known := map[string]controls{}
	return func(dir string) controls {
		mu.Lock()
		defer mu.Unlock()
		if _, ok := known[dir]; !ok {
			known[dir] = gitRepo{b.cfg, dir}.controls(ctx)
		}
		return known[dir]
	}
}

func (p *policy) readOnlyCause(t *tool, a *toolArgs, root string) *verdict {
	switch {
	case t.readOnly:
		return new(deny("read_only_call", "copilot_edit or ask_copilot", "%s is read-only. Say what you would change.", t.name))
	case a.hostReadOnly:
		return new(deny("host_read_only", "run Codex with --sandbox workspace-write", "The calling Codex runs in a read-only sandbox. Say what you would change."))
	case within(root, p.home) || root == filepath.Dir(root):
		// Clients start servers there when no project is open.
		return new(deny("broad_workspace", "pass the project's folder as workspaceRoot", "The workspace %q is the home folder or above it, so it is read-only. Say that the caller should pass workspaceRoot.", root))
	}
	return nil
}
