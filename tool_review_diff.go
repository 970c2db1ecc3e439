// The diff under review: bounded, without secret files, and with a name for all
// that is left out. A file is in it whole or not at all.

package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxReviewDiff is about 50,000 tokens, which leaves a model room to read on.
const maxReviewDiff = 180_000

type reviewSubject struct {
	task    *task
	git     gitRepo
	targets []target

	title   string
	tip     string // the commit of the new side, ":0" for the index, "" for the disk
	diff    strings.Builder
	files   []string // all that changed
	omitted []omission
}

func (s *reviewSubject) gather(ctx context.Context, target string) error {
	if err := s.git.require("Reviewing a diff", "Pass includeGitDiff: false and targetPaths, to review files as they are."); err != nil {
		return err
	}
	for _, t := range s.targets {
		if !within(s.git.dir, t.base) {
			return fail(codeBadPath, "Pass paths in the workspace, or another workspaceRoot.", "The target %q is outside the workspace.", t.base)
		}
	}
	sides, err := s.resolve(ctx, target)
	if err != nil {
		return err
	}
	if err := s.eachFile(ctx, sides, s.add); err != nil {
		return err
	}
	slices.Sort(s.files)
	changed := func(name string) bool {
		_, found := slices.BinarySearch(s.files, name)
		return found
	}
	if s.tip != "" {
		var stale []string
		err := s.eachFile(ctx, strings.Fields(strings.TrimPrefix(s.tip, ":0")), func(f fileDiff) {
			if changed(f.name) {
				stale = append(stale, f.name)
			}
		})
		if stale != nil {
			s.task.notice("On disk, where Copilot reads, %d files differ from what was reviewed: %s", len(stale), jsonText(stale))
		}
		return err
	}
	staged, err := s.git.fields(ctx, "diff", "--cached", "--name-only", "--relative", "--no-renames", "-z", sides[0], "--")
	if err != nil {
		return err
	}
	for _, name := range staged {
		if !changed(name) && s.wanted(name) {
			s.omit(name, "staged, but changed back on disk; review it with diffTarget staged")
		}
	}
	untracked, err := s.git.fields(ctx, "ls-files", "--others", "--exclude-standard", "-z")
	if err != nil {
		return err
	}
	return s.addUntracked(ctx, untracked)
}

// resolve turns diffTarget into arguments for git diff. They hold only ids, so
// nothing that the caller wrote can act as a flag.
func (s *reviewSubject) resolve(ctx context.Context, target string) ([]string, error) {
	commit := func(revision string) (string, error) {
		id, err := s.git.commit(ctx, cmp.Or(revision, "HEAD"))
		if strings.HasPrefix(revision, "-") || failedWith(err, codeGitFailed) {
			return "", fail(codeBadDiffTarget, "Pass working, staged, a commit, or a range such as main...HEAD.", "diffTarget %q does not name a commit here.", clip(target, 200))
		}
		return id, err
	}
	switch strings.ToLower(target) {
	case "", "working":
		s.title = "the uncommitted work"
		head, err := s.git.commitOrEmpty(ctx, "HEAD")
		return []string{head}, err
	case "staged":
		s.title, s.tip = "the staged changes", ":0"
		head, err := s.git.commitOrEmpty(ctx, "HEAD")
		return []string{"--cached", head}, err
	}
	s.title = strconv.Quote(target)
	for _, dots := range []string{"...", ".."} {
		if from, to, ok := strings.Cut(target, dots); ok {
			base, errFrom := commit(from)
			tip, errTo := commit(to)
			s.tip = tip
			return []string{base + dots + tip}, cmp.Or(errFrom, errTo)
		}
	}
	var err error
	if s.tip, err = commit(target); err != nil {
		return nil, err
	}
	parent, err := s.git.commitOrEmpty(ctx, s.tip+"^")
	return []string{parent, s.tip}, err
}

// fileDiff is one file's part of a diff.
type fileDiff struct {
	name, oldName string
	text          []byte
	problem       string // why it cannot be shown
}

// eachFile streams a diff, holding at most one bounded file of it.
func (s *reviewSubject) eachFile(ctx context.Context, sides []string, use func(fileDiff)) error {
	args := slices.Concat(strings.Fields("diff "+gitNoPrograms+" --no-color --src-prefix=a/ --dst-prefix=b/ --relative -U3 -M --ignore-submodules=untracked"), sides, []string{"--"})
	return s.git.stream(ctx, func(r io.Reader) error { return splitDiff(r, use) }, args...)
}

