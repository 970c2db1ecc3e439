// What a command does not see of the folders that are shown: secret files and
// git's objects. Each gets a whiteout in a mask, a layer that lies above the folder.

package main

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// gitShown is what build scripts read of a git folder. The rest is hidden,
// since contents also lie in modules, lfs, rr-cache, rebase-apply and more.
var gitShown = []string{"HEAD", "refs", "packed-refs", "commondir"}

// hiddenPaths is what a command does not see, by absolute path.
type hiddenPaths struct {
	masked []string
	git    []string // git folders, of which a little is shown
}

// findHidden also returns the work trees whose git objects it hides.
func (s *sandbox) findHidden(folders []shownFolder) (hidden hiddenPaths, repos []string, err error) {
	var found []string
	for _, folder := range folders {
		hidden.masked = append(hidden.masked, folder.closedEntries()...)
		if folder.searched {
			paths, err := s.view.secrets(folder.path)
			if err != nil {
				return hidden, nil, err
			}
			if slices.Contains(paths, folder.path) {
				paths = entriesExcept(folder.path, nil)
			}
			found = append(found, paths...)
		}
	}
	if s.view.over != "" {
		paths, err := s.view.secrets(s.view.over)
		if err != nil {
			return hidden, nil, err
		}
		for _, path := range paths {
			found = append(found, filepath.Join(s.view.top, strings.TrimPrefix(path, s.view.over)))
		}
	}
	for _, path := range found {
		if filepath.Base(path) == ".git" {
			repos = append(repos, filepath.Dir(path))
			hidden.addRepository(filepath.Dir(path))
		} else {
			hidden.masked = append(hidden.masked, path)
		}
	}
	return hidden, repos, nil
}

// addRepository follows a work tree's .git to every place that holds its objects.
func (h *hiddenPaths) addRepository(top string) {
	own, common := gitFolders(top)
	for _, dir := range []string{realPath(common), realPath(own)} {
		if !exists(filepath.Join(dir, "HEAD")) || slices.Contains(h.git, dir) {
			continue
		}
		h.git = append(h.git, dir)
		h.masked = append(h.masked, entriesExcept(dir, gitShown)...)
		stores := []string{realPath(filepath.Join(dir, "objects"))}
		for i := 0; i < len(stores) && i < 100; i++ { // alternates can form a loop
			for line := range strings.Lines(smallFile(filepath.Join(stores[i], "info", "alternates"))) {
				if path := strings.TrimRight(line, "\r\n"); path != "" {
					stores = append(stores, realPathFrom(stores[i], path))
				}
			}
		}
		h.masked = append(h.masked, stores...)
	}
}

func entriesExcept(dir string, names []string) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !slices.Contains(names, entry.Name()) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// writeMask makes a whiteout for each of the sorted paths that is not behind another.
func writeMask(mask string, m sandboxMount, paths []string) error {
	err := cmp.Or(removeTree(mask), os.MkdirAll(mask, 0o700))
	for _, path := range paths {
		_, listed := slices.BinarySearch(paths, otherCase(path))
		if !listed && sameEntry(path, otherCase(path)) {
			return fmt.Errorf("%q lies on a file system that ignores letter case, where it cannot be hidden", path)
		}
		err = cmp.Or(err, addWhiteout(mask, m.Lower, pathNames(path[len(m.At):])))
	}
	return err
}

func addWhiteout(mask string, lower, names []string) error {
	for i := 1; i < len(names); i++ {
		parent := filepath.Join(names[:i]...)
		info, err := os.Lstat(filepath.Join(mask, parent))
		mode := permissionsOf(lower, parent)
		if !mode.IsDir() || err == nil && !info.IsDir() {
			return nil
		}
		if err != nil {
			err = makeFolder(filepath.Join(mask, parent), mode)
		}
		if err != nil {
			return err
		}
	}
	return makeWhiteout(filepath.Join(mask, filepath.Join(names...)))
}

// permissionsOf is the mode of name in the first of the layers that has it.
func permissionsOf(layers []string, name string) fs.FileMode {
	for _, dir := range layers {
		info, err := os.Lstat(filepath.Join(dir, name))
		if err == nil {
			return info.Mode() | 0o700
		}
	}
	return 0o700
}

// makeFolder is not subject to the umask. A folder in a higher layer lends its mode to those below.
func makeFolder(path string, mode fs.FileMode) error {
	return cmp.Or(os.Mkdir(path, 0o700), os.Chmod(path, mode.Perm()|0o700))
}

func otherCase(path string) string {
	dir, name := filepath.Split(path)
	if name == strings.ToUpper(name) {
		return dir + strings.ToLower(name)
	}
	return dir + strings.ToUpper(name)
}

func sameEntry(a, b string) bool {
	infoA, errA := os.Lstat(a)
	infoB, errB := os.Lstat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
