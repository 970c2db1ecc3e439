// The bridge: the parts wired together, and what is done for every call.

package main

import (
	"context"
	"io"
	"log/slog"
	"sync"
	"time"
)

// Codex shows its model only the first line, cut at about 250 characters, until
// the model looks the tools up.
const instructions = "Hand work to GitHub Copilot: ask a question or get a second opinion (ask_copilot), " +
	"plan (copilot_plan), review a diff (copilot_review), or make scoped, undoable edits (copilot_edit). " +
	"Use it when the user mentions Copilot.\n" +
	"Copilot reads the workspace itself, so name files rather than pasting them. " +
	"Calls share one conversation unless freshSession is true. " +
	"If a result has status running or a nextCursor, call copilot_result; do not repeat the call. " +
	"changedFiles, diff and test are measured by this server; the answer is only what Copilot says."

// cancelPatience is how long Copilot gets to take its turns' cancellation at exit.
const cancelPatience = 50 * time.Millisecond

// bridge belongs to main. Its fields do not change.
type bridge struct {
	cfg    *config
	log    *slog.Logger
	logOut *lossyWriter
	runner *runner

	endRuns context.CancelCauseFunc
	endPool context.CancelFunc
	chores  sync.WaitGroup
}

func newBridge(cfg *config, logTo io.Writer) *bridge {
	var level slog.Level
	level.UnmarshalText([]byte(cfg.logLevel))
	b := &bridge{cfg: cfg, logOut: &lossyWriter{w: logTo}}
	b.log = slog.New(slog.NewTextHandler(b.logOut, &slog.HandlerOptions{Level: level}))
	guard := newGuard(cfg)
	pool := &pool{cfg: cfg, guard: guard, log: b.log}
	pool.ctx, b.endPool = context.WithCancel(context.Background())
	b.runner = &runner{cfg: cfg, log: b.log, guard: guard, sessions: &sessions{cfg: cfg, pool: pool, guard: guard},
		store: &store{dir: cfg.policy.stateDir}, runs: map[string]*run{}}
	b.runner.ctx, b.endRuns = context.WithCancelCause(context.Background())
	b.chores.Go(func() {
		growStack()
		b.runner.store.recover()
	})
	return b
}

// close interrupts the runs, ends Copilot and removes the private folder.
func (b *bridge) close() {
	b.endRuns(errInterrupted)
	ended := b.runner.close()
	select {
	case <-ended:
	case <-time.After(cancelPatience):
	}
	b.endPool()
	<-ended
	b.runner.sessions.pool.wait()
	b.chores.Wait()
	b.runner.guard.close()
	b.logOut.flush()
}

// warmUp opens the default workspace's session ahead of the first call.
func (b *bridge) warmUp() {
	ctx := b.runner.ctx
	b.runner.sessions.enqueue(ctx, sessionRequest{root: b.cfg.workspace, warmUp: true}, func(c *conversation) {
		if c == nil {
			return
		}
		if err := c.open(ctx); err != nil && ctx.Err() == nil {
			b.log.Warn("EAGER_START failed", "error", err)
		}
	})
}

func (b *bridge) server() *mcpServer {
	s := &mcpServer{name: programName, version: version(), instructions: instructions, tools: describeTools,
		call: b.call, wantsRoots: takesWorkspace, experimental: object{codexSandboxKey: object{}}}
	if b.cfg.nested {
		s.instructions = "This server was started by the Copilot that it drives, so it offers no tools."
		s.tools = func() []mcpTool { return []mcpTool{} }
	}
	return s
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
	case b.cfg.err != nil && t.name != toolHealth:
		err = b.cfg.err
	case t.flow != nil:
		work, err = t.start(b.runner, args)
	default:
		work, err = t.answer(b.runner, args)
	}
	if _, refused := err.(*rpcError); refused {
		return nil, err
	} else if err != nil {
		work = immediately(presentFailure(err))
	}
	return func(ctx context.Context, progress func(string)) mcpResult {
		out := work(ctx, progress)
		if args.caller.textOnly {
			out.structured = nil
		}
		return out
	}, nil
}
