//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func refused(change string, why layerRefusal) string { return change + " " + string(why) }

func TestSandboxChanges(t *testing.T) {
	for _, row := range []struct {
		name, script string
		want         []string
	}{
		{"create", "mkdir -p n/e; echo > n/x; ln -s /etc/passwd out",
			[]string{"created n/", "created n/e/", "created n/x", "created out"}},
		{"same size", "printf A > a", []string{"modified a"}},
		{"mode", "chmod +x a", []string{"modified a"}},
		{"only copied up", "touch a d/b; : >> d/e/c; printf a > a; ln -sfn a link; chmod u+s a", nil},
		{"link", "ln -sfn d link", []string{"modified link"}},
		{"file to link", "ln -sf d a", []string{"modified a"}},
		{"delete", "rm -r a d", []string{"deleted a", "deleted d/b", "deleted d/e/c", "deleted d/e/", "deleted d/"}},
		{"folder made anew", "rm -r d; mkdir -p d/e; printf b > d/b", []string{"deleted d/e/c"}},
		{"move", "mv d/e f", []string{"deleted d/e/c", "deleted d/e/", "created f/", "created f/c"}},
		{"folder to link", "rm -r d/e; ln -s /etc d/e", []string{"deleted d/e/c", "deleted d/e/", "created d/e"}},
		{"link to folder", "rm to-d; mkdir to-d; printf b > to-d/b",
			[]string{"deleted to-d", "created to-d/", "created to-d/b"}},
		{"hard link", "ln a hard", []string{"created hard"}},
		{"pipe and device", "mkfifo pipe; mknod null c 1 3; mknod a2 c 0 0",
			[]string{refused("created pipe", layerSpecial)}},
		{"unreadable", "mkdir -p u/v; echo > u/v/w; chmod 0 u/v/w u/v u .",
			[]string{"created u/", "created u/v/", "created u/v/w"}},
		{"sparse", "truncate -s 1T huge", []string{refused("created huge", layerTooLarge)}},
		{"secret stays", "rm -r s", []string{"deleted s/t"}},
		{"secret in the way", "rm -r s; echo > s", []string{"deleted s/t", refused("created s", layerOccupied)}},
		{"a right guess at a secret", "printf " + marker + " > s/.env",
			[]string{refused("created s/.env", layerHidden)}},
		{"git's files", "rm -r r; echo x > .git/HEAD", []string{refused("created .git/HEAD", layerHidden)}},
	} {
		t.Run(row.name, func(t *testing.T) {
			w := newBoxWorld(t)
			w.write("a", "a", "d/b", "b", "d/e/c", "c", "link", "-> a", "to-d", "-> d", "s/.env", marker, "s/t", "",
				".git/HEAD", "", "r/.git/HEAD", "")
			w.land = false
			before := tree(w.ws)
			const look = "find . -printf '%p %M %l\n' | sort; cat a d/b d/e/c"
			seen := w.sh(look).output
			same(t, w.sh(row.script).changes, row.want)
			same(t, tree(w.ws), before)
			after := w.sh(look)
			same(t, after.output, seen)
			same(t, after.changes, nil)
		})
	}
}

func TestSandboxLandsNoSetUID(t *testing.T) {
	w := newBoxWorld(t)
	w.sh("echo > x; chmod 6755 x; echo > y; ln y z; chmod 200 y")
	for name, want := range map[string]fs.FileMode{"x": 0o755, "y": 0o200, "z": 0o200} {
		same(t, must(os.Lstat(w.path(name))).Mode(), want)
	}
}

func TestSandboxSparesTheChangesOfOthers(t *testing.T) {
	w := newBoxWorld(t)
	w.write("both", "old", "mine", "old", "d/old", "", "removed", "old")
	done := w.begin(t.Context(), `echo mine | tee both mine new > /dev/null; rm -r d removed; echo ready
		until test -e /tmp/go; do sleep 0.01; done`)
	old := must(os.Stat(w.path("both"))).ModTime()
	w.write("both", "new", "new", "theirs", "d/added", "theirs", "removed", "theirs")
	check(t, os.Chtimes(w.path("both"), old, old))
	w.write("../tmp/go", "")
	same(t, receive(t, done).changes, []string{
		refused("modified both", layerConflict), refused("deleted d/added", layerConflict), "deleted d/old",
		"modified mine", refused("modified new", layerConflict), refused("deleted removed", layerConflict),
	})
	for i := range 20 { // what has just landed is nobody else's
		same(t, w.sh(fmt.Sprint("echo ", i, " > mine")).changes, []string{"modified mine"})
	}
}

