// The testCommand of an edit, which the bridge runs as Copilot would run a command.

package main

import (
	"cmp"
	"context"
	"errors"
	"os/exec"
	"strings"
	"time"
)

// judgeTest is asked again for each run, since the edit changes what a glob names.
func judgeTest(k *task, w *watch, command string) (action, verdict, error) {
	a := action{shellKind(), command}
	if w.scope.unhooked { // we start this one ourselves
		w.scope = new(*w.scope)
		w.scope.unhooked = false
	}
	v := w.judgeAction(a)
	// The other list would allow it in every call.
	v.remedy = strings.Replace(v.remedy, "COPILOT_ACP_COMMAND_ALLOWLIST", "COPILOT_ACP_TEST_ALLOWLIST", 1)
	return a, v, k.admit(toolTest, a, v)
}

func checkTest(ctx context.Context, k *task, a *toolArgs) error {
	// An organisation's rules can bar the sandbox, and Copilot fetches them as it starts.
	if a.DryRun {
		if err := k.prepare(ctx); err != nil {
			return err
		}
	}
	_, v, err := judgeTest(k, k.watch(ctx), a.TestCommand)
	if a.DryRun && !v.sandboxed && v.rule != "command_denied" {
		return dryTestRefused(k)
	}
	steps, _ := splitCommand(a.TestCommand, shellKind() == actPowerShell)
	if err != nil || len(steps) == 0 || steps[0].env != nil {
		return err
	}
	program := steps[0].words[0]
	// The edit may yet create a script, and the shell has words of its own.
	if len(pathNames(program)) > 1 || among("cd . source export set exit exec eval time : ! for if while", program) {
		return nil
	}
	if _, err := exec.LookPath(program); err != nil {
		return fail(codeTestNotFound, "Install it, or add its folder to the bridge's PATH. No prompt was sent.",
			"Cannot run the testCommand: %w.", err)
	}
	return nil
}

func dryTestRefused(k *task) error {
	return fail(codeSandboxRequired, "Leave out testCommand or dryRun.",
		"A dry run can be tested only in the sandbox, and this command would run outside it: %v.",
		cmp.Or(k.cfg.policy.sandboxBar(k.scope), errors.New("it is on COPILOT_ACP_COMMAND_ALLOWLIST")))
}

// runTest returns tests_failed unless the command exits with 0 in time.
func runTest(ctx context.Context, k *task, command string) (output string, err error) {
	outcome := &testResult{Command: clip(command, 300), Attempts: 1}
	timedOut := fail(codeTestsFailed, "The edits stay; copilot_undo takes them back. "+
		"COPILOT_ACP_TEST_TIMEOUT_MS raises the limit.", "%q did not finish within %v.", outcome.Command,
		k.cfg.testTimeout)
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer time.AfterFunc(k.cfg.testTimeout, func() { stop(timedOut) }).Stop()
	w := k.watch(ctx)
	a, v, err := judgeTest(k, w, command)
	if err != nil {
		return "", err
	}
	if k.scope.confined && !v.sandboxed { // by rules that Copilot has fetched since checkTest
		return "", dryTestRefused(k)
	}
	k.run.report("Running " + command)
	kept := &excerpt{headSize: 1500, tailSize: 3000}
	outcome.ExitCode, err = w.runTest(a, v, kept)
	if err != nil && ctx.Err() == nil {
		return "", err
	}
	err = cmp.Or(context.Cause(ctx), err)
	if err == nil && outcome.ExitCode != 0 {
		err = fail(codeTestsFailed, "The edits stay: fix them, or take them back with copilot_undo.",
			"%q failed with exit code %d.", outcome.Command, outcome.ExitCode)
	}
	outcome.Passed, outcome.TimedOut, outcome.Output = err == nil, err == error(timedOut), kept.String()
	k.update(func(res *result) {
		if res.Test != nil {
			outcome.Attempts += res.Test.Attempts
		}
		res.Test = outcome
		res.addWatch(w)
	})
	return outcome.Output, err
}
