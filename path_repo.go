// The git repository around a path, found without starting git.

package main

import (
	"path/filepath"
	"strings"
)

// repoTop returns the top of the git work tree around dir, or "". A bare
// repository on the way counts as none: Copilot can write one, with any
// configuration, and git before 2.38 would adopt it.
func repoTop(dir string) string {
	top, _ := findRepo(dir)
	return top
}

func findRepo(dir string) (top string, bare bool) {
	has := func(name string) bool { return exists(filepath.Join(dir, name)) }
	for ; !has(".git"); dir = filepath.Dir(dir) {
		bare = has("HEAD") && (has("objects") || has("commondir"))
		if bare || dir == filepath.Dir(dir) {
			return "", bare
		}
	}
	return dir, false
}

// gitFolders returns the git folder of a work tree, and the one that it shares
// with the repository's other work trees.
func gitFolders(top string) (own, common string) {
	pointer := func(file, prefix, fallback string) string {
		data, err := readLimited(file, maxPathLength)
		if err != nil {
			return fallback
		}
		path := strings.TrimSpace(strings.TrimPrefix(string(data), prefix))
		if !filepath.IsAbs(path) {
			path = filepath.Dir(file) + string(filepath.Separator) + path
		}
		real, _ := resolve(path)
		return real
	}
	own = filepath.Join(top, ".git")
	own = pointer(own, "gitdir:", own)
	return own, pointer(filepath.Join(own, "commondir"), "", own)
}

// mainWorkTree returns the work tree that top was added to, or "". The entry in
// that repository must point back, since any archive can hold a .git file.
func mainWorkTree(top string) string {
	own, common := gitFolders(top)
	data, _ := readLimited(filepath.Join(own, "gitdir"), maxPathLength)
	back, err := locate(own, strings.TrimSpace(string(data)))
	if err != nil || back.real != filepath.Join(top, ".git") || !within(filepath.Join(common, "worktrees"), own) {
		return ""
	}
	return strings.TrimSuffix(common, string(filepath.Separator)+".git")
}
