// What a call says of the client's folders and sandbox. The bridge runs outside
// that sandbox, and must not be a way around it.

package main

import (
	"encoding/json"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
)

// codexSandboxKey is the capability that makes Codex send its sandbox with each
// call, and the key in _meta under which it does.
const codexSandboxKey = "codex/sandbox-state-meta"

type codexSandbox struct {
	Cwd     string `json:"sandboxCwd"`
	Program string `json:"codexLinuxSandboxExe"`
	Profile struct {
		Type, Network string
		FileSystem    struct {
			Type    string
			Entries []codexEntry
		} `json:"file_system"`
	} `json:"permissionProfile"`
}

type codexEntry struct {
	Access string
	Path   struct {
		Path, Pattern string
		Value         struct{ Kind, Subpath string }
	}
}

// readHost returns the client's folders that exist here, its main one first, and
// its limits.
func readHost(cfg *config, call mcpCall) (roots []string, limits *hostLimits) {
	var sandbox codexSandbox
	json.Unmarshal(call.Meta[codexSandboxKey], &sandbox) // what cannot be read grants nothing
	for _, uri := range append([]string{sandbox.Cwd}, call.roots...) {
		if path := localPath(uri); isFolder(path) == nil {
			roots = append(roots, path)
		}
	}
	var turn struct {
		Mode       string `json:"sandbox_mode"`
		Workspaces map[string]json.RawMessage
	}
	raw, nested := call.Meta["x-codex-turn-metadata"], ""
	if json.Unmarshal(raw, &nested) == nil {
		raw = json.RawMessage(nested)
	}
	json.Unmarshal(raw, &turn)

	profile := sandbox.Profile
	limits = &hostLimits{paths: map[string]string{}, network: profile.Network == "enabled",
		state: string(call.Meta[codexSandboxKey]), program: sandbox.Program}
	everything := filepath.VolumeName(cfg.workspace) + string(filepath.Separator)
	switch {
	case profile.FileSystem.Type == "restricted":
		for _, entry := range profile.FileSystem.Entries {
			entry.addTo(limits, cfg, localPath(sandbox.Cwd), everything)
		}
	case turn.Mode == "read-only":
		limits.paths[everything] = accessRead
	case profile.FileSystem.Type == "unrestricted":
		limits.paths[everything] = accessWrite
	case profile.Type == "disabled" || profile.Type == "external" ||
		turn.Mode != "workspace-write" && limits.state == "":
		return roots, nil
	default: // a Codex that does not say which paths it may write
		limits.paths[everything] = accessRead
		for _, dir := range slices.Concat(roots, sortedKeys(turn.Workspaces), []string{cfg.workspace}) {
			if !cfg.policy.isBroad(dir) {
				limits.paths[localPath(dir)] = accessWrite
			}
		}
	}
	return roots, limits
}

func (e codexEntry) addTo(limits *hostLimits, cfg *config, cwd, everything string) {
	access, path := e.Access, localPath(e.Path.Path)
	if access != accessRead && access != accessWrite {
		access = accessNone
	}
	switch e.Path.Value.Kind {
	case "root":
		path = everything
	case "slash_tmp":
		path = localPath("/tmp")
	case "tmpdir":
		path = localPath(cfg.getenv("TMPDIR"))
	case "project_roots", "current_working_directory":
		path = localPath(filepath.Join(cwd, e.Path.Value.Subpath))
	}
	if e.Path.Pattern != "" && access == accessNone {
		globs, _ := expandGlob(e.Path.Pattern)
		limits.hidden = append(limits.hidden, globs...)
	}
	// Of two entries for one path, Codex lets the denial win, and then the write.
	if before := limits.paths[path]; path != "" && before != accessNone && (before == "" || access != accessRead) {
		limits.paths[path] = access
	}
}

// localPath resolves a file URI or an absolute path, and is "" for anything else.
func localPath(uri string) string {
	path := uri
	if parsed, err := url.Parse(uri); err == nil && parsed.Scheme == "file" {
		if parsed.Host != "" && parsed.Host != "localhost" {
			return ""
		}
		path = parsed.Path
		if filepath.VolumeName(strings.TrimPrefix(path, "/")) != "" { // file:///C:/code
			path = path[1:]
		}
	}
	if !filepath.IsAbs(path) {
		return ""
	}
	real, _ := resolve(path)
	return real
}
