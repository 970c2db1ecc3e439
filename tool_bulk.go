// copilot_bulk_edit: one instruction over many files, in chunks.

package main

import (
	"cmp"
	"context"
	"path/filepath"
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

type chunk struct {
	Files  []string `json:"files"`
	Status string   `json:"status"`
}

func (a *toolArgs) freshChunks() bool {
	return a.Strategy == strategyChunked || a.Strategy == strategyParallel
}

func bulkFlow(ctx context.Context, r *run) error {
	test, err := r.beginEdit(ctx)
	if err != nil {
		return err
	}
	files, err := r.bulkFiles(ctx)
	if err != nil {
		return err
	}
	var chunks []chunk
	for some := range slices.Chunk(files, cmp.Or(r.args.ChunkSize, 10)) {
		chunks = append(chunks, chunk{some, chunkWaiting})
	}
	if r.args.Strategy == strategyParallel {
		err = r.editInCopies(ctx, chunks)
	} else {
		for i := 0; i < len(chunks) && err == nil; i++ {
			err = r.editChunk(ctx, &chunks[i], *r.scope, r.changes)
		}
	}
	r.record(func(res *result) {
		res.Chunks = chunks
		for _, c := range chunks {
			if c.Status != statusCompleted {
				res.Remaining = append(res.Remaining, c.Files...)
			}
		}
	})
	if err != nil || test == nil {
		return err
	}
	return r.runTest(ctx, test)
}

// bulkFiles names each writable file of the targets once.
func (r *run) bulkFiles(ctx context.Context) ([]string, error) {
	var names, skipped []string
	seen, anywhere := map[string]bool{}, *r.scope
	anywhere.targets = nil
	for _, t := range r.scope.targets {
		files, err := r.filesOf(ctx, t)
		if err != nil {
			return nil, err
		}
		for _, path := range files {
			if v := r.bridge.cfg.policy.judge(&anywhere, action{actWrite, path}); !v.allowed {
				skipped = append(skipped, relative(r.scope.root, path))
			} else if !seen[v.path] {
				seen[v.path], names = true, append(names, relative(r.scope.root, v.path))
			}
		}
	}
	if skipped != nil {
		r.notice("The policy does not let these %d files be written, so they were left out: %s", len(skipped), jsonText(skipped))
	}
	if names == nil {
		return nil, fail(codeBadPath, "Check targetPaths: folders and globs stand for the files in them that git does not ignore.", "targetPaths matches no writable file in %q.", r.scope.root)
	}
	return names, nil
}

// editChunk runs one chunk in s, which it narrows to the chunk's files.
func (r *run) editChunk(ctx context.Context, c *chunk, s scope, changes *changeSet) (err error) {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	defer func() { c.Status = statusOf(err) }()
	var paths []string
	s.targets = nil
	for _, name := range c.Files {
		if !filepath.IsAbs(name) {
			name = filepath.Join(s.root, name)
		}
		paths, s.targets = append(paths, name), append(s.targets, target{base: name, file: true})
	}
	t := turn{r.lease, &s, changes, "This is one part of a larger change; other files are handled separately. " + editPrompt(r.args, listPaths(s.root, paths))}
	if r.args.freshChunks() {
		if t.lease, err = r.bridge.sessions.reserve(r.sessionRequest(s.root)); err != nil {
			return err
		}
		defer t.lease.release()
	}
	return r.editTurn(ctx, t)
}
