// From a layer to a list of changes, and back to what stays in it.
//
// The layer is the command's work, and so untrusted. It is read only when no
// process of the command is left, and a link in it is never followed.

package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

type layerChangeKind string

const (
	layerCreated  layerChangeKind = "created"
	layerModified layerChangeKind = "modified"
	layerDeleted  layerChangeKind = "deleted"
)

// layerRefusal says why a change must not land. It reads on from the path.
type layerRefusal string

const (
	layerConflict layerRefusal = "was changed by someone else while the command ran"
	layerHidden   layerRefusal = "is a secret or belongs to git"
	layerSpecial  layerRefusal = "is a pipe or a socket"
	layerTooLarge layerRefusal = "is too large"
	layerOccupied layerRefusal = "would replace a folder that has to stay"
)

// layerLookAhead is how many entries are read before asking which folders stay
// whole. So most commands ask once, and a huge folder is hardly entered.
const layerLookAhead = 2000

// layerChange is a change to one file, link or folder. A list of them can be
// applied in its order. Where a folder replaces a file or the reverse, the path
// is deleted and then created. A folder's mode alone is no change.
type layerChange struct {
	path    string // in the workspace
	kind    layerChangeKind
	mode    fs.FileMode // the type and the nine permission bits; if deleted, the old ones
	source  string      // where a file's new content can be read until settle returns
	link    string      // where a link leads, which may be anywhere
	before  fs.FileInfo // what it was compared with; nil if created
	refusal layerRefusal
}

// layer is the upper folder of the workspace's overlay. Its sandbox's turn guards it.
type layer struct {
	dir     string
	view    *sandboxView
	limits  *sandboxLimits
	deleted map[string]bool
	hidden  map[string]bool
	kept    map[string]keptEntry // all three by name, which is the path from top
}

// keptEntry is what an earlier command has left, with the stamps of that time.
type keptEntry struct {
	whole        bool
	upper, below int64
}

// layerFile is a place on disk. Its info is nil if nothing is there.
type layerFile struct {
	path string
	info fs.FileInfo
}

// layerEntry is a path that a command has touched.
type layerEntry struct {
	name         string
	upper, below layerFile // a whiteout counts as nothing
	parent       *layerEntry
	children     []*layerEntry
	replaced     bool // nothing below shows through it
	whole        bool // a folder that stays unread
	stays        bool
	refusal      layerRefusal
}

func newLayer(dir string, view *sandboxView, limits *sandboxLimits) *layer {
	return &layer{dir: dir, view: view, limits: limits, kept: map[string]keptEntry{}}
}

func (l *layer) name(path string) string { return strings.TrimPrefix(path, l.view.top+"/") }

func (l *layer) path(e *layerEntry) string { return filepath.Join(l.view.top, e.name) }

// below is what a command would see at name without the layer and the mask.
func (l *layer) below(name string) layerFile {
	if l.view.over != "" {
		over := layerFileAt(filepath.Join(l.view.over, name))
		if over.info != nil {
			return over
		}
	}
	if l.deleted[name] {
		return layerFile{}
	}
	return layerFileAt(filepath.Join(l.view.top, name))
}

func layerFileAt(path string) layerFile {
	info, _ := os.Lstat(path)
	return layerFile{path, info}
}

func (f layerFile) isDir() bool { return f.info != nil && f.info.IsDir() }

// unlock opens a folder that the command has closed. Its info keeps the old mode.
func (f layerFile) unlock() {
	if f.isDir() && f.info.Mode()&0o700 != 0o700 {
		os.Chmod(f.path, f.info.Mode().Perm()|0o700)
	}
}

// stamp differs after any change to a file. All folders have the same.
func (f layerFile) stamp() int64 {
	switch {
	case f.info == nil || f.info.Mode()&fs.ModeCharDevice != 0:
		return 0
	case f.info.IsDir():
		return 1
	}
	return changeTime(f.info).UnixNano()
}

// prepare readies the layer for a command. What was kept must not cover what has since changed below it.
func (l *layer) prepare(hidden hiddenPaths) (err error) {
	l.hidden, l.deleted = map[string]bool{}, map[string]bool{}
	for _, path := range l.view.deleted {
		l.deleted[l.name(path)] = true
	}
	for _, path := range slices.Concat(hidden.masked, hidden.git) {
		l.hidden[l.name(path)] = true
	}
	for name, kept := range l.kept {
		below := l.below(name)
		merges := below.isDir() && kept.below == 0 && kept.upper == below.stamp()
		if below.stamp() != kept.below && !merges {
			err = cmp.Or(err, removeTree(filepath.Join(l.dir, name)))
			delete(l.kept, name)
		}
	}
	return err
}

// writtenSince tells whether the running command has written a file. It only
// looks at names and times, so the command cannot lead it astray.
func (l *layer) writtenSince(started time.Time) (written bool) {
	filepath.WalkDir(l.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() && l.kept[strings.TrimPrefix(path, l.dir+"/")].whole {
			return fs.SkipDir
		}
		info, err := entry.Info()
		written = err == nil && !info.IsDir() && changeTime(info).After(started)
		if written {
			return fs.SkipAll
		}
		return nil
	})
	return written
}

