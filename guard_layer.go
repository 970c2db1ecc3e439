// What becomes of the changes that a command has left in the sandbox's layer.
// Those that the call may write land. Those that git ignores stay in the layer.
// The rest are dropped, and both the model and the caller are told.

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

// maxDroppedNamed bounds the names that one command adds to its output and to denials.
const maxDroppedNamed = 10

// settlement belongs to one command.
type settlement struct {
	rs   *runSandbox
	w    *watch
	tool string

	sources map[string]string // where the layer has each path's new content
	dropped []string          // as the model reads them
	more    int
}

// layerPath is all that the command did to one path.
type layerPath struct {
	change
	old     fs.FileInfo // what the layer was compared with
	refusal layerRefusal
}

func (l layerPath) isFolder() bool { return !l.From.isContent() && !l.To.isContent() }

func (s *settlement) settle(changes []layerChange) (keep func(path string) bool) {
	w := s.w
	for _, dir := range s.rs.box.discardWrites(w.scope.extraDirs) {
		s.dropped = append(s.dropped, fmt.Sprintf("all in %q (commands only read additional folders)", dir))
		w.notice("What a command wrote in the additional folder %q was dropped.", dir)
	}
	var names []string
	for _, c := range changes {
		names = append(names, c.path+folderMark(c.mode.IsDir()))
	}
	staying := s.rs.staying(names)
	moved := s.movedOutOfSight(changes, staying)
	keep = func(path string) bool { return staying(path) && !moved[path] }
	w.mu.Lock()
	defer w.mu.Unlock()
	w.catchUpLocked()
	if w.ended || w.ctx.Err() != nil { // half-written files are of no use
		return nil
	}
	holdsKept := map[string]bool{}
	changes = slices.DeleteFunc(slices.Clone(changes), func(c layerChange) bool {
		if keep(c.path) {
			markAbove(holdsKept, s.rs.inScope(c.path))
		}
		return keep(c.path)
	})
	landing := s.choose(s.read(changes), holdsKept)
	if err := w.record.land(s.landingOf(landing)); err != nil {
		for _, c := range landing {
			s.drop(c, deny("bad_path", "", "%s", asFailure(err).Message))
		}
	}
	return keep
}

// movedOutOfSight picks the files that would stay in the layer, and so end with
// the run, although they hold what is about to be deleted.
func (s *settlement) movedOutOfSight(changes []layerChange, staying func(string) bool) map[string]bool {
	moved, gone := map[string]bool{}, map[string]bool{}
	for _, c := range changes {
		if c.kind == layerDeleted && !staying(c.path) {
			state, _, _ := observe(s.rs.inScope(c.path))
			gone[identityOf(state)] = true
		}
	}
	delete(gone, "")
	for _, c := range changes {
		if len(gone) > 0 && c.source != "" && staying(c.path) {
			state, _, _ := observe(c.source)
			moved[c.path] = gone[identityOf(state)]
		}
	}
	return moved
}

// identityOf is what a move is known by. An empty file is like any other, and has none.
func identityOf(s fileState) string {
	if s.Sum == fileOf(0, nil).Sum {
		return ""
	}
	return s.Sum + string(s.Link)
}

func markAbove(marks map[string]bool, path string) {
	for dir := filepath.Dir(path); !marks[dir] && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		marks[dir] = true
	}
}

// read joins the changes by path. The old state has only its kind so far.
func (s *settlement) read(changes []layerChange) []layerPath {
	var paths []layerPath
	at := map[string]int{}
	s.sources = map[string]string{}
	for _, c := range changes {
		path := s.rs.inScope(c.path)
		if _, known := at[path]; !known {
			at[path], paths = len(paths), append(paths, layerPath{change: change{Path: rawText(path)}})
		}
		l := &paths[at[path]]
		l.refusal = cmp.Or(l.refusal, c.refusal)
		if c.before != nil {
			l.old, l.From.Kind = c.before, kindOf(c.before.Mode())
		}
		if c.kind == layerDeleted {
			continue
		}
		l.To = fileState{Kind: kindOf(c.mode), Mode: c.mode.Perm()}
		switch {
		case l.To.Kind == kindLink:
			l.To = fileState{Kind: kindLink, Link: rawText(c.link)}
		case l.To.Kind == kindFolder:
			l.To.Mode |= 0o700
		case c.source != "": // also of a refused one, which may be half of a move
			data, err := readLimited(c.source, maxSavedFile)
			l.To, s.sources[path] = fileOf(l.To.Mode|0o400, data), c.source // an undo has to read it
			if err != nil {
				l.refusal = layerTooLarge
			}
		}
	}
	return paths
}

func kindOf(mode fs.FileMode) string {
	switch mode.Type() {
	case fs.ModeDir:
		return kindFolder
	case fs.ModeSymlink:
		return kindLink
	}
	return kindFile
}

