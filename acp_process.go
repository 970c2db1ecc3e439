// One Copilot process: its start, its handshake and its end.

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxAgentLine = 64 << 20
	acpVersion   = 1
	// oldestCopilot is the first release with plugin hooks and raw events.
	oldestCopilot = "1.0.81"
)

type acpConfig struct {
	args, env      []string
	dir, logDir    string
	startup, grace time.Duration
	authMethod     string
	onSubagent     func(session, subagent string) // runs on the reader
	log            *slog.Logger
}

// acpAgent is a running Copilot. It belongs to the pool.
type acpAgent struct {
	acpConfig
	path             string
	info             acpInfo
	started, greeted time.Time // before its start, and after its handshake
	conn             *rpcConn
	child            *child
	stdin            *os.File
	output           *excerpt      // what it printed besides protocol
	dead             chan struct{} // closed when it is gone and all its output is read
	unfit            atomic.Bool   // it must get no new work

	mu    sync.Mutex               // guards all below, and the turns themselves
	busy  map[string]chan struct{} // by session: closed when its last opening or closing is over
	turns map[string]*acpTurn      // by session
	cause *failure                 // why we ended it, if we did
}

type acpInfo struct {
	Name    string `json:"name"`
	Title   string `json:"title,omitempty"`
	Version string `json:"version"`
}

func startAgent(ctx context.Context, path string, config acpConfig) (*acpAgent, error) {
	theirIn, stdin, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	stdout, theirOut, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, theirIn.Close(), stdin.Close())
	}
	a := &acpAgent{acpConfig: config, path: path, conn: newConn(stdin), stdin: stdin, started: time.Now(),
		output: &excerpt{headSize: 200, tailSize: 800}, dead: make(chan struct{}), turns: map[string]*acpTurn{},
		busy: map[string]chan struct{}{}}
	cmd := exec.Command(path, append([]string{"--acp", "--stdio"}, config.args...)...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = config.dir, config.env, theirIn, theirOut, a.output
	a.child, err = startChild(cmd)
	theirIn.Close()
	theirOut.Close()
	if err != nil {
		stdin.Close()
		stdout.Close()
		return nil, fail(codeCopilotNotFound, installHint, "Cannot start %s: %v.", path, err)
	}
	go a.read(stdout)
	if err := a.handshake(ctx); err != nil {
		a.stop(nil)
		return nil, err
	}
	a.log.Info("started Copilot", "path", path, "version", a.info.Version)
	return a, nil
}

// read owns the process's output, and closes dead.
func (a *acpAgent) read(stdout *os.File) {
	go func() {
		select {
		case <-a.conn.broken:
			a.child.stop()
		case <-a.child.done:
		}
		// Where the keeper cannot catch a grandchild, that may hold the pipe open.
		stdout.SetReadDeadline(time.Now().Add(2 * time.Second))
	}()
	preamble := &preambleReader{r: stdout, output: a.output}
	err := a.conn.serve(preamble, maxAgentLine, a.handle, func(line []byte) {
		if preamble.over {
			a.output.Write(line)
		}
	})
	a.unfit.Store(true)
	if err == errLineTooLong {
		a.stop(fail(codeOutputLimit, "Ask for less output at a time.", "Copilot sent a message of over %d MB.",
			maxAgentLine>>20))
	}
	a.stop(nil)
	stdout.Close()
	close(a.dead)
}

// preambleReader copies what comes before the first JSON to output as it
// arrives, since a question has no newline for the codec to wait for.
type preambleReader struct {
	r      io.Reader
	output io.Writer
	over   bool
}

func (p *preambleReader) Read(buf []byte) (int, error) {
	n, err := p.r.Read(buf)
	if !p.over {
		var text string
		text, _, p.over = strings.Cut(string(buf[:n]), `{"`)
		io.WriteString(p.output, text)
	}
	return n, err
}

