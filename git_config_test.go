// The bridge and git must agree on the repository, its work tree and its settings.

package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// relayed runs a git command of Copilot's, which the policy must allow.
func (w *world) relayed(dir, command string) (output string, exitCode int) {
	w.t.Helper()
	cfg := must(loadConfig(w.environ()))
	_, s := w.judgeIn()
	v, _ := cfg.policy.judgeGit(s, w.path(dir), strings.Fields("git "+command), false)
	if !v.allowed {
		w.t.Fatalf("git %s is denied: %s", command, v.reason)
	}
	out := &excerpt{headSize: 1 << 20}
	exitCode = relayGit(w.t.Context(), cfg, s, v.steps[0].git, out, out)
	return strings.TrimSpace(out.String()), exitCode
}

// filteredRepo makes a repository at dir with a changed file, whose filter leaves "ran" beside the workspace.
func (w *world) filteredRepo(dir string) {
	inner := *w
	inner.ws = w.path(dir)
	inner.commit("a.txt", "old\n", ".gitattributes", "a.txt filter=x\n").write("a.txt", "new\n")
	inner.git("config", "filter.x.clean", "touch '"+w.dir+"/ran'; cat")
}

// An archive can hold both the git folder and a decoy with a name that is nearly the same.
func TestGitFolderIsTheOneThatGitFinds(t *testing.T) {
	for _, name := range []string{"store ", " store", "store\nmore", "store\t"} {
		w := newWorld(t).commit("a.txt", "old\n", ".gitattributes", "a.txt filter=x", ".gitignore", "*store*")
		check(t, os.CopyFS(w.path("store"), os.DirFS(w.path(".git"))))
		w.git("config", "filter.x.clean", "touch ../ran; cat")
		check(t, os.Rename(w.path(".git"), w.path(name)))
		w.write(".git", "gitdir: "+name+"\r\n", "a.txt", "new\n")

		own, common := gitFolders(w.ws)
		same(t, own, w.path(name))
		same(t, common, w.path(name))
		diff, err := newGit(must(loadConfig(w.environ())), w.ws).output(t.Context(), "diff")
		check(t, err)
		wantText(t, diff, "+new")
		same(t, exists(w.dir+"/ran"), false)
	}
}

// Git passes over a .git that is no repository, and would use the one above it.
func TestGitUsesNoRepositoryAboveTheOneThatWasChecked(t *testing.T) {
	w := newWorld(t).commit("sub/a.txt", "old\n", ".gitattributes", "a.txt filter=x").write("sub/a.txt", "new\n")
	w.git("config", "filter.x.clean", "touch '"+w.dir+"/ran'; cat")
	git := newGit(must(loadConfig(w.environ())), w.path("sub"))

	check(t, os.Mkdir(w.path("sub/.git"), 0o755))
	same(t, must(git.status(t.Context())), map[string]string{w.path("sub/a.txt"): " M"})

	w.write("sub/.git/HEAD", "no ref", "sub/.git/config", "[core]\nbare = false\n")
	_, err := git.status(t.Context())
	wantText(t, fmt.Sprint(err), "git would work in")
	same(t, exists(w.dir+"/ran"), false)
}

func TestSubmodulesFollowTheIndex(t *testing.T) {
	t.Parallel()
	w := newWorld(t).commit("a.txt", "")
	git := newGit(must(loadConfig(w.environ())), w.ws)
	eventually(t, "the listing is kept", func() bool {
		same(t, len(must(git.submodules(t.Context()))), 0)
		_, kept := git.cfg.gitLinks.Load(w.ws)
		return kept
	})
	w.git("update-index", "--add", "--cacheinfo", modeSubmodule+","+w.git("rev-parse", "HEAD")+",sub")
	same(t, len(must(git.submodules(t.Context()))), 0)
	w.git("init", "-q", "sub")
	same(t, must(git.submodules(t.Context())), []string{w.path("sub")})
}

func TestGitWorksInNoOtherFolder(t *testing.T) {
	w := realWorld(t).commit("credentials", "none\n").write("../home/.aws/credentials", marker)
	w.git("config", "core.worktree", "../../home/.aws")
	c := w.start()
	c.tries(allowed(bash("git diff"), "git would work in"))
	c.want("git_failed", "copilot_review", nil, "core.worktree")
	same(t, w.model.wasSent(marker), false)
}

func TestGitRunsNoFilterThatWasOutOfSight(t *testing.T) {
	for name, attempt := range map[string]func(w *world){
		"of a submodule in another work tree": func(w *world) {
			w.commit().filteredRepo("real/sub")
			w.git("config", "core.worktree", "../real")
			w.git("-C", "real", "add", "sub")
			output, _ := w.relayed(".", "status")
			wantText(w.t, output, "git would work in")
		},
		"of a submodule in a commit hook's index": func(w *world) {
			w.commit().filteredRepo("sub")
			w.git("add", "sub")
			check(w.t, os.Rename(w.path(".git/index"), w.path(".git/next-index")))
			git := newGit(must(loadConfig(w.environ())), w.ws)
			git.index = w.path(".git/next-index")
			same(w.t, len(must(git.status(w.t.Context()))), 1)
		},
		"included by another name of the folder": func(w *world) {
			w.filteredRepo(".")
			w.write(".git/more", w.read(".git/config"), "../alias", "-> work space")
			w.git("config", "--remove-section", "filter.x")
			w.git("config", "includeIf.gitdir:**/alias/.git.path", "more")
			output, _ := w.set("PWD="+w.dir+"/alias").relayed(".", "diff")
			wantText(w.t, output, "+new")
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			attempt(w)
			same(t, exists(w.dir+"/ran"), false)
		})
	}
}

func TestGitWorksInOrdinarySetUps(t *testing.T) {
	addSubmodule := func(w *world) {
		w.git("clone", "-q", ".", "../lib")
		w.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", w.dir+"/lib", "lib")
		w.commit()
	}
	for name, setUp := range map[string]func(w *world){
		"a submodule": addSubmodule,
		"inside a submodule": func(w *world) {
			addSubmodule(w)
			w.ws += "/lib"
		},
		"a linked work tree of a submodule": func(w *world) {
			addSubmodule(w)
			w.git("-C", "lib", "worktree", "add", "-q", w.dir+"/linked")
			w.ws = w.dir + "/linked"
		},
		"a .git that is a link": func(w *world) {
			check(w.t, os.Rename(w.path(".git"), w.dir+"/store"))
			w.write(".git", "-> ../store")
		},
		"a separate git folder": func(w *world) { w.git("init", "-q", "--separate-git-dir", "../store") },
		"no settings":           func(w *world) { check(w.t, os.Remove(w.path(".git/config"))) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t).commit("src/a.txt", "old\n")
			setUp(w)
			w.write("src/a.txt", "new\n")
			for _, command := range []string{"status --short", "diff", "log --oneline"} {
				output, _ := w.relayed("src", command)
				same(t, output, w.git(strings.Fields("-C src "+command)...))
			}
		})
	}
}
