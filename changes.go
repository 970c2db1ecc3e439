// What a run changed. A file is saved just before the first write to it is
// allowed, so the diff and the undo are exact in a dirty tree and outside git,
// and cost nothing for the files that are left alone.

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const maxSavedFile = 64 << 20

// fileState is a file, a link (whose data is its target), or neither.
type fileState struct {
	exists bool
	mode   fs.FileMode
	data   []byte
}

func (s fileState) equal(other fileState) bool {
	return s.exists == other.exists && s.mode == other.mode && bytes.Equal(s.data, other.data)
}

func readState(path string) (fileState, error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fileState{}, nil
	case err != nil:
		return fileState{}, err
	case info.Mode()&fs.ModeSymlink != 0:
		to, err := os.Readlink(path)
		return fileState{true, fs.ModeSymlink, []byte(to)}, err
	}
	data, err := readLimited(path, maxSavedFile)
	return fileState{true, info.Mode(), data}, err
}

// replaceFile gives path the state in one step, so a full disk loses nothing.
func replaceFile(path string, s fileState) error {
	if !s.exists {
		return os.Remove(path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	temp, err := os.CreateTemp(filepath.Dir(path), ".copilot-acp-")
	if err != nil {
		return err
	}
	if s.mode&fs.ModeSymlink != 0 {
		err = cmp.Or(temp.Close(), os.Remove(temp.Name()), os.Symlink(string(s.data), temp.Name()))
	} else {
		_, err = temp.Write(s.data)
		err = cmp.Or(err, temp.Chmod(s.mode), temp.Close())
	}
	if err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		os.Remove(temp.Name())
	}
	return err
}

// edit is one file's change.
type edit struct {
	path          string
	before, after fileState
}

func reversed(edits []edit) (back []edit) {
	for _, e := range edits {
		back = append(back, edit{e.path, e.after, e.before})
	}
	return back
}

type changedFile struct {
	Path   string `json:"path"`
	Change string `json:"change"`
}

func describeChange(root, path string, existed, exists bool) changedFile {
	switch {
	case !exists:
		return changedFile{relative(root, path), "deleted"}
	case !existed:
		return changedFile{relative(root, path), "created"}
	}
	return changedFile{relative(root, path), "modified"}
}

// fileClaims keeps two runs from writing one file at once.
type fileClaims struct {
	mu     sync.Mutex
	owners map[string]*changeSet
}

type fileBusy struct{ path, run string }

func (b *fileBusy) Error() string { return fmt.Sprintf("run %s is changing %s", b.run, b.path) }

func (f *fileClaims) claim(path string, set *changeSet) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if owner := f.owners[path]; owner != nil && owner != set {
		return &fileBusy{path, owner.run}
	}
	if f.owners == nil {
		f.owners = map[string]*changeSet{}
	}
	f.owners[path] = set
	return nil
}

func (f *fileClaims) release(set *changeSet) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.owners, func(_ string, owner *changeSet) bool { return owner == set })
}

// changeSet follows one run's changes in one folder.
type changeSet struct {
	run    string
	git    gitRepo
	claims *fileClaims

	mu      sync.Mutex
	before  map[string]fileState
	spelt   map[string]string // the saved paths, by their lower case
	newDirs map[string]bool   // folders that a write may have made
	unseen  bool              // something ran that can change files unnamed
	dirty   map[string]string // git's view before it did; nil if git cannot tell
}

func newChangeSet(run string, git gitRepo, claims *fileClaims) *changeSet {
	return &changeSet{run: run, git: git, claims: claims, before: map[string]fileState{}, spelt: map[string]string{}, newDirs: map[string]bool{}}
}

