// The bridge: the parts wired together, and what is done for every call.

package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"sync"
	"time"
)

// Codex shows its model only the first line, cut at about 250 characters, until
// the model looks the tools up.
const instructions = "Hand work to GitHub Copilot: ask a question or get a second opinion (ask_copilot), plan (copilot_plan), " +
	"review a diff (copilot_review), or make scoped, undoable edits (copilot_edit). Use it when the user mentions Copilot.\n" +
	"Copilot reads the workspace itself, so name files rather than pasting them. Calls share one conversation unless freshSession is true. " +
	"If a result has status running or a nextCursor, call copilot_result; do not repeat the call. " +
	"changedFiles, diff and test are measured by this server; the answer is only what Copilot says."

// cancelPatience is how long Copilot gets to take its turns' cancellation at exit.
const cancelPatience = 50 * time.Millisecond

type bridge struct {
	ctx       context.Context
	cancel    context.CancelCauseFunc
	cfg       *config
	configErr error
	log       *slog.Logger

	guard    *guard
	pool     *pool
	endPool  context.CancelFunc
	sessions *sessions
	runs     runTable
	claims   fileClaims
	chores   sync.WaitGroup
}

func newBridge(env []string, logTo io.Writer) *bridge {
	b := &bridge{}
	b.cfg, b.configErr = loadConfig(env)
	var level slog.Level
	level.UnmarshalText([]byte(b.cfg.logLevel))
	b.log = slog.New(slog.NewTextHandler(logTo, &slog.HandlerOptions{Level: level}))
	b.ctx, b.cancel = context.WithCancelCause(context.Background())
	b.guard = newGuard(b.cfg)
	b.pool = &pool{cfg: b.cfg, guard: b.guard, log: b.log}
	b.pool.ctx, b.endPool = context.WithCancel(context.Background())
	b.sessions = &sessions{cfg: b.cfg, pool: b.pool, guard: b.guard}
	b.chores.Go(sweepPrivateDirs)
	return b
}

// close cancels the turns, ends Copilot and removes the private folder.
func (b *bridge) close() {
	b.cancel(errCancelled)
	ended := b.runs.close()
	select {
	case <-ended:
	case <-time.After(cancelPatience):
	}
	b.endPool()
	<-ended
	b.pool.wait()
	b.chores.Wait()
	b.guard.close()
}

// warmUp opens the default workspace's session ahead of the first call.
func (b *bridge) warmUp() {
	l, _ := b.sessions.reserve(sessionRequest{root: b.cfg.workspace, warmUp: true, cancel: func() {}})
	b.chores.Go(func() {
		defer l.release()
		if err := l.open(b.ctx); err != nil && b.ctx.Err() == nil {
			b.log.Warn("EAGER_START failed", "error", err)
		}
	})
}

func (b *bridge) server() *mcpServer {
	s := &mcpServer{name: programName, version: version(), instructions: instructions, tools: describeTools, call: b.call,
		wantsRoots: takesWorkspace, experimental: object{codexSandboxKey: object{}}}
	if b.cfg.nested {
		s.instructions, s.tools = "This server was started by the Copilot that it drives, so it offers no tools.", func() []mcpTool { return []mcpTool{} }
	}
	return s
}

// caller is what we know of a client from its name.
type caller struct {
	wait     time.Duration // stays below its time limit
	hardWait bool          // beyond wait it would cancel the run
	textOnly bool          // given both forms, it would show its model one or both twice over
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

func (b *bridge) waitFor(a *toolArgs) time.Duration {
	wait := cmp.Or(b.cfg.wait, a.caller.wait)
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

// call admits one tool call. Bad arguments are its error; any other failure is
// a result, which the calling model can read and act on.
func (b *bridge) call(call mcpCall) (mcpWork, error) {
	t, args, err := parseCall(call, b.cfg.nested)
	if err != nil {
		return nil, err
	}
	args.caller = callerNamed(call.client)
	args.roots, args.host = readHost(b.cfg, call)
	var work mcpWork
	switch {
	case b.configErr != nil && t.name != toolHealth:
		err = b.configErr
	case t.flow != nil:
		work, err = b.admitRun(t, args)
	default:
		work, err = t.answer(b, args)
	}
	if _, refused := errors.AsType[*rpcError](err); refused {
		return nil, err
	} else if err != nil {
		work = immediately(present(result{Status: statusFailed, Error: asFailure(err)}))
	}
	return func(ctx context.Context, progress func(string)) mcpResult {
		out := work(ctx, progress)
		if args.caller.textOnly {
			out.structured = nil
		}
		return out
	}, nil
}

func (b *bridge) admitRun(t *tool, args *toolArgs) (mcpWork, error) {
	r, err := b.startRun(t, args)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, progress func(string)) mcpResult {
		ended := r.wait(ctx, b.waitFor(args), 0, progress)
		if ctx.Err() != nil {
			r.cancel(errCancelled)
		}
		switch {
		case args.caller.unpaged: // even after Ctrl-C, the user must learn what changed
			<-r.done
			return present(r.res)
		case ended:
			return present(r.pages()[0])
		}
		return present(r.glance())
	}, nil
}

func present(r result) mcpResult {
	return mcpResult{text: r.text(), structured: r, isError: r.Error != nil}
}

func immediately(out mcpResult) mcpWork {
	return func(context.Context, func(string)) mcpResult { return out }
}
