// Records, landings and the store, without Copilot.

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// testFile is a state with its content.
type testFile struct {
	fileState
	data []byte
}

func randomFile(random *rand.Rand, like []byte) testFile {
	lines := []string{
		"a\n", "b\n", "c\r\n", "\n", "é\n", "--- a/x\n", "\\ No newline\n", "@@ -1 +1 @@\n", " trailing \n",
		"diff --git b/x b/x\n",
	}
	var data []byte
	switch random.IntN(10) {
	case 0:
		return testFile{}
	case 1: // empty
	case 2:
		for range random.IntN(300) {
			data = append(data, byte(random.IntN(256)))
		}
	case 3:
		return testFile{fileState: fileState{Kind: kindLink, Link: "nowhere"}}
	case 4:
		data = []byte("caf\xe9 in Latin-1\n")
	default:
		for line := range strings.Lines(string(like) + strings.Repeat("a\n", random.IntN(30))) {
			if random.IntN(4) == 0 {
				data = append(data, lines[random.IntN(len(lines))]...)
			}
			if random.IntN(8) > 0 {
				data = append(data, line...)
			}
		}
		data = data[:max(0, len(data)-random.IntN(2))]
	}
	return testFile{fileOf([]fs.FileMode{0o644, 0o644, 0o755}[random.IntN(3)], data), data}
}

func (w *world) put(name string, f testFile) {
	os.Remove(w.path(name))
	if f.Kind != "" {
		check(w.t,
			errors.Join(os.MkdirAll(filepath.Dir(w.path(name)), 0o755), makeFile(w.path(name), f.fileState, f.data)))
	}
}

func (w *world) store() *store { return &store{dir: w.env["HOME"] + "/.local/state/" + programName} }

func (w *world) record() *record {
	r := newRecord()
	check(w.t, w.store().begin(r, runHead{ID: newRunID(time.Now()), Root: rawText(w.ws), Started: time.Now()}))
	return r
}

func (w *world) gitRepo() gitRepo { return newGit(must(loadConfig(w.environ())), w.ws) }

// edit has a tool of r's run do something to the named files.
func (w *world) edit(r *record, do func(), names ...string) {
	tool := &write{git: w.gitRepo()}
	for _, name := range names {
		tool.paths = append(tool.paths, w.path(name))
	}
	check(w.t, r.beginWrite(w.t.Context(), tool))
	for _, path := range tool.paths {
		r.makeFolders(path)
	}
	do()
	check(w.t, tool.end(w.t.Context(), writeDone))
}

// undo takes back r's changes with a run of its own.
func (w *world) undo(r *record) error {
	undoing, changes := w.record(), r.changes()
	defer undoing.close(statusCompleted, nil)
	for i, c := range changes {
		changes[i] = c.reversed()
	}
	return undoing.land(landing{changes: changes, judge: func(change) error { return nil },
		content: func(c change) ([]byte, error) { return r.content(c.To) }})
}

func TestDiffAppliesAndUndoRestores(t *testing.T) {
	t.Parallel()
	names := []string{
		"a.txt", "with space.txt", "é/ü.txt", "-dash", `quo"te`, "tab\there", "new\nline", "deep/er/file", "caf\xe9",
		"a b/c d",
	}
	w := newWorld(t)
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		w.ws = fmt.Sprint(w.dir, "/", seed)
		w.write("keep", "untouched")
		for _, name := range names {
			w.put(name, randomFile(random, nil))
		}
		before, r := tree(w.ws), w.record()
		for range 8 {
			from, to := names[random.IntN(len(names))], names[random.IntN(len(names))]
			w.edit(r, func() {
				state, data, _ := observe(w.path(from))
				if random.IntN(5) == 0 {
					w.put(from, testFile{})
					w.put(to, testFile{state, data}) // a move
				} else {
					w.put(from, randomFile(random, data))
				}
			}, from, to)
		}
		r.settle()
		check(t, r.close(statusCompleted, nil))
		files := func() map[string]string { // git makes and removes folders as it likes
			all := tree(w.ws)
			maps.DeleteFunc(all, func(_, content string) bool { return content[0] == 'd' })
			return all
		}
		after, stored := files(), must(w.store().load(r.head.ID))
		check(t, w.undo(stored))
		same(t, tree(w.ws), before)
		var diff string
		check(t, json.Unmarshal(jsonLine(must(stored.diff(t.Context(), w.gitRepo(), stored.changes()))), &diff))
		if diff != "" {
			w.gitApply(diff)
		}
		same(t, files(), after)
		if t.Failed() {
			t.Fatalf("seed %d", seed)
		}
	}
}

// Neither the user's settings nor a changed .gitattributes alter a diff.
func TestDiffIsPlain(t *testing.T) {
	w := newWorld(t).write("a.txt", "one\r\n",
		"../home/.gitconfig", "[diff]\ncontext = 0\nnoprefix = true\n[core]\nautocrlf = true\n")
	r := w.record()
	w.edit(r, func() { w.write("a.txt", "two\r\n", ".gitattributes", "* text -diff\n", "../beside.txt", "x\n") },
		"a.txt", ".gitattributes", "../beside.txt")
	wantText(t, must(r.diff(t.Context(), w.gitRepo(), r.changes())), "-one\r\n+two\r\n", "+* text -diff",
		"diff --git a/.gitattributes b/.gitattributes", "+++ b/../beside.txt")
}

