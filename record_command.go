// Following a command that runs as the user, and can change any file.
//
// Nothing tells its changes from those that someone else makes meanwhile. So only
// the files that the run writes anyway count as its own. The rest are reported,
// and the uncommitted work among them is saved first, to be restored on request.

package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
)

const (
	maxUncommittedFiles = 10_000
	maxUncommittedBytes = 256 << 20
)

// ownPaths returns the files that the run has claimed.
func (r *record) ownPaths() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return sortedKeys(r.files)
}

// beginCommandLocked saves the uncommitted work, less the files that skip names.
func (r *record) beginCommandLocked(ctx context.Context, git gitRepo, skip func(path string) bool) error {
	if slices.ContainsFunc(r.writes, func(w *write) bool { return w.unseen }) {
		return nil // what has changed since may be that command's
	}
	before := r.stamps
	r.stamps = dirtyStamps(ctx, git)
	if r.stamps == nil {
		r.noticeLocked(
			"A command or outside tool ran. Without git's view of the workspace, what it changed is not known.")
	}
	var lines []journalLine
	limit := r.bytes + maxUncommittedBytes
	for _, path := range sortedKeys(r.stamps) {
		_, own := r.files[path]
		o, known := r.others[path]
		if own || o.Changed || known && before[path] == r.stamps[path] {
			continue
		}
		o = otherEntry{change: change{Path: rawText(path), From: fileState{Kind: kindFile}}}
		if len(lines) >= maxUncommittedFiles || r.bytes > limit {
			r.noticeLocked("There is too much uncommitted work to save before a command, so not all of it was.")
		} else if !skip(path) {
			state, err := r.captureLocked(path)
			o.From, o.To, o.Saved = state, state, err == nil
		}
		lines = append(lines, journalLine{Other: &o})
	}
	return r.logLocked(lines...)
}

// dirtyStamps describes each file that git shows changed, well enough to notice
// a further change. It is nil where git cannot tell.
func dirtyStamps(ctx context.Context, git gitRepo) map[string]string {
	if repoTop(git.dir) == "" {
		return nil
	}
	codes, err := git.status(ctx)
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

// changedSince returns the files whose stamps differ, and whether each is new. If git
// has failed, now is nil, and nothing is known.
func changedSince(before, now map[string]string) map[string]bool {
	if now == nil {
		return nil
	}
	changed := map[string]bool{}
	for _, stamps := range []map[string]string{before, now} {
		for path := range stamps {
			if now[path] != before[path] {
				changed[path] = before[path] == "" && strings.ContainsAny(now[path][:1], "?A")
			}
		}
	}
	return changed
}

func (r *record) endCommandLocked(ctx context.Context, git gitRepo) {
	before := r.stamps
	if before == nil {
		return
	}
	now := dirtyStamps(ctx, git)
	if now == nil {
		r.noticeLocked("Git failed after a command, so what the command changed is not known.")
		return
	}
	for path, created := range changedSince(before, now) {
		if _, own := r.files[path]; !own {
			r.noteOtherLocked(path, created)
		}
	}
	r.stamps = now
}

func (r *record) noteOtherLocked(path string, created bool) {
	o, known := r.others[path]
	if !known {
		o.Path, o.Clean = rawText(path), true
		if !created {
			o.From.Kind = kindFile
		}
	}
	var err error
	if o.Saved {
		o.To, err = r.captureLocked(path)
	} else {
		o.To, _, err = observe(path)
	}
	if err != nil {
		o.To = fileState{Kind: kindFile}
	}
	o.Changed = !o.Saved || o.To != o.From
	r.logLocked(journalLine{Other: &o})
}

// beforeCommandsLocked returns the state to which undo restores a file that the run writes
// for the first time. That is now, unless one of the run's commands has changed it already.
func (r *record) beforeCommandsLocked(ctx context.Context, git gitRepo, path string, now fileState) fileState {
	o := r.others[path]
	if !o.Changed || o.To != now || !o.Saved && !o.Clean {
		return now
	}
	before := o.From
	if o.Clean && before.Kind != "" {
		top := repoTop(git.dir)
		text, err := git.in(top).output(ctx, "cat-file", "--filters", ":0:"+relative(top, path))
		before = fileOf(now.Mode, []byte(text))
		if err != nil || now.Kind != kindFile || r.keepLocked(before, []byte(text)) != nil {
			return now
		}
	}
	o.Changed = false
	r.logLocked(journalLine{Other: &o})
	return before
}

// overwritten returns the changes to uncommitted work that came while a command ran.
func (r *record) overwritten() []change {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.overwrittenLocked()
}

func (r *record) overwrittenLocked() []change {
	var changes []change
	for _, path := range sortedKeys(r.others) {
		if o := r.others[path]; o.Saved && o.Changed && o.From.isContent() {
			changes = append(changes, o.change)
		}
	}
	return changes
}

// otherChanges returns all that changed and is not, or not only, the run's.
func (r *record) otherChanges() []change {
	r.mu.Lock()
	defer r.mu.Unlock()
	found := map[string]change{}
	for path, o := range r.others {
		if o.Changed {
			found[path] = o.change
		}
	}
	for path, e := range r.files {
		if e.Shared {
			now := fileState{}
			if exists(path) {
				now.Kind = kindFile
			}
			found[path] = change{e.Path, e.To, now}
		}
	}
	var changes []change
	for _, path := range sortedKeys(found) {
		changes = append(changes, found[path])
	}
	return changes
}
