// copilot_bulk_edit: one instruction over many files, in chunks.

package main

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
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
		return nil, fail("bad_path", "Check targetPaths: folders and globs stand for the files in them that git does not ignore.", "targetPaths matches no writable file in %q.", r.scope.root)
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
		paths, s.targets = append(paths, name), append(s.targets, target{base: name})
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

// editInCopies gives each worker a private work tree, and takes their edits
// over only if every chunk succeeded and the originals are as they were.
func (r *run) editInCopies(ctx context.Context, chunks []chunk) error {
	if err := r.changes.git.require(strategyParallel, "Use the strategy chunked."); err != nil {
		return err
	}
	top := repoTop(r.scope.root)
	files, err := gitRepo{r.bridge.cfg, top}.files(ctx, ".")
	if err != nil {
		return err
	}
	queue := make(chan *chunk, len(chunks))
	for i, c := range chunks {
		for _, name := range c.Files {
			if filepath.IsAbs(name) {
				return fail("bad_path", "Use the strategy chunked.", "%s works only inside the workspace, and %q is outside.", strategyParallel, name)
			}
			files = append(files, relative(top, filepath.Join(r.scope.root, name))) // git may ignore it
		}
		queue <- &chunks[i]
	}
	close(queue)
	slices.Sort(files)
	files = slices.DeleteFunc(slices.Compact(files), func(name string) bool { return r.bridge.cfg.policy.secretPattern(filepath.Join(top, name)) != "" })

	r.report("Copying the workspace for each worker")
	var workers sync.WaitGroup
	var mu sync.Mutex
	var edits []edit
	var first error
	for range min(cmp.Or(r.args.MaxParallel, 4), len(chunks)) {
		workers.Go(func() {
			some, err := r.work(ctx, top, files, queue)
			mu.Lock()
			defer mu.Unlock()
			edits, first = append(edits, some...), cmp.Or(first, err)
		})
	}
	workers.Wait()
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

// work edits chunks from queue in a copy of top. Its edits name the originals.
func (r *run) work(ctx context.Context, top string, files []string, queue <-chan *chunk) ([]edit, error) {
	defer func() {
		for range queue { // after a failure, start no more chunks
		}
	}()
	copyTop, err := os.MkdirTemp(r.scope.privateDir, "worktree-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(copyTop)
	s := *r.scope
	s.root, s.confined = filepath.Join(copyTop, relative(top, r.scope.root)), true
	if err := cmp.Or(copyWorkTree(ctx, gitRepo{r.bridge.cfg, top}, copyTop, files), os.MkdirAll(s.root, 0o777)); err != nil {
		return nil, err
	}
	changes := r.newChangeSet(s.root)
	defer changes.claims.release(changes)
	for c := range queue {
		if err = r.editChunk(ctx, c, s, changes); err != nil {
			break
		}
	}
	if others := changes.others(ctx); others != nil {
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
		if _, err := (gitRepo{source.cfg, dest}).output(ctx, "read-tree", head); err != nil {
			return err
		}
	}
	made := ""
	for _, name := range files {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		from, to := filepath.Join(source.dir, name), filepath.Join(dest, name)
		info, err := os.Lstat(from)
		if err != nil || info.Mode().Type()&^fs.ModeSymlink != 0 {
			continue // deleted, or a repository of its own
		}
		if folder := filepath.Dir(to); folder != made {
			// A tracked folder may have become a link, which must not be written through.
			if real, _ := resolve(folder); real != folder {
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

func copyFile(from, to string, mode fs.FileMode) error {
	if mode&fs.ModeSymlink != 0 {
		link, err := os.Readlink(from)
		return cmp.Or(err, os.Symlink(link, to))
	}
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return cmp.Or(err, out.Chmod(mode), out.Close())
}
