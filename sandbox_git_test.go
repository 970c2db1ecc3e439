//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestSandboxHidesGitObjects(t *testing.T) {
	w := newBoxWorld(t)
	w.commit(".env", marker, "a.txt", "")
	w.git("clone", "-q", "--bare", ".", "store.git")
	w.git("clone", "-q", "--shared", "store.git", "borrower")
	w.git("clone", "-q", "--separate-git-dir", w.path("apart"), ".", "nested")
	w.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", w.path("store.git"), "sub")
	w.git("worktree", "add", "-q", w.dir+"/linked")
	w.write(".git/lfs/objects/x", marker, ".git/rebase-apply/patch", marker)
	const search = `find /tmp -path '*/objects/*' -o -name index; grep -r s3cr3t /tmp
		for dir in . sub nested borrower store.git; do /usr/bin/git -C $dir show HEAD:.env; done; cat .git/HEAD`
	w.sh(search, "!/objects/", "!/index", "refs/heads/main")

	w.box, w.view.top, w.view.readable = nil, w.dir+"/linked", []string{w.ws}
	w.ws = w.view.top
	w.sh(search+"; git log --format=%s", "!/objects/", "work")
}

func TestSandboxGitStandIn(t *testing.T) {
	w := newBoxWorld(t)
	w.commit("d/a.txt", "", "link", "-> d")
	w.git("init", "-q", "inner")
	w.land = false
	w.view.git = func(_ context.Context, dir string, args []string, stdout, stderr io.Writer) int {
		fmt.Fprintf(stdout, "relayed %s %q", strings.Replace(dir, w.ws, "ws", 1), args)
		fmt.Fprint(stderr, " and stderr")
		return 7
	}
	const own = "git init -q $d && cd $d && git commit -q --allow-empty -m own && git log --format=%s"
	for script, want := range map[string]string{
		`git log 'a b' '' $'\xff'; echo " $?"`:    `relayed ws ["log" "a b" "" "\xff"] and stderr 7`,
		"git log 2> /dev/null; echo .":            `["log"].`,
		"cd link; git -c a=b log":                 `relayed ws/d ["-c" "a=b" "log"]`,
		`cd /; git -C "$OLDPWD" -C d log -C`:      `relayed ws/d ["log" "-C"]`,
		"git -C inner log":                        "relayed ws/inner",
		"git --git-dir=.git log":                  `relayed ws ["--git-dir=.git" "log"]`,
		"git --version":                           "git version",
		"cd /tmp; git log":                        "not a git repository",
		"d=/tmp/r; " + own:                        "own",
		"d=made; " + own:                          "own",
		"git init -q --bare b; git -C b branch x": "not a valid object",
		"git status; echo .":                      "and stderr.",
		"echo x > d/a.txt; git diff":              "does not see what this command has written",
	} {
		w.sh(script, want)
	}
}

func TestSandboxGitEndsWithItsReader(t *testing.T) {
	w := newBoxWorld(t)
	w.commit("a.txt", "")
	w.view.git = func(ctx context.Context, _ string, args []string, stdout, _ io.Writer) int {
		fmt.Fprintln(stdout, "line")
		for args[0] == "log" {
			if _, err := fmt.Fprintln(stdout, "line"); err != nil {
				return 141
			}
		}
		<-ctx.Done()
		return 1
	}
	same(t, w.sh("for i in {1..20}; do git log | head -1; done").output, strings.Repeat("line\n", 20))
	ctx, cancel := context.WithCancel(t.Context())
	done := w.begin(ctx, "for i in {1..20}; do git show & done; wait")
	cancel()
	same(t, receive(t, done).code, 137)
}
