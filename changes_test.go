package main

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
)

func randomState(random *rand.Rand, like fileState) fileState {
	lines := []string{"a\n", "b\n", "c\r\n", "\n", "é\n", "--- a/x\n", "\\ No newline\n", "@@ -1 +1 @@\n", " trailing \n"}
	s := fileState{exists: true, mode: []fs.FileMode{0o644, 0o644, 0o755}[random.IntN(3)]}
	switch random.IntN(10) {
	case 0:
		return fileState{}
	case 1: // empty
	case 2:
		for range random.IntN(300) {
			s.data = append(s.data, byte(random.IntN(256)))
		}
	case 3:
		return fileState{true, fs.ModeSymlink, []byte("nowhere" + lines[0][:random.IntN(2)])}
	case 4:
		s.data = []byte("caf\xe9 in Latin-1\n")
	default:
		for line := range strings.Lines(string(like.data) + strings.Repeat("a\n", random.IntN(30))) {
			switch random.IntN(8) {
			case 0:
			case 1:
				s.data = fmt.Appendf(s.data, "unique %d\n", random.IntN(1000))
			case 2:
				s.data = append(s.data, lines[random.IntN(len(lines))]...)
				fallthrough
			default:
				s.data = append(s.data, line...)
			}
		}
		s.data = s.data[:max(0, len(s.data)-random.IntN(2))]
	}
	return s
}

func TestDiffAppliesAndUndoRestores(t *testing.T) {
	t.Parallel()
	names := []string{"a.txt", "with space.txt", "é/ü.txt", "-dash", `quo"te`, "tab\there", "new\nline", "deep/er/file", "caf\xe9", "a b/c d"}
	w := newWorld(t)
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		w.ws = fmt.Sprint(w.dir, "/", seed)
		w.write("keep", "untouched")
		put := func(name string, s fileState) {
			if s.exists || exists(w.path(name)) {
				check(t, replaceFile(w.path(name), s))
			}
		}
		for _, name := range names {
			put(name, randomState(random, randomState(random, fileState{})))
		}
		before := tree(w.ws)
		changes := newChangeSet("edit", gitRepo{dir: w.ws}, &fileClaims{})
		for range 8 {
			from, to := names[random.IntN(len(names))], names[random.IntN(len(names))]
			check(t, changes.save(w.path(from)))
			check(t, changes.save(w.path(to)))
			state := must(readState(w.path(from)))
			if random.IntN(5) == 0 {
				put(from, fileState{})
				put(to, state) // a move
			} else {
				put(from, randomState(random, state))
			}
		}
		files := func() map[string]string { // git makes and removes folders as it likes
			all := tree(w.ws)
			for name, content := range all {
				if content[0] == 'd' {
					delete(all, name)
				}
			}
			return all
		}
		after := files()
		edits, _ := changes.edits()

		check(t, newChangeSet("undo", changes.git, &fileClaims{}).apply(reversed(edits), ""))
		removeEmptyDirs(changes.newDirs)
		same(t, tree(w.ws), before)
		if edits != nil {
			w.gitApply(diffOf(w.ws, edits))
		}
		if same(t, files(), after); t.Failed() {
			t.Fatalf("seed %d", seed)
		}
	}
}

func TestDiffIsSmall(t *testing.T) {
	text := func(s string) fileState { return fileState{true, 0o644, []byte(s)} }
	repeated := strings.Repeat("same\nlines\n", 5000)
	diff := diffOf("/w", []edit{{"/w/f", text(repeated + repeated + repeated), text(repeated + "one\n" + repeated + "two\n" + repeated)}})
	same(t, []int{strings.Count(diff, "\n+"), strings.Count(diff, "\n-"), strings.Count(diff, "\n@@")}, []int{3, 1, 2})
}

func TestApplyIsAllOrNothing(t *testing.T) {
	w := newWorld(t).write("a", "1", "folder/b", "1", "../elsewhere/b", "1")
	one, two := must(readState(w.path("a"))), fileState{true, 0o644, []byte("2")}
	apply := func(edits ...edit) error {
		return newChangeSet("run", gitRepo{dir: w.ws}, &fileClaims{}).apply(edits, "")
	}

	// The third write fails, because the second has put a file where its folder goes.
	before := tree(w.ws)
	err := apply(edit{w.path("a"), one, two}, edit{w.path("x"), fileState{}, two}, edit{w.path("x/y"), fileState{}, two})
	same(t, []any{asFailure(err).Code, tree(w.ws)}, []any{codeSystemError, before})

	check(t, os.RemoveAll(w.path("folder")))
	w.write("folder", "-> ../elsewhere")
	same(t, []any{asFailure(apply(edit{w.path("folder/b"), one, two})).Code, w.read("../elsewhere/b")}, []any{codeConflict, "1"})
}

func BenchmarkDiff(b *testing.B) {
	lines := func(format string) fileState {
		s := fileState{exists: true, mode: 0o644}
		for i := range 100_000 {
			s.data = fmt.Appendf(s.data, format, i)
		}
		return s
	}
	before := lines("line %d of the file\n")
	oneChanged := fileState{true, 0o644, []byte(strings.Replace(string(before.data), "line 50000 ", "changed ", 1))}
	for name, after := range map[string]fileState{"one line of 100000": oneChanged, "all 100000 lines": lines("other %d\n")} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				diffOf("/w", []edit{{"/w/f", before, after}})
			}
		})
	}
}
