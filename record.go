// A run's record: each file's before and after, on disk. Diff, undo, apply and
// recovery all come from it. docs/runs.md describes the format.
//
// Every fact is a line appended to the journal, and what is in memory is those
// lines replayed. So a record that a crash left behind reads like a live one.

package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

const (
	recordVersion = 1
	journalName   = "journal.jsonl"
	resultName    = "result.json"
)

// runHead is what a list of runs shows.
type runHead struct {
	Version   int       `json:"version"`
	ID        string    `json:"id"`
	Tool      string    `json:"tool"`
	Request   string    `json:"request,omitempty"` // its first words, to know it by
	Started   time.Time `json:"started"`
	Root      rawText   `json:"root,omitempty"`
	SessionID string    `json:"sessionId,omitempty"`
	Status    string    `json:"status,omitempty"` // once it has ended
	Bytes     int64     `json:"bytes,omitempty"`  // what it takes on disk, by then
}

// fileEntry is a file that the run may write. Its change is the run's own.
type fileEntry struct {
	change
	// Opened is set while a tool may be writing it, and Expected if we know what.
	Opened   time.Time  `json:"opened,omitzero"`
	Expected *fileState `json:"expected,omitempty"`
	Shared   bool       `json:"shared,omitempty"` // someone else has changed it too
}

// otherEntry is a file that is not the run's: uncommitted work that was saved
// before a command, or a file that changed while one ran.
type otherEntry struct {
	change
	Saved   bool `json:"saved,omitempty"` // else From has only its kind
	Clean   bool `json:"clean,omitempty"` // git's index has what it was, or it is new
	Changed bool `json:"changed,omitempty"`
}

// journalLine has one of its fields set. A later line about a path replaces an earlier.
type journalLine struct {
	Run   *runHead    `json:"run,omitempty"`
	File  *fileEntry  `json:"file,omitempty"`
	Other *otherEntry `json:"other,omitempty"`
	// Stranded is a change of the run's that someone else's has built on.
	Stranded *change `json:"stranded,omitempty"`
	// Proposed is a change that was made in a private copy.
	Proposed *change `json:"proposed,omitempty"`
	// Landing is what is about to be written, until Landed.
	Landing []change `json:"landing,omitempty"`
	Landed  bool     `json:"landed,omitempty"`
	Notice  string   `json:"notice,omitempty"`
}

// record belongs to its run until it is closed, and is then only read.
type record struct {
	store *store
	dir   string

	mu       sync.Mutex // guards all below, and is held while files are read and written
	journal  *os.File   // locked while the run lives; nil in a record that is only read
	size     int64      // of the journal
	bytes    int64      // of the saved contents
	head     runHead
	files    map[string]fileEntry
	others   map[string]otherEntry
	stranded []change
	proposed map[string]change
	landing  []change
	notices  []string

	writes   []*write          // of the tools that have not ended
	madeDirs []string          // for a tool that needs its file's folder
	stamps   map[string]string // git's view when a command last began or ended
}

func newRecord() *record {
	return &record{files: map[string]fileEntry{}, others: map[string]otherEntry{}, proposed: map[string]change{}}
}

// readRecord ignores a last line that was cut short.
func readRecord(s *store, dir string) (*record, error) {
	data, err := os.ReadFile(filepath.Join(dir, journalName))
	if err != nil {
		return nil, err
	}
	r := newRecord()
	r.store, r.dir = s, dir
	data = data[:bytes.LastIndexByte(data, '\n')+1]
	r.size = int64(len(data))
	for text := range bytes.Lines(data) {
		var line journalLine
		if err := json.Unmarshal(text, &line); err != nil {
			return nil, fmt.Errorf("its journal is damaged: %w", err)
		}
		r.replay(line)
		if r.head.Version != recordVersion {
			return nil, fmt.Errorf("%w: it has version %d", errOtherFormat, r.head.Version)
		}
	}
	if r.head.ID != filepath.Base(dir) {
		return nil, errors.New("its journal is empty, or another run's")
	}
	return r, nil
}

var errOtherFormat = errors.New("this bridge does not know its format")

func (r *record) replay(line journalLine) {
	switch {
	case line.Run != nil:
		r.head = *line.Run
	case line.File != nil:
		r.files[line.File.path()] = *line.File
	case line.Other != nil:
		r.others[line.Other.path()] = *line.Other
	case line.Stranded != nil:
		r.stranded = append(r.stranded, *line.Stranded)
	case line.Proposed != nil:
		r.proposed[line.Proposed.path()] = *line.Proposed
	case line.Notice != "":
		r.notices = append(r.notices, line.Notice)
	default:
		r.landing = line.Landing
	}
}

// logLocked keeps the lines in memory even if the disk does not take them, so
// that the result is right. Whoever is about to write must heed its error.
func (r *record) logLocked(lines ...journalLine) error {
	var text []byte
	for _, line := range lines {
		r.replay(line)
		text = append(text, jsonLine(line)...)
	}
	if _, err := r.journal.WriteAt(text, r.size); err != nil {
		r.journal.Truncate(r.size)
		return fmt.Errorf("the run's record cannot be written: %w", err)
	}
	r.size += int64(len(text))
	return nil
}

func (r *record) noticeLocked(format string, args ...any) {
	if notice := clip(fmt.Sprintf(format, args...), 1000); !slices.Contains(r.notices, notice) {
		r.logLocked(journalLine{Notice: notice})
	}
}