func TestLandingIsAllOrNothing(t *testing.T) {
	w := newWorld(t).write("a", "1", "folder/b", "1", "../elsewhere/b", "1")
	one, two := fileOf(0o644, []byte("1")), fileOf(0o644, []byte("2"))
	land := func(changes ...change) errorCode {
		r := w.record()
		defer r.close(statusFailed, nil)
		return asFailure(r.land(landing{changes: changes, judge: func(change) error { return nil },
			content: func(change) ([]byte, error) { return []byte("2"), nil }})).Code
	}
	at := func(name string) rawText { return rawText(w.path(name)) }

	// The last write fails, because an earlier one has put a file where its folder goes.
	before := tree(w.ws)
	same(t, land(change{at("a"), one, two}, change{at("new/c"), fileState{}, two}, change{at("x"), fileState{}, two},
		change{at("x/y"), fileState{}, two}), codeWriteFailed)
	same(t, tree(w.ws), before)

	check(t, os.RemoveAll(w.path("folder")))
	w.write("folder", "-> ../elsewhere")
	same(t, land(change{at("folder/b"), one, two}), codeConflict)
	same(t, land(change{at("folder/c"), fileState{}, two}), codeConflict)
	same(t, len(tree(w.dir+"/elsewhere")), 2)
}

func TestUndoSwapsFilesAndFolders(t *testing.T) {
	w := newWorld(t).write("was-file", "1", "was-folder/inner/a", "2")
	before, r := tree(w.ws), w.record()
	w.edit(r, func() { check(t, errors.Join(os.Remove(w.path("was-file")), os.RemoveAll(w.path("was-folder")))) },
		"was-file", "was-folder", "was-folder/inner", "was-folder/inner/a")
	w.edit(r, func() { w.write("was-file/b", "3", "was-folder", "4") }, "was-file/b", "was-folder")
	check(t, r.close(statusCompleted, nil))
	check(t, w.undo(r))
	same(t, tree(w.ws), before)
}

func TestStoreKeepsItsLimits(t *testing.T) {
	w := newWorld(t)
	s, now := w.store(), time.Now()
	add := func(age time.Duration, changes bool) string {
		r := newRecord()
		check(t, s.begin(r, runHead{ID: newRunID(now.Add(-age))}))
		if changes {
			w.edit(r, func() { w.write("a.txt", r.head.ID) }, "a.txt")
		}
		check(t, r.close(statusCompleted, make([]byte, 1<<20)))
		return r.head.ID
	}
	add(keptTime+time.Hour, true)
	oldEdit, oldQuestion := add(4*time.Hour, true), add(3*time.Hour, false)
	edit, question := add(2*time.Hour, true), add(time.Hour, false)
	for _, row := range []struct {
		room int64
		kept []string
	}{
		{keptBytes, []string{oldEdit, edit, oldQuestion, question}},
		{7 << 19, []string{oldEdit, edit, question}},
		{3 << 19, []string{edit}},
	} {
		s.sweep(now.Add(-keptTime), row.room, "")
		same(t, append(s.ids(shelfChanged), s.ids(shelfUnchanged)...), row.kept)
	}
}

// Every later release must open what is in testdata/store-v1.
func TestStoreOfVersion1(t *testing.T) {
	t.Parallel()
	w := newWorld(t).write("a.txt", "new\n", "made/caf\xe9.txt", "x\n", "half.txt", "landed\n", "rest.txt", "old\n",
		"dry.txt", "old\n")
	check(t, os.CopyFS(w.store().dir, os.DirFS("testdata/store-v1")))
	for _, file := range must(filepath.Glob(w.store().dir + "/*/*/*.json*")) {
		w.write(file, strings.ReplaceAll(w.read(file), "/WORKSPACE", w.ws))
	}
	w.write(w.store().dir+"/swept", "") // or its age would remove it
	const edit, crashed = "run-0myf00001aaaaa", "run-0myf00002bbbbb"
	const dry, damaged = "run-0myf00003ccccc", "run-0myf00004ddddd"
	c := w.start()
	c.want("completed", "copilot_result", object{"runId": edit}, "Edited.", "-old\n+new")
	c.want("interrupted", "copilot_result", object{"runId": crashed}, "taken back")
	c.want("damaged_run", "copilot_undo", object{"runId": damaged})
	wantText(t, c.call("copilot_session", nil).text, edit, crashed, dry)
	c.want("completed", "copilot_undo", object{"runId": edit})
	c.want("completed", "copilot_apply", object{"runId": dry})
	same(t, tree(w.ws),
		tree(newWorld(t).write("a.txt", "old\n", "half.txt", "old\n", "rest.txt", "old\n", "dry.txt", "new\n").ws))
}