// save claims path for this run and keeps its state, once.
func (c *changeSet) save(path string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	lower := strings.ToLower(path)
	if _, saved := c.before[path]; saved || within(c.spelt[lower], path) { // or the same file in another case
		return nil
	}
	if err := c.claims.claim(path, c); err != nil {
		return err
	}
	state, err := readState(path)
	if err != nil {
		return err
	}
	for dir := filepath.Dir(path); !exists(dir) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if c.before[dir].exists {
			return errors.New("a file that became a folder could not be restored; that takes a second call")
		}
		c.newDirs[dir] = true
	}
	c.before[path], c.spelt[lower] = state, path
	if info, err := os.Lstat(path); err == nil && hardLinked(info) {
		return replaceFile(path, state) // Copilot writes in place, which would reach its other names
	}
	return nil
}

// expectOthers notes what git shows now, before something runs that can change
// files without naming them.
func (c *changeSet) expectOthers(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.unseen {
		c.unseen, c.dirty = true, c.stamps(ctx)
	}
}

// stamps describes each file that git shows changed, well enough to notice a
// further change. It is nil where git cannot tell.
func (c *changeSet) stamps(ctx context.Context) map[string]string {
	if repoTop(c.git.dir) == "" {
		return nil
	}
	codes, err := c.git.status(ctx)
	if err != nil {
		return nil
	}
	for path, code := range codes {
		if info, err := os.Lstat(path); err == nil {
			codes[path] = fmt.Sprint(code, " ", info.Size(), info.Mode(), info.ModTime().UnixNano())
		}
	}
	return codes
}

// edits compares the saved files with the disk. unread are those that can no
// longer be read as files.
func (c *changeSet) edits() (edits []edit, unread []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, path := range sortedKeys(c.before) {
		// Below a folder that became a link, the file could be anything.
		folder, _ := resolve(filepath.Dir(path))
		after, err := readState(path)
		if err != nil || folder != filepath.Dir(path) {
			unread = append(unread, path)
		} else if !after.equal(c.before[path]) {
			edits = append(edits, edit{path, c.before[path], after})
		}
	}
	return edits, unread
}

// others returns the files that changed without having been saved, if that is known.
func (c *changeSet) others(ctx context.Context) (files []changedFile, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dirty == nil {
		return nil, !c.unseen
	}
	now := c.stamps(ctx)
	if now == nil {
		return nil, false
	}
	for path := range c.dirty {
		if _, shown := now[path]; !shown {
			now[path] = ""
		}
	}
	for _, path := range sortedKeys(now) {
		if _, saved := c.before[path]; !saved && now[path] != c.dirty[path] {
			created := c.dirty[path] == "" && strings.ContainsAny(now[path][:1], "?A")
			files = append(files, describeChange(c.git.dir, path, !created, exists(path)))
		}
	}
	return files, true
}

// apply makes all the edits or none. It refuses if a file is not as an edit
// expects, so it never overwrites other work.
func (c *changeSet) apply(edits []edit, conflictHint string) error {
	var moved []string
	for _, e := range edits {
		folder, _ := resolve(filepath.Dir(e.path))
		err := c.save(e.path)
		if busy, ok := errors.AsType[*fileBusy](err); ok {
			return fail(codeConflict, "Wait for that run, then call again.", "Nothing was written, because %v.", busy)
		}
		if err != nil || folder != filepath.Dir(e.path) || !c.before[e.path].equal(e.before) {
			moved = append(moved, relative(c.git.dir, e.path))
		}
	}
	if moved != nil {
		return fail(codeConflict, conflictHint, "Nothing was written, because these files have changed since: %s.", jsonText(moved))
	}
	for i, e := range edits {
		if err := replaceFile(e.path, e.after); err != nil {
			for _, done := range edits[:i] {
				err = errors.Join(err, replaceFile(done.path, done.before))
			}
			return fail(codeSystemError, "Fix the cause, then call again.", "Writing failed, and what had been written was put back: %v.", err)
		}
	}
	return nil
}

func removeEmptyDirs(dirs map[string]bool) {
	for _, dir := range slices.Backward(sortedKeys(dirs)) {
		if info, err := os.Lstat(dir); err == nil && info.IsDir() {
			os.Remove(dir)
		}
	}
}
