// The private copy of a workspace, in which dry runs and parallel workers edit.
// Workers share one, which is safe because each may write only its chunk.

package main

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// Files beyond these are left out of a copy, unless they are targets.
	maxCopiedFile  = maxSavedFile
	maxCopiedBytes = 1 << 30
	copiers        = 4
)

// workCopy belongs to the flow that asked for it.
type workCopy struct {
	task   *task // works in the copy, on a record of its own
	origin *task
}

// inCopy runs work on a copy of the task's workspace, and removes that afterwards.
func inCopy(ctx context.Context, k *task, work func(*workCopy) error) error {
	for _, t := range k.scope.targets {
		if !within(k.scope.root, t.base) {
			return fail(codeBadPath, "Use the strategy chunked, without dryRun.",
				"A private copy holds only the workspace, and %q is outside.", t.base)
		}
	}
	// The organisation's rules say what may be copied, and Copilot fetches them as it starts.
	if err := k.prepare(ctx); err != nil {
		return err
	}
	k.run.report("Copying the workspace")
	folder, err := os.MkdirTemp(k.scope.privateDir, "worktree-")
	if err != nil {
		return err
	}
	defer k.guard.sweeps.Go(func() { removeTree(folder) }) // which can take longer than the copying
	top := cmp.Or(repoTop(k.scope.root), k.scope.root)
	source := top
	if k.scope.repository == "" {
		source = k.scope.root
	}
	copyTop := filepath.Join(folder, "tree")
	moved := func(path string) string { return filepath.Join(copyTop, relative(top, path)) }
	files, err := filesToCopy(ctx, k, source)
	err = cmp.Or(err, os.MkdirAll(moved(k.scope.root), 0o777))
	if err == nil && repoTop(top) != "" {
		err = borrowHistory(ctx, k.git().in(top), copyTop)
	}
	if err == nil {
		err = inParallel(ctx, copiers, copiers, func(i int) error {
			return copyFiles(ctx, files[i*len(files)/copiers:(i+1)*len(files)/copiers], moved)
		})
	}
	if err != nil {
		return err
	}

	copied, s := *k, *k.scope
	s.root, s.confined, s.targets = moved(s.root), true, slices.Clone(s.targets)
	for i := range s.targets {
		s.targets[i].base = moved(s.targets[i].base)
	}
	if s.repository != "" {
		s.repository = copyTop
	}
	s.copiedSecrets = k.cfg.policy.secretsInCopy(k.scope, top, copyTop)
	k.cfg.policy.limit(&s, s.host, s.managed)
	scratch := &store{dir: filepath.Join(folder, "record")}
	copied.scope, copied.box = &s, newRunSandbox(&s, k.scope)
	defer copied.box.close(k.guard)
	copied.record = newRecord()
	err = scratch.begin(copied.record, runHead{ID: k.run.head.ID, Root: rawText(s.root), Started: time.Now()})
	if err != nil {
		return err
	}
	defer copied.record.discard()
	return work(&workCopy{&copied, k})
}

// secretsInCopy carries over what is secret by where the workspace lies, or as
// the end of a link. The copy lacks those files, but its history has them.
func (p *policy) secretsInCopy(s *scope, top, copyTop string) (rules []secretRule) {
	add := func(rule *secretRule, rest string) {
		rules = append(rules, newSecretRule(rule.pattern, literalGlob(copyTop)+"/"+rest, rule.remedy))
	}
	for _, rule := range s.secrets.rules {
		for _, glob := range rule.globsBelow(top) {
			add(&rule, glob)
		}
	}
	for _, link := range p.secretLinks(s, top) {
		if within(top, link.to) && link.to != top {
			add(link.rule, literalGlob(relative(top, link.to)))
		}
	}
	return rules
}

