// Running a git command that the policy has judged. Git gets object ids in
// place of the model's revisions: its syntax for them has too many ways to name
// a file's content.

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
)

const (
	emptyTree = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"

	// largeIndex is the size of an index of some 3,000 files, and fewChanges what a pathspec can name cheaply.
	largeIndex = 256 << 10
	fewChanges = 200
)

// relayGit runs call in the scope, and returns its exit code.
func relayGit(ctx context.Context, cfg *config, s *scope, call *gitCall, stdout, stderr io.Writer) int {
	g := newGit(cfg, s.root).in(call.dir)
	run, err := g.resolveCall(ctx, s, call)
	if err == nil {
		run.stdout, run.stderr = stdout, stderr
		err = g.start(ctx, run)
	}
	if exit, ran := errors.AsType[*exec.ExitError](err); ran && exit.Exited() {
		return exit.ExitCode()
	}
	if err != nil {
		fmt.Fprintln(stderr, "fatal:", asFailure(err).Message)
		return 128
	}
	return 0
}

func (g gitRepo) resolveCall(ctx context.Context, s *scope, call *gitCall) (gitRun, error) {
	p, top := &g.cfg.policy, repoTop(g.dir)
	run, paths := gitRun{args: slices.Clone(call.args)}, call.paths
	entries, err := g.configInForce(ctx, top)
	if err != nil {
		return run, err
	}
	// Git quotes the files that these settings name when it cannot parse them.
	for _, e := range entries {
		if !slices.Contains(gitFileKeys, e.key) || e.value == "" {
			continue
		}
		at, v := p.screen(s, cmp.Or(top, g.dir), p.expandHome(e.value), false)
		safe := v.allowed && (!within(top, at.written) || within(top, at.real))
		if !safe {
			run.settings = append(run.settings, gitSetting{e.key, "/dev/null"})
		} else if e.key == "blame.ignorerevsfile" && call.args[0] == "blame" && isFile(at.real) {
			run.args = append(run.args, "--ignore-revs-file="+at.real)
		}
	}
	for _, revision := range call.revisions {
		id, err := g.resolveRevision(ctx, revision)
		if err != nil {
			return run, err
		}
		run.args = append(run.args, id)
	}
	if call.prints {
		excludes, err := p.gitExcludes(s, top)
		if err != nil {
			return run, err
		}
		if call.args[0] == "diff" && readsWholeRepository(s, top) {
			paths = g.narrowDiff(ctx, run, call)
		}
		paths = slices.Concat(paths, excludes)
	}
	if len(paths) > 0 {
		run.args = slices.Concat(run.args, []string{"--"}, paths)
	}
	return run, nil
}

// narrowDiff returns the call's paths, or in a large repository the changed files
// among them. Git would match every tracked file against every secret pattern.
func (g gitRepo) narrowDiff(ctx context.Context, run gitRun, call *gitCall) []string {
	index, err := os.Stat(g.indexFile())
	if err != nil || index.Size() < largeIndex {
		return call.paths
	}
	args, revisions := strings.Fields("diff --name-only -z --no-renames "+gitNoPrograms), run.args[len(call.args):]
	for _, flag := range call.args {
		if among("--cached --staged --merge-base", flag) {
			args = append(args, flag)
		}
	}
	var out strings.Builder
	run.args = slices.Concat(args, revisions, []string{"--"}, call.paths)
	run.settings, run.stdout = append(slices.Clip(run.settings), gitSetting{"diff.relative", "false"}), &out
	if g.start(ctx, run) != nil || strings.Count(out.String(), "\x00") > fewChanges {
		return call.paths
	}
	paths := slices.DeleteFunc(slices.Clone(call.paths), func(path string) bool { return !isExclusion(path) })
	for name := range strings.FieldsFuncSeq(out.String(), func(r rune) bool { return r == 0 }) {
		paths = append(paths, ":(top,literal)"+name)
	}
	return paths
}

var gitFileKeys = []string{
	"blame.ignorerevsfile", "mailmap.file", "core.attributesfile", "core.excludesfile", "diff.orderfile",
}

// resolveRevision keeps the form of a range, with ids for its ends.
func (g gitRepo) resolveRevision(ctx context.Context, r gitRevision) (string, error) {
	commit := func(name string) (string, error) {
		if name == emptyTree {
			return name, nil
		}
		id, err := g.commit(ctx, cmp.Or(name, "HEAD"))
		if failedWith(err, codeGitFailed) {
			return "", fmt.Errorf("%q is neither a commit nor a path here; a path that is gone goes after --", name)
		}
		return id, err
	}
	if strings.HasPrefix(r.name, "--") { // --not, or a flag that stands for refs
		return r.name, nil
	}
	if r.file != "" {
		return g.resolveFile(ctx, r, commit)
	}
	for _, dots := range []string{"...", ".."} {
		if from, to, ok := strings.Cut(r.name, dots); ok {
			first, errFirst := commit(from)
			second, errSecond := commit(to)
			return first + dots + second, cmp.Or(errFirst, errSecond)
		}
	}
	name, prefix, suffix := r.name, "", ""
	if strings.HasPrefix(name, "^") {
		name, prefix = name[1:], "^"
	}
	for _, parents := range []string{"^!", "^@", "^-"} {
		if before, number, ok := strings.Cut(name, parents); ok && strings.Trim(number, "0123456789") == "" {
			name, suffix = before, parents+number
		}
	}
	id, err := commit(name)
	return prefix + id + suffix, err
}

type commitFinder func(name string) (id string, err error)

// resolveFile looks the path that was judged up in the commit, or in the index.
func (g gitRepo) resolveFile(ctx context.Context, r gitRevision, commit commitFinder) (string, error) {
	args, idField := []string{"ls-files", "--stage", "-z"}, 1
	if r.name != "" {
		id, err := commit(r.name)
		if err != nil || r.file == "." {
			return id + "^{tree}", err
		}
		args, idField = []string{"ls-tree", "-z", id}, 2
	}
	entries, err := g.in(repoTop(g.dir)).fields(ctx, append(args, "--", r.file)...)
	for _, entry := range entries {
		about, name, _ := strings.Cut(entry, "\t")
		if fields := strings.Fields(about); name == r.file && len(fields) == 3 && isObjectID(fields[idField]) {
			return fields[idField], nil
		}
	}
	return "", cmp.Or(err, fmt.Errorf("the path %q does not exist in %s", r.file, cmp.Or(r.name, "the index")))
}
