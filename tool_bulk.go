// copilot_bulk_edit: one instruction over many files, in chunks.

package main

import (
	"cmp"
	"context"
	"slices"
)

const (
	strategySingle   = "single_session"
	strategyChunked  = "chunked"
	strategyParallel = "parallel_worktrees"

	chunkWaiting = "not_started"
	// chunkUnapplied is a chunk that succeeded in a copy that was not taken over.
	chunkUnapplied = "not_applied"
)

func (a *toolArgs) freshChunks() bool {
	return a.Strategy == strategyChunked || a.Strategy == strategyParallel
}

func bulkFlow(ctx context.Context, k *task, a *toolArgs) error {
	if err := beginEdit(ctx, k, a); err != nil {
		return err
	}
	files, err := bulkFiles(ctx, k)
	if err != nil {
		return err
	}
	var chunks []chunk
	for some := range slices.Chunk(files, cmp.Or(a.ChunkSize, 10)) {
		chunks = append(chunks, chunk{Files: some, Status: chunkWaiting})
	}
	defer k.update(func(res *result) {
		res.Chunks = chunks
		for _, c := range chunks {
			if c.Status != statusCompleted {
				res.Remaining = append(res.Remaining, c.Files...)
			}
		}
	})
	if a.Strategy == strategyParallel || a.DryRun {
		err = editInCopy(ctx, k, a, chunks)
	} else {
		err = editChunks(ctx, k, a, chunks)
	}
	if err == nil && a.TestCommand != "" && !a.DryRun {
		_, err = runTest(ctx, k, a.TestCommand)
	}
	return err
}

// bulkFiles names each writable file of the targets once.
func bulkFiles(ctx context.Context, k *task) ([]string, error) {
	var names, skipped []string
	seen, anywhere := map[string]bool{}, *k.scope
	anywhere.targets, anywhere.host = nil, nil // each write is judged again
	files, err := filesOf(ctx, k, k.scope.targets, false)
	if err != nil {
		return nil, err
	}
	for _, path := range slices.Concat(files...) {
		if v := k.cfg.policy.judge(&anywhere, action{actWrite, path}); !v.allowed {
			skipped = append(skipped, relative(k.scope.root, path))
		} else if !seen[v.path] {
			seen[v.path], names = true, append(names, relative(k.scope.root, v.path))
		}
	}
	if skipped != nil {
		k.notice("The policy does not let these %d files be written, so they were left out: %s",
			len(skipped), jsonText(skipped))
	}
	if names == nil {
		return nil, fail(codeBadPath,
			"Check targetPaths: folders and globs stand for the files in them that git does not ignore.",
			"targetPaths matches no writable file in %q.", k.scope.root)
	}
	return names, nil
}

// editInCopy takes the edits over only if every chunk succeeded and the
// originals are as they were. Otherwise the finished chunks wait for copilot_apply.
func editInCopy(ctx context.Context, k *task, a *toolArgs, chunks []chunk) error {
	if a.Strategy == strategyParallel {
		if err := k.git().require(strategyParallel, "Use the strategy chunked."); err != nil {
			return err
		}
	}
	err := inCopy(ctx, k, func(copied *workCopy) error {
		var err error
		if a.freshChunks() {
			err = editChunks(ctx, copied.task, a, chunks)
		} else {
			err = copied.task.inFreshSession(ctx, a.options(), func(part *task) error {
				return editChunks(ctx, part, a, chunks)
			})
		}
		finished := map[string]bool{}
		for _, c := range chunks {
			for _, name := range c.Files {
				finished[name] = c.Status == statusCompleted
			}
		}
		err = cmp.Or(err, copied.propose(func(name string) bool { return finished[name] }))
		if err == nil && a.DryRun && a.TestCommand != "" {
			_, err = runTest(ctx, copied.task, a.TestCommand)
		}
		return err
	})
	if a.DryRun {
		return err
	}
	err = cmp.Or(err, context.Cause(ctx))
	if err == nil {
		err = k.land(ctx, k.record, k.record.proposal(), "Merge by hand from the diff below, or call again.")
	}
	for i, c := range chunks {
		if err != nil && c.Status == statusCompleted {
			chunks[i].Status = chunkUnapplied
		}
	}
	return err
}

func editChunks(ctx context.Context, k *task, a *toolArgs, chunks []chunk) error {
	workers := 1
	if a.Strategy == strategyParallel {
		workers = cmp.Or(a.MaxParallel, 4)
	}
	return inParallel(ctx, len(chunks), workers, func(i int) (err error) {
		edit := func(part *task) error { return editChunk(ctx, part, a, &chunks[i]) }
		if a.freshChunks() {
			err = k.inFreshSession(ctx, a.options(), edit)
		} else {
			err = edit(k)
		}
		chunks[i].Status = statusOf(err)
		return err
	})
}

// editChunk narrows the scope to the chunk's files.
func editChunk(ctx context.Context, k *task, a *toolArgs, c *chunk) error {
	part := *k
	part.scope = new(*k.scope)
	part.scope.targets = nil
	var paths []string
	for _, name := range c.Files {
		path := absolute(k.scope.root, name)
		paths = append(paths, path)
		part.scope.targets = append(part.scope.targets, target{base: path, file: true})
	}
	text := editPrompt(a, listPaths(k.scope.root, paths))
	err := editTurn(ctx, &part, "This is one part of a larger change; other files are handled separately. "+text)
	for i, path := range paths {
		if !k.record.hasChanged(path) {
			c.Untouched = append(c.Untouched, c.Files[i])
		}
	}
	return err
}
