// The store of records, which all of a user's bridges share.
//
// A run in progress has its folder in active/, and holds a lock on its journal.
// So whoever can take that lock has found a run whose bridge died, and the
// journals in active/ say which files are being written.

package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	shelfActive    = "active"
	shelfChanged   = "changed"
	shelfUnchanged = "unchanged"

	statusInterrupted = "interrupted"

	keptTime  = 14 * 24 * time.Hour
	keptBytes = 1 << 30
	blockSize = 4096
)

type store struct {
	dir string

	mu      sync.Mutex // taken before the lock file; it guards claims and written
	claims  map[string]claims
	written int64 // since the last sweep
}

// claims are the files of another run, as its journal had them at some size.
type claims struct {
	size  int64
	paths map[string]bool
}

// newRunID returns an id that sorts by time, so that a list need open only the newest.
func newRunID(now time.Time) string {
	return fmt.Sprintf("run-%09s%s", strconv.FormatInt(now.UnixMilli(), 36), strings.ToLower(rand.Text()[:5]))
}

// runTime reports false for what is no run's id.
func runTime(id string) (time.Time, bool) {
	rest, ok := strings.CutPrefix(id, "run-")
	if !ok || len(rest) != 14 || strings.Trim(rest, "0123456789abcdefghijklmnopqrstuvwxyz") != "" {
		return time.Time{}, false
	}
	millis, _ := strconv.ParseInt(rest[:9], 36, 64)
	return time.UnixMilli(millis), true
}

// ids returns the runs on a shelf, oldest first.
func (s *store) ids(shelf string) []string {
	if s.dir == "" {
		return nil
	}
	folder, err := os.Open(filepath.Join(s.dir, shelf))
	if err != nil {
		return nil
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(0)
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool {
		_, ok := runTime(name)
		return !ok
	})
}

