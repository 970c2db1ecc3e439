// What stays in the sandbox's layer for the rest of a run: that which git ignores.

package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// ignoredFolders picks the folders that stay in the layer whole, unread.
func (rs *runSandbox) ignoredFolders(folders []layerChange) func(path string) bool {
	var names []string
	selfIgnoring := map[string]bool{} // as the caches of pytest, ruff and mypy are
	for _, c := range folders {
		names = append(names, c.path+"/")
		rules := filepath.Join(c.source, ".gitignore")
		if info, err := os.Lstat(rules); err == nil && info.Mode().IsRegular() && !exists(c.path) {
			text := "\n" + smallFile(rules) + "\n"
			selfIgnoring[c.path] = strings.Contains(text, "\n*\n") && !strings.Contains(text, "\n!")
		}
	}
	staying, holdsOwn := rs.staying(names), map[string]bool{}
	for _, c := range rs.watch.record.changes() {
		markAbove(holdsOwn, rs.inView(c.path()))
	}
	return func(path string) bool {
		named := func(t target) bool { return within(rs.inScope(path), t.base) }
		ignored := selfIgnoring[path] || staying(path)
		return ignored && !holdsOwn[path] && !slices.ContainsFunc(rs.watch.scope.targets, named)
	}
}

// staying picks what git ignores, unless a target names it. A target that git
// does not ignore, such as the whole workspace, names nothing that it does.
func (rs *runSandbox) staying(names []string) func(path string) bool {
	if len(names) == 0 {
		return func(string) bool { return false }
	}
	w := rs.watch
	for _, t := range w.scope.targets {
		if !t.file {
			names = append(names, rs.inView(t.base)+"/")
		}
	}
	ignored := ignoredByGit(w.ctx, w.git, names)
	for _, c := range w.record.changes() { // what is in the diff must follow the commands
		if !slices.ContainsFunc(w.scope.targets, func(t target) bool { return !t.file && t.base == c.path() }) {
			delete(ignored, rs.inView(c.path()))
		}
	}
	return func(path string) bool {
		return ignored[path] && !slices.ContainsFunc(w.scope.targets, func(t target) bool {
			return t.covers(rs.inScope(path)) && (t.file || ignored[rs.inView(t.base)])
		})
	}
}

// ignoredByGit takes absolute names, with a slash after a folder's. Outside git,
// what tools usually leave behind counts as ignored.
func ignoredByGit(ctx context.Context, git gitRepo, names []string) map[string]bool {
	ignored, tops, asked := map[string]bool{}, map[string]string{}, map[string]*strings.Builder{}
	for _, name := range names {
		path, dir := filepath.Clean(name), filepath.Dir(filepath.Clean(name))
		if _, known := tops[dir]; !known {
			tops[dir] = repoTop(dir)
		}
		top := tops[dir]
		if top == "" {
			ignored[path] = matchesAny([]string{"node_modules", "__pycache__", ".venv"}, relative(git.root, path))
			continue
		}
		if behindLink(path) { // git would refuse the whole list
			continue
		}
		asked[top] = cmp.Or(asked[top], &strings.Builder{})
		fmt.Fprintf(asked[top], "./%s%s\x00", relative(top, path), folderMark(name != path))
	}
	for top, list := range asked {
		var out strings.Builder
		// If git fails, nothing counts as ignored, and the policy judges it all.
		git.in(top).start(ctx, gitRun{args: []string{"check-ignore", "-z", "--stdin"},
			stdin: strings.NewReader(list.String()), stdout: &out})
		found, _ := splitFields("check-ignore", out.String())
		for _, name := range found {
			ignored[filepath.Join(top, name)] = true
		}
	}
	return ignored
}

func folderMark(folder bool) string {
	if folder {
		return "/"
	}
	return ""
}
