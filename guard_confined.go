// The guard under Copilot's own sandbox, which an organisation can require. Hooks,
// searches and commands then run inside it. A search that cannot see ripgrep's
// configuration shows secret files, so the guard must be sure of that view.

package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// copilotSandbox is Copilot's answer to /sandbox policy.
type copilotSandbox string

// isOn takes an answer that it cannot read for a yes, if a sandbox is required.
// Copilot goes without one on a machine that lacks the means.
func (s copilotSandbox) isOn(required bool) bool {
	text := strings.TrimSpace(string(s))
	return strings.HasPrefix(text, "Effective sandbox policy") ||
		required && !strings.HasPrefix(text, "Command sandboxing is disabled")
}

// check fails unless what runs inside can read dir.
func (s copilotSandbox) check(dir string) error {
	granted, denied, heading := false, false, ""
	for line := range strings.Lines(string(s)) {
		path, listed := strings.CutPrefix(strings.TrimRight(line, "\r\n"), "    ")
		switch {
		case !listed:
			heading = strings.TrimSpace(line)
		case strings.HasPrefix(heading, "Read-"):
			granted = granted || within(path, dir)
		case strings.HasPrefix(heading, "Denied"):
			denied = denied || within(path, dir) || within(dir, path) ||
				matchesAny([]string{path}, filepath.Join(dir, ripgrepFile))
		}
	}
	if granted && !denied {
		return nil
	}
	return fail(codeGuardFailed, "Give the bridge a TMPDIR that the sandbox may read (`/sandbox policy` in Copilot "+
		"lists them), or ask who manages Copilot for sandbox.allowDevToolAccess.",
		"Copilot's own sandbox does not show %s, without which searches would return secret files. "+
			"No prompt was sent.", dir)
}

// hasCopy reports whether a Copilot that starts now gets a hook that can run in its sandbox.
func (g *guard) hasCopy() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.dir.copied
}

// useCopy has hooks and relayed commands run a copy of this binary in the guard's
// folder, since the sandbox shows neither the original nor our /proc.
func (g *guard) useCopy() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.dir.copied {
		return nil
	}
	err := g.dir.copySelf()
	if err == nil {
		err = g.dir.furnish(g.cfg.servers, g.serve)
	}
	if err != nil {
		return fail(codeGuardFailed,
			"Set TMPDIR to a writable folder in which programs may run, and restart the bridge.",
			"Cannot put the hook where Copilot's own sandbox sees it: %w. No prompt was sent.", err)
	}
	g.dir.copied = true
	return nil
}

func (d *privateDir) copySelf() error {
	self, err := selfPath()
	if err != nil {
		return err
	}
	path := filepath.Join(binIn(d.path), pluginPrefix+"hook"+filepath.Ext(self))
	if err := copyFile(self, path, 0o700); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	if _, err := exec.LookPath(path); err != nil { // as in a folder that is mounted noexec
		return err
	}
	d.self = path
	return nil
}
