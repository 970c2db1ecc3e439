// Landing: putting a set of changes into the workspace. It is judged, saved
// first, and all or nothing, also across a crash.

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// landing is a set of changes, and where their contents are.
type landing struct {
	ctx     context.Context
	git     gitRepo
	changes []change
	content func(change) ([]byte, error) // of the new state
	// judge returns the error that refuses the landing for one of its changes.
	judge        func(change) error
	conflictHint string
}

// land makes the changes the run's own.
func (r *record) land(l landing) error {
	if len(l.changes) == 0 {
		return nil
	}
	changes := inLandingOrder(withFolders(l.changes))
	var paths []string
	for _, c := range changes {
		if err := l.judge(c); err != nil {
			return err
		}
		paths = append(paths, c.path())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.store.claim(r, paths, func() (err error) {
		changes, err = r.saveLandingLocked(l, changes)
		if err == nil && changes != nil {
			err = r.logLocked(journalLine{Landing: changes})
		}
		return err
	})
	if busy, ok := errors.AsType[*fileBusy](err); ok {
		return fail(codeConflict, "Wait for that run, then call again.", "Nothing was written, because %w.", busy)
	}
	if err != nil || changes == nil {
		return err
	}
	for i, c := range changes {
		if err := r.putLocked(c); err != nil {
			return r.abortLandingLocked(l, changes[:i+1], err)
		}
	}
	return r.logLocked(journalLine{Landed: true})
}

// withFolders adds the folders that new files need.
func withFolders(changes []change) []change {
	all, listed := slices.Clone(changes), map[rawText]bool{}
	for _, c := range changes {
		listed[c.Path] = true
	}
	for _, c := range changes {
		if c.To.Kind == "" || listed[rawText(filepath.Dir(c.path()))] {
			continue
		}
		for _, dir := range missingFolders(c.path()) {
			if !listed[rawText(dir)] {
				listed[rawText(dir)] = true
				all = append(all, change{Path: rawText(dir), To: fileState{Kind: kindFolder, Mode: 0o755}})
			}
		}
	}
	return all
}

// inLandingOrder puts what goes first, from the leaves up, and then what comes,
// from the top down.
func inLandingOrder(changes []change) []change {
	goes := func(c change) bool { return c.To.Kind == "" }
	slices.SortFunc(changes, func(a, b change) int {
		switch {
		case goes(a) && goes(b):
			return cmp.Compare(b.Path, a.Path)
		case goes(a):
			return -1
		case goes(b):
			return 1
		}
		return cmp.Compare(a.Path, b.Path)
	})
	return changes
}

// saveLandingLocked saves both states of each change, and refuses unless each
// file is as its change expects. It leaves out the folders that need nothing.
func (r *record) saveLandingLocked(l landing, changes []change) ([]change, error) {
	var needed []change
	var moved []string
	for _, c := range changes {
		now, old, err := observe(c.path())
		if !c.From.isContent() && !c.To.isContent() && !now.isContent() {
			if now.Kind == c.To.Kind && now != c.From || now == c.To {
				continue
			}
			c.From = now
		}
		if err != nil || now != c.From {
			moved = append(moved, relative(r.root(), c.path()))
			continue
		}
		data, err := l.content(c)
		if err == nil {
			err = cmp.Or(r.keepLocked(now, old), r.keepLocked(c.To, data))
		}
		if err != nil {
			return nil, err
		}
		if e, known := r.files[c.path()]; known && e.To != now { // someone else has, since the run last wrote it
			e.From, e.To, e.Shared = r.rebaseLocked(l.ctx, l.git, e.change, now), now, true
			r.logLocked(journalLine{File: &e})
		}
		needed = append(needed, c)
	}
	if moved != nil {
		return nil, conflict(l, moved)
	}
	return needed, nil
}

func conflict(l landing, moved []string) error {
	return fail(codeConflict, l.conflictHint, "Nothing was written, because these files have changed since: %s.",
		jsonText(moved))
}

// putLocked makes one change, and records it as the run's. A folder that holds
// something else by now just stays.
func (r *record) putLocked(c change) error {
	data, err := r.content(c.To)
	if err == nil {
		err = writeChange(c, data, r.tempName())
	}
	if err != nil && c.From.Kind == kindFolder && c.To.Kind == "" {
		return nil
	}
	if err != nil {
		return err
	}
	r.noteLandedLocked(c)
	return nil
}

func (r *record) noteLandedLocked(c change) {
	e, known := r.files[c.path()]
	if !known {
		e.change = c
	}
	e.To = c.To
	r.logLocked(journalLine{File: &e})
}

// abortLandingLocked takes back the changes, of which the last has failed.
func (r *record) abortLandingLocked(l landing, changes []change, cause error) error {
	last := changes[len(changes)-1]
	if !errors.Is(cause, errMoved) {
		r.mendLocked(last)
	}
	left := r.takeBackLocked(changes)
	r.logLocked(journalLine{Landed: true})
	switch {
	case left != nil:
		return fail(codeWriteFailed, "The diff shows what is left, and copilot_undo takes it back.",
			"Writing failed (%w), and these files could not be put back: %s.", cause, jsonText(left))
	case errors.Is(cause, errMoved):
		return conflict(l, []string{relative(r.root(), last.path())})
	}
	return fail(codeWriteFailed, "Fix the cause, then call again.",
		"Writing failed, and what had been written was put back: %w.", cause)
}

func (r *record) isLandedLocked(c change) bool {
	e, known := r.files[c.path()]
	return known && e.To == c.To
}

// mendLocked brings the record and the disk together for the change that was
// being made: it is noted if it was made, and put back if it is torn.
func (r *record) mendLocked(c change) {
	os.Remove(filepath.Join(filepath.Dir(c.path()), r.tempName()))
	now, data, err := observe(c.path())
	if err != nil || now == c.From {
		return
	}
	old, _ := r.content(c.From)
	whole, _ := r.content(c.To)
	torn := now.Kind == kindFile && c.From.Kind == kindFile && c.To.Kind == kindFile && bytes.HasPrefix(whole, data)
	halfway := now.Kind == "" && c.From.Kind != c.To.Kind || now.Kind == kindFolder && c.To.Kind == kindFolder
	// If someone has changed it since, what they built on tells.
	builtOn := now.Kind == kindFile && bytes.Contains(data, whole) &&
		(len(whole) > len(old) || !bytes.Contains(data, old))
	switch {
	case now != c.To && (torn || halfway):
		r.putBackLocked(change{c.Path, now, c.From}, old)
	case now == c.To || builtOn:
		r.noteLandedLocked(c)
	}
}

// takeBackLocked returns the files that it could not take back.
func (r *record) takeBackLocked(changes []change) (left []string) {
	for _, c := range slices.Backward(changes) {
		if r.isLandedLocked(c) && r.putLocked(c.reversed()) != nil {
			left = append(left, relative(r.root(), c.path()))
		}
	}
	return left
}

// recoverLandingLocked ends a landing that a crash cut short. It is taken back,
// unless someone has since built on what had landed.
func (r *record) recoverLandingLocked() {
	changes := r.landing
	done := slices.IndexFunc(changes, func(c change) bool {
		stayed := c.From.Kind == kindFolder && c.To.Kind == "" && exists(c.path())
		return !r.isLandedLocked(c) && !stayed
	})
	if done < 0 {
		done = len(changes)
	} else {
		r.mendLocked(changes[done])
	}
	canGoBack, canGoOn := true, true
	for _, c := range changes {
		now, _, err := observe(c.path())
		if r.isLandedLocked(c) {
			canGoBack = canGoBack && err == nil && now == c.To
		} else {
			canGoOn = canGoOn && err == nil && now == c.From
		}
	}
	if !canGoBack && canGoOn {
		for _, c := range changes[done:] {
			canGoOn = canGoOn && (r.isLandedLocked(c) || r.putLocked(c) == nil)
		}
	}
	outcome := "finished, since its first files had been changed again"
	if canGoBack || !canGoOn {
		outcome = "taken back"
		if left := r.takeBackLocked(changes); left != nil {
			outcome = fmt.Sprintf("taken back, but for these files, which have been changed again: %s", jsonText(left))
		}
	}
	r.logLocked(journalLine{Landed: true})
	r.noticeLocked("It ended while it was writing %d files. That was %s.", len(changes), outcome)
}