// ignore has folders of that name stay whole, and counts the questions.
func (w *boxWorld) ignore(name string) (calls *int) {
	calls = new(0)
	w.view.ignored = func([]layerChange) func(string) bool {
		*calls++
		return func(path string) bool { return filepath.Base(path) == name }
	}
	return calls
}

func TestSandboxKeeps(t *testing.T) {
	w := newBoxWorld(t)
	w.ignore("deps")
	w.keep = func(name string) bool { return strings.HasSuffix(name, ".o") }
	w.write("d/old.o", "", "d/old.c", "", "d/deps/was", "", "e/deps/was", "")
	same(t, w.sh("rm -r d e; mkdir -p d/deps; echo 1 | tee d/new.o d/new.c d/deps/is").changes,
		[]string{"created d/new.c", "created d/new.o", "deleted d/old.c", "deleted d/old.o"})
	const list = "find . -type f | sort | xargs"
	w.write("d/later.c", "")
	r := w.sh(list, "./d/deps/is ./d/later.c ./d/new.c ./d/new.o\n")
	same(t, r.changes, nil)
	same(t, []string{w.read("d/new.o"), w.read("d/old.o"), w.read("e/deps/was")}, []string{"<none>", "", ""})

	var fresh strings.Builder
	must(w.box.runFresh(t.Context(), w.ws, list+"; echo > d/fresh.o", &fresh, w.settle(&r)))
	same(t, fresh.String(), "./d/deps/was ./d/later.c ./d/new.c ./d/old.o ./e/deps/was\n")
	w.sh(list, "./d/new.o", "!fresh")

	same(t, w.sh("echo 2 > d/new.o; mv d/deps/is d/out").changes, []string{"created d/new.o", "created d/out"})
	// What was kept gives way to the real tree.
	w.write("d/new.o/file", "real", "d/old.o", "again")
	same(t, w.sh("cat d/new.o/file d/old.o", "realagain").changes, nil)
	check(t, os.RemoveAll(w.path("d")))
	w.write("d", "a file now")
	same(t, w.sh("cat d", "a file now").changes, nil)
}

func TestSandboxDoesNotReadKeptFolders(t *testing.T) {
	w := newBoxWorld(t)
	calls := w.ignore("deps")
	w.sandbox().limits.entries = layerLookAhead + 100
	r := w.sh("mkdir -p a/b/c/d deps/{1..5}; touch a/b/c/d/e deps/{1..5}/{1..1000}")
	same(t, len(r.changes), 5)
	*calls = 0
	same(t, w.sh("touch deps/1/more; find deps -type f | wc -l", "5001").changes, nil)
	same(t, *calls, 0)
	w.sh("touch a/b/c/d/e")
	same(t, *calls, 1)
}

func TestSandboxLaysFilesOver(t *testing.T) {
	w := newBoxWorld(t)
	w.land = false
	w.write("a", "real", "gone", "", "d/b", "real", "d/.env", marker, "f/.env", marker,
		"../over/a", "over", "../over/d/c", "over", "../over/n/.env", marker, "../over/f", "file")
	w.view.over, w.view.deleted = w.dir+"/over", []string{w.path("gone"), w.path("f")}
	same(t, w.sh("grep -r '' . | sort | xargs").output, "./a:over ./d/b:real ./d/c:over ./f:file\n")
	same(t, w.sh("touch a gone; rm -r d").changes, []string{"deleted d/b", "deleted d/c", "created gone"})
}

func TestSandboxLimits(t *testing.T) {
	const deep = `perl -e 'for (1..3000) { mkdir "level"; chdir "level" or die; chmod 0100, ".." }'`
	for _, row := range []struct{ name, script, want string }{
		{"files", "touch {1..101}", "more than 100 files"},
		{"bytes", "truncate -s 600K 1 2", "more than 1 MiB"},
		{"hard links", "truncate -s 600K 1; ln 1 2", "more than 1 MiB"},
		{"depth", "mkdir -p $(printf '%0200d/' {1..30})", "too long"},
		{"locked depth", deep, "more than 100 files"},
	} {
		t.Run(row.name, func(t *testing.T) {
			w := newBoxWorld(t)
			w.sandbox().limits.entries, w.box.limits.bytes = 100, 1<<20
			r := w.try(row.script)
			wantText(t, fmt.Sprint(r.err), errSandboxLimit.Error(), row.want)
			same(t, r.changes, nil)
			same(t, w.sh("ls").output, "")
		})
	}
}

