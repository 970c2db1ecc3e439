// Following Copilot's own writes. A file is saved before a tool may write it and
// read when that tool ends, so a change in between is known to be someone else's.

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
	"strings"
	"time"
)

// write is one tool's use of some files. The record's lock guards it.
type write struct {
	record *record
	git    gitRepo
	paths  []string
	// expect gives the content that the tool will leave, if that is known.
	expect   func(before []byte) (after []byte, known bool)
	isSecret func(path string) bool
	unseen   bool // it runs code that can change other files too
	started  bool // Copilot has asked for permission, which is the last step before it
}

// beginWrite claims and saves the paths of w.
func (r *record) beginWrite(ctx context.Context, w *write) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	w.record = r
	for i, path := range w.paths {
		w.paths[i] = r.spellingLocked(path)
	}
	w.paths = slices.Compact(slices.Sorted(slices.Values(w.paths)))
	err := r.store.claim(r, w.paths, func() error {
		var lines []journalLine
		for _, path := range w.paths {
			e, err := r.lookLocked(ctx, w, path, func(*write) bool { return true })
			if err != nil {
				return fmt.Errorf("%s: %w", filepath.Base(path), err)
			}
			lines = append(lines, journalLine{File: &e})
		}
		return r.logLocked(lines...)
	})
	if err == nil && w.unseen {
		err = r.beginCommandLocked(ctx, w.git, w.isSecret)
	}
	if err == nil {
		r.writes = append(r.writes, w)
	}
	return err
}

func (w *write) covers(path string) bool {
	_, found := slices.BinarySearch(w.paths, path)
	return found
}

// spellingLocked finds a saved path again where the file system ignores case.
func (r *record) spellingLocked(path string) string {
	if _, saved := r.files[path]; saved || !exists(strings.ToUpper(path)) {
		return path
	}
	for other := range r.files {
		if len(other) == len(path) && within(other, path) {
			return other
		}
	}
	return path
}

// start looks again, since Copilot runs the hooks of a whole batch of tools first.
func (w *write) start(ctx context.Context) error {
	r := w.record
	r.mu.Lock()
	defer r.mu.Unlock()
	if w.started {
		return nil
	}
	var lines []journalLine
	for _, path := range w.paths {
		e, err := r.lookLocked(ctx, w, path, func(other *write) bool { return other.started })
		if err != nil {
			return err
		}
		lines = append(lines, journalLine{File: &e})
	}
	w.started = true
	return r.logLocked(lines...)
}

// lookLocked returns path's entry as it is just before w writes. What has
// changed since the run last saw it is someone else's, unless a tool of the run
// for which busy holds may have done it.
func (r *record) lookLocked(ctx context.Context, w *write, path string, busy func(*write) bool) (fileEntry, error) {
	e, known := r.files[path]
	mayHaveWritten := func(other *write) bool { return other != w && other.covers(path) && busy(other) }
	if slices.ContainsFunc(r.writes, mayHaveWritten) {
		return e, nil
	}
	now, data, err := observe(path)
	if err == nil {
		err = r.keepLocked(now, data)
	}
	if err != nil {
		return e, err
	}
	if !known {
		e.Path, e.From = rawText(path), r.beforeCommandsLocked(ctx, w.git, path, now)
	} else if now != e.To {
		e.From, e.Shared = r.rebaseLocked(ctx, w.git, e.change, now), true
	}
	e.To, e.Opened, e.Expected = now, time.Now(), nil
	if after, known := w.expected(data); known && now.Kind != kindLink {
		e.Expected = new(fileOf(now.Mode, after))
	}
	// Break a hard link first: Copilot writes in place, which would reach the file's other names.
	if now.Kind == kindFile && !w.unseen && isHardLinked(path) {
		err = writeChange(change{e.Path, now, now}, data, r.tempName())
	}
	return e, err
}

func (w *write) expected(before []byte) ([]byte, bool) {
	if w.expect == nil {
		return nil, false
	}
	return w.expect(before)
}

// rebaseLocked returns what the file would be now without the run's change c.
// If the two changes cannot be told apart, the run's is stranded.
func (r *record) rebaseLocked(ctx context.Context, git gitRepo, c change, now fileState) fileState {
	if c.From == c.To {
		return now
	}
	if c.From.Kind == kindFile && c.To.Kind == kindFile && now.Kind == kindFile {
		if merged, ok := r.merge(ctx, git, c, now); ok {
			mode := now.Mode
			if mode == c.To.Mode {
				mode = c.From.Mode
			}
			if state := fileOf(mode, merged); r.keepLocked(state, merged) == nil {
				return state
			}
		}
	}
	r.logLocked(journalLine{Stranded: &c})
	return now
}

