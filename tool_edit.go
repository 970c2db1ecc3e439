// copilot_edit and copilot_edit_and_test, and copilot_undo and copilot_apply.

package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

func editFlow(ctx context.Context, k *task, a *toolArgs) error {
	if err := beginEdit(ctx, k, a); err != nil {
		return err
	}
	if !a.DryRun {
		return editAndTest(ctx, k, a)
	}
	return inCopy(ctx, k, func(copied *workCopy) error {
		err := copied.task.inFreshSession(ctx, a.options(), func(part *task) error { return editAndTest(ctx, part, a) })
		return cmp.Or(err, copied.propose(func(string) bool { return true }))
	})
}

func editAndTest(ctx context.Context, k *task, a *toolArgs) error {
	names, err := targetNames(ctx, k, k.scope.targets)
	if err != nil {
		return err
	}
	if err := editTurn(ctx, k, editPrompt(a, names)); err != nil || a.TestCommand == "" {
		return err
	}
	for fixes := 0; ; fixes++ {
		output, err := runTest(ctx, k, a.TestCommand)
		if !failedWith(err, codeTestsFailed) || fixes == a.MaxFixAttempts {
			return err
		}
		text := fmt.Sprintf("%s Fix the cause. Do not weaken the tests.\n\nTargets:\n%s\n\nIts output:\n%s",
			asFailure(err).Message, names, fenced("", output))
		if _, _, err := k.prompt(ctx, text); err != nil {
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
func beginEdit(ctx context.Context, k *task, a *toolArgs) error {
	targets, err := parseTargets(k, a)
	if err != nil {
		return err
	}
	s := *k.scope
	if a.DryRun {
		s.host = nil // nothing is written until it is applied
	}
	for _, t := range targets {
		write := action{actWrite, t.base} // of a glob, its folder
		if v := k.cfg.policy.judge(&s, write); !v.allowed {
			return k.admit("targetPaths", write, v)
		}
	}
	k.scope.targets = targets
	if a.TestCommand != "" {
		if err := checkTest(ctx, k, a); err != nil {
			return err
		}
	}
	if !*cmp.Or(a.RequireCleanGit, &k.cfg.policy.requireClean) {
		return nil
	}
	if err := k.git().require("requireCleanGit", "Pass requireCleanGit: false."); err != nil {
		return err
	}
	dirty, err := k.git().status(ctx)
	if err != nil || len(dirty) == 0 {
		return err
	}
	names := sortedKeys(dirty)
	return fail(codeDirtyWorktree, "Commit or stash it, or pass requireCleanGit: false.",
		"There is uncommitted work in %d files:\n%s", len(names), listPaths(k.scope.root, names[:min(len(names), 10)]))
}

// editTurn fails if a write was denied and the turn changed nothing, whatever
// Copilot says it did.
func editTurn(ctx context.Context, k *task, text string) error {
	_, denials, err := k.prompt(ctx, text)
	at := slices.IndexFunc(denials, func(d denial) bool { return d.write })
	if err != nil || at < 0 {
		return err
	}
	for _, c := range k.record.changes() {
		if !within(k.scope.root, c.path()) || k.scope.targeted(c.path()) && (c.From.isContent() || c.To.isContent()) {
			return nil
		}
	}
	return blocked(denials[at])
}

// earlierRun returns the record of a run that has ended, and enters its workspace.
func earlierRun(ctx context.Context, k *task, a *toolArgs, id string) (*record, error) {
	earlier, err := k.records(id)
	switch {
	case err != nil:
		return nil, err
	case earlier.head.Status == "":
		return nil, fail(codeStillRunning, "Wait for it with copilot_result, or cancel it with copilot_session.",
			"Run %s has not ended.", id)
	case earlier.root() == "":
		return earlier, nil
	}
	return earlier, (&tool{name: k.run.head.Tool}).enter(ctx, k, a, earlier.root())
}

// undoFlow is a run of its own, so it can be undone in turn.
func undoFlow(ctx context.Context, k *task, a *toolArgs) error {
	named := strings.TrimSpace(a.RunID)
	id, overwritten := strings.CutSuffix(named, overwrittenSuffix)
	earlier, err := earlierRun(ctx, k, a, id)
	if err != nil {
		return err
	}
	changes := earlier.changes()
	if overwritten {
		changes = earlier.overwritten()
	}
	if changes == nil {
		k.say("Run %s has no changedFiles, so there is nothing to undo.", named)
	} else {
		for i, c := range changes {
			changes[i] = c.reversed()
		}
		err := k.land(ctx, earlier, changes,
			"Undo later runs first, or revert by hand from the run's diff. A run that is undone already needs nothing.")
		if err != nil {
			return err
		}
		k.say("Undid run %s.", named)
	}
	if others := describeFiles(earlier.root(), earlier.otherChanges()); others != nil && !overwritten {
		k.notice("Its otherChanges were left as they are: %s", strings.Join(pathsOf(others), ", "))
		k.update(func(res *result) { res.describeLeftOver(earlier) })
	}
	return nil
}

func applyFlow(ctx context.Context, k *task, a *toolArgs) error {
	id := strings.TrimSpace(a.RunID)
	earlier, err := earlierRun(ctx, k, a, id)
	if err != nil {
		return err
	}
	proposal := earlier.proposal()
	if proposal == nil || earlier.changes() != nil {
		return fail(codeNothingToApply, "Pass the runId of a dry run, or of a parallel_worktrees run that failed.",
			"Run %s has no changes that wait to be applied.", id)
	}
	err = k.land(ctx, earlier, proposal, "Merge by hand from the run's diff, or run it again. "+
		"A run that is applied already needs nothing.")
	if err == nil {
		k.say("Applied run %s.", id)
	}
	return err
}
