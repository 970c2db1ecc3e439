// Under a sandboxed Codex, project code runs inside Codex's own sandbox or not at
// all. The bridge is outside that sandbox, and must not be a way around it.

package main

import (
	"encoding/json"
	"path/filepath"
	"strings"
)

// insideHost wraps a step that v allows, or denies it if that cannot be done.
func (c *chain) insideHost(st *step, v verdict) verdict {
	if c.s.host == nil {
		return v
	}
	program, state := c.codexProgram(), c.codexState()
	cause, remedy := "", "run the command from Codex itself"
	switch {
	case c.powershell:
		cause = "PowerShell cannot pass its settings on"
	case state == "":
		cause, remedy = "it has not sent its settings", "update Codex, or "+remedy
	case program == "":
		cause, remedy = "its program was not found", "put codex on the bridge's PATH, where it may not write"
	default:
		// Codex starts a command in its own folder, whatever ours is.
		st.via = []string{program, "sandbox", "--sandbox-state-json", state, "--",
			"/bin/sh", "-c", `cd "$0" && exec env "$@"`, c.dir}
		return v
	}
	return deny("host_sandbox", remedy, "This must run inside the calling Codex's sandbox, but %s. "+
		"Say that the caller should run it.", cause)
}

// codexProgram returns a Codex that the sandboxed code cannot have replaced.
func (c *chain) codexProgram() string {
	host := c.s.host
	for _, path := range []string{host.program, c.p.findProgram(c.s.root, "codex")} {
		// Follow links: started under the name codex-linux-sandbox, Codex acts as another program.
		real, err := resolve(path)
		name := filepath.Base(real)
		if err != nil || !filepath.IsAbs(path) || !strings.HasPrefix(name, "codex") || name == "codex-linux-sandbox" {
			continue
		}
		found, projects := c.p.programIn(c.s.root, filepath.Dir(real), name)
		exposed := host.access(real) == accessWrite && host.access("/") != accessWrite
		if found != "" && !projects && !exposed {
			return found
		}
	}
	return ""
}

// codexState is the caller's sandbox. A private copy stands in for the workspace,
// so it is as writable as that.
func (c *chain) codexState() string {
	var state map[string]any
	if json.Unmarshal([]byte(c.s.host.state), &state) != nil || state == nil {
		return ""
	}
	profile, _ := state["permissionProfile"].(map[string]any)
	files, _ := profile["file_system"].(map[string]any)
	entries, restricted := files["entries"].([]any)
	if files == nil {
		return "" // it would run with no sandbox
	}
	if restricted && c.s.confined && c.s.readOnly == nil {
		entry := func(path, access string) any {
			return map[string]any{"path": map[string]any{"type": "path", "path": path}, "access": access}
		}
		top := topOf(c.s)
		files["entries"] = append(entries, entry(top, accessWrite), entry(filepath.Join(top, ".git"), accessRead))
	}
	text, _ := json.Marshal(state)
	return string(text)
}
