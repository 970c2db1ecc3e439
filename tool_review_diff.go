// What is under review: each file with its patch, or with the reason why the
// model will not get it. No patch is kept before the policy has judged its file.

package main

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	reasonTooLarge   = "too large"
	reasonNoRoom     = "beyond maxParts"
	reasonUnreadable = "unreadable"
	reasonRepository = "a repository of its own"
)

type reviewFile struct {
	name, oldName    string // in the workspace; the same, unless it was renamed
	status           string // git's letter, or ? for a file that is read from disk
	oldID, newID     string
	oldMode, newMode string
	binary           bool
	rank             int

	// Each file ends up with one of these three.
	patch            string
	skipped, omitted string // why
}

func (f *reviewFile) pending() bool { return f.skipped == "" && f.omitted == "" }

type reviewSubject struct {
	reviewTarget
	task     *task
	targets  *targetSet
	asIs     bool // files, and no diff
	capacity int  // of all parts together
	// kept counts the bytes of patches by rank, which bounds memory without
	// letting what git lists first crowd out the source.
	kept [ranks]int

	files      []*reviewFile     // those that the targets cover
	touched    []string          // the paths of all that changed in the repository, whatever the targets
	movedFrom  map[string]string // by path, where the workspace's own diff cannot tell
	submodules []sides           // each before those within it
}

func (s *reviewSubject) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(s.git.dir, name)
}

func (s *reviewSubject) judge(name string) verdict {
	if s.asIs {
		return s.task.cfg.policy.judgeRead(s.task.scope, s.git.dir, name)
	}
	return s.task.cfg.policy.judgeStored(s.task.scope, s.git.dir, name)
}

func (s *reviewSubject) readable(name string) bool { return s.judge(name).allowed }

// wanted reports whether the targets cover name or, if it ends in a slash, anything in that folder.
func (s *reviewSubject) wanted(name string) bool {
	return s.targets.covers(s.path(name)) || strings.HasSuffix(name, "/") && s.targets.reaches(s.path(name))
}

// gatherFiles takes the targets as they are.
func (s *reviewSubject) gatherFiles(ctx context.Context) error {
	targets := s.targets.list
	if targets == nil && s.task.cfg.policy.isBroad(s.git.dir) {
		return fail(codeBadPath, "Pass targetPaths, or the project's folder as workspaceRoot.",
			"The workspace %q is the home folder or above it, which is not sent to a model whole.", s.git.dir)
	} else if targets == nil {
		targets = []target{{base: s.git.dir}}
	}
	lists, err := filesOf(ctx, s.task, targets, true)
	if err != nil {
		return err
	}
	var files []*reviewFile
	for _, path := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...)))) {
		if exists(path) {
			files = append(files, diskFile(relative(s.git.dir, path)))
		}
	}
	return s.admit(ctx, s.sides, files)
}

func diskFile(name string) *reviewFile { return &reviewFile{name: name, oldName: name, status: "?"} }

func (s *reviewSubject) gatherChange(ctx context.Context) error {
	if top := repoTop(s.git.dir); top != s.git.dir {
		if err := s.lookAround(ctx, top); err != nil {
			return err
		}
	}
	return s.gatherRepository(ctx, s.sides)
}

// lookAround is for a workspace in a subfolder. Instructions and attributes
// come from above it too, and a secret may have been moved into it.
func (s *reviewSubject) lookAround(ctx context.Context, top string) error {
	whole := s.sides
	whole.git.dir = top
	names, err := whole.untracked(ctx)
	if err != nil {
		return err
	}
	var files []*reviewFile
	err = whole.git.stream(ctx, gitRun{args: append(whole.diffArgs("--raw -M"), "--")}, func(out *bufio.Reader) error {
		files, err = readFileList(out, "")
		return err
	})
	s.movedFrom = map[string]string{}
	for _, f := range files {
		names = append(names, f.name, f.oldName)
		s.movedFrom[filepath.Join(top, f.name)] = filepath.Join(top, f.oldName)
	}
	outside := map[string]bool{}
	for _, name := range names {
		path := filepath.Join(top, name)
		s.touched = append(s.touched, path)
		if !within(s.git.dir, path) {
			outside[path] = true
		}
	}
	if len(outside) > 0 && s.targets.list == nil {
		s.task.notice("Changed files outside the workspace, which were not reviewed: %d. "+
			"To include them, pass %q as workspaceRoot.", len(outside), top)
	}
	return err
}

