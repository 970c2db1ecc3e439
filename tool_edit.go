// copilot_edit and copilot_edit_and_test.

package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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
		if !failedWith(err, codeTestsFailed) || fixes == r.args.MaxFixAttempts {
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
		err = fail(codeDirtyWorktree, "Commit or stash it, or pass requireCleanGit: false.", "There is uncommitted work in %d files:\n%s", len(names), listPaths(r.scope.root, names[:min(len(names), 10)]))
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