// locked runs f while no other bridge begins, claims or recovers.
func (s *store) locked(f func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	file, err := os.OpenFile(filepath.Join(s.dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer closeLocked(file)
	if err := lockFile(file, true); err != nil {
		return err
	}
	return f()
}

// begin gives a new record its folder in the store.
func (s *store) begin(r *record, head runHead) error {
	if s.dir == "" {
		return errors.New("there is no home folder")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.store, r.dir = s, filepath.Join(s.dir, shelfActive, head.ID)
	if err := os.MkdirAll(filepath.Dir(r.dir), 0o700); err != nil {
		return err
	}
	head.Version = recordVersion
	return s.locked(func() (err error) {
		if err := os.Mkdir(r.dir, 0o700); err != nil {
			return err
		}
		r.journal, err = os.OpenFile(filepath.Join(r.dir, journalName), os.O_RDWR|os.O_CREATE, 0o600)
		if err == nil {
			err = cmp.Or(lockFile(r.journal, false), r.logLocked(journalLine{Run: &head}))
		}
		if err != nil {
			r.discard()
		}
		return err
	})
}

// discard removes a record that is no longer needed.
func (r *record) discard() {
	closeLocked(r.journal)
	os.RemoveAll(r.dir)
}

// retire moves a record that has ended to its shelf, which frees its files.
func (s *store) retire(r *record, changed bool) error {
	shelf := filepath.Join(s.dir, shelfUnchanged)
	if changed {
		shelf = filepath.Join(s.dir, shelfChanged)
	}
	closeLocked(r.journal) // Windows moves no folder with an open file
	os.Mkdir(shelf, 0o700)
	from := r.dir
	r.dir = filepath.Join(shelf, r.head.ID)
	if err := os.Rename(from, r.dir); err != nil && !exists(r.dir) { // unless another bridge was faster
		return err
	}
	return nil
}

type fileBusy struct{ path, run string }

func (b *fileBusy) Error() string { return fmt.Sprintf("run %s is changing %s", b.run, b.path) }

// claim runs log, which must put the paths into r's journal, unless another run
// in progress has one of them.
func (s *store) claim(r *record, paths []string, log func() error) error {
	return s.locked(func() error {
		known := s.claims
		s.claims = map[string]claims{}
		for _, id := range s.recoverLocked(r.head.ID) {
			s.claims[id] = s.readClaims(id, known[id])
			for _, path := range paths {
				if s.claims[id].paths[path] {
					return &fileBusy{path, id}
				}
			}
		}
		return log()
	})
}

func (s *store) readClaims(id string, known claims) claims {
	dir := filepath.Join(s.dir, shelfActive, id)
	if info, err := os.Stat(filepath.Join(dir, journalName)); err == nil && info.Size() == known.size {
		return known
	}
	r, err := readRecord(s, dir)
	if err != nil {
		return claims{}
	}
	found := claims{r.size, map[string]bool{}}
	changes := r.landing
	for _, e := range r.files {
		changes = append(changes, e.change)
	}
	for _, c := range changes {
		found.paths[c.path()] = c.From.Kind != kindFolder && c.To.Kind != kindFolder
	}
	return found
}

// recover ends the runs whose bridges have died.
func (s *store) recover() {
	if s.ids(shelfActive) != nil {
		s.locked(func() error {
			s.recoverLocked("")
			return nil
		})
	}
}

// recoverLocked also returns the runs that are still in progress.
func (s *store) recoverLocked(except string) (living []string) {
	for _, id := range s.ids(shelfActive) {
		if id == except {
			continue
		}
		dir := filepath.Join(s.dir, shelfActive, id)
		journal, err := os.OpenFile(filepath.Join(dir, journalName), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			continue
		}
		if lockFile(journal, false) != nil {
			journal.Close()
			living = append(living, id)
			continue
		}
		s.recoverRun(dir, journal)
	}
	return living
}

func (s *store) recoverRun(dir string, journal *os.File) {
	r, err := readRecord(s, dir)
	if errors.Is(err, errOtherFormat) {
		closeLocked(journal)
		return
	}
	if err != nil { // what it saved may still be of use to a person
		r = newRecord()
		r.dir, r.head.ID, r.journal = dir, filepath.Base(dir), journal
		s.retire(r, true)
		return
	}
	r.journal = journal
	if r.head.Status != "" { // it died between its last line and its move
		s.retire(r, len(r.files)+len(r.proposed)+len(r.others) > 0)
		return
	}
	journal.Truncate(r.size)
	os.Remove(filepath.Join(dir, resultName))
	if r.landing != nil {
		r.recoverLandingLocked()
	}
	r.endOpenLocked()
	for path, o := range r.others {
		if _, own := r.files[path]; o.Saved && !o.Changed && !own {
			r.noteOtherLocked(path, false)
		}
	}
	r.settle()
	r.close(statusInterrupted, nil)
}

var errNoRecord = errors.New("no such record")

// load returns errNoRecord for an unknown run. One without a status is still
// in progress, in some bridge.
func (s *store) load(id string) (*record, error) {
	if _, ok := runTime(id); !ok || s.dir == "" {
		return nil, errNoRecord
	}
	s.recover()
	return s.read(id)
}

func (s *store) read(id string) (*record, error) {
	for _, shelf := range []string{shelfActive, shelfChanged, shelfUnchanged} { // the way that a run moves
		dir := filepath.Join(s.dir, shelf, id)
		r, err := readRecord(s, dir)
		if err == nil && shelf == shelfActive {
			r.head.Status = ""
		} else if err == nil {
			r.head.Status = cmp.Or(r.head.Status, statusInterrupted)
		}
		if err == nil {
			return r, nil
		}
		if exists(dir) {
			return nil, damagedRecord(id, err)
		}
	}
	return nil, errNoRecord
}

// head reads only the end of an ended run's journal, which may be long.
func (s *store) head(shelf, id string) (runHead, bool) {
	if file, err := os.Open(filepath.Join(s.dir, shelf, id, journalName)); err == nil {
		defer file.Close()
		end, _ := file.Seek(0, io.SeekEnd)
		tail := make([]byte, min(end, 2*blockSize))
		file.ReadAt(tail, end-int64(len(tail)))
		tail = bytes.TrimSpace(tail)
		var line journalLine
		json.Unmarshal(tail[bytes.LastIndexByte(tail, '\n')+1:], &line)
		if line.Run != nil && line.Run.Status != "" {
			return *line.Run, true
		}
	}
	r, err := s.read(id)
	if err != nil {
		return runHead{}, false
	}
	return r.head, true
}

// list returns the runs in progress, the newest that have ended, and how many
// more there are. Those that changed files are not crowded out by the rest.
func (s *store) list(newest int) (heads []runHead, more int) {
	s.recover()
	for _, shelf := range []string{shelfActive, shelfChanged, shelfUnchanged} {
		ids := s.ids(shelf)
		if shelf != shelfActive && len(ids) > newest {
			ids, more = ids[len(ids)-newest:], more+len(ids)-newest
		}
		for _, id := range ids {
			if head, ok := s.head(shelf, id); ok {
				heads = append(heads, head)
			}
		}
	}
	return heads, more
}

// sweepIfDue keeps the store within its limits, once an hour and after much has
// been written. ended is the run that has just been added.
func (s *store) sweepIfDue(ended runHead) {
	const interval, bulk = time.Hour, keptBytes / 32
	mark := filepath.Join(s.dir, "swept")
	info, err := os.Stat(mark)
	s.mu.Lock()
	s.written += ended.Bytes
	due := err != nil || time.Since(info.ModTime()) > interval || s.written > bulk
	if due {
		s.written = 0
	}
	s.mu.Unlock()
	if due && os.WriteFile(mark, []byte("\n"), 0o600) == nil {
		s.sweep(time.Now().Add(-keptTime), keptBytes, ended.ID)
	}
}

// sweep removes the runs from before oldest, and what is beyond room: first
// those that changed nothing, and of each kind the oldest.
func (s *store) sweep(oldest time.Time, room int64, spared string) {
	for _, shelf := range []string{shelfChanged, shelfUnchanged} {
		for _, id := range slices.Backward(s.ids(shelf)) {
			started, _ := runTime(id)
			head, _ := s.head(shelf, id)
			if id == spared || started.After(oldest) && head.Bytes <= room {
				room -= head.Bytes
				continue
			}
			if started.After(oldest) {
				room = 0
			}
			os.RemoveAll(filepath.Join(s.dir, shelf, id))
		}
	}
}