// propose puts the copy's changes to the files that keep names on the run's record.
func (c *workCopy) propose(keep func(name string) bool) error {
	root, record := c.task.scope.root, c.task.record
	if others := describeFiles(root, record.otherChanges()); others != nil {
		c.origin.notice("Commands changed files in the private copy, and those were not taken over: %s",
			jsonText(pathsOf(others)))
	}
	var changes []change
	for _, made := range record.changes() {
		name := relative(root, made.path())
		if keep(name) &&
			(made.From.isContent() || made.To.isContent() || !slices.Contains(record.madeDirs, made.path())) {
			made.Path = rawText(filepath.Join(c.origin.scope.root, name))
			changes = append(changes, made)
		}
	}
	return c.origin.record.propose(record, changes)
}

type copiedFile struct {
	path string
	mode fs.FileMode
}

// filesToCopy returns the files below dir that git does not ignore, and the
// targets, less what is secret or too large.
func filesToCopy(ctx context.Context, k *task, dir string) ([]copiedFile, error) {
	paths, err := listFiles(ctx, k, dir)
	if err != nil {
		return nil, err
	}
	found, err := k.cfg.policy.closedBelow(k.scope, dir)
	if err != nil {
		return nil, err
	}
	for _, t := range k.scope.targets {
		paths = append(paths, t.base) // git may ignore it
	}
	slices.Sort(paths)
	var files []copiedFile
	var large []string
	room := int64(maxCopiedBytes)
	for _, path := range slices.Compact(paths) {
		info, err := os.Lstat(path)
		switch {
		case err != nil || info.Mode().Type()&^fs.ModeSymlink != 0: // deleted, or a repository of its own
		case withinAny(found.closed, path):
		case info.Size() > maxCopiedFile || info.Size() > room && !k.scope.targeted(path):
			large = append(large, relative(k.scope.root, path))
		default:
			files, room = append(files, copiedFile{path, info.Mode()}), room-info.Size()
		}
	}
	if large != nil {
		k.notice("These %d files were too large for the private copy: %s", len(large), jsonText(large))
	}
	return files, nil
}

func copyFiles(ctx context.Context, files []copiedFile, moved func(string) string) error {
	made := ""
	for _, file := range files {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		to := moved(file.path)
		if folder := filepath.Dir(to); folder != made {
			if behindLink(file.path) { // a tracked folder has become a link, which is copied as one
				continue
			}
			if err := os.MkdirAll(folder, 0o777); err != nil {
				return err
			}
			made = folder
		}
		// What we cannot read, Copilot could not read in the workspace either.
		err := copyFile(file.path, to, file.mode)
		if err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// borrowHistory makes dest a repository that reads the source's objects. `git
// worktree add` would write to the user's repository, and `git clone` refuses one
// that is trusted only through safe.directory.
func borrowHistory(ctx context.Context, source gitRepo, dest string) error {
	head, _ := source.commit(ctx, "HEAD")
	branch, _ := source.output(ctx, "symbolic-ref", "-q", "HEAD")
	refs, err := source.output(ctx, "for-each-ref", "--format=%(objectname) %(refname)")
	if err != nil {
		return err
	}
	_, common := gitFolders(source.dir)
	files := map[string]string{"packed-refs": refs, "HEAD": head + "\n", "refs/heads/.keep": "",
		"objects/info/alternates": filepath.ToSlash(filepath.Join(common, "objects")) + "\n"}
	if branch != "" {
		files["HEAD"] = "ref: " + branch
	}
	files["config"] = "[core]\nrepositoryformatversion = 0\n"
	if len(head) > len(emptyTree) {
		files["config"] = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"
	}
	for _, name := range []string{"shallow", "info/exclude"} {
		if data, err := readLimited(filepath.Join(common, name), maxSavedFile); err == nil {
			files[name] = string(data)
		}
	}
	for name, text := range files {
		path := filepath.Join(dest, ".git", name)
		err = cmp.Or(err, os.MkdirAll(filepath.Dir(path), 0o777))
		if !strings.HasSuffix(name, ".keep") {
			err = cmp.Or(err, os.WriteFile(path, []byte(text), 0o666))
		}
	}
	if err == nil && head != "" {
		own := "GIT_DIR=" + filepath.Join(dest, ".git")
		err = source.in(dest).run(ctx, gitRun{args: []string{"read-tree", head}, env: []string{own}})
	}
	return err
}
