// Command copilot-acp-mcp-bridge lets an MCP client hand work to the GitHub
// Copilot CLI, which speaks ACP.
//
//	MCP client ──stdio or HTTP──> bridge ──ACP on pipes──> copilot --acp --stdio
//	                                ^                          │ before each tool call
//	                                └──── private socket ──── this binary, as a hook
//
// A group is the files that share a prefix. No group uses one above it, and a call
// goes through them from the top down:
//
//	main      picks the command
//	cli       doctor, call, policy and --help
//	bridge    wires the parts together, and admits a call
//	tools     the table of tools
//	tool      a call's arguments and scope, and what each tool does
//	run       a call's life, and the task that a tool's flow works with
//	result    the result, as pages and as text
//	session   the queue of a session, and the processes behind sessions
//	guard     Copilot's tool calls as actions, and verdicts as replies
//	record    each file's before and after, on disk; landing and diffs
//	git       the one place that starts git
//	config    the table of settings, and the files that users write
//	policy    from a scope and an action to a verdict; knows no wire types
//	sandbox   a place in which a command may do anything; knows nothing of the policy
//	acp       the client and the child's life; knows nothing of MCP
//	mcp       the server, on stdio and HTTP; knows nothing of Copilot
//	keeper    children that leave no process behind
//	relay     a command that one process runs for another
//	jsonrpc   the codec of both protocols
//	path      links, containment, and the repository around a path
//	os        what differs between systems
//	failure   the error that callers see
//	program   its name and version, and small tools
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

func main() {
	growStack()
	if code, ok := sandboxRole(os.Args); ok {
		os.Exit(code)
	}
	os.Exit(dispatch(os.Args[1:], console{os.Environ(), os.Stdin, os.Stdout, os.Stderr}))
}

// sandboxRole plays the part that this binary has inside a sandbox, if its name says so.
func sandboxRole(args []string) (exitCode int, ok bool) {
	switch {
	case len(args) == 0:
		return 0, false
	case args[0] == sandboxInitName:
		return sandboxInit(), true
	case filepath.Base(args[0]) == "git" && exists(sandboxGitSocket):
		return gitStandIn(args[1:]), true
	}
	return 0, false
}

func dispatch(args []string, c console) int {
	command := "serve"
	if len(args) > 0 {
		command, args = args[0], args[1:]
	}
	switch {
	case command == hookCommand && len(args) == 1:
		return hookMain(args[0], c.in, c.out)
	case command == relayCommand && len(args) >= 2: // further words only show the model what runs
		return relayMain(args[0], args[1], c.out, c.err)
	case command == keeperCommand:
		return keeperMain()
	case command == "--version" || command == "version":
		fmt.Fprintln(c.out, programName, version())
		return exitOK
	case command == "--help" || command == "-h" || command == "help" || len(args) == 1 && args[0] == "--help":
		printHelp(c.out)
		return exitOK
	}
	run := map[string]func(context.Context, *bridge, []string, console) int{
		"serve": serve, "doctor": doctorCommand, "call": callCommand, "policy": policyCommand,
	}[command]
	if run == nil {
		return usageError(c, "unknown command %q", command)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go onSignal(stop) // in the background, since setting it up takes a fifth of the start time
	cfg, err := loadConfig(c.env)
	cfg.err = err
	logTo := io.Discard
	if command == "serve" || cfg.sources["LOG_LEVEL"] != "" {
		logTo = c.err
	}
	b := newBridge(cfg, logTo)
	defer b.close()
	return run(ctx, b, args, c)
}

// onSignal also catches SIGPIPE, which would kill us before we had cleaned up.
// It does not stop for that one: the write that failed handles it.
func onSignal(stop func()) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	for sig := range signals {
		if sig != syscall.SIGPIPE {
			stop()
		}
	}
}

func serve(ctx context.Context, b *bridge, args []string, c console) int {
	if len(args) > 0 {
		return usageError(c, "the server takes no arguments")
	}
	overHTTP := b.cfg.transport == "http" && !b.cfg.nested
	if b.cfg.err != nil {
		// On stdio we go on, since clients hide a server's failure to start.
		b.log.Error(b.cfg.err.Error())
		if overHTTP {
			return exitUsage
		}
	} else if b.cfg.eager && !b.cfg.nested {
		b.warmUp()
	}
	if overHTTP {
		if err := b.server().serveHTTP(ctx, b.cfg.http, c.err, b.log); err != nil {
			fmt.Fprintf(c.err, "%s: %v\n", programName, err)
			return exitFailed
		}
		return exitOK
	}
	if isTerminal(c.in) {
		fmt.Fprintf(c.err,
			"%[1]s is waiting for MCP messages on standard input, as from a client that has started it.\n"+
				"Try `%[1]s doctor` or `%[1]s --help`. Ctrl-C ends it.\n", programName)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	onStdoutClosed(stop)
	b.server().serveStdio(ctx, c.in, c.out)
	return exitOK
}
