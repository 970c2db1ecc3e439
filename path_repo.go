// The git repository around a path, found without starting git.

package main

import (
	"cmp"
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
	for ; !isWorkTree(dir); dir = filepath.Dir(dir) {
		bare = has("HEAD") && (has("objects") || has("commondir"))
		if bare || dir == filepath.Dir(dir) {
			return "", bare
		}
	}
	return dir, false
}

// isWorkTree passes over an empty .git, as git does. Codex's sandbox makes such folders.
func isWorkTree(dir string) bool {
	entry := filepath.Join(dir, ".git")
	return exists(filepath.Join(entry, "HEAD")) || isFile(entry)
}

// gitFolders returns the git folder of a work tree, and the one that it shares
// with the repository's other work trees.
func gitFolders(top string) (own, common string) {
	entry := filepath.Join(top, ".git")
	own = cmp.Or(gitPointer(entry, "gitdir: "), entry)
	return own, cmp.Or(gitPointer(filepath.Join(own, "commondir"), ""), own)
}

// gitPointer returns the path that one of git's files names, or "". It keeps spaces,
// as git does: without them the name could be that of a decoy.
func gitPointer(file, prefix string) string {
	text, _, _ := strings.Cut(strings.TrimRight(smallFile(file), "\r\n"), "\x00")
	path, ok := strings.CutPrefix(text, prefix)
	if !ok || path == "" {
		return ""
	}
	return realPathFrom(filepath.Dir(file), path)
}

// mainWorkTree returns the work tree that top was added to, or "". The entry in
// that repository must point back, since any archive can hold a .git file.
func mainWorkTree(top string) string {
	own, common := gitFolders(top)
	back := gitPointer(filepath.Join(own, "gitdir"), "")
	if back != filepath.Join(top, ".git") || !within(filepath.Join(common, "worktrees"), own) {
		return ""
	}
	return strings.TrimSuffix(common, string(filepath.Separator)+".git")
}