// On a small file system of its own, where nobody else writes.
func TestSandboxStopsAFlood(t *testing.T) {
	if !inOwnNamespace(t) {
		return
	}
	for script, want := range map[string]string{
		"yes > big":                   "MiB so far",
		"exec > ~/big; rm ~/big; yes": "MiB so far",
		"mkdir d; cd d; chmod 300 .; while :; do : > $((i++)); done": "files so far",
	} {
		w := newBoxWorld(t)
		w.mount("tmpfs", w.dir+"/disk", "size=64m,nr_inodes=5000")
		w.view.env = w.environ()
		w.box = must(newSandbox(w.dir+"/disk", w.view))
		r := w.try(script + "; sleep 600")
		if !errors.Is(r.err, errSandboxLimit) || !strings.Contains(r.err.Error(), want) {
			t.Errorf("%s: got %v, want %q", script, r.err, want)
		}
		same(t, w.sh("echo > next").changes, []string{"created next"})
	}
}

// randomOperations stay within a few names, so that they collide. Links lead
// nowhere, since a write through one could leave the tree.
func randomOperations(random *rand.Rand) string {
	path := func() string {
		names := make([]string, 1+random.IntN(3))
		for i := range names {
			names[i] = []string{"a", "b", "c", "deps"}[random.IntN(4)]
		}
		return strings.Join(names, "/")
	}
	operations := []string{
		"mkdir -p $p", "mkdir -p $p", "echo $n > $p", "mkdir -p $(dirname $p); echo $n > $p", "echo $n >> $p", ": > $p",
		"touch $p", "rm -f $p", "rm -rf $p", "rmdir $p", "rm -rf $p; mkdir $p", "mv -T $p $q", "cp -PRT $p $q",
		"ln -sfT nowhere/$n $p", "test -f $p && chmod 7$n$n $p", "test -f $p && sed -i s/1/2/ $p",
	}
	script := "umask 022; exec 2> /dev/null\n"
	for range 1 + random.IntN(10) {
		// Into itself, or onto a folder, mv and cp stop at other points on an overlay.
		p, q := path(), path()
		script += fmt.Sprintf("p=%s q=%s n=%d\n", p, q, random.IntN(3))
		operation := operations[random.IntN(len(operations))]
		if strings.Contains(operation, "$q") {
			operation = `[[ $q/ != $p/* && $p/ != $q/* ]] && rm -rf $q && ` + operation
		}
		script += operation + "\n"
	}
	return script
}

// lostAKeptFolder tells whether the copy has lost the parent of a real folder
// that is kept whole. The workspace cannot lose it, so the two rightly part.
func lostAKeptFolder(ws, plain string) bool {
	for name, entry := range tree(ws) {
		if filepath.Base(name) == "deps" && entry[0] == 'd' && !layerFileAt(filepath.Join(plain, name, "..")).isDir() {
			return true
		}
	}
	return false
}

// Landing all that is reported gives the copy. With folders kept whole, the commands see the copy.
func TestSandboxAgreesWithAPlainCopy(t *testing.T) {
	const look = `find . -mindepth 1 -printf '%p %M %l\n' | sort; grep -r '' . | sort`
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			w := newBoxWorld(t)
			random := rand.New(rand.NewPCG(seed, 0))
			plain := w.write("../plain/.keep", "", ".keep", "").path("../plain")
			outside := func(dir, script string) string {
				cmd := exec.Command("bash", "-c", script)
				cmd.Dir, cmd.Env = dir, w.environ()
				out, _ := cmd.Output()
				return string(out)
			}
			history := randomOperations(random) + randomOperations(random) + randomOperations(random)
			outside(plain, history)
			outside(w.ws, history)
			keeps := seed%3 == 0
			if keeps {
				w.ignore("deps")
			}
			for range 10 {
				script := randomOperations(random)
				history += "# next command\n" + script
				outside(plain, script)
				r := w.sh(script)
				if keeps && lostAKeptFolder(w.ws, plain) {
					return
				}
				if keeps {
					same(t, w.sh(look).output, outside(plain, look))
				} else {
					same(t, tree(w.ws), tree(plain))
				}
				if t.Failed() {
					t.Fatalf("after\n%s\nwith the changes %q", history, r.changes)
				}
			}
			must(w.box.run(t.Context(), w.ws, "true", io.Discard, func(changes []layerChange) func(string) bool {
				same(t, len(changes), 0)
				return nil
			}))
		})
	}
}