func (l *layer) empty() {
	removeTree(l.dir)
	clear(l.kept)
}

// settle reports what the command that began at started has changed, and leaves only what is kept.
func (l *layer) settle(started time.Time, settle settleFunc) error {
	root := &layerEntry{upper: layerFileAt(l.dir), below: l.below("")}
	root.upper.unlock()
	reader := &layerReader{layer: l, started: started}
	err := reader.survey(root)
	if err != nil {
		return fmt.Errorf("%w: %w", errSandboxLimit, err)
	}
	for _, e := range root.children {
		reader.report(e)
	}
	if reader.bytes > l.limits.bytes {
		return fmt.Errorf("%w: its files have more than %d MiB", errSandboxLimit, l.limits.bytes>>20)
	}
	l.mark(root, settle(reader.changes))
	clear(l.kept)
	err = l.tidy(root)
	if err != nil {
		return fmt.Errorf("tidying the sandbox's layer, which was emptied instead: %w", err)
	}
	return nil
}

// layerReader reads the layer once, after one command.
type layerReader struct {
	*layer
	started time.Time
	bytes   int64
	changes []layerChange
}

// survey builds the tree of entries, level by level.
func (r *layerReader) survey(root *layerEntry) error {
	folders := []*layerEntry{root}
	asked, unasked, total := 1, 0, 0
	for i := 0; i < len(folders); i++ {
		e := folders[i]
		if e.inWhole() {
			continue
		}
		names, err := r.namesIn(e)
		if err != nil {
			return err
		}
		unasked += len(names)
		if i >= asked && unasked > layerLookAhead {
			r.ask(folders[asked:])
			asked, unasked = len(folders), 0
		}
		if e.inWhole() {
			continue
		}
		total += len(names)
		if total > r.limits.entries {
			return fmt.Errorf("it touched more than %d files that git does not ignore", r.limits.entries)
		}
		for _, name := range names {
			child, err := r.addChild(e, name)
			if err != nil {
				return err
			}
			if child.upper.isDir() || child.below.isDir() {
				folders = append(folders, child)
			}
		}
	}
	r.ask(folders[asked:])
	return nil
}

func (e *layerEntry) inWhole() bool { return e != nil && (e.whole || e.parent.inWhole()) }

// canBeWhole is false where a file is involved, whose change has to be reported.
func (e *layerEntry) canBeWhole() bool {
	return (e.upper.info == nil || e.upper.isDir()) && (e.below.info == nil || e.below.isDir())
}

// namesIn lists what the layer has in a folder, and what the folder has lost by being replaced.
func (r *layerReader) namesIn(e *layerEntry) ([]string, error) {
	var dirs []string
	if e.upper.isDir() {
		dirs = append(dirs, e.upper.path)
	}
	if e.replaced && e.below.isDir() {
		dirs = append(dirs, e.below.path, filepath.Join(r.view.top, e.name))
	}
	names := map[string]bool{}
	for _, dir := range slices.Compact(dirs) {
		if !layerFileAt(dir).isDir() {
			continue
		}
		f, err := os.Open(dir)
		if err != nil {
			return nil, err
		}
		found, err := f.Readdirnames(r.limits.entries + 1)
		f.Close()
		if err != nil && err != io.EOF {
			return nil, err
		}
		for _, name := range found {
			names[name] = true
		}
	}
	return slices.Sorted(maps.Keys(names)), nil
}

func (r *layerReader) addChild(parent *layerEntry, name string) (*layerEntry, error) {
	e := &layerEntry{name: filepath.Join(parent.name, name), parent: parent, refusal: parent.refusal}
	e.upper.path = filepath.Join(r.dir, e.name)
	if parent.upper.isDir() {
		info, err := os.Lstat(e.upper.path)
		if err != nil && !os.IsNotExist(err) {
			return nil, fmt.Errorf("%q cannot be read, or its path is too long", clip(e.name, 100))
		}
		if err == nil && info.Mode()&fs.ModeCharDevice == 0 {
			e.upper.info = info
		}
	}
	e.upper.unlock()
	// A hidden file is not even compared, which would confirm a guess at its content.
	if r.hidden[e.name] || name == ".git" && parent.below.isDir() && r.below(e.name).info != nil {
		e.refusal = layerHidden
	} else if parent.below.isDir() {
		e.below = r.below(e.name)
	}
	e.replaced = parent.replaced || !e.upper.isDir() || isOpaque(e.upper.path)
	e.whole = r.kept[e.name].whole && e.canBeWhole()
	switch {
	case e.refusal != "":
	case e.below.info != nil && !e.below.isDir() && changeTime(e.below.info).After(r.started):
		e.refusal = layerConflict
	case isSpecial(e.upper.info) || isSpecial(e.below.info):
		e.refusal = layerSpecial
	}
	parent.children = append(parent.children, e)
	return e, nil
}

func isSpecial(info fs.FileInfo) bool {
	return info != nil && info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0
}