// choose returns the changes that land, and drops the rest.
func (s *settlement) choose(paths []layerPath, holdsKept map[string]bool) []change {
	var files, folders []change
	lost, holdsLanding, holdsDropped := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, l := range slices.Backward(paths) {
		if l.isFolder() {
			folders = append(folders, l.change)
		} else if v := s.judge(&l); v.allowed {
			files = append(files, l.change)
		} else {
			s.drop(l.change, v)
			lost[identityOf(l.To)] = identityOf(l.To) != ""
			markAbove(holdsDropped, l.path())
		}
	}
	files = slices.DeleteFunc(files, func(c change) bool {
		halfMoved := c.To.Kind == "" && lost[identityOf(c.From)]
		if halfMoved {
			s.drop(c,
				deny("outside_targets", "add its new place to targetPaths", "It was moved to where it cannot land."))
		} else {
			markAbove(holdsLanding, c.path())
		}
		return halfMoved
	})
	// A folder goes with what is in it, and only an empty one is judged by itself.
	for _, c := range folders {
		if !holdsLanding[c.path()] && (holdsKept[c.path()] || holdsDropped[c.path()]) {
			continue
		}
		v := s.w.guard.cfg.policy.judgeEntry(s.w.scope, c.path(), true)
		if v.allowed && !holdsLanding[c.path()] && !s.w.scope.targeted(c.path()) {
			v = deny("outside_targets", "add it to targetPaths", "It is not among this request's targets.")
		}
		if v.allowed {
			files = append(files, c)
			markAbove(holdsLanding, c.path())
		} else {
			s.drop(c, v)
			markAbove(holdsDropped, c.path())
		}
	}
	return files
}

// judge completes the old state of a change that may land.
func (s *settlement) judge(l *layerPath) verdict {
	w := s.w
	p := &w.guard.cfg.policy
	v := p.judgeEntry(w.scope, l.path(), false)
	switch {
	case !v.allowed:
		return v
	case l.refusal == layerConflict:
		return deny("file_busy", "", "It %s.", l.refusal)
	case l.refusal != "":
		return deny("bad_path", "", "It %s.", l.refusal)
	case l.To.Kind == kindLink && w.tally.pending(touchesFiles):
		return deny("bad_path", "", "A link cannot land while file tools are waiting. Make it in a call of its own.")
	case l.To.Kind == kindLink:
		// A private copy has neither git's settings nor the place where the link will end up.
		if v := p.judgeLink(cmp.Or(s.rs.origin, w.scope), s.rs.inView(l.path()), string(l.To.Link)); !v.allowed {
			return v
		}
	}
	if s.rs.origin != nil && l.From.isContent() && !exists(l.path()) {
		s.completeCopy(l)
	}
	now, _, err := observe(l.path())
	info, _ := os.Lstat(l.path())
	stale := now.Kind != l.From.Kind || now.isContent() && !changeTime(info).Equal(changeTime(l.old))
	if s.rs.origin != nil && now.Kind == "" && l.From.Kind == kindFolder { // the copy need not have it
		stale = false
	}
	if err != nil || stale {
		return deny("file_busy", "", "It %s, or is too large to be saved.", layerConflict)
	}
	l.From = now
	return v
}

// completeCopy fetches a file that a private copy lacks, as one in a submodule or
// one that git ignores. Without it, a change would read as a creation.
func (s *settlement) completeCopy(l *layerPath) {
	original := s.rs.inView(l.path())
	if behindLink(original) || behindLink(l.path()) {
		l.From = fileState{}
	} else if os.MkdirAll(filepath.Dir(l.path()), 0o777) == nil && copyFile(original, l.path(), l.old.Mode()) == nil {
		l.old = layerFileAt(l.path()).info
	}
}

func (s *settlement) landingOf(changes []change) landing {
	w := s.w
	return landing{ctx: w.ctx, git: w.git, changes: changes,
		content: func(c change) ([]byte, error) {
			if c.To.Kind != kindFile {
				return nil, nil
			}
			return readLimited(s.sources[c.path()], maxSavedFile)
		},
		judge: func(c change) error { // each has had its verdict
			return w.guard.audit(w.runID, "bridge", s.tool, action{actWrite, c.path()}, allow("write_in_scope"))
		}}
}

func (s *settlement) drop(c change, v verdict) {
	a := action{actWrite, c.path()}
	if len(s.dropped) >= maxDroppedNamed {
		s.w.guard.audit(s.w.runID, "bridge", s.tool, a, v)
		s.more++
		return
	}
	s.w.refuseLocked("bridge", s.tool, a, v)
	cause, _, _ := strings.Cut(v.reason, ". ")
	s.dropped = append(s.dropped, fmt.Sprintf("%q (%s: %s)", relative(s.w.scope.root, c.path()), v.rule,
		strings.TrimSuffix(cause, ".")))
}

// notes are for the end of the command's output.
func (s *settlement) notes() []string {
	if s.dropped == nil {
		return nil
	}
	note := "These changes were dropped, and later commands will not see them: " + strings.Join(s.dropped, ", ")
	if s.more > 0 {
		note += fmt.Sprintf(", and %d more", s.more)
		s.w.notice("A command changed %d more files than denials names, and those were dropped too.", s.more)
	}
	return []string{note + "."}
}