func splitDiff(r io.Reader, use func(fileDiff)) error {
	var f fileDiff
	flush := func() {
		if f.name != "" || f.text != nil {
			use(f)
		}
		f = fileDiff{}
	}
	for lines, header := bufio.NewReaderSize(r, 64<<10), false; ; {
		line, err := readLine(lines, maxReviewDiff)
		switch {
		case err == io.EOF:
			flush()
			return nil
		case err != nil && err != errLineTooLong:
			return err
		case err != nil || len(f.text) > maxReviewDiff:
			f.text, f.problem = nil, "too large"
		}
		if header = header && len(line) > 0 && line[0] != '@'; len(line) > 0 && (line[0] == 'd' || line[0] == '*' || header) {
			text := strings.TrimSuffix(string(line), "\n")
			if strings.HasPrefix(text, "diff --") || strings.HasPrefix(text, "* Unmerged path ") {
				flush()
				header = true
			}
			f.readHeader(text)
		}
		if f.problem == "" {
			f.text = append(f.text, line...)
		}
	}
}

func (f *fileDiff) readHeader(line string) {
	unquoted := func(name string) string {
		if plain, err := strconv.Unquote(name); err == nil && name[0] == '"' {
			return plain
		}
		return name
	}
	if names, ok := strings.CutPrefix(line, "diff --git "); ok {
		// Both halves are the same name, except in a rename, whose own lines follow.
		f.name = strings.TrimPrefix(unquoted(names[len(names)/2+1:]), "b/")
	} else if name, ok := strings.CutPrefix(line, "rename from "); ok {
		f.oldName = unquoted(name)
	} else if name, ok := strings.CutPrefix(line, "rename to "); ok {
		f.name = unquoted(name)
	} else if name, ok := strings.CutPrefix(strings.Replace(line, "diff --cc", "* Unmerged path", 1), "* Unmerged path "); ok {
		f.name, f.problem = unquoted(name), "unmerged"
	} else if strings.HasPrefix(line, "Binary files ") {
		f.problem = "binary"
	} else if strings.HasSuffix(line, " 160000") && !strings.HasPrefix(line, "---") && !strings.HasPrefix(line, "+++") {
		f.problem = "a repository of its own"
	}
}

func (s *reviewSubject) wanted(name string) bool {
	return (&scope{targets: s.targets}).targeted(filepath.Join(s.git.dir, name))
}

func (s *reviewSubject) readable(name string) verdict {
	return s.task.cfg.policy.judgeStored(s.task.scope, s.git.dir, name)
}

func (s *reviewSubject) omit(name, reason string) {
	s.omitted = append(s.omitted, omission{name, reason})
}

func (s *reviewSubject) add(f fileDiff) {
	names := slices.Compact([]string{f.name, cmp.Or(f.oldName, f.name)})
	if !slices.ContainsFunc(names, s.wanted) {
		return
	}
	s.files = append(s.files, names...)
	if f.problem == "" && s.diff.Len()+len(f.text) > maxReviewDiff {
		f.problem = "too large"
	}
	for _, name := range names {
		if f.problem != "" {
			break
		}
		if v := s.readable(name); !v.allowed {
			f.problem = v.rule
		}
	}
	if f.problem != "" {
		s.omit(f.name, f.problem)
	} else {
		s.diff.Write(f.text)
	}
}

func (s *reviewSubject) addUntracked(ctx context.Context, names []string) error {
	var created []change
	contents, room := map[string][]byte{}, int64(maxReviewDiff-s.diff.Len())
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return !s.wanted(name) }) {
		f, path := fileDiff{name: name}, filepath.Join(s.git.dir, name)
		info, err := os.Lstat(path)
		switch v := s.readable(name); {
		case !v.allowed:
			f.problem = v.rule
		case err == nil && info.IsDir():
			f.problem = "a repository of its own"
		case err == nil && info.Size() > room:
			f.problem = "too large"
		default:
			state, data, err := observe(path)
			if err == nil && utf8.Valid(data) && !bytes.Contains(data, []byte{0}) {
				created, contents[state.Sum] = append(created, change{Path: rawText(path), To: state}), data
				room -= int64(len(data) + len(name))
				continue
			}
			f.problem = map[bool]string{true: "binary", false: "unreadable"}[err == nil]
		}
		s.add(f)
	}
	diff, err := diffOf(ctx, s.git, created, func(state fileState) ([]byte, error) { return contents[state.Sum], nil })
	return cmp.Or(err, splitDiff(strings.NewReader(diff), s.add))
}
