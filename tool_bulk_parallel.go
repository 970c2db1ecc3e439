// The strategy parallel_worktrees: chunks edited at once, in copies of the work tree.

package main

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// maxCopiedFiles is where copying would take longer than a model does. Beyond
// it workers share copies, which is safe because each may write only its chunk.
const maxCopiedFiles = 20_000

// inParallel runs f for 0 to n-1, and returns one of the errors.
func inParallel(n int, f func(i int) error) error {
	var group sync.WaitGroup
	errs := make([]error, n)
	for i := range n {
		group.Go(func() { errs[i] = f(i) })
	}
	group.Wait()
	return cmp.Or(errs...)
}

// editInCopies takes the workers' edits over only if every chunk succeeded and
// the originals are as they were.
func (r *run) editInCopies(ctx context.Context, chunks []chunk) error {
	if err := r.changes.git.require(strategyParallel, "Use the strategy chunked."); err != nil {
		return err
	}
	top := repoTop(r.scope.root)
	files, err := newGit(r.bridge.cfg, top).files(ctx, ".")
	if err == nil {
		err = r.lease.prepare(ctx, r.scope, r.scope.root) // for the organisation's rules, which say what is copied
	}
	if err != nil {
		return err
	}
	queue := make(chan *chunk, len(chunks))
	for i, c := range chunks {
		for _, name := range c.Files {
			if filepath.IsAbs(name) {
				return fail(codeBadPath, "Use the strategy chunked.", "%s works only inside the workspace, and %q is outside.", strategyParallel, name)
			}
			files = append(files, relative(top, filepath.Join(r.scope.root, name))) // git may ignore it
		}
		queue <- &chunks[i]
	}
	close(queue)
	slices.Sort(files)
	files = slices.DeleteFunc(slices.Compact(files), func(name string) bool {
		return r.bridge.cfg.policy.secretOf(r.scope, true, filepath.Join(top, name)) != nil
	})

	r.report("Copying the workspace")
	workers := min(cmp.Or(r.args.MaxParallel, 4), len(chunks))
	copies := make([][]edit, min(workers, max(1, maxCopiedFiles/max(1, len(files)))))
	first := inParallel(len(copies), func(i int) (err error) {
		copies[i], err = r.editInCopy(ctx, top, files, queue, (workers+i)/len(copies))
		return err
	})
	edits := slices.Concat(copies...)
	slices.SortFunc(edits, func(a, b edit) int { return cmp.Compare(a.path, b.path) })
	if err = cmp.Or(first, context.Cause(ctx)); err == nil {
		err = r.changes.apply(edits, "Merge by hand from the diff below, or call again.")
	}
	if err != nil {
		for i, c := range chunks {
			if c.Status == statusCompleted {
				chunks[i].Status = chunkUnapplied
			}
		}
		r.notice("The workspace is untouched. The diff is what the workers wrote; `git apply` takes it.")
		r.record(func(res *result) { res.Diff = diffOf(r.scope.root, edits) })
	}
	return err
}

// editInCopy has workers edit chunks from queue in one copy of top. Its edits
// name the originals.
func (r *run) editInCopy(ctx context.Context, top string, files []string, queue <-chan *chunk, workers int) ([]edit, error) {
	stop := func() {
		for range queue { // after a failure, start no more chunks
		}
	}
	defer stop()
	copyTop, err := os.MkdirTemp(r.scope.privateDir, "worktree-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(copyTop)
	s := *r.scope
	s.root, s.confined = filepath.Join(copyTop, relative(top, r.scope.root)), true
	if err := cmp.Or(copyWorkTree(ctx, newGit(r.bridge.cfg, top), copyTop, files), os.MkdirAll(s.root, 0o777)); err != nil {
		return nil, err
	}
	changes := r.newChangeSet(s.root)
	defer changes.claims.release(changes)
	err = inParallel(workers, func(int) error {
		for c := range queue {
			if err := r.editChunk(ctx, c, s, changes); err != nil {
				stop()
				return err
			}
		}
		return nil
	})
	if others, _ := changes.others(ctx); others != nil {
		r.notice("Commands changed files in a worker's copy, and those were not taken over: %s", jsonText(others))
	}
	edits, _ := changes.edits()
	for i, e := range edits {
		edits[i].path = filepath.Join(r.scope.root, relative(s.root, e.path))
	}
	return edits, err
}

// copyWorkTree makes dest a work tree with the source's history and current
// files. It is a clone that borrows the objects, because `git worktree add`
// writes to the user's repository, where a kill would leave its entry behind.
func copyWorkTree(ctx context.Context, source gitRepo, dest string, files []string) error {
	if _, err := source.output(ctx, "clone", "--quiet", "--shared", "--no-checkout", "--template=", "--", source.dir, dest); err != nil {
		return err
	}
	if head, err := source.commit(ctx, "HEAD"); err == nil {
		if _, err := source.in(dest).output(ctx, "read-tree", head); err != nil {
			return err
		}
	}
	const copiers = 4
	return inParallel(copiers, func(i int) error {
		return copyFiles(ctx, source.dir, dest, files[i*len(files)/copiers:(i+1)*len(files)/copiers])
	})
}

func copyFiles(ctx context.Context, source, dest string, files []string) error {
	made := ""
	for _, name := range files {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		from, to := filepath.Join(source, name), filepath.Join(dest, name)
		info, err := os.Lstat(from)
		if err != nil || info.Mode().Type()&^fs.ModeSymlink != 0 {
			continue // deleted, or a repository of its own
		}
		if folder := filepath.Dir(to); folder != made {
			// A tracked folder may have become a link, which is copied as one.
			if real, _ := resolve(filepath.Dir(from)); real != filepath.Dir(from) {
				continue
			}
			if err := os.MkdirAll(folder, 0o777); err != nil {
				return err
			}
			made = folder
		}
		if err := copyFile(from, to, info.Mode()); err != nil {
			return err
		}
	}
	return nil
}
