// Diffs, which git makes from a folder of befores and a folder of afters.

package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"
)

// plainAttributes keep git from converting what it compares. They outrank a
// .gitattributes among the changed files.
const plainAttributes = "* -text -ident !eol !filter !working-tree-encoding !diff\n"

// diff names the files from git's folder, in a form that git apply takes.
func (r *record) diff(ctx context.Context, git gitRepo, changes []change) (string, error) {
	if len(changes) == 0 {
		return "", nil
	}
	temp, err := os.MkdirTemp("", "git-diff-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(temp)
	// No folder can be named "..", so that name is put back afterwards.
	up := rand.Text()
	// JSON cannot carry what is not UTF-8, so git is told that such files are binary.
	used, quoted := map[string]bool{}, false
	for _, c := range changes {
		from, errFrom := r.content(c.From)
		to, errTo := r.content(c.To)
		tree := "text"
		if !utf8.Valid(from) || !utf8.Valid(to) {
			tree = "binary"
		}
		name := diffName(git.dir, c.path(), up)
		used[tree], quoted = true, quoted || !utf8.ValidString(name)
		err := cmp.Or(errFrom, errTo, r.stage(filepath.Join(temp, tree, "a"), name, c.From, from),
			r.stage(filepath.Join(temp, tree, "b"), name, c.To, to))
		if err != nil {
			return "", err
		}
	}
	var out strings.Builder
	for _, tree := range []string{"text", "binary"} {
		if used[tree] {
			err = cmp.Or(err, diffTrees(ctx, git.in(filepath.Join(temp, tree)), tree == "binary", quoted, &out))
		}
	}
	return strings.ReplaceAll(mendHeaders(out.String()), up, ".."), err
}

func diffName(root, path, up string) string {
	name, err := filepath.Rel(root, path)
	if err != nil { // on another drive
		name = strings.Replace(path, ":", "", 1)
	}
	names := pathNames(name)
	for i := range names {
		if names[i] == ".." {
			names[i] = up
		}
	}
	return filepath.Join(names...)
}

func (r *record) stage(tree, name string, s fileState, data []byte) error {
	if !s.isContent() {
		return os.MkdirAll(tree, 0o700)
	}
	path := filepath.Join(tree, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// Of a mode git shows only whether it is executable. A link costs a fraction of a copy.
	if s.Kind == kindFile && s.Mode&0o100 == 0 && os.Link(r.contentPath(s), path) == nil {
		return nil
	}
	s.Mode = s.Mode.Perm() | 0o600
	return makeFile(path, s, data)
}

// diffTrees compares a and b in git's folder. That becomes a repository of its
// own, so that no setting of the user's or of a repository around it applies.
func diffTrees(ctx context.Context, git gitRepo, binary, quoted bool, out *strings.Builder) error {
	own, attributes := filepath.Join(git.dir, ".git"), plainAttributes
	if binary {
		attributes += "* -diff\n"
	}
	for _, name := range []string{"objects", "refs", "info"} {
		if err := os.MkdirAll(filepath.Join(own, name), 0o700); err != nil {
			return err
		}
	}
	err := cmp.Or(os.WriteFile(filepath.Join(own, "HEAD"), []byte("ref: refs/heads/main\n"), 0o600),
		os.WriteFile(filepath.Join(own, "info", "attributes"), []byte(attributes), 0o600))
	if err != nil {
		return err
	}
	run := gitRun{
		args: strings.Fields("diff --no-index --binary --no-prefix --no-renames --no-color --no-ext-diff a b"),
		env: []string{
			"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + os.DevNull, "HOME=" + own, "XDG_CONFIG_HOME=" + own,
		},
		stdout:  out,
		differs: true,
	}
	if quoted {
		run.settings = []gitSetting{{"core.quotePath", "true"}}
	}
	return git.run(ctx, run)
}

// mendHeaders gives a new or deleted file both prefixes, where git repeats one.
func mendHeaders(diff string) string {
	const header = "diff --git "
	var out strings.Builder
	for line := range strings.Lines(diff) {
		if !strings.HasPrefix(line, header) {
			out.WriteString(line)
			continue
		}
		names := []byte(line[len(header):])
		first := strings.IndexAny(string(names), "ab") // after a quote, if there is one
		names[first], names[len(names)/2+first] = 'a', 'b'
		out.WriteString(header + string(names))
	}
	return out.String()
}
