// The one place that starts git. It never writes to the user's repository, not
// even to refresh the index, fetches nothing, and runs no hook, monitor, filter
// or pager.

package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// gitRepo runs git in dir. It never uses a git program from the project at root.
type gitRepo struct {
	cfg       *config
	root, dir string
	index     string // in place of the repository's own
}

func newGit(cfg *config, root string) gitRepo { return gitRepo{cfg: cfg, root: root, dir: root} }

func (g gitRepo) in(dir string) gitRepo { return gitRepo{cfg: g.cfg, root: g.root, dir: dir} }

// committing uses the index that git names to a commit hook, if that is this
// repository's. Under git commit -a or git commit FILE it is a temporary one.
func (g gitRepo) committing() gitRepo {
	cwd, _ := os.Getwd()
	cwd, _ = resolve(cwd)
	at, err := locate(cmp.Or(repoTop(cwd), cwd), g.cfg.getenv("GIT_INDEX_FILE"))
	if err != nil || !isFile(at.real) {
		return g
	}
	top, folder := repoTop(g.dir), filepath.Dir(at.entry)
	own, _ := gitFolders(top)
	own, _ = resolve(own)
	// An index outside any git folder belongs to the repository that we were started in.
	if folder == own || !exists(filepath.Join(folder, "HEAD")) && repoTop(cwd) == top {
		g.index = at.real
	}
	return g
}

// gitSetting overrides a key of git's configuration.
type gitSetting struct{ key, value string }

func safeGitSettings() []gitSetting {
	return []gitSetting{
		{"core.fsmonitor", ""}, // before git 2.36, "false" names a program
		{"core.hooksPath", os.DevNull},
		{"core.splitIndex", "false"},
		{"core.quotePath", "false"},
		{"diff.autoRefreshIndex", "true"},
		{"safe.bareRepository", "explicit"},
		{"status.submoduleSummary", "false"},
	}
}