func (r *record) merge(ctx context.Context, git gitRepo, c change, now fileState) ([]byte, bool) {
	from, errFrom := r.content(c.From)
	to, errTo := r.content(c.To)
	current, errNow := r.content(now)
	if cmp.Or(errFrom, errTo, errNow) != nil {
		return nil, false
	}
	// Git takes lines that were added right beside a change for a conflict.
	if above, below, intact := bytes.Cut(current, to); intact && len(to) > 0 {
		return slices.Concat(above, from, below), true
	}
	var merged bytes.Buffer
	args := []string{"merge-file", "-p", r.contentPath(now), r.contentPath(c.To), r.contentPath(c.From)}
	err := git.in(r.dir).run(ctx, gitRun{args: args, stdout: &merged})
	return merged.Bytes(), err == nil
}

// makeFolders is for Copilot's create, which needs its folder and cannot make it.
func (r *record) makeFolders(path string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, dir := range missingFolders(path) {
		if os.Mkdir(dir, 0o777) != nil {
			return // the tool will say why
		}
		e := r.files[dir]
		e.Path = rawText(dir)
		e.To, _, _ = observe(dir)
		r.logLocked(journalLine{File: &e})
		r.madeDirs = append(r.madeDirs, dir)
	}
}

// missingFolders returns those above path that do not exist, from the top down.
func missingFolders(path string) []string {
	var missing []string
	for dir := filepath.Dir(path); !exists(dir) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		missing = append(missing, dir)
	}
	slices.Reverse(missing)
	return missing
}

// How a tool ended, as far as its files go.
type writeEnd int

const (
	writeDone    writeEnd = iota
	writeRefused          // it failed before it wrote, or between two files
	writeBroken           // the system failed it, perhaps in mid-file
)

// end reads the files as the tool has left them. A broken write is put back.
func (w *write) end(ctx context.Context, how writeEnd) error {
	r := w.record
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writes = slices.DeleteFunc(r.writes, func(other *write) bool { return other == w })
	var errs []error
	for _, path := range w.paths {
		e := r.files[path]
		e.Opened, e.Expected = time.Time{}, nil
		errs = append(errs, w.readAfter(&e, how), r.logLocked(journalLine{File: &e}))
	}
	if w.unseen {
		r.endCommandLocked(ctx, w.git)
	}
	return errors.Join(errs...)
}

func (w *write) readAfter(e *fileEntry, how writeEnd) error {
	r := w.record
	now, data, err := observe(e.path())
	if err != nil || now == e.To {
		return nil // if it is unreadable, the last look calls it someone else's
	}
	before, err := r.content(e.To)
	if err != nil {
		return err
	}
	expected, known := w.expected(before)
	switch {
	case how == writeBroken:
		return r.putBackLocked(change{e.Path, now, e.To}, before)
	case known && how == writeRefused:
		return nil
	case known && now.Kind == kindFile && !sameText(data, expected): // someone else wrote in the same instant
		now, data = fileOf(now.Mode, expected), expected
	}
	if err := r.keepLocked(now, data); err != nil { // what cannot be recorded must not stay
		return errors.Join(err, r.putBackLocked(change{e.Path, now, e.To}, before))
	}
	e.To = now
	return nil
}

// sameText ignores line ends, which Copilot's edit fits to the file's.
func sameText(a, b []byte) bool {
	plain := func(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\r"), nil) }
	return bytes.Equal(plain(a), plain(b))
}

func (r *record) putBackLocked(c change, data []byte) error {
	err := writeChange(c, data, r.tempName())
	if err != nil && c.To.Kind == kindFile {
		r.noticeLocked("%s could not be put back (%v). What it held is in %s.", c.path(), err, r.contentPath(c.To))
		r.logLocked(journalLine{Other: &otherEntry{change: c.reversed(), Saved: true, Changed: true}})
	}
	return err
}

func (r *record) tempName() string { return ".copilot-acp-" + r.head.ID }

// endOpenLocked decides, after a crash, whether the files that a tool was writing were
// changed by the run. Copilot dies with its bridge, so a later change is someone else's.
func (r *record) endOpenLocked() {
	const toolTime = 2 * time.Second
	for path, e := range r.files {
		if e.Opened.IsZero() {
			continue
		}
		now, err := r.captureLocked(path)
		ours := e.Expected != nil && now.Sum == e.Expected.Sum
		if e.Expected == nil {
			info, gone := os.Lstat(path)
			ours = gone != nil || changeTime(info).Sub(e.Opened) < toolTime
		}
		if err == nil && ours {
			e.To = now
		} else if err == nil && now != e.To { // perhaps a write cut short, so keep the old content
			r.logLocked(journalLine{Other: &otherEntry{change: change{e.Path, e.To, now}, Saved: true, Changed: true}})
		}
		e.Opened, e.Expected = time.Time{}, nil
		r.logLocked(journalLine{File: &e})
	}
}
