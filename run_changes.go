// What a result says about files, all of it from the run's record.

package main

import (
	"context"
	"slices"
)

// overwrittenSuffix, after a run's id, tells undo to restore what changed during the run's commands.
const overwrittenSuffix = "-overwritten"

func (r *result) describeChanges(cfg *config, record *record) {
	root, own := record.root(), record.changes()
	r.ChangedFiles = describeFiles(root, slices.Concat(record.stranded, own))
	duringHooks := r.OtherChanges // which holds the run's own files too
	r.OtherChanges = describeFiles(root, record.otherChanges())
	listed := map[string]bool{}
	for _, path := range record.ownPaths() {
		listed[relative(root, path)] = true
	}
	for _, file := range r.OtherChanges {
		listed[file.Path] = true
	}
	for _, file := range duringHooks {
		if !listed[file.Path] {
			r.OtherChanges, listed[file.Path] = append(r.OtherChanges, file), true
		}
	}
	for _, notice := range record.notices {
		r.notice("%s", notice)
	}
	if proposal := record.proposal(); own == nil && proposal != nil {
		own = proposal
		r.notice("The workspace is untouched. copilot_apply with runId %s lands the diff.", r.RunID)
	}
	for _, changes := range [][]change{record.stranded, own} {
		diff, err := record.diff(context.Background(), newGit(cfg, root), changes)
		r.Diff += diff
		if err != nil {
			r.notice("The diff is not complete: %s", asFailure(err).Message)
		}
	}
	r.describeLeftOver(record)
	steering := slices.DeleteFunc(pathsOf(describeFiles(root, own)), func(path string) bool {
		return !matchesAny(steeringPatterns, path)
	})
	if len(steering) > 0 {
		r.notice("These files steer later agents, so read their diff: %s", jsonText(steering))
	}
}

// describeLeftOver says what an undo of the run does not take back.
func (r *result) describeLeftOver(record *record) {
	root := record.root()
	if record.stranded != nil {
		r.notice("Someone else changed these files between Copilot's edits, so undo takes back only the later ones: %s",
			jsonText(pathsOf(describeFiles(root, record.stranded))))
	}
	if overwritten := record.overwritten(); overwritten != nil {
		r.notice("copilot_undo with runId %s restores this uncommitted work, "+
			"which a tool or someone else has changed: %s",
			record.head.ID+overwrittenSuffix, jsonText(pathsOf(describeFiles(root, overwritten))))
	}
}

// describeFiles names each file once, and no folder.
func describeFiles(root string, changes []change) []changedFile {
	whole := map[string]change{}
	for _, c := range changes {
		if first, known := whole[c.path()]; known {
			c.From = first.From
		}
		whole[c.path()] = c
	}
	var files []changedFile
	for _, path := range sortedKeys(whole) {
		existed, exists := whole[path].From.isContent(), whole[path].To.isContent()
		switch {
		case existed && exists:
			files = append(files, changedFile{relative(root, path), "modified"})
		case existed:
			files = append(files, changedFile{relative(root, path), "deleted"})
		case exists:
			files = append(files, changedFile{relative(root, path), "created"})
		}
	}
	return files
}

func pathsOf(files []changedFile) []string {
	var paths []string
	for _, file := range files {
		paths = append(paths, file.Path)
	}
	return paths
}