// settingsEnv carries settings as variables, where a key may hold any character.
// Git before 2.31 knows only the second form, and fails on a key with = in it.
func (g gitRepo) settingsEnv(settings []gitSetting) []string {
	var env []string
	count, _ := strconv.Atoi(g.cfg.getenv("GIT_CONFIG_COUNT"))
	words := []string{g.cfg.getenv("GIT_CONFIG_PARAMETERS")}
	quote := func(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
	for _, s := range settings {
		env = append(env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", count, s.key),
			fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", count, s.value))
		count++
		if strings.Contains(s.key, "=") {
			words = append(words, quote(s.key)+"="+quote(s.value))
		} else {
			words = append(words, quote(s.key+"="+s.value))
		}
	}
	return append(env, fmt.Sprint("GIT_CONFIG_COUNT=", count),
		"GIT_CONFIG_PARAMETERS="+strings.TrimSpace(strings.Join(words, " ")))
}

// gitRun is one start of git.
type gitRun struct {
	args           []string
	env            []string
	settings       []gitSetting
	stdin          io.Reader
	stdout, stderr io.Writer
	differs        bool // exit code 1 is no failure
}

// start returns an *exec.ExitError if git ran and failed.
func (g gitRepo) start(ctx context.Context, run gitRun) error {
	program := g.cfg.policy.findProgram(g.root, "git")
	if program == "" {
		return fail(codeGitRequired, "Install git and put it on the bridge's PATH.",
			"No git is on PATH outside the workspace.")
	}
	env := append(g.cfg.childEnv(), "PATH="+g.cfg.policy.searchPathFor(g.root), "GIT_OPTIONAL_LOCKS=0",
		"GIT_TERMINAL_PROMPT=0", "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=none")
	env = append(env, "PWD="+g.dir) // another name for it could bring in settings, through includeIf
	settings := append(safeGitSettings(), run.settings...)
	if readsWorkTree(run.args) {
		filters, err := g.filtersOff(ctx, 0)
		if err != nil {
			return err
		}
		settings = append(settings, filters...)
	}
	index := g.index
	if readsWorkTree(run.args) && run.args[0] == "diff" {
		copied, err := g.copyIndex()
		if err != nil {
			return err
		}
		defer os.RemoveAll(filepath.Dir(copied))
		index = copied
	}
	if index != "" {
		env = append(env, "GIT_INDEX_FILE="+index)
	}
	cmd := exec.CommandContext(ctx, program, append([]string{"--no-pager"}, run.args...)...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = g.dir, slices.Concat(env, run.env, g.settingsEnv(settings)), time.Second
	cmd.Stdin, cmd.Stdout, cmd.Stderr = run.stdin, run.stdout, run.stderr
	err := cmd.Run()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// readsWorkTree reports whether the command may pass a file through a filter.
func readsWorkTree(args []string) bool {
	switch args[0] {
	case "ls-files":
		return slices.Contains(args, "-m") || slices.Contains(args, "--modified")
	case "cat-file":
		return slices.Contains(args, "--filters")
	case "diff":
		return !slices.Contains(args, "--no-index")
	}
	return !slices.Contains(strings.Fields(`--version config log show grep branch ls-tree rev-parse rev-list shortlog
		merge-base describe hash-object check-attr check-ignore merge-file read-tree
		for-each-ref symbolic-ref`), args[0])
}

func (g gitRepo) indexFile() string {
	own, _ := gitFolders(repoTop(g.dir))
	return cmp.Or(g.index, filepath.Join(own, "index"))
}

// copyIndex gives git diff a copy of the index, because it rewrites the index even
// with GIT_OPTIONAL_LOCKS=0. With that refresh off, it would list files that were only touched.
func (g gitRepo) copyIndex() (string, error) {
	temp, err := os.MkdirTemp("", "git-index-")
	if err != nil {
		return "", err
	}
	from, to := g.indexFile(), filepath.Join(temp, "index")
	info, err := os.Stat(from)
	if err != nil {
		return to, nil // as before the first git add
	}
	// Git compares the index's own time with those of its entries.
	if err := cmp.Or(copyFile(from, to, 0o600), os.Chtimes(to, info.ModTime(), info.ModTime())); err != nil {
		return "", errors.Join(err, os.RemoveAll(temp))
	}
	return to, nil
}

// run is start for the bridge's own commands, whose paths are plain names.
func (g gitRepo) run(ctx context.Context, run gitRun) error {
	stderr := &excerpt{headSize: 500}
	run.stderr, run.env = stderr, append([]string{"GIT_LITERAL_PATHSPECS=1"}, run.env...)
	err := g.start(ctx, run)
	exit, ran := errors.AsType[*exec.ExitError](err)
	if ran && run.differs && exit.ExitCode() == 1 && stderr.String() == "" {
		return nil
	}
	if _, explained := errors.AsType[*failure](err); err == nil || explained || ctx.Err() != nil {
		return err
	}
	return fail(codeGitFailed, "Run the same in a terminal to see why.", "git %s failed in %q: %s",
		run.args[0], g.dir, cmp.Or(strings.TrimSpace(stderr.String()), err.Error()))
}

// stream passes git's output to use, which must read all of it.
func (g gitRepo) stream(ctx context.Context, run gitRun, use func(*bufio.Reader) error) error {
	r, w := io.Pipe()
	run.stdout = w
	var running sync.WaitGroup
	running.Go(func() { w.CloseWithError(g.run(ctx, run)) })
	defer running.Wait() // for its copy of the index to be removed
	defer r.Close()
	return use(bufio.NewReaderSize(r, 64<<10))
}

// blobHeads passes on the first size bytes of each of the objects that exist.
func (g gitRepo) blobHeads(ctx context.Context, ids []string, size int, use func(id string, head []byte)) error {
	if len(ids) == 0 {
		return nil
	}
	run := gitRun{args: []string{"cat-file", "--batch", "--buffer"},
		stdin: strings.NewReader(strings.Join(ids, "\n") + "\n")}
	return g.stream(ctx, run, func(out *bufio.Reader) error {
		for {
			line, err := out.ReadString('\n')
			if err == io.EOF {
				return nil
			} else if err != nil {
				return err
			}
			if words := strings.Fields(line); len(words) == 3 {
				length, _ := strconv.Atoi(words[2])
				head, _ := out.Peek(min(length, size))
				use(words[0], head)
				out.Discard(length + len("\n"))
			}
		}
	})
}

func (g gitRepo) output(ctx context.Context, args ...string) (string, error) {
	var out strings.Builder
	err := g.run(ctx, gitRun{args: args, stdout: &out})
	return out.String(), err
}

// fields runs a command whose output is ended by NULs.
func (g gitRepo) fields(ctx context.Context, args ...string) ([]string, error) {
	out, err := g.output(ctx, args...)
	if err != nil {
		return nil, err
	}
	return splitFields(args[0], out)
}

func splitFields(command, out string) ([]string, error) {
	fields := strings.Split(out, "\x00")
	if fields[len(fields)-1] != "" {
		return nil, cutShort(command)
	}
	return fields[:len(fields)-1], nil
}

func cutShort(command string) error {
	return fail(codeGitFailed, "Run the same in a terminal to see why.", "The output of git %s was cut short.", command)
}

// require fails outside a repository, saying what needs one.
func (g gitRepo) require(what, hint string) error {
	if repoTop(g.dir) == "" {
		return fail(codeGitRequired, hint, "%s needs a git repository, and %q is not in one.", what, g.dir)
	}
	return nil
}

// commit returns the id of the commit that revision names.
func (g gitRepo) commit(ctx context.Context, revision string) (string, error) {
	if isBareRevision(revision) {
		out, err := g.output(ctx, "rev-parse", "--verify", revision+"^{commit}")
		if id := strings.TrimSpace(out); err != nil || isObjectID(id) {
			return id, err
		}
	}
	return "", fail(codeGitFailed, "Name a commit.", "%q is not a commit.", clip(revision, 200))
}

func isObjectID(s string) bool { return len(s) >= 40 && strings.Trim(s, "0123456789abcdef") == "" }

// isBareRevision is false for what git would take for a flag, or for a file in a revision.
func isBareRevision(s string) bool { return !strings.HasPrefix(s, "-") && !strings.Contains(s, ":") }

// commitOrEmpty returns a commit's id, and what to diff against. Before the first
// commit there is no id, and the side is the empty tree.
func (g gitRepo) commitOrEmpty(ctx context.Context, revision string) (id, side string, err error) {
	id, err = g.commit(ctx, revision)
	if err != nil {
		side, err = g.emptyTree(ctx)
		return "", side, err
	}
	return id, id, nil
}

func (g gitRepo) emptyTree(ctx context.Context) (string, error) {
	id, err := g.output(ctx, "hash-object", "-t", "tree", "--stdin")
	return strings.TrimSpace(id), err
}

// branch returns the full name of the local or remote branch that revision
// names, or "".
func (g gitRepo) branch(ctx context.Context, revision string) string {
	if !isBareRevision(revision) {
		return ""
	}
	name, _ := g.output(ctx, "rev-parse", "--verify", "--symbolic-full-name", revision)
	if strings.HasPrefix(name, "refs/heads/") || strings.HasPrefix(name, "refs/remotes/") {
		return strings.TrimSpace(name)
	}
	return ""
}

// mergeBase takes the ids of two commits.
func (g gitRepo) mergeBase(ctx context.Context, a, b string) (string, error) {
	id, err := g.output(ctx, "merge-base", a, b)
	return strings.TrimSpace(id), err
}

// status maps each changed or untracked file below dir to its two-letter code.
func (g gitRepo) status(ctx context.Context) (map[string]string, error) {
	entries, err := g.fields(ctx, "status", "--porcelain", "-z", "--untracked-files=all", "--no-renames", "--", ".")
	codes, top := make(map[string]string, len(entries)), repoTop(g.dir)
	for _, entry := range entries {
		if len(entry) < len("XY n") {
			return nil, cutShort("status")
		}
		codes[filepath.Join(top, entry[3:])] = entry[:2]
	}
	return codes, err
}

// files lists what is tracked or untracked, and not ignored, below dir.
func (g gitRepo) files(ctx context.Context) ([]string, error) {
	return g.fields(ctx, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", ".")
}
