// The testCommand of an edit, which the bridge runs itself.

package main

import (
	"context"
	"io"
	"os/exec"
	"path/filepath"
	"time"
)

// testCommand is a command that the policy has allowed.
type testCommand struct {
	dir   string
	words []string
	git   *gitCall
}

type testResult struct {
	Command  string `json:"command"`
	ExitCode int    `json:"exitCode"`
	Passed   bool   `json:"passed"`
	TimedOut bool   `json:"timedOut,omitempty"`
	Attempts int    `json:"attempts"`
	Output   string `json:"output,omitempty"`
}

func (r *run) checkTest() (*testCommand, error) {
	a := action{shellKind(), r.args.TestCommand}
	v := r.bridge.cfg.policy.judge(r.scope, a)
	test, steps := &testCommand{dir: r.scope.root}, v.steps
	if len(steps) == 2 && steps[0].words[0] == "cd" {
		test.dir, steps = steps[0].words[1], steps[1:]
	}
	if v.allowed && len(steps) != 1 {
		v = deny("command_chain", "put the steps in a script, and add that to COPILOT_ACP_TEST_ALLOWLIST", "A testCommand runs without a shell.")
	} else if v.rule == "command_not_allowed" || v.rule == "command_flag" {
		v.remedy = "add it to COPILOT_ACP_TEST_ALLOWLIST"
	}
	if v.allowed {
		if err := r.bridge.guard.audit(r.id, "bridge", "testCommand", a, v); err != nil {
			v = auditFailed(err)
		}
	}
	if !v.allowed {
		return nil, r.refuse("testCommand", a, v)
	}
	test.words, test.git = steps[0].words, steps[0].git
	if program := test.words[0]; len(pathNames(program)) > 1 && !filepath.IsAbs(program) {
		test.words[0] = filepath.Join(test.dir, program) // the edit may yet create it
	} else if _, err := exec.LookPath(program); err != nil {
		return nil, fail(codeTestNotFound, "Install it, or add its folder to the bridge's PATH. No prompt was sent.", "Cannot run the testCommand: %v.", err)
	}
	return test, nil
}

// runTest returns tests_failed unless the command exits with 0 in time.
func (r *run) runTest(ctx context.Context, test *testCommand) error {
	cfg := r.bridge.cfg
	r.report("Running " + r.args.TestCommand)
	r.changes.expectOthers(ctx)
	output := &excerpt{headSize: 1500, tailSize: 3000}
	words := test.words
	if test.git != nil {
		words = r.bridge.guard.relay(nil, func(stdout, stderr io.Writer) int {
			return relayGit(ctx, cfg, r.scope, test.git, stdout, stderr)
		})
	}
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = test.dir, cfg.commandEnv(), output, output
	child, err := startChild(cmd)
	if err != nil {
		return err
	}
	outcome := &testResult{Command: clip(r.args.TestCommand, 300), Attempts: 1}
	select {
	case <-child.done:
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-time.After(cfg.testTimeout):
		outcome.TimedOut = true
		err = fail(codeTestsFailed, "The edits stay; copilot_undo takes them back. COPILOT_ACP_TEST_TIMEOUT_MS raises the limit.", "%q did not finish within %v.", outcome.Command, cfg.testTimeout)
	}
	child.stop()
	if err == nil && child.exitCode != 0 {
		err = fail(codeTestsFailed, "The edits stay: fix them, or take them back with copilot_undo.", "%q failed with exit code %d.", outcome.Command, child.exitCode)
	}
	outcome.ExitCode, outcome.Passed, outcome.Output = child.exitCode, err == nil, output.String()
	r.record(func(res *result) {
		if res.Test != nil {
			outcome.Attempts += res.Test.Attempts
		}
		res.Test = outcome
	})
	return err
}
