// The one place that starts git. It never writes to the user's repository, not
// even to refresh the index, and runs no hook, monitor, filter or pager.

package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// gitRepo runs git in dir.
type gitRepo struct {
	cfg *config
	dir string
}

// stream passes git's output to use, which must read all of it.
func (g gitRepo) stream(ctx context.Context, use func(io.Reader) error, args ...string) error {
	options := strings.Fields(gitSafety + " --literal-pathspecs -c diff.autoRefreshIndex=false -c core.quotePath=false")
	if args[0] == "status" || args[0] == "diff" { // they read the work tree
		options = append(options, g.controls(ctx).noFilters...)
	}
	cmd := exec.CommandContext(ctx, "git", append(options, args...)...)
	stderr := &excerpt{headSize: 500}
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.WaitDelay = g.dir, append(g.cfg.childEnv(), "GIT_TERMINAL_PROMPT=0"), stderr, time.Second
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err == nil {
		err = use(stdout)
		stdout.Close()
		err = cmp.Or(err, cmd.Wait())
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, exec.ErrNotFound):
		return fail("git_required", "Install git and put it on the bridge's PATH.", "git is not on PATH.")
	}
	return fail("git_failed", "Run the same in a terminal to see why.", "git %s failed in %q: %s", args[0], g.dir, cmp.Or(strings.TrimSpace(stderr.String()), err.Error()))
}

func (g gitRepo) output(ctx context.Context, args ...string) (string, error) {
	var out strings.Builder
	err := g.stream(ctx, func(r io.Reader) error {
		_, err := io.Copy(&out, r)
		return err
	}, args...)
	return out.String(), err
}

// fields runs a command whose output is ended by NULs.
func (g gitRepo) fields(ctx context.Context, args ...string) ([]string, error) {
	out, err := g.output(ctx, args...)
	return strings.FieldsFunc(out, func(r rune) bool { return r == 0 }), err
}

// require fails outside a repository, saying what needs one.
func (g gitRepo) require(what, hint string) error {
	if repoTop(g.dir) == "" {
		return fail("git_required", hint, "%s needs a git repository, and %q is not in one.", what, g.dir)
	}
	return nil
}

// commit returns the id of the commit that revision names.
func (g gitRepo) commit(ctx context.Context, revision string) (string, error) {
	out, err := g.output(ctx, "rev-parse", "--verify", "--end-of-options", revision+"^{commit}")
	return strings.TrimSpace(out), err
}

// commitOrEmpty gives the empty tree for what is before the first commit.
func (g gitRepo) commitOrEmpty(ctx context.Context, revision string) (string, error) {
	id, err := g.commit(ctx, revision)
	if err != nil {
		id, err = g.output(ctx, "hash-object", "-t", "tree", "--stdin")
	}
	return strings.TrimSpace(id), err
}

// status maps each changed or untracked file below dir to its two-letter code.
func (g gitRepo) status(ctx context.Context) (map[string]string, error) {
	entries, err := g.fields(ctx, "status", "--porcelain", "-z", "--untracked-files=all", "--no-renames", "--", ".")
	codes, top := make(map[string]string, len(entries)), repoTop(g.dir)
	for _, entry := range entries {
		codes[filepath.Join(top, entry[3:])] = entry[:2]
	}
	return codes, err
}

// files lists what is tracked or untracked, and not ignored, at or below path.
func (g gitRepo) files(ctx context.Context, path string) ([]string, error) {
	return g.fields(ctx, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", path)
}

// controls reads how the repository around dir could be made to run a program.
func (g gitRepo) controls(ctx context.Context) controls {
	top := cmp.Or(repoTop(g.dir), g.dir)
	entries, _ := gitRepo{g.cfg, top}.fields(ctx, "config", "--list", "--show-origin", "-z")
	c, found := controls{}, map[string]bool{}
	add := func(dir, path string) string {
		at, err := locate(dir, g.cfg.policy.expandHome(path))
		if err == nil && !within(at.real, top) {
			found[at.real] = true
		}
		return at.written
	}
	for _, pattern := range protectedPatterns { // where they lead, if they are links
		add(top, strings.Replace(pattern, "*", "", 1))
		add(top, strings.Replace(pattern, "*", ".local", 1))
	}
	for i := 0; i+1 < len(entries); i += 2 {
		folder := top
		if origin, inFile := strings.CutPrefix(entries[i], "file:"); inFile {
			folder = filepath.Dir(add(top, origin))
		}
		key, value, _ := strings.Cut(entries[i+1], "\n")
		switch section, last := strings.Split(key, ".")[0], filepath.Ext(key); {
		case key == "core.repositoryformatversion": // the git folder, whatever its name
			add(folder, ".")
		case key == "core.hookspath":
			add(top, value)
		case strings.HasPrefix(section, "include") && last == ".path":
			add(folder, value)
		case section == "filter" && (last == ".clean" || last == ".process") && !slices.Contains(safeFilters, value):
			// Such as `python -m nbstripout`, which would import a file that Copilot wrote.
			c.noFilters = append(c.noFilters, "-c", key+"=", "-c", strings.TrimSuffix(key, last)+".required=false")
		}
	}
	c.files = sortedKeys(found)
	return c
}

// safeFilters run no file of the project, and git would misreport without them.
var safeFilters = []string{"git-lfs clean -- %f", "git-lfs filter-process", "git-lfs filter-process --skip", `"git-crypt" clean`}
