// How Copilot is tied to the guard: a private folder with a plugin whose hook is
// this binary, and the arguments and environment that Copilot starts with.

package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
)

const (
	privatePrefix = "copilot-acp-"
	pluginPrefix  = "bridge-guard-"
	ripgrepFile   = "ripgreprc"
)

// privateDir holds what need not outlast the bridge, and belongs to the guard. Its
// socket doubles as the sign that its owner is alive.
type privateDir struct {
	path     string
	self     string // this binary
	copied   bool   // self is a copy in the folder
	plugin   string // a random name, which no repository can forge in /env
	listener net.Listener
}

func (d *privateDir) temp() string          { return filepath.Join(d.path, "tmp") }
func (d *privateDir) ripgrepConfig() string { return filepath.Join(binIn(d.path), ripgrepFile) }

// serversFile may hold tokens, so its name matches a secret pattern.
func (d *privateDir) serversFile() string { return filepath.Join(d.path, "servers.key") }

// binIn holds what hooks, searches and commands must reach. It is on Copilot's
// PATH, since Copilot's own sandbox shows such folders, and shows them read-only.
func binIn(dir string) string { return filepath.Join(dir, "bin") }

func socketIn(dir string) string { return filepath.Join(binIn(dir), "hook") }

// readyIn is made once the socket listens. Until then a refusal means nothing.
func readyIn(dir string) string { return filepath.Join(dir, "ready") }

// privateBase is the temp folder, unless it is as long as on macOS. A socket's
// path has at most 104 bytes, and commands make theirs below our TMPDIR.
func privateBase() string {
	base, _ := filepath.Abs(os.TempDir())
	base, _ = resolve(base)
	if len(base) > 40 && runtime.GOOS != "windows" {
		base, _ = resolve("/tmp")
	}
	return base
}

func newPrivateDir() (*privateDir, error) {
	self, err := selfPath()
	if err != nil {
		return nil, err
	}
	path, err := os.MkdirTemp(privateBase(), privatePrefix)
	if err != nil {
		return nil, err
	}
	return &privateDir{path: path, self: self, plugin: pluginPrefix + strings.ToLower(rand.Text()[:12])}, nil
}

func (d *privateDir) pluginFile(name string) string { return filepath.Join(d.path, "plugin", name) }

func (d *privateDir) isWhole() bool {
	return !slices.ContainsFunc([]string{socketIn(d.path), readyIn(d.path), d.temp(), d.serversFile(), d.self,
		d.pluginFile("plugin.json"), d.pluginFile("hooks.json")}, func(path string) bool { return !exists(path) })
}

// furnish makes all that belongs in the folder. Its path stays, since a running
// Copilot knows it.
func (d *privateDir) furnish(servers map[string]copilotServer, serve func(net.Listener)) error {
	os.MkdirAll(d.path, 0o700)
	if info, err := os.Lstat(d.path); err != nil || !info.IsDir() || !isMine(info) {
		return fmt.Errorf("%s is gone, or has been replaced by someone else's", d.path)
	}
	if err := os.MkdirAll(binIn(d.path), 0o700); err != nil {
		return err
	}
	if d.copied && !exists(d.self) {
		if err := d.copySelf(); err != nil {
			return err
		}
	}
	if !exists(socketIn(d.path)) {
		if d.listener != nil {
			d.listener.Close()
		}
		listener, err := net.Listen("unix", socketIn(d.path))
		if err != nil {
			return err
		}
		d.listener = listener
		go serve(listener)
	}
	hook := object{"type": "command", "exec": d.self, "args": []string{hookCommand, socketIn(d.path)},
		"timeoutSec": hookLimitSeconds}
	write := func(path string, content object) error { return os.WriteFile(path, jsonLine(content), 0o600) }
	return errors.Join(
		os.WriteFile(readyIn(d.path), nil, 0o600),
		os.MkdirAll(d.temp(), 0o700),
		os.MkdirAll(d.pluginFile(""), 0o700),
		write(d.pluginFile("plugin.json"), object{"name": d.plugin, "version": "1.0.0", "hooks": "hooks.json"}),
		write(d.pluginFile("hooks.json"), object{"version": 1, "hooks": object{"preToolUse": []object{hook}}}),
		write(d.serversFile(), object{"mcpServers": servers}),
	)
}

// remove takes the signs of ownership last, so that a removal cut short is swept
// up later.
func (d *privateDir) remove() {
	entries, _ := os.ReadDir(d.path)
	for _, entry := range entries {
		if path := filepath.Join(d.path, entry.Name()); path != binIn(d.path) && path != readyIn(d.path) {
			removeTree(path)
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
func (d *privateDir) launch(c *config, searchPath string) (args, env []string) {
	args = []string{"--plugin-dir", d.pluginFile(""), "--secret-env-vars=" + strings.Join(copilotTokens, ",")}
	args = append(args, "--excluded-tools="+strings.Join(c.policy.hiddenTools(), ","))
	if len(c.servers) > 0 {
		args = append(args, "--additional-mcp-config", "@"+d.serversFile())
	}
	searchPath = strings.Join(append(filepath.SplitList(searchPath), binIn(d.path)), string(filepath.ListSeparator))
	env = c.childEnv()
	if cache := c.compileCache(); cache != "" {
		env = append(env, compileCacheVariable+"="+cache)
	}
	// In large repositories Copilot would switch to a search engine that does
	// not read ripgrep's configuration.
	return args, append(env, nestedVariable+"=1", "USE_TGREP=false", "RIPGREP_CONFIG_PATH="+d.ripgrepConfig(),
		"PATH="+searchPath, "TMPDIR="+d.temp(), "TEMP="+d.temp(), "TMP="+d.temp())
}