// ask lets the caller pick the folders that stay whole.
func (r *layerReader) ask(folders []*layerEntry) {
	var open []*layerEntry
	var asked []layerChange
	for _, e := range folders {
		if e.canBeWhole() && !e.inWhole() {
			open = append(open, e)
			asked = append(asked, layerChange{path: r.path(e), mode: fs.ModeDir, source: e.upper.path})
		}
	}
	if len(open) == 0 || r.view.ignored == nil {
		return
	}
	keep := r.view.ignored(asked)
	for _, e := range open {
		e.whole = keep != nil && keep(r.path(e))
	}
}

// report lists the changes at and below e. It returns whether all that was there can go.
func (r *layerReader) report(e *layerEntry) (removable bool) {
	if e.whole {
		return e.below.info == nil
	}
	kept, wasKept := r.kept[e.name]
	untouched := wasKept && kept.upper == e.upper.stamp()
	start := len(r.changes)
	if e.upper.isDir() && !e.below.isDir() && e.refusal != layerHidden {
		r.add(e, layerDeleted)
		r.add(e, layerCreated)
	}
	own := len(r.changes)
	removable = true
	for _, child := range e.children {
		removable = r.report(child) && removable
	}
	switch {
	case untouched && len(r.changes) == own:
		r.changes = r.changes[:start]
		e.stays = !e.upper.isDir() || len(e.children) == 0
		return false
	case e.upper.isDir():
	case e.below.isDir() && !removable:
		e.refusal = layerOccupied
		r.add(e, layerCreated)
	case e.below.isDir() || e.below.info == nil || e.upper.info == nil:
		r.add(e, layerDeleted)
		r.add(e, layerCreated)
	default:
		r.add(e, layerModified)
	}
	return e.refusal == ""
}

// add lists a change, unless there is nothing to delete, to create or to modify.
func (r *layerReader) add(e *layerEntry, kind layerChangeKind) {
	c := layerChange{path: r.path(e), kind: kind, refusal: e.refusal}
	subject := e.upper.info
	if kind == layerDeleted {
		subject = e.below.info
	}
	if subject == nil {
		return
	}
	if kind != layerCreated {
		c.before = e.below.info
	}
	c.mode = subject.Mode() & (fs.ModeType | fs.ModePerm)
	switch {
	case kind == layerDeleted:
	case c.mode.Type() == fs.ModeSymlink:
		c.link, _ = os.Readlink(e.upper.path)
	case c.mode.IsRegular() && subject.Size() > r.limits.fileBytes:
		c.refusal = cmp.Or(c.refusal, layerTooLarge)
	case c.mode.IsRegular():
		c.source = e.upper.path
		r.bytes += subject.Size()
		if c.mode&0o400 == 0 {
			os.Chmod(c.source, c.mode|0o400)
		}
	}
	// A mere open for writing copies a file up.
	if kind != layerModified || r.bytes > r.limits.bytes || !c.equals(e.below) {
		r.changes = append(r.changes, c)
	}
}

func (c layerChange) equals(old layerFile) bool {
	if old.info.Mode()&(fs.ModeType|fs.ModePerm) != c.mode {
		return false
	}
	if c.source == "" {
		link, err := os.Readlink(old.path)
		return err == nil && link == c.link
	}
	info, err := os.Lstat(c.source)
	if err != nil || info.Size() != old.info.Size() {
		return false
	}
	was, errWas := os.ReadFile(old.path)
	now, errNow := os.ReadFile(c.source)
	return errWas == nil && errNow == nil && bytes.Equal(was, now)
}

// mark decides what stays. A folder does if anything in it does.
func (l *layer) mark(e *layerEntry, keep func(path string) bool) {
	isFolder := e.upper.isDir() || e.upper.info == nil && e.below.isDir()
	switch {
	case e.whole:
		e.stays = true
		return
	case e.upper.info == nil && e.below.info == nil, !isFolder && e.below.isDir():
		e.stays = false
		return
	case e.upper.info == nil && isFolder:
		// A whiteout for a folder would also cover what others put there later.
	case isFolder && e.below.isDir():
	default:
		e.stays = e.stays || keep != nil && keep(l.path(e))
	}
	for _, child := range e.children {
		l.mark(child, keep)
		e.stays = e.stays || child.stays
	}
}

// tidy takes out of a folder what does not stay. An opaque folder would go on
// covering what has landed, so it gives way to single whiteouts.
func (l *layer) tidy(folder *layerEntry) (err error) {
	for _, e := range folder.children {
		path := e.upper.path
		switch {
		case !e.stays:
			err = removeTree(path)
		case e.upper.info == nil && (e.whole || !e.below.isDir()):
			err = cmp.Or(removeTree(path), makeWhiteout(path))
		case e.upper.info == nil:
			err = cmp.Or(removeTree(path), makeFolder(path, e.below.info.Mode()), l.tidy(e))
		case e.whole:
			err = setOpaque(path, e.replaced && e.below.isDir())
		case e.upper.isDir():
			err = cmp.Or(setOpaque(path, false), l.tidy(e))
		}
		if err != nil {
			return err
		}
		if e.stays {
			l.kept[e.name] = keptEntry{e.whole, layerFileAt(path).stamp(), l.below(e.name).stamp()}
		}
	}
	return nil
}
