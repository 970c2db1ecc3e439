// How Copilot is tied to the guard: a private folder with a plugin whose hook is
// this binary, the socket that the hook calls, and Copilot's environment.

package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	hookCommand = "internal-hook"
	// A hook that times out counts as an approval, so ours gives up, and
	// denies, long before Copilot would.
	hookPatience     = 20 * time.Second
	hookLimitSeconds = 120

	privatePrefix  = "copilot-acp-"
	nestedVariable = "COPILOT_ACP_INTERNAL_PARENT"
)

// privateDir holds all that the bridge puts on disk. Its socket doubles as the
// sign that its owner is alive.
type privateDir struct {
	path     string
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
	d := &privateDir{plugin: "bridge-guard-" + strings.ToLower(rand.Text()[:12])}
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

// copilotTokens sign Copilot in. The commands that it runs do not get them.
var copilotTokens = []string{"COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"}

// childEnv is the environment less what no child may have, and less more. An
// entry that ends in _ is a prefix.
func (c *config) childEnv(more ...string) []string {
	denied := append([]string{
		// The bridge's own, and what skips permission requests.
		"COPILOT_ACP_", "COPILOT_ALLOW_ALL", "COPILOT_ASSISTED_APPROVAL",
		// The host's keys and sockets.
		"ANTHROPIC_", "CLAUDE_", "CLAUDECODE", "OPENAI_API_KEY", "CODEX_", "AWS_BEARER_TOKEN_BEDROCK",
		// What would point git elsewhere, or defeat its excludes.
		"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_EXTERNAL_DIFF", "GIT_DIFF_OPTS",
		"GIT_LITERAL_PATHSPECS", "GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS",
	}, more...)
	return slices.DeleteFunc(slices.Clone(c.env), func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return slices.ContainsFunc(denied, func(d string) bool { return name == d || strings.HasSuffix(d, "_") && strings.HasPrefix(name, d) })
	})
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

// hookReply is what a preToolUse hook prints. It never says allow, which would
// skip the permission request.
type hookReply struct {
	Decision string `json:"permissionDecision,omitempty"`
	Reason   string `json:"permissionDecisionReason,omitempty"`
	Args     object `json:"modifiedArgs,omitempty"`
}

func hookDenial(v verdict) hookReply {
	return hookReply{Decision: "deny", Reason: fmt.Sprintf("Denied by policy (%s): %s", v.rule, v.reason)}
}

// hookMain is the hook's side: it relays Copilot's question to the bridge.
func hookMain(socket string, in io.Reader, out io.Writer) int {
	ctx, cancel := context.WithTimeout(context.Background(), hookPatience)
	defer cancel()
	reply, err := askBridge(ctx, socket, in)
	if err != nil {
		reply = json.RawMessage(jsonText(hookDenial(deny("guard_unreachable", "", "The policy could not be asked (%v). Stop and say so.", err))))
	}
	if _, err := out.Write(reply); err != nil {
		return exitFailed
	}
	return exitOK
}

func askBridge(ctx context.Context, socket string, in io.Reader) (reply json.RawMessage, err error) {
	question, err := io.ReadAll(io.LimitReader(in, maxAgentLine))
	if err != nil || !json.Valid(question) {
		return nil, errors.New("its input is not JSON, or too large")
	}
	link, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	defer link.Close()
	conn := newConn(link)
	go conn.serve(link, maxAgentLine, func(*rpcMessage) (rpcWork, error) { return nil, nil }, nil)
	err = conn.call(ctx, "preToolUse", json.RawMessage(question), &reply)
	return reply, err
}

// serveHooks answers hooks until the listener is closed.
func serveHooks(listener net.Listener, answer func(question json.RawMessage) hookReply) {
	for {
		link, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of files; the hook waits in the backlog
			continue
		}
		go func() {
			defer link.Close()
			conn := newConn(link)
			conn.serve(link, maxAgentLine, func(m *rpcMessage) (rpcWork, error) {
				return func() (any, error) { return answer(m.Params), nil }, nil
			}, nil)
			conn.drain()
		}()
	}
}
