// copilot_edit, copilot_edit_and_test and copilot_undo.

package main

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

func editFlow(ctx context.Context, r *run) error {
	test, err := r.beginEdit(ctx)
	if err != nil {
		return err
	}
	names, err := r.targetNames(ctx, r.scope.targets)
	if err != nil {
		return err
	}
	if err := r.editTurn(ctx, r.turn(editPrompt(r.args, names))); err != nil || test == nil {
		return err
	}
	for fixes := 0; ; fixes++ {
		err := r.runTest(ctx, test)
		if !failedWith(err, "tests_failed") || fixes == r.args.MaxFixAttempts {
			return err
		}
		text := fmt.Sprintf("%s Fix the cause. Do not weaken the tests.\n\nTargets:\n%s\n\nIts output:\n%s", asFailure(err).Message, names, fenced("", r.res.Test.Output))
		if _, err := r.prompt(ctx, r.turn(text)); err != nil {
			return err
		}
	}
}

func editPrompt(a *toolArgs, names string) string {
	text := "Carry out the instruction below by editing files, then sum up briefly what you changed."
	if a.TestCommand != "" {
		text += fmt.Sprintf(" Afterwards %q will be run for you.", a.TestCommand)
	}
	return text + "\n\nTargets:\n" + names + "\n\nInstruction:\n" + a.Instruction
}

// beginEdit narrows the scope to the targets, and refuses now, before a prompt
// is paid for, what would be denied later.
func (r *run) beginEdit(ctx context.Context) (test *testCommand, err error) {
	p := &r.bridge.cfg.policy
	targets, err := r.targets()
	if err != nil {
		return nil, err
	}
	for _, t := range targets {
		a := action{actWrite, t.base} // of a glob, its folder
		if v := p.judge(r.scope, a); !v.allowed {
			return nil, r.refuse("targetPaths", a, v)
		}
	}
	r.scope.targets = targets
	if r.args.TestCommand != "" {
		if test, err = r.checkTest(); err != nil {
			return nil, err
		}
	}
	if !*cmp.Or(r.args.RequireCleanGit, &p.requireClean) {
		return test, nil
	}
	if err := r.changes.git.require("requireCleanGit", "Pass requireCleanGit: false."); err != nil {
		return nil, err
	}
	dirty, err := r.changes.git.status(ctx)
	if err == nil && len(dirty) > 0 {
		names := sortedKeys(dirty)
		err = fail("dirty_worktree", "Commit or stash it, or pass requireCleanGit: false.", "There is uncommitted work in %d files:\n%s", len(names), listPaths(r.scope.root, names[:min(len(names), 10)]))
	}
	return test, err
}

// editTurn fails if a write was denied and the turn changed nothing, whatever
// Copilot says it did.
func (r *run) editTurn(ctx context.Context, t turn) error {
	report, err := r.prompt(ctx, t)
	at := slices.IndexFunc(report.denials, func(d denial) bool { return d.write })
	if err != nil || at < 0 {
		return err
	}
	edits, _ := t.changes.edits()
	if slices.ContainsFunc(edits, func(e edit) bool { return !within(t.scope.root, e.path) || t.scope.targeted(e.path) }) {
		return nil
	}
	return blocked(report.denials[at])
}

// testCommand is a command that the policy has allowed.
type testCommand struct {
	dir   string
	words []string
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
	a := action{shellKind, r.args.TestCommand}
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
	test.words = steps[0].words
	if program := test.words[0]; len(pathNames(program)) > 1 && !filepath.IsAbs(program) {
		test.words[0] = filepath.Join(test.dir, program) // the edit may yet create it
	} else if _, err := exec.LookPath(program); err != nil {
		return nil, fail("test_not_found", "Install it, or add its folder to the bridge's PATH. No prompt was sent.", "Cannot run the testCommand: %v.", err)
	}
	return test, nil
}

// runTest returns tests_failed unless the command exits with 0 in time.
func (r *run) runTest(ctx context.Context, test *testCommand) error {
	cfg := r.bridge.cfg
	r.report("Running " + r.args.TestCommand)
	r.changes.expectOthers(ctx)
	output := &excerpt{headSize: 1500, tailSize: 3000}
	cmd := exec.Command(test.words[0], test.words[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = test.dir, cfg.childEnv(append(slices.Clip(copilotTokens), "COPILOT_PROVIDER_")...), output, output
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
		err = fail("tests_failed", "The edits stay; copilot_undo takes them back. COPILOT_ACP_TEST_TIMEOUT_MS raises the limit.", "%q did not finish within %v.", outcome.Command, cfg.testTimeout)
	}
	child.stop()
	if err == nil && child.exitCode != 0 {
		err = fail("tests_failed", "The edits stay: fix them, or take them back with copilot_undo.", "%q failed with exit code %d.", outcome.Command, child.exitCode)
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

// undoFlow is a run of its own, so it can be undone in turn.
func undoFlow(_ context.Context, r *run) error {
	done, err := r.bridge.runs.find(r.args.RunID)
	if err != nil {
		return err
	}
	if !done.ended() {
		return fail("still_running", "Wait for it with copilot_result, or cancel it with copilot_session.", "Run %s has not ended.", done.id)
	}
	if len(done.edits) == 0 {
		r.answers = []string{fmt.Sprintf("Run %s has no changedFiles, so there is nothing to undo.", done.id)}
		return nil
	}
	r.scope = &scope{root: done.changes.git.dir}
	if cause := r.bridge.cfg.policy.readOnlyCause(r.tool, r.args, r.scope.root); cause != nil {
		return r.refuse(r.tool.name, action{actWrite, done.edits[0].path}, *cause)
	}
	r.changes = r.newChangeSet(r.scope.root)
	if err := r.changes.apply(reversed(done.edits), "Undo later runs first, or revert by hand from the run's diff. A run that is undone already needs nothing."); err != nil {
		return err
	}
	removeEmptyDirs(done.changes.newDirs)
	r.answers = []string{fmt.Sprintf("Undid run %s.", done.id)}
	if others := done.res.OtherChanges; others != nil {
		var names []string
		for _, file := range others {
			names = append(names, file.Path)
		}
		r.notice("Its otherChanges were left as they are: %s", strings.Join(names, ", "))
	}
	return nil
}