func (a *acpAgent) handshake(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go a.watchForQuestion(ctx, cancel)
	var reply struct {
		AgentInfo acpInfo `json:"agentInfo"`
		Version   int     `json:"protocolVersion"`
		Can       struct {
			Load     bool                            `json:"loadSession"`
			Sessions struct{ Close, List *struct{} } `json:"sessionCapabilities"`
		} `json:"agentCapabilities"`
	}
	err := a.call(ctx, "initialize", object{
		"protocolVersion":    acpVersion,
		"clientInfo":         object{"name": programName, "version": version()},
		"clientCapabilities": object{"_meta": object{"github.com/copilot": object{"events": acpEvents}}},
	}, &reply)
	if f, ok := errors.AsType[*failure](err); ok && f.Code == codeCopilotExited {
		f.Hint = "Check that this is GitHub's Copilot CLI, " + oldestCopilot +
			" or newer, and that COPILOT_ARGS_JSON is right. " + installHint
	}
	if err != nil {
		return err
	}
	a.info, a.greeted = reply.AgentInfo, time.Now()
	if slices.Compare(versionNumbers(a.info.Version), versionNumbers(oldestCopilot)) < 0 {
		return fail(codeCopilotTooOld, "Run `copilot update`, or npm install -g @github/copilot.",
			"%s is version %q, and the bridge needs %s or newer.", a.path, a.info.Version, oldestCopilot)
	}
	const hint = "Update the bridge, or set COPILOT_BIN to a Copilot release that it knows."
	if reply.Version != acpVersion {
		return fail(codeCopilotError, hint, "%s speaks version %d of ACP, and the bridge version %d.", a.path,
			reply.Version, acpVersion)
	}
	var missing []string
	for method, has := range map[string]bool{"session/load": reply.Can.Load,
		"session/close": reply.Can.Sessions.Close != nil, "session/list": reply.Can.Sessions.List != nil} {
		if !has {
			missing = append(missing, method)
		}
	}
	slices.Sort(missing)
	if missing != nil {
		return fail(codeCopilotError, hint, "%s does not offer %s, which the bridge needs.", a.path,
			strings.Join(missing, " or "))
	}
	return nil
}

// watchForQuestion gives up on a launcher that waits for a person.
func (a *acpAgent) watchForQuestion(ctx context.Context, cancel context.CancelCauseFunc) {
	for last, tick := "", time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		text := strings.TrimSpace(a.output.String())
		line := strings.ToLower(text[strings.LastIndex(text, "\n")+1:])
		if text == last && (strings.HasSuffix(line, "?") || strings.Contains(line, "y/n")) {
			cancel(fail(codeCopilotNotFound, "Run it once in a terminal and answer. "+installHint,
				"%s is waiting for an answer: %q.", a.path, text))
		}
		last = text
	}
}

func versionNumbers(version string) []int {
	n := make([]int, 3)
	fmt.Sscanf(version, "%d.%d.%d", &n[0], &n[1], &n[2])
	return n
}

// call makes a request that involves no model, under the start-up time limit.
func (a *acpAgent) call(ctx context.Context, method string, params, result any) error {
	ctx, cancel := context.WithTimeoutCause(ctx, a.startup, context.DeadlineExceeded)
	defer cancel()
	a.log.Debug("request to Copilot", "method", method)
	return a.explain(method, a.conn.call(ctx, method, params, result))
}

// explain turns the error of a request into a failure.
func (a *acpAgent) explain(method string, err error) error {
	refusal, refused := errors.AsType[*rpcError](err)
	switch {
	case err == context.DeadlineExceeded:
		a.unfit.Store(true)
		return fail(codeStartupTimeout,
			"Raise STARTUP_TIMEOUT_MS, or look for an MCP server of Copilot's that is stuck.",
			"%s did not answer %s within %v.%s", a.path, method, a.startup, a.lastOutput())
	case err == errConnClosed:
		<-a.dead
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.cause != nil {
			return a.cause
		}
		return fail(codeCopilotExited, "Nothing was sent again. Call again: the session comes back with its context.",
			"%s ended with exit code %d during %s.%s", a.path, a.child.exitCode, method, a.lastOutput())
	case refused:
		return a.refusalFailure(method, refusal)
	}
	return err
}

func (a *acpAgent) lastOutput() string {
	if text := strings.TrimSpace(a.output.String()); text != "" {
		return fmt.Sprintf(" Its last output: %q.", text)
	}
	return ""
}

// stop ends the process. Requests in flight fail with cause, if there is one.
func (a *acpAgent) stop(cause *failure) {
	a.unfit.Store(true)
	a.mu.Lock()
	if a.cause == nil {
		a.cause = cause
	}
	a.mu.Unlock()
	a.stdin.Close()
	a.child.stop()
}