func (s *reviewSubject) gatherRepository(ctx context.Context, d sides) error {
	untracked, err := d.untracked(ctx)
	if err != nil {
		return err
	}
	var files []*reviewFile
	args := append(d.diffArgs(gitNoPrograms+" --raw --no-abbrev --numstat --patch --no-color -U3 -M"),
		"--src-prefix=a/"+d.prefix, "--dst-prefix=b/"+d.prefix, "--")
	err = d.git.stream(ctx, gitRun{args: args}, func(out *bufio.Reader) error {
		files, err = readFileList(out, d.prefix)
		if err != nil {
			return err
		}
		for _, name := range untracked {
			files = append(files, diskFile(d.prefix+name))
		}
		if err := s.admit(ctx, d, files); err != nil {
			return err
		}
		return s.readPatches(out, files)
	})
	if err != nil {
		return err
	}
	if err := s.compareWithDisk(ctx, d, files); err != nil {
		return err
	}
	return s.gatherSubmodules(ctx, d, files)
}

// admit decides which files the model is to get, and reads those from disk.
func (s *reviewSubject) admit(ctx context.Context, d sides, files []*reviewFile) error {
	var open []*reviewFile
	for _, f := range files {
		names := slices.Compact([]string{f.name, f.oldName})
		for _, name := range names {
			s.touched = append(s.touched, s.path(name))
		}
		if !slices.ContainsFunc(names, s.wanted) {
			f.omitted = "no target"
			continue
		}
		s.files, f.rank = append(s.files, f), rankOf(f.name)
		if from := s.movedFrom[s.path(f.name)]; from != "" && !within(s.git.dir, from) {
			names = append(names, from)
		}
		for _, name := range names {
			if v := s.judge(name); !v.allowed {
				f.omitted = v.rule
			}
		}
		if f.status == "D" && f.omitted == "secret_path" { // its content would not be shown anyway
			f.skipped, f.omitted = skipDeleted, ""
		}
		if f.pending() {
			open = append(open, f)
		}
	}
	if err := s.skipByKind(ctx, d, open); err != nil {
		return err
	}
	for _, f := range open {
		switch {
		case !f.pending():
		case f.status == "U":
			f.omitted = "unmerged"
		case f.status == "?":
			s.readFromDisk(f)
		case f.binary:
			f.leaveBinary()
		}
	}
	return context.Cause(ctx)
}

// readFromDisk shows a whole file as a new one.
func (s *reviewSubject) readFromDisk(f *reviewFile) {
	path, mode := s.path(f.name), "100644"
	var data []byte
	info, err := os.Lstat(path)
	switch {
	case err != nil:
	case info.IsDir():
		f.omitted = reasonRepository
	case info.Mode()&os.ModeSymlink != 0:
		var to string
		to, err = os.Readlink(path)
		data, mode = []byte(to), "120000"
	case bytes.Contains(fileHead(path), []byte{0}):
		f.leaveBinary()
	case s.fits(f, int(info.Size())):
		data, err = readLimited(path, int64(s.capacity))
		if info.Mode()&0o100 != 0 {
			mode = "100755"
		}
	}
	if err != nil {
		f.omitted = reasonUnreadable
	}
	if f.pending() {
		s.keep(f, newFilePatch(f, mode, string(data)))
	}
}

// fits omits the file if there is no room for that much of it.
func (s *reviewSubject) fits(f *reviewFile, size int) bool {
	if size > s.capacity {
		f.omitted = reasonTooLarge
	} else if s.kept[f.rank]+size > s.capacity {
		f.omitted = reasonNoRoom
	}
	return f.pending()
}

func (s *reviewSubject) keep(f *reviewFile, patch string) {
	if s.fits(f, len(patch)) {
		f.patch = spellOut(patch)
		s.kept[f.rank] += len(patch)
	}
}

