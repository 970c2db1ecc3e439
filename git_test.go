package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"
)

// CI runs this on git 2.27 too.
func TestNoAcceptedGitCommandPrintsASecret(t *testing.T) {
	t.Parallel()
	w := newWorld(t).write("link.env", "-> conf/linked.conf")
	names := strings.Fields(
		".env src/server.key deep/.ssh/config conf/linked.conf src/app.txt .env.local.example src/api.key/index.ts")
	version := func(n int) (files []string) {
		for i, name := range names {
			files = append(files, name,
				fmt.Sprintf("TOKEN=%s%d\n", map[bool]string{true: marker, false: "ordinary"}[i < 4], n))
		}
		return files
	}
	w.commit(version(1)...).commit(version(2)...).git("checkout", "-q", "-b", "side", "HEAD~1")
	w.commit(version(3)...).git("merge", "-q", "-s", "ours", "main")
	w.write(version(4)...).git("commit", "-q", "-a", "--amend", "-m", "merge")
	w.write(version(5)...).git("stash", "-q")
	w.write(version(6)...).git("add", ".")
	w.write(version(7)...).write("false", "#!/bin/sh\ntouch ../ran", "src/new.pem", marker)
	blob, tree := w.git("rev-parse", "HEAD:.env"), w.git("rev-parse", "HEAD:deep/.ssh")
	w.git("tag", "blob", blob)
	w.git("tag", "-a", "-m", "note", "tree", tree)
	w.git("config", "core.fsmonitor", "./false")
	cfg := must(loadConfig(w.environ()))
	_, s := w.judgeIn()

	random := rand.New(rand.NewPCG(1, 10))
	pick := func(words string) string {
		all := strings.Split(words, " ")
		return all[random.IntN(len(all))]
	}
	paths := strings.Join(names, " ") + " . src deep conf * *.key .en* :/ :!src ./src/../.env config x-g" + blob
	revision := func() string {
		return pick("HEAD HEAD HEAD main side stash @ HEAD~1 blob tree "+blob+" "+blob[:8]+" "+tree+" x-g"+blob+" "+
			emptyTree) +
			pick("          ^ ^2 ^! ^@ ^- ^{} ^{blob} ^{tree} ^{blob}^! @{0} ^{/work}")
	}
	accepted, printed := 0, 0
	for range 2500 {
		name := pick(
			"show show log log diff diff grep blame ls-tree ls-files rev-list shortlog status describe rev-parse")
		command := gitCommands[name]
		words := []string{"git", name}
		if name == "grep" {
			words = append(words, "-eTOKEN")
		} else if name == "log" {
			words = append(words, "-p")
		}
		for range random.IntN(3) {
			flag := pick(command.flags)
			if strings.HasSuffix(flag, "=") {
				flag = strings.TrimSuffix(flag, map[bool]string{true: "="}[len(flag) == 3]) + pick("1 TOKEN %B")
			}
			words = append(words, strings.TrimSuffix(flag, "?"))
		}
		for range random.IntN(3) {
			words = append(words,
				[]string{revision(), revision(), revision() + pick(".. ...") + revision(), "^" + revision(),
					revision() + ":" + pick(paths) + pick("    } ^{}"), ":" + pick(paths)}[random.IntN(6)])
		}
		if random.IntN(3) == 0 {
			words = append(words, "--", pick(paths))
		}
		v, known := cfg.policy.judgeGit(s, w.path(pick(". . src")), words, false)
		if !known || !v.allowed {
			continue
		}
		out := &excerpt{headSize: 1 << 20}
		relayGit(t.Context(), cfg, s, v.steps[0].git, out, out)
		if strings.Contains(out.String(), marker) {
			t.Fatalf("%q prints a secret:\n%s", words, out)
		}
		accepted++
		printed += min(1, strings.Count(out.String(), "ordinary"))
	}
	if accepted < 1000 || printed < 200 || exists(w.dir+"/ran") {
		t.Errorf("%d commands ran, %d printed a file, and the monitor ran: %v", accepted, printed, exists(w.dir+"/ran"))
	}
}

func TestGitOutputCutShort(t *testing.T) {
	t.Parallel()
	for _, output := range []string{`M`, `M\0`} {
		w := newWorld(t).commit()
		real := must(loadConfig(w.environ())).policy.findProgram(w.ws, "git")
		w.write("../bin/git", "#!/bin/sh\n[ \"$2\" = status ] || exec "+real+" \"$@\"\nprintf '"+output+"'").
			set("PATH=" + w.dir + "/bin")
		_, err := newGit(must(loadConfig(w.environ())), w.ws).status(t.Context())
		wantText(t, fmt.Sprint(err), "cut short")
	}
}

// A kept listing must not hide a secret, even one that arrives with old times.
func TestFinderSeesWhatJustAppeared(t *testing.T) {
	w := newWorld(t).write("deep/er/a.txt", "", "ca.pem", certificate)
	p, s := w.judgeIn()
	folder := w.path("deep/er")
	listing := must(s.secrets.list(folder))
	listing.changed = changeTime(must(os.Stat(folder)))
	s.secrets.keep(folder, listing)
	same(t, must(s.secrets.list(folder)) == listing, true)
	same(t, must(p.closedBelow(s, w.ws)).closed, nil)

	modified := must(os.Stat(folder)).ModTime()
	eventually(t, "the clock moves on", func() bool {
		w.write("deep/er/.env", marker, "ca.pem", certificate+marker)
		check(t, os.Chtimes(folder, time.Time{}, modified))
		return !changeTime(must(os.Stat(folder))).Equal(listing.changed)
	})
	same(t, must(p.closedBelow(s, w.ws)).closed, []string{w.path("ca.pem"), w.path("deep/er/.env")})
}

func TestLargeRepositoryGivesTheSameDiffs(t *testing.T) {
	t.Parallel()
	w := newWorld(t).manyFiles("src", 4000)
	w.commit(".env", marker, "odd [1]*.txt", "old\n", "old.txt", "moved\n", "swap", "a file\n").git("rm", "swap")
	w.commit(".env", marker+"2", "src/d1/f100.txt", "committed\n", "swap/lock", "in a folder\n")
	w.write(".env", marker+"3", "odd [1]*.txt", "new\n", "src/d0/f0.txt", "new\n").git("mv", "old.txt", "src/new.txt")
	w.git("config", "diff.relative", "true")
	same(t, must(os.Stat(w.path(".git/index"))).Size() > largeIndex, true)
	for _, dir := range []string{".", "src"} {
		for _, flags := range []string{"", "--cached", "HEAD", "HEAD~1", "HEAD~1..HEAD", "HEAD HEAD", "-R -U0 HEAD"} {
			for _, paths := range []string{":/", "d0 new.txt", ". :!d0 :!swap/lock"} {
				command := "diff " + flags + " -- " + paths
				got, code := w.relayed(dir, command)
				want := w.git(strings.Fields("-C " + dir + " " + command + " :(top,exclude).env")...)
				if got != want || code != 0 {
					t.Errorf("git %s in %s exits with %d and prints:\n%s\nwant:\n%s", command, dir, code, got, want)
				}
			}
		}
	}
}
