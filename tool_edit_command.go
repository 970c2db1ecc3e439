// The testCommand of an edit, which the bridge runs as Copilot would run a command.

package main

import (
	"cmp"
	"context"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// judgeTest is asked again for each run, since the edit changes what a glob names.
func judgeTest(k *task, command string) (action, verdict, error) {
	a := action{shellKind(), command}
	v := k.judge(a)
	// The other list would allow it in every call.
	v.remedy = strings.Replace(v.remedy, "COPILOT_ACP_COMMAND_ALLOWLIST", "COPILOT_ACP_TEST_ALLOWLIST", 1)
	return a, v, k.admit("testCommand", a, v)
}

func checkTest(k *task, a *toolArgs) error {
	if a.DryRun {
		return fail(codeSandboxRequired, "Leave out testCommand or dryRun.",
			"A dry run can be tested only in the sandbox, since its private copy lacks all that git ignores.")
	}
	_, v, err := judgeTest(k, a.TestCommand)
	first := slices.IndexFunc(v.steps, func(st step) bool { return st.words[0] != "cd" })
	if err != nil || first < 0 || len(pathNames(v.steps[first].words[0])) > 1 { // the edit may yet create a script
		return err
	}
	if _, err := exec.LookPath(v.steps[first].words[0]); err != nil {
		return fail(codeTestNotFound, "Install it, or add its folder to the bridge's PATH. No prompt was sent.",
			"Cannot run the testCommand: %w.", err)
	}
	return nil
}

// runTest returns tests_failed unless the command exits with 0 in time.
func runTest(ctx context.Context, k *task, command string) (output string, err error) {
	a, v, err := judgeTest(k, command)
	if err != nil {
		return "", err
	}
	k.run.report("Running " + command)
	outcome := &testResult{Command: clip(command, 300), Attempts: 1}
	timedOut := fail(codeTestsFailed, "The edits stay; copilot_undo takes them back. "+
		"COPILOT_ACP_TEST_TIMEOUT_MS raises the limit.", "%q did not finish within %v.", outcome.Command, k.cfg.testTimeout)
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer time.AfterFunc(k.cfg.testTimeout, func() { stop(timedOut) }).Stop()
	kept := &excerpt{headSize: 1500, tailSize: 3000}
	outcome.ExitCode, err = k.watch(ctx).runCommand(a, v, kept)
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
	})
	return outcome.Output, err
}
