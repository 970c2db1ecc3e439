// targetPaths: files, folders and globs, as a scope and as names for a prompt.

package main

import (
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
	var targets []target
	for _, entry := range a.TargetPaths {
		some, err := parseTarget(k.scope.root, k.cfg.policy.expandHome(entry))
		if err != nil {
			return nil, fail(codeBadPath, "Pass files, folders or globs in the workspace.", "The target %q cannot be used: %v.", clip(entry, 300), err)
		}
		targets = append(targets, some...)
	}
	return targets, nil
}

// parseTarget takes a name literally as far as it exists, and also a
// new name such as [id], since web frameworks call their routes that.
func parseTarget(root, entry string) ([]target, error) {
	absolute := func(path string) string {
		if filepath.IsAbs(path) {
			return filepath.Clean(path)
		}
		return filepath.Join(root, path)
	}
	if !exists(absolute(entry)) { // as typed or pasted, perhaps on Windows
		entry = strings.ReplaceAll(unquote(entry), `\`, "/")
	}
	if entry == "" {
		return nil, errors.New("it is empty")
	}
	variants := []string{entry}
	if strings.Contains(entry, ",") && !exists(absolute(entry)) {
		var err error
		if variants, err = expandGlob(entry); err != nil {
			return nil, err
		}
	}
	var targets []target
	for _, variant := range variants {
		base, glob := absolute(variant), []string(nil)
		for !exists(base) && base != filepath.Dir(base) {
			name := filepath.Base(base)
			if name[0] == '[' && !strings.ContainsAny(name, "*?") {
				name = strings.ReplaceAll(name, "[", `\[`)
			}
			base, glob = filepath.Dir(base), append([]string{name}, glob...)
		}
		pattern := strings.Join(glob, "/")
		if matches, _ := fs.Glob(os.DirFS(base), goGlob(pattern)); !strings.ContainsAny(pattern, "*?") && len(matches) == 0 {
			base, glob = absolute(variant), nil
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

// namesFiles reports whether a glob ends in a file's extension, as *.txt and *.*
// do, and *.Tests and v1.2 do not.
func namesFiles(glob []string) bool {
	if glob == nil {
		return false
	}
	last := glob[len(glob)-1]
	extension := path.Ext(last)
	return extension != last && len(extension) > 1 && !unicode.IsUpper(rune(extension[1])) && !unicode.IsDigit(rune(extension[1]))
}

// filesOf returns the files that a target stands for now. A plain name stands
// for itself, even if it is ignored or does not exist.
func filesOf(ctx context.Context, k *task, t target) ([]string, error) {
	if info, err := os.Lstat(t.base); t.glob == nil && (err != nil || !info.IsDir()) {
		return []string{t.base}, nil
	}
	if k.cfg.policy.judgeRead(k.scope, k.scope.root, t.base).rule == "outside_workspace" {
		return nil, nil // not even its names are this call's to know
	}
	files, err := listFiles(ctx, k, t.base)
	return slices.DeleteFunc(files, func(path string) bool { return !t.covers(path) || !isFile(path) }), err
}

// listFiles returns what git does not ignore below dir, sorted. Outside git it
// leaves out only dependencies.
func listFiles(ctx context.Context, k *task, dir string) ([]string, error) {
	var files []string
	if repoTop(dir) != "" {
		names, err := k.git().in(dir).files(ctx, ".")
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
	var paths []string
	for _, t := range targets {
		paths = append(paths, t.String())
		if t.glob == nil {
			continue
		}
		files, err := filesOf(ctx, k, t)
		if err != nil {
			return "", err
		}
		paths = append(paths, slices.DeleteFunc(files, func(path string) bool { return k.scope.secrets.match(path, true) != nil })...)
	}
	return listPaths(k.scope.root, paths), nil
}

// listPaths quotes a name only if it could be taken for more than a name.
func listPaths(root string, paths []string) string {
	var lines []string
	for _, path := range paths[:min(len(paths), maxNamedTargets)] {
		name := relative(root, path)
		if quoted := strconv.Quote(name); quoted[1:len(quoted)-1] != name {
			name = quoted
		}
		lines = append(lines, "- "+name)
	}
	if len(paths) > maxNamedTargets {
		lines = append(lines, fmt.Sprintf("and %d more", len(paths)-maxNamedTargets))
	}
	return strings.Join(lines, "\n")
}
