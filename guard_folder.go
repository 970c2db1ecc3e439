// How Copilot is tied to the guard: a private folder with a plugin whose hook is
// this binary, and the arguments and environment that Copilot starts with.

package main

import (
	"crypto/rand"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const privatePrefix = "copilot-acp-"

// privateDir holds all that the bridge puts on disk. Its socket doubles as the
// sign that its owner is alive.
type privateDir struct {
	path     string
	self     string // this binary
	plugin   string // a random name, which no repository can forge in /env
	listener net.Listener
}

func (d *privateDir) temp() string          { return filepath.Join(d.path, "tmp") }
func (d *privateDir) ripgrepConfig() string { return filepath.Join(d.path, "ripgreprc") }

// serversFile may hold tokens, so its name matches a secret pattern.
func (d *privateDir) serversFile() string { return filepath.Join(d.path, "servers.key") }

func socketIn(dir string) string { return filepath.Join(dir, "hook") }

// readyIn is made once the socket listens. Until then a refusal means nothing.
func readyIn(dir string) string { return filepath.Join(dir, "ready") }

// privateBase is the temp folder, unless a socket's path would not fit below it.
func privateBase() string {
	base, _ := filepath.Abs(os.TempDir())
	if base, _ = resolve(base); len(base) > 70 {
		base, _ = resolve("/tmp")
	}
	return base
}

func newPrivateDir(servers map[string]copilotServer) (_ *privateDir, err error) {
	self, err := selfPath()
	if err != nil {
		return nil, err
	}
	d := &privateDir{self: self, plugin: "bridge-guard-" + strings.ToLower(rand.Text()[:12])}
	if d.path, err = os.MkdirTemp(privateBase(), privatePrefix); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			d.remove()
		}
	}()
	if d.listener, err = net.Listen("unix", socketIn(d.path)); err != nil {
		return nil, err
	}
	hook := object{"type": "command", "exec": self, "args": []string{hookCommand, socketIn(d.path)}, "timeoutSec": hookLimitSeconds}
	return d, errors.Join(
		os.WriteFile(readyIn(d.path), nil, 0o600),
		os.Mkdir(d.temp(), 0o700),
		os.Mkdir(filepath.Join(d.path, "plugin"), 0o700),
		os.WriteFile(filepath.Join(d.path, "plugin", "plugin.json"), jsonLine(object{"name": d.plugin, "version": "1.0.0", "hooks": "hooks.json"}), 0o600),
		os.WriteFile(filepath.Join(d.path, "plugin", "hooks.json"), jsonLine(object{"version": 1, "hooks": object{"preToolUse": []object{hook}}}), 0o600),
		os.WriteFile(d.ripgrepConfig(), nil, 0o600),
		os.WriteFile(d.serversFile(), jsonLine(object{"mcpServers": servers}), 0o600),
	)
}

// remove takes the signs of ownership last, so that a removal cut short is swept
// up later.
func (d *privateDir) remove() {
	entries, _ := os.ReadDir(d.path)
	for _, entry := range entries {
		if path := filepath.Join(d.path, entry.Name()); path != socketIn(d.path) && path != readyIn(d.path) {
			os.RemoveAll(path)
		}
	}
	if d.listener != nil {
		d.listener.Close()
	}
	os.RemoveAll(d.path)
}

// sweepPrivateDirs removes the folders of bridges that were killed.
func sweepPrivateDirs() {
	temp, err := os.Open(privateBase())
	if err != nil {
		return
	}
	defer temp.Close()
	names, _ := temp.Readdirnames(0)
	for _, name := range names {
		number, ours := strings.CutPrefix(name, privatePrefix)
		if !ours || strings.Trim(number, "0123456789") != "" {
			continue
		}
		dir := filepath.Join(temp.Name(), name)
		if info, err := os.Lstat(dir); err != nil || !info.IsDir() || !exists(readyIn(dir)) {
			continue
		}
		if conn, err := net.DialTimeout("unix", socketIn(dir), time.Second); err == nil {
			conn.Close()
		} else if errors.Is(err, errRefused) {
			(&privateDir{path: dir}).remove()
		}
	}
}

// launch returns the arguments and the environment of a guarded Copilot.
func (d *privateDir) launch(c *config) (args, env []string) {
	args = []string{"--plugin-dir", filepath.Join(d.path, "plugin"), "--secret-env-vars=" + strings.Join(copilotTokens, ",")}
	if len(c.servers) > 0 {
		args = append(args, "--additional-mcp-config", "@"+d.serversFile())
	}
	// In large repositories Copilot would switch to a search engine that does
	// not read ripgrep's configuration.
	return args, append(c.childEnv(), nestedVariable+"=1", "USE_TGREP=false", "RIPGREP_CONFIG_PATH="+d.ripgrepConfig(),
		"TMPDIR="+d.temp(), "TEMP="+d.temp(), "TMP="+d.temp())
}
