// copilot_undo.

package main

import (
	"context"
	"fmt"
	"strings"
)

// undoFlow is a run of its own, so it can be undone in turn.
func undoFlow(_ context.Context, r *run) error {
	done, err := r.bridge.runs.find(r.args.RunID)
	if err != nil {
		return err
	}
	if !done.ended() {
		return fail(codeStillRunning, "Wait for it with copilot_result, or cancel it with copilot_session.", "Run %s has not ended.", done.id)
	}
	if len(done.edits) == 0 {
		r.answers = []string{fmt.Sprintf("Run %s has no changedFiles, so there is nothing to undo.", done.id)}
		return nil
	}
	r.scope = &scope{root: done.changes.git.dir}
	if cause := r.bridge.cfg.policy.readOnlyCause(r.tool, r.args, r.scope.root); cause != nil {
		return r.refuse(r.tool.name, action{actWrite, done.edits[0].path}, *cause)
	}
	for _, e := range done.edits {
		if r.args.host.access(e.path) != accessWrite {
			return r.refuse(r.tool.name, action{actWrite, e.path}, denyByHost(e.path))
		}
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