// readPatches gives each patch to the file whose header it starts with. One
// that no admitted file expects is dropped.
func (s *reviewSubject) readPatches(out *bufio.Reader, files []*reviewFile) error {
	byHeader := map[string]*reviewFile{}
	for _, f := range files {
		if f.status == "?" {
			continue
		}
		header := patchHeader(f)
		if _, taken := byHeader[header]; taken { // two renames can read alike
			f = nil
		}
		byHeader[header] = f
	}
	var current *reviewFile
	var patch []byte
	turnTo := func(next *reviewFile) {
		if current != nil && current != next { // a file that became a link has two patches
			s.keep(current, string(patch))
			patch = patch[:0]
		}
		current = next
	}
	for {
		line, err := readLine(out, maxPartSize)
		if err == io.EOF {
			break
		} else if err != nil && err != errLineTooLong {
			return err
		}
		if bytes.HasPrefix(line, []byte("diff --")) || bytes.HasPrefix(line, []byte("* Unmerged")) {
			turnTo(byHeader[string(line)])
		}
		switch {
		case current == nil || !current.pending():
		case err != nil || len(patch) > s.capacity:
			current.omitted = reasonTooLarge
		default:
			patch = append(patch, line...)
			continue
		}
		current, patch = nil, patch[:0]
	}
	turnTo(nil)
	for _, f := range files {
		if f.pending() && f.patch == "" {
			f.omitted = reasonUnreadable
		}
	}
	return nil
}

// compareWithDisk looks for the versions that this diff does not show.
func (s *reviewSubject) compareWithDisk(ctx context.Context, d sides, files []*reviewFile) error {
	listed := map[string]bool{}
	for _, f := range files {
		listed[f.name], listed[f.oldName] = true, true
	}
	var names []string
	var err error
	switch d.to {
	case onDisk:
		names, err = sides{git: d.git, from: d.from, to: inIndex}.names(ctx)
	case inIndex:
		names, err = d.git.fields(ctx, "diff", "--relative", "-z", "--name-only", "--ignore-submodules=dirty", "--")
	default:
		names, err = sides{git: d.git, from: d.to, to: onDisk}.names(ctx)
	}
	var stale []string
	for _, name := range names {
		switch name = d.prefix + name; {
		case !s.wanted(name):
		case d.to == onDisk && !listed[name]:
			s.omit(name, "staged or committed, but changed back on disk")
		case d.to != onDisk && listed[name]:
			stale = append(stale, name)
		}
	}
	if stale != nil {
		s.task.notice("On disk, where Copilot reads, %d files differ from what was reviewed: %s",
			len(stale), jsonText(stale))
	}
	return err
}

func (s *reviewSubject) omit(name, reason string) {
	s.files = append(s.files, &reviewFile{name: name, oldName: name, omitted: reason})
}

// checkTargets fails on an entry that stands for no file, changed or not.
func (s *reviewSubject) checkTargets(ctx context.Context, entries []string, targetsOf [][]target) error {
	matched := make([]bool, len(s.targets.list))
	for _, path := range s.touched {
		for _, i := range s.targets.covering(path) {
			matched[i] = true
		}
	}
	var doubtful []target
	var entryOf []int
	found, first := make([]bool, len(entries)), 0
	for i, targets := range targetsOf {
		found[i] = slices.Contains(matched[first:first+len(targets)], true)
		first += len(targets)
		for _, t := range targets {
			found[i] = found[i] || !s.asIs && t.glob == nil && exists(t.base)
			if !found[i] && !s.asIs {
				doubtful, entryOf = append(doubtful, t), append(entryOf, i)
			}
		}
	}
	lists, err := filesOf(ctx, s.task, doubtful, true)
	for i, files := range lists {
		found[entryOf[i]] = found[entryOf[i]] || slices.ContainsFunc(files, exists)
	}
	if at := slices.Index(found, false); at >= 0 && err == nil {
		return fail(codeBadPath, "Check its spelling. Folders and globs stand for the files that git does not ignore.",
			"The target %q matches no file in %q.", clip(entries[at], 300), s.git.dir)
	}
	return err
}
