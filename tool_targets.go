// targetPaths: files, folders and globs, as a scope and as names for a prompt.

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const maxNamedTargets = 200

func parseTargets(k *task, a *toolArgs) ([]target, error) {
	targetsOf, err := parseEntries(k, a.TargetPaths)
	return slices.Concat(targetsOf...), err
}

// parseEntries returns the targets of each entry, which has several if it has {a,b}.
func parseEntries(k *task, entries []string) ([][]target, error) {
	var targetsOf [][]target
	for _, entry := range entries {
		some, err := parseTarget(k.scope.root, k.cfg.policy.expandHome(entry))
		if err != nil {
			return nil, fail(codeBadPath, "Pass files, folders or globs in the workspace.",
				"The target %q cannot be used: %v.", clip(entry, 300), err)
		}
		targetsOf = append(targetsOf, some)
	}
	return targetsOf, nil
}

// parseTarget takes a name literally as far as it exists, and also a
// new name such as [id], since web frameworks call their routes that.
func parseTarget(root, entry string) ([]target, error) {
	if !exists(absolute(root, entry)) { // as typed or pasted, perhaps on Windows
		entry = strings.ReplaceAll(unquote(entry), `\`, "/")
	}
	if entry == "" {
		return nil, errors.New("it is empty")
	}
	variants := []string{entry}
	if strings.Contains(entry, ",") && !exists(absolute(root, entry)) {
		var err error
		variants, err = expandGlob(entry)
		if err != nil {
			return nil, err
		}
	}
	var targets []target
	for _, variant := range variants {
		base, glob := absolute(root, variant), []string(nil)
		for !exists(base) && base != filepath.Dir(base) {
			name := filepath.Base(base)
			if name[0] == '[' && !strings.ContainsAny(name, "*?") {
				name = strings.ReplaceAll(name, "[", `\[`)
			}
			base, glob = filepath.Dir(base), append([]string{name}, glob...)
		}
		pattern := strings.Join(glob, "/")
		if !strings.ContainsAny(pattern, "*?") && !matchesOnDisk(base, pattern) {
			base, glob = absolute(root, variant), nil
		} else if err := checkGlob(glob); err != nil {
			return nil, err
		}
		at, err := locate(root, base)
		if err != nil {
			return nil, err
		}
		targets = append(targets, target{at.real, glob, isFile(at.real) || namesFiles(glob)})
		if at.entry != at.real && isFile(at.real) {
			targets = append(targets, target{base: at.entry, file: true})
		}
	}
	return targets, nil
}

func matchesOnDisk(dir, pattern string) bool {
	matches, _ := fs.Glob(os.DirFS(dir), goGlob(pattern))
	return len(matches) > 0
}

// namesFiles reports whether a glob ends in a file's extension, as *.txt and *.*
// do, and *.Tests and v1.2 do not.
func namesFiles(glob []string) bool {
	if glob == nil {
		return false
	}
	last := glob[len(glob)-1]
	extension := path.Ext(last)
	return extension != last && len(extension) > 1 &&
		!unicode.IsUpper(rune(extension[1])) && !unicode.IsDigit(rune(extension[1]))
}

// targetSet finds the targets that cover a path without trying each of them.
type targetSet struct {
	list    []target
	byBase  map[string][]int // the keys are folded
	parents map[string]bool  // the bases, and the folders above them
}

func newTargetSet(targets []target) *targetSet {
	s := &targetSet{list: targets, byBase: map[string][]int{}, parents: map[string]bool{}}
	for i, t := range targets {
		base := fold(t.base)
		s.byBase[base] = append(s.byBase[base], i)
		for dir := range upwards(base) {
			s.parents[dir] = true
		}
	}
	return s
}

// covering returns the numbers of the targets that cover path.
func (s *targetSet) covering(path string) []int {
	return slices.DeleteFunc(s.above(path), func(i int) bool { return !s.list[i].covers(path) })
}

func (s *targetSet) above(path string) (numbers []int) {
	for dir := range upwards(fold(path)) {
		numbers = append(numbers, s.byBase[dir]...)
	}
	return numbers
}

// covers is true of every path if there are no targets.
func (s *targetSet) covers(path string) bool { return s.list == nil || len(s.covering(path)) > 0 }

// names reports whether a target is that very path.
func (s *targetSet) names(path string) bool { return len(s.byBase[fold(path)]) > 0 }

// reaches reports whether a target could cover something in dir.
func (s *targetSet) reaches(dir string) bool {
	return s.list == nil || s.parents[fold(dir)] || len(s.above(dir)) > 0
}

// filesOf returns the files that each target stands for now, with or without
// those of nested repositories. A plain name stands for itself, even if it is
// ignored or does not exist.
func filesOf(ctx context.Context, k *task, targets []target, nested bool) ([][]string, error) {
	files, folders := make([][]string, len(targets)), map[string]string{}
	// A repository is listed once, from the folder that holds all its targets.
	listing := make([]string, len(targets))
	for i, t := range targets {
		info, err := os.Lstat(t.base)
		switch {
		case t.glob == nil && (err != nil || !info.IsDir()):
			files[i] = []string{t.base}
		case k.cfg.policy.judgeRead(k.scope, k.scope.root, t.base).rule == "outside_workspace":
			// The call may not even list that folder.
		default:
			top := cmp.Or(repoTop(t.base), t.base)
			listing[i], folders[top] = top, commonFolder(cmp.Or(folders[top], t.base), t.base)
		}
	}
	set := newTargetSet(targets)
	for top, folder := range folders {
		paths, err := listFiles(ctx, k, folder)
		for n := 0; n < len(paths) && err == nil; n++ {
			path := paths[n]
			if nested && path != folder && set.reaches(path) && holdsRepository(path) && repoTop(top) != "" {
				var more []string
				more, err = listFiles(ctx, k, path)
				paths = append(paths, more...)
			}
			for _, i := range set.covering(path) {
				if listing[i] == top && isFile(path) {
					files[i] = append(files[i], path)
				}
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

func commonFolder(a, b string) string {
	for !within(a, b) {
		a = filepath.Dir(a)
	}
	return a
}

// holdsRepository follows no link.
func holdsRepository(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir() && exists(filepath.Join(path, ".git"))
}

// listFiles returns what git does not ignore below dir, sorted. Outside git it
// leaves out only dependencies.
func listFiles(ctx context.Context, k *task, dir string) ([]string, error) {
	var files []string
	if repoTop(dir) != "" {
		names, err := k.git().in(dir).files(ctx)
		for _, name := range names {
			files = append(files, filepath.Join(dir, name))
		}
		slices.Sort(files)
		return slices.Compact(files), err
	}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == ".git" || entry.Name() == "node_modules") && path != dir {
			return fs.SkipDir
		}
		files = append(files, path)
		return context.Cause(ctx)
	})
	return files, err
}

// targetNames lists the targets for a prompt, with their globs expanded.
func targetNames(ctx context.Context, k *task, targets []target) (string, error) {
	globs := slices.DeleteFunc(slices.Clone(targets), func(t target) bool { return t.glob == nil })
	files, err := filesOf(ctx, k, globs, false)
	if err != nil {
		return "", err
	}
	isSecret := func(path string) bool { return k.scope.secrets.match(path, true) != nil }
	var paths []string
	for _, t := range targets {
		paths = append(paths, t.String())
		if t.glob != nil {
			paths, files = append(paths, slices.DeleteFunc(files[0], isSecret)...), files[1:]
		}
	}
	return listPaths(k.scope.root, paths), nil
}

// quoteName quotes a name only if it could be taken for more than a name.
func quoteName(name string) string {
	if quoted := strconv.Quote(name); quoted[1:len(quoted)-1] != name {
		return quoted
	}
	return name
}

func listPaths(root string, paths []string) string {
	var lines []string
	for _, path := range paths[:min(len(paths), maxNamedTargets)] {
		lines = append(lines, "- "+quoteName(relative(root, path)))
	}
	if len(paths) > maxNamedTargets {
		lines = append(lines, fmt.Sprintf("and %d more", len(paths)-maxNamedTargets))
	}
	return strings.Join(lines, "\n")
}
