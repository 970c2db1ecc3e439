// diffTarget: from what the caller wrote to the two sides of a diff. They hold
// only ids, so nothing that the caller wrote can act as a flag.

package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"
)

// The new side of a diff, where it is no commit.
const (
	onDisk  = ""
	inIndex = ":0"
)

// sides are what is compared in one repository: the workspace's, or a submodule.
type sides struct {
	git      gitRepo
	prefix   string // the folder's name in the workspace, with its slash
	from, to string
}

func (d sides) diffArgs(flags string) []string {
	args := strings.Fields("diff --relative -z --ignore-submodules=dirty " + flags)
	switch d.to {
	case onDisk:
		return append(args, d.from)
	case inIndex:
		return append(args, "--cached", d.from)
	}
	return append(args, d.from, d.to)
}

// names lists what differs, with both names of a renamed file.
func (d sides) names(ctx context.Context) ([]string, error) {
	return d.git.fields(ctx, append(d.diffArgs("--name-only --no-renames"), "--")...)
}

func (d sides) untracked(ctx context.Context) ([]string, error) {
	if d.to != onDisk {
		return nil, nil
	}
	return d.git.fields(ctx, "ls-files", "--others", "--exclude-standard", "-z")
}

// content returns the new version of a file.
func (d sides) content(ctx context.Context, name string) (string, error) {
	if d.to != onDisk {
		return d.git.output(ctx, "cat-file", "blob", d.to+":./"+name)
	}
	data, err := readLimited(filepath.Join(d.git.dir, name), maxSavedFile)
	return string(data), err
}

// reviewTarget is a diffTarget, understood.
type reviewTarget struct {
	sides
	name   string
	head   string // the newest commit of the change, or the one that uncommitted work lies on
	title  string
	notice string // if the caller may have meant something else
}

func resolveTarget(ctx context.Context, git gitRepo, name string) (reviewTarget, error) {
	t := reviewTarget{sides: sides{git: git}, name: name, title: fmt.Sprintf("%q", name)}
	var err error
	switch word := strings.ToLower(cmp.Or(name, "working")); {
	case word == "working":
		t.name, t.title = word, "the uncommitted work"
		t.head, t.from, err = git.commitOrEmpty(ctx, "HEAD")
	case word == "staged":
		t.name, t.title, t.to = word, "the staged changes", inIndex
		t.head, t.from, err = git.commitOrEmpty(ctx, "HEAD")
	case strings.Contains(name, ".."):
		err = t.resolveRange(ctx)
	default:
		err = t.resolveName(ctx)
	}
	return t, err
}

func (t *reviewTarget) resolveRange(ctx context.Context) error {
	from, to, _ := strings.Cut(t.name, "..")
	to, sinceParting := strings.CutPrefix(to, ".")
	base, errFrom := t.commit(ctx, from)
	head, errTo := t.commit(ctx, to)
	t.from, t.to, t.head = base, head, head
	err := cmp.Or(errFrom, errTo)
	if err == nil && sinceParting {
		t.from, err = t.parting(ctx, base)
	}
	return err
}

func (t *reviewTarget) resolveName(ctx context.Context) error {
	id, err := t.commit(ctx, t.name)
	if err != nil {
		return err
	}
	branch := t.git.branch(ctx, t.name)
	if branch == "" || branch == t.git.branch(ctx, "HEAD") {
		if branch != "" && strings.HasSuffix(branch, "/"+t.name) {
			t.notice = fmt.Sprintf("%q is the current branch, so it stands for its last commit alone.", t.name)
		}
		t.to, t.head = id, id
		_, t.from, err = t.git.commitOrEmpty(ctx, id+"^")
		return err
	}
	t.title = fmt.Sprintf("the work since this branch parted from %q", t.name)
	t.head, err = t.commit(ctx, "HEAD")
	if err != nil {
		return err
	}
	t.from, err = t.parting(ctx, id)
	if t.from == t.head && id != t.head {
		t.notice = fmt.Sprintf("%q is ahead of HEAD. To review its commits, pass diffTarget %q.",
			t.name, "HEAD..."+t.name)
	}
	return err
}

func (t *reviewTarget) commit(ctx context.Context, revision string) (string, error) {
	id, err := t.git.commit(ctx, cmp.Or(revision, "HEAD"))
	if failedWith(err, codeGitFailed) {
		return "", fail(codeBadDiffTarget, "Pass working, staged, a base branch, a commit, or a range such as A..B.",
			"diffTarget %q does not name a commit here.", clip(t.name, 200))
	}
	return id, err
}

func (t *reviewTarget) parting(ctx context.Context, other string) (string, error) {
	id, err := t.git.mergeBase(ctx, other, t.head)
	if failedWith(err, codeGitFailed) {
		return "", fail(codeBadDiffTarget, "In a shallow clone, fetch the history first: git fetch --unshallow.",
			"The two sides of diffTarget %q have no commit in common.", clip(t.name, 200))
	}
	return id, err
}

// baseBranch guesses the branch to which the current one adds commits, or returns "".
func (t *reviewTarget) baseBranch(ctx context.Context) string {
	for name := range strings.FieldsSeq("origin/HEAD main master origin/main origin/master") {
		id, err := t.git.commit(ctx, name)
		if err != nil || t.head == "" {
			continue
		}
		base, err := t.git.mergeBase(ctx, id, t.head)
		names := strings.SplitN(t.git.branch(ctx, name), "/", 3) // after refs/heads or refs/remotes
		if err == nil && base != t.head && len(names) == 3 {
			return names[2]
		}
	}
	return ""
}

// messages returns those of the change's commits, the newest first. A message
// may quote what its commit changed, so it is as closed as each of those files.
func (t *reviewTarget) messages(ctx context.Context, readable func(name string) bool) (string, error) {
	if t.head == "" || t.head == t.from {
		return "", nil
	}
	fields, err := t.git.fields(ctx, "log", "-z", "--max-count=50", "--format=%x00%h %B", "--encoding=UTF-8",
		"--no-show-signature", "--no-notes", "--no-color", "--name-only", "--no-renames", "--no-follow", "--root",
		"--relative", "--full-history", "--no-merges", t.head, "^"+t.from, "--", ".")
	var messages []string
	for i := 1; i < len(fields); i++ {
		switch {
		case fields[i-1] == "":
			text, _, _ := strings.Cut(fields[i], "\ndiff --") // as git commit --verbose can leave there
			messages = append(messages, clip(strings.TrimSpace(text), 2000)+"\n\n")
			if i+1 < len(fields) {
				fields[i+1] = strings.TrimPrefix(fields[i+1], "\n")
			}
		case fields[i] != "" && !readable(fields[i]):
			messages[len(messages)-1] = ""
		}
	}
	return clip(strings.TrimSpace(strings.Join(messages, "")), maxReviewList), err
}