// describe changes what a list of runs shows.
func (r *record) describe(root, sessionID string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	head := r.head
	head.Root, head.SessionID = cmp.Or(rawText(root), head.Root), cmp.Or(sessionID, head.SessionID)
	if head != r.head {
		r.logLocked(journalLine{Run: &head})
	}
}

func (r *record) root() string { return string(r.head.Root) }

func (r *record) contentPath(s fileState) string {
	return filepath.Join(r.dir, "content", filepath.Base(s.Sum))
}

// content returns a saved file's bytes, and nothing for any other state.
func (r *record) content(s fileState) ([]byte, error) {
	if s.Kind != kindFile {
		return nil, nil
	}
	data, err := os.ReadFile(r.contentPath(s))
	if err == nil && fileOf(s.Mode, data) != s {
		err = errors.New("a saved file has been altered")
	}
	if err != nil {
		return nil, damagedRecord(filepath.Base(r.dir), err)
	}
	return data, nil
}

func damagedRecord(id string, cause error) error {
	return fail(codeDamagedRun, "Other runs are not affected. Take its changes back by hand, or with git.",
		"The record of run %s cannot be read: %w.", id, cause)
}

func (r *record) keepLocked(s fileState, data []byte) error {
	path := r.contentPath(s)
	if info, err := os.Lstat(path); s.Kind != kindFile || err == nil && info.Size() == int64(len(data)) {
		return nil
	}
	if r.bytes == 0 {
		os.Mkdir(filepath.Dir(path), 0o700)
	}
	r.bytes += int64(len(data)) + blockSize
	if err := os.WriteFile(path, data, 0o600); err != nil {
		os.Remove(path)
		return fmt.Errorf("its content cannot be saved: %w", err)
	}
	return nil
}

// captureLocked observes path, and saves what it finds.
func (r *record) captureLocked(path string) (fileState, error) {
	s, data, err := observe(path)
	if err != nil {
		return s, err
	}
	return s, r.keepLocked(s, data)
}

// changes returns what the run itself has changed, by path.
func (r *record) changes() []change {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.changesLocked()
}

func (r *record) changesLocked() []change {
	var changes []change
	for _, path := range sortedKeys(r.files) {
		if e := r.files[path]; e.From != e.To {
			changes = append(changes, e.change)
		}
	}
	return changes
}

func (r *record) hasChanged(path string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.files[path].From != r.files[path].To
}

// proposal returns what was changed in a private copy, as changes of the workspace.
func (r *record) proposal() []change {
	r.mu.Lock()
	defer r.mu.Unlock()
	var changes []change
	for _, path := range sortedKeys(r.proposed) {
		if c := r.proposed[path]; c.From != c.To {
			changes = append(changes, c)
		}
	}
	return changes
}

// propose adds changes whose contents are in the record from.
func (r *record) propose(from *record, changes []change) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var lines []journalLine
	for _, c := range changes {
		for _, s := range []fileState{c.From, c.To} {
			data, err := from.content(s)
			if err == nil {
				err = r.keepLocked(s, data)
			}
			if err != nil {
				return err
			}
		}
		lines = append(lines, journalLine{Proposed: &c})
	}
	return r.logLocked(lines...)
}

// settle is the last look at the disk, when no tool is running any more.
func (r *record) settle() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, dir := range slices.Backward(r.madeDirs) {
		if e := r.files[dir]; isFolder(dir) == nil && os.Remove(dir) == nil {
			e.To = fileState{}
			r.logLocked(journalLine{File: &e})
		}
	}
	r.madeDirs = nil
	for path, e := range r.files {
		now, _, err := observe(path)
		if !e.Shared && (err != nil || now != e.To) && (now.isContent() || e.To.isContent()) {
			e.Shared = true
			r.logLocked(journalLine{File: &e})
		}
	}
}

// close ends the run. result is nil if there is none, as after a crash.
func (r *record) close(status string, result []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dropUnneededLocked()
	var err error
	if result != nil {
		err = os.WriteFile(filepath.Join(r.dir, resultName), result, 0o600)
	}
	head := r.head
	head.Status, head.Bytes = status, r.bytes+r.size+int64(len(result))+3*blockSize
	if err == nil {
		err = r.logLocked(journalLine{Run: &head})
	} else {
		os.Remove(filepath.Join(r.dir, resultName))
	}
	changed := r.changesLocked() != nil || len(r.stranded)+len(r.proposed) > 0 || r.overwrittenLocked() != nil
	return cmp.Or(err, r.store.retire(r, changed))
}

// dropUnneededLocked removes the contents that no change needs, above all the
// uncommitted work that no command touched.
func (r *record) dropUnneededLocked() {
	entries, _ := os.ReadDir(filepath.Join(r.dir, "content"))
	needed := map[string]bool{}
	for _, c := range slices.Concat(r.changesLocked(), r.stranded, r.overwrittenLocked()) {
		needed[c.From.Sum], needed[c.To.Sum] = true, true
	}
	for _, c := range r.proposed {
		needed[c.From.Sum], needed[c.To.Sum] = true, true
	}
	r.bytes = 0
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && needed[entry.Name()] {
			r.bytes += info.Size() + blockSize
		} else {
			os.Remove(filepath.Join(r.dir, "content", entry.Name()))
		}
	}
}
