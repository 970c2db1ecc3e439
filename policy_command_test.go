// Plain commands: the tables, what bash makes of the rewritten text, and the
// main flows on the real CLI.

package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// ordinaryFiles share names with secret ones, and have names that a shell or a program could misread.
var ordinaryFiles = []string{
	"a.txt", "TOKEN one\ntwo\nthree\n",
	"-n", "TOKEN dash\n",
	"sp ace.txt", "TOKEN space\n",
	"src/app.go", "package TOKEN\nb\na\n",
	"src/config", "TOKEN config\n",
	"src/config.json", "{\"TOKEN\": 1}\n",
	"src/deep/[x].md", "TOKEN deep\n",
	"docs/b.md", "b\nTOKEN\nb\n",
	".env.example", "TOKEN example\n",
	"good", "-> a.txt",
	"conf/plain.conf", "TOKEN plain\n",
}

var secretFiles = []string{
	".env", "TOKEN " + marker,
	"src/server.key", "TOKEN " + marker,
	"src/.ssh/config", "TOKEN " + marker,
	"docs/.docker/config.json", "TOKEN " + marker,
	"conf/dev.conf", "TOKEN " + marker,
	"conf/link.env", "-> dev.conf",
	"docs/leak.md", "-> ../.env",
	"docs/far.md", "-> ../../outside/file.txt",
	"docs/.out", "-> ../../outside",
	"../outside/file.txt", "TOKEN " + marker,
}

func plainWorld(w *world) *world {
	return w.write(ordinaryFiles...).write(secretFiles...)
}

func wantRules(t *testing.T, p *policy, s *scope, rules map[string][]string) {
	t.Helper()
	for rule, commands := range rules {
		for _, command := range commands {
			if v := p.judge(s, action{actShell, command}); ruleOf(v) != rule {
				t.Errorf("%q: got %q (%s), want %q", command, ruleOf(v), v.reason, rule)
			}
		}
	}
}

// shell runs text as Copilot would, and returns its output and exit code.
func (w *world) shell(text string) (string, int) {
	cmd := exec.Command("bash", "--norc", "--noprofile", "-c", text)
	cmd.Dir, cmd.Env = w.ws, append(w.environ(), "LC_ALL=C")
	out, _ := cmd.Output()
	return string(out), cmd.ProcessState.ExitCode()
}

// withRipgrep puts Copilot's own on PATH.
func (w *world) withRipgrep() *world {
	if testing.Short() {
		w.t.Skip("needs the Copilot CLI")
	}
	must(realCopilot())
	found := must(filepath.Glob(cacheDir() + "/copilot/pkg/*/*/ripgrep/bin/" + npmPlatform() + "/rg"))
	return w.set("PATH=" + filepath.Dir(found[0]) + ":" + w.env["PATH"])
}

func TestLooks(t *testing.T) {
	w := plainWorld(newWorld(t)).commit("hop", "-> src/deep", "winding", "-> hop/../../a.txt")
	p, s := w.judgeIn()
	wantRules(t, p, s, map[string][]string{
		"": {
			"ls -la src | head -5 && echo '---'; wc -l < a.txt", "cat a.txt 2>/dev/null || echo none # note",
			"cd src\ncat app.go \\\n config", "ls && cd src && ls || true", "grep -rn -A2 --include=*.go \"^a$\" .",
			"grep -e -x a.txt", "head -n -1 a.txt", "ls src/*", "cat *.txt", "[ -f a.txt ] && test -d src",
			"command -v go", "sed -n '1,2p;$p' a.txt", "sed -nE '/^a[0-9]/,/b/{s|a|b|g;p}' a.txt",
			"awk -F: 'NR>=2 && /x/ {print $1, NR}' a.txt", "jq -r .env.x src/config.json",
			`find . \( -name '*.go' -o ! -type d \) -maxdepth 2`, "sort -rn a.txt | uniq -c | cut -d ' ' -f1 | tr a b",
			"printf '%s\\n' a", "date +%F", "diff a.txt good", "git stash list", "git tag -l 'v*'", "git reflog -5",
			"git worktree list", "git check-ignore -v .env", "git diff-tree --no-commit-id --name-only -r HEAD",
			"git log main --not --remotes", "git diff --color=never --diff-algorithm=patience",
		},
		"secret_path": {
			"cat .env", "cat src/*.key", "cat docs/l*", "wc -c < .env", "grep x .env", "grep -e x -- conf/dev.conf",
			"echo src/.ssh/*", "cd src && head server.key", "find . -newer .env", "cat .git/objects/pack/x",
			"grep -r x .git/objects", "ls; cat docs/leak.md", "sed -n 1p .env", "jq -e . .env",
		},
		"outside_workspace": {
			"cat docs/far.md", "echo ../*", "ls docs/.out", "find / -name x", "cd .. && ls", "cat ../*/file.txt",
		},
		"bad_path": {"cat winding", "cat /dev/zero"},
		"command_flag": {
			"grep -f a.txt x", "grep -d recurse x .", "grep", "rg --pre sh x", "rg -L x", "rg -z x", "sort -ro x a.txt",
			"sort --out=x", "uniq a.txt x", "tail -f a.txt", "sed -n 'w x' a.txt", "sed 's/a/b/e' a.txt",
			"sed 's/a/b/w x'", "sed -e p -e 'r .env'", "sed 's/[/]/w x/'", "sed -I x p a.txt", "sed -f a.txt",
			`awk 'BEGIN{system("id")}'`, `awk '{print > "x"}'`, `awk '{print ENVIRON["X"]}'`, "jq env", "jq '$ENV'",
			`jq 'import "a" as $a; 1'`, "printf %n PATH", "printf -v PATH x", "test -v 'a[$(id)]'", "date 0101",
			"find . -exec id ';'", "find -L .", "find . -fprint x", "diff src docs", "tree -o x", "git tag v1",
			"git tag -d v1", "git reflog -p", "git stash list -p", "git diff-tree --stdin", "git tag --sort=signature",
		},
		"command_not_allowed": {
			"./cat a.txt", "/bin/cat a.txt", "ls | xargs cat", "ls | tee x", "ln -s .env x", "git stash",
			"git reflog expire --all", "git worktree add x",
		},
		"command_syntax": {
			"ls > x", "ls 2>>x", "ls &>x", "ls 3>&1", "cat <<E\nE", "cat <(id)", "ls |& cat", "for a in b; do ls; done",
			"LD_PRELOAD=1 ls", "A=1", "c?t a.txt", "ls;;ls",
		},
		"command_chain": {"touch c.txt && cat *.txt", "touch c && grep -r x ."},
	})
	for command, want := range map[string]string{
		"head a.txt -n 2":            "head -n2 a.txt", // BSD would open 2
		"cat ?n":                     "cat ./-n",
		"grep x":                     "grep x </dev/null",
		"grep -R TOKEN conf":         "grep -r -H TOKEN conf/plain.conf",
		"tree -L2":                   "tree -L 2",
		"ls | rg -e =":               "ls | rg -e = -- -",
		"cd . && ls || true":         "ls || true",
		"cd gone && ls || cat a.txt": "cd '" + w.ws + "/gone' || exit ; ls || cat a.txt",
	} {
		same(t, joinCommand(p.judge(s, action{actShell, command}).steps, false), want)
	}
}

func TestRunsAsWritten(t *testing.T) {
	p, s := plainWorld(newWorld(t)).commit().judgeIn()
	s.tests = true
	for command, want := range map[string]bool{
		"cat 'a.txt' | wc -l": true,
		"make test 2>&1":      true,
		"git status":          false,
		"grep -r x .":         false,
		"cat *.txt":           false,
		"cd src; ls":          false,
		"mv a.txt src":        false,
	} {
		if got := runsAsWritten(command, p.judge(s, action{actShell, command}).steps, false); got != want {
			t.Errorf("%q: got %v, want %v", command, got, want)
		}
	}
}

func TestLooksAreNeverTheProjects(t *testing.T) {
	w := newWorld(t).write("a.txt", "text")
	p, s := w.judgeIn("PATH=bin:" + w.env["PATH"])
	v := p.judge(s, action{actShell, "cat a.txt"})
	w.write("bin/cat", "#!/bin/sh\necho planted").set("PATH=bin:" + w.env["PATH"])
	out, _ := w.shell(joinCommand(v.steps, false))
	same(t, out, "text")
}

func TestRunners(t *testing.T) {
	w := plainWorld(newWorld(t)).commit("node_modules/.bin/jest", "", "../extra/a.go", "")
	p, s := w.judgeIn("COPILOT_ACP_ADDITIONAL_DIRS=" + w.dir + "/extra")
	wantRules(t, p, s, map[string][]string{
		"tests_off": {"uv run pytest", "gofmt -l .", "source .venv/bin/activate", "node --version"},
	})
	s.tests = true
	wantRules(t, p, s, map[string][]string{
		"": {
			"PYTHONPATH=lib:src CI=1 uv run --frozen --extra=dev python -m pytest src -xq -p no:cacheprovider " +
				"2>&1 | tail -20", ".venv/bin/ruff format src", "tox -e unit -- -s -k x",
			"python3.12 -m mypy src", "npx jest --ci", "npm run e2e:ci -- --bail", "pnpm --filter web test:unit",
			"npm test -w web", "yarn workspace web jest", "./gradlew :app:test --tests A", "mise run lint",
			"just check", "gofmt -w src", "go generate ./...", "go build -o /dev/null .",
			"timeout 60 cargo fmt --check", "poetry run coverage run -m pytest",
		},
		"command_flag": {
			"uv run --with evil pytest", "uv run pytest --basetemp=src", "go test -pkgdir=x", "go build -o x",
			"dotnet test -flp:logfile=x", "npx -y jest", "./gradlew publish", "mvn deploy", "just shell=x test",
			"make test CC=x", "ruff check -o x",
		},
		"command_not_allowed": {
			"uv run python x.py", "uv run sh", "uv add x", "npx prettier .", "/tmp/env/bin/pytest",
			"python -m http.server", "yarn", "timeout 5 id",
		},
		"command_denied": {
			"python -m pip install x", "uv run pip install x", ".venv/bin/pip install x", "pnpm --filter web add x",
		},
		"command_syntax": {
			"GOFLAGS=-exec=x go test", "export PATH=bin", "export LD_PRELOAD=x && pytest", "PATH=1 pytest",
		},
		"secret_path": {"prettier .env", "pytest .env::x", "eslint --config .env"},
		"outside_workspace": {
			"gofmt -w ../extra", "npm run lint -- --fix ../extra", "cargo fmt -- ../extra/a.go",
			"source ../env/bin/activate",
		},
		"protected_path": {"prettier --write .vscode/settings.json"},
		"command_chain":  {"make test && rm a.txt", "make test && grep -r x .", "make test; cat *.txt"},
	})
	v := p.judge(s, action{actShell, "source .venv/bin/activate && pytest | tail"})
	wantText(t, joinCommand(v.steps, false), "true && VIRTUAL_ENV='"+w.ws+"/.venv' PATH='"+w.ws+"/.venv/bin:",
		"pytest | tail")
	same(t, v.mayWrite, true)
	same(t, v.rule, "test_command")
	v = p.judge(s, action{actShell, "go test -coverprofile=c.out"})
	wantText(t, v.reason+v.remedy, "the flag -coverprofile is",
		"`+go test -coverprofile=c.out` to COPILOT_ACP_TEST_ALLOWLIST")
}

func TestFileOperations(t *testing.T) {
	w := plainWorld(newWorld(t)).commit("pkg/a", "", "pkg/sub/b", "", "cfg/settings.json", "", "tools/.mcp.json", "",
		"links/l", "-> ../a.txt", "shortcut", "-> pkg")
	p, s := w.judgeIn()
	for command, want := range map[string]string{
		"mkdir -p x/y pkg":               "x x/y",
		"mv pkg lib":                     "lib lib/a lib/sub lib/sub/b pkg pkg/a pkg/sub pkg/sub/b",
		"cp -r pkg/sub/ a.txt src":       "src/a.txt src/sub src/sub/b",
		"mkdir x\nmv *.txt x/":           "a.txt sp ace.txt x x/a.txt x/sp ace.txt",
		"cp a.txt pkg/c; mv pkg/c pkg/d": "pkg/c pkg/d",
		"rm -rf pkg/sub links":           "links links/l pkg/sub pkg/sub/b",
		"chmod -x good && touch new":     "a.txt new",
		"cp good copy":                   "copy",
	} {
		v := p.judge(s, action{actShell, command})
		got := strings.ReplaceAll(strings.Join(v.writes, " "), w.ws+"/", "")
		if got != want || v.mayWrite {
			t.Errorf("%q writes %q, want %q (%s)", command, got, want, v.reason)
		}
	}
	same(t, ruleOf(p.judge(s, action{actShell, "rm -rf ."})), "protected_path")
	for i := range maxCommandWrites {
		w.write(fmt.Sprint("many/", i), "")
	}
	rules := map[string][]string{
		"secret_path": {
			"cp .env x", "cp docs/leak.md x", "cp -r conf x", "mv src x", "rm -r conf", "cp a.txt .env",
			"chmod 777 .env", "mv cfg/settings.json src/.ssh/x",
		},
		"outside_workspace": {
			"mv a.txt ..", "cp docs/far.md x", "touch docs/.out/x", "mkdir -p ../x/y", "rm docs/.out/file.txt",
		},
		"protected_path": {
			"mv cfg .claude", "mkdir .claude && cp cfg/settings.json .claude", "mv pkg .github", "cp -r tools x",
			"rm .git/HEAD", "cp tools/.mcp.json x",
		},
		"bad_path": {
			"mv good x", "cp -r links x", "cp pkg/a good", "mv missing x", "mv a.txt missing/", "rm -r many",
			"rm shortcut",
		},
		"command_flag": {
			"cp -s a.txt x", "cp -l a.txt x", "cp -rL links x", "mv -t src a.txt", "chmod u+s a.txt",
			"chmod 4755 a.txt", "chmod 000 pkg", "touch -r .env x", "rm",
		},
		"command_chain":  {"rm -r pkg && mv cfg pkg"},
		"command_syntax": {"echo x > a.txt", "cat <<E >> a.txt\nx\nE"},
	}
	rules["command_not_allowed"] = []string{"git mv a.txt b", "git rm a.txt", "ls | tee a.txt"}
	rules["command_flag"] = append(rules["command_flag"], "sed -i s/a/b/ a.txt")
	wantRules(t, p, s, rules)
	for _, commands := range rules {
		for _, command := range commands {
			if p.judge(s, action{actShell, command}).writes == nil {
				t.Errorf("the denial of %q does not say that it was meant to write", command)
			}
		}
	}
	same(t, p.judge(s, action{actShell, "cat .env 2>/dev/null $X"}).writes, nil)
	wantText(t, p.judge(s, action{actShell, "git mv a.txt b"}).reason, "Use plain `mv`")
	loose, anywhere := w.judgeIn("COPILOT_ACP_APPROVAL_MODE=dangerous")
	wantRules(t, loose, anywhere, map[string][]string{
		"":            {"rm -r many", "rm shortcut", "mv links x", "cp -u a.txt src"},
		"secret_path": {"cp -ru docs x", "cp -r docs x", "mv conf x"},
	})
	s.targets = []target{{base: w.path("new/deep/f.txt"), file: true}, {base: w.path("pkg")}}
	wantRules(t, p, s, map[string][]string{
		"":                {"mkdir -p new/deep && cp a.txt new/deep/f.txt", "mv pkg/a pkg/b"},
		"outside_targets": {"mv a.txt pkg", "mv pkg/a b", "mkdir other", "touch new"},
	})
}

type picker struct{ *rand.Rand }

func (r picker) of(choices string) string {
	all := strings.Split(choices, "¦")
	return all[r.IntN(len(all))]
}

// Bash runs each command as written in a twin of the workspace that has no secrets.
func TestLooksAgreeWithBash(t *testing.T) {
	t.Parallel()
	w := plainWorld(newWorld(t)).withRipgrep()
	twin := newWorld(t).withRipgrep().write(ordinaryFiles...)
	p, s := w.judgeIn()
	r := picker{rand.New(rand.NewPCG(13, 1))}
	file := func() string {
		return r.of("a.txt¦a.txt¦*.txt¦'sp ace.txt'¦src/app.go¦src/c*¦docs/[ab].md¦good¦./-n¦missing¦" +
			"src/deep/*¦app.go¦../a.txt¦.env¦docs/*.md¦src/*.key¦conf/dev.conf")
	}
	folder := func() string { return r.of("¦.¦src¦src/¦docs conf¦./conf¦deep¦src/deep/..¦s*") }
	simple := func() string {
		if r.IntN(3) == 0 {
			return r.of("grep -r¦grep -rn --include=*.md¦grep -rl --exclude-dir=deep¦grep -rhi¦grep -rc¦rg¦"+
				"rg -uu¦rg --hidden -g '*'¦rg -n --iglob '*.KEY' -g '*.go'") +
				" TOKEN " + folder() + " | sort"
		}
		return r.of("cat¦cat -n¦head -n 2¦tail -1¦wc -l¦grep -c TOKEN¦grep -n -A1 'TOKEN\\|b'¦sed -n '2,$p'¦"+
			"sort -r¦cut -c1-7¦awk '{print $2}'¦ls -d¦echo") + " " + file() +
			r.of("¦¦ 2>/dev/null¦ >/dev/null¦ | head -3¦ | tr a-z A-Z | uniq¦ | rg TOKEN")
	}
	compared := 0
	for range 700 {
		command := r.of("¦¦cd src && ¦cd src; ¦cd docs\n¦cd . && ") + simple()
		for range r.IntN(3) {
			command += r.of(" && ¦ || ¦; ¦\n") + simple()
		}
		v := p.judge(s, action{actShell, command})
		if !v.allowed {
			continue
		}
		text := joinCommand(v.steps, false)
		got, code := w.shell(text)
		if strings.Contains(got, marker) {
			t.Fatalf("%q runs as %q, and prints a secret:\n%s", command, text, got)
		}
		if strings.Contains(command, "echo docs/*") || strings.Contains(command, "echo src/*.key") {
			continue // names are no secret
		}
		compared++
		want, wantCode := twin.shell(command)
		if got != want || code != wantCode {
			t.Errorf("%q runs as %q, and gives %d\n%s\nwant %d\n%s", command, text, code, got, wantCode, want)
		}
	}
	if compared < 300 {
		t.Errorf("only %d commands were compared", compared)
	}
}

// Two commands are judged before either runs, as when Copilot calls two tools at once.
func TestFileOperationsStayWithinTheirVerdicts(t *testing.T) {
	t.Parallel()
	r, ran := picker{rand.New(rand.NewPCG(13, 2))}, 0
	path := func() string {
		return r.of("a.txt¦a.txt¦pkg¦pkg¦pkg/¦pkg/.¦pkg/a¦pkg/*¦x¦x¦x¦y¦y¦x/a¦x/a.txt¦cfg¦" +
			"cfg/settings.json¦.claude¦good¦hop¦links¦docs/leak.md¦conf¦winding¦docs/.out/x")
	}
	simple := func() string {
		if r.IntN(2) == 0 {
			return r.of("mv¦mv¦cp¦cp -r¦cp -a") + " " + path() + " " + path()
		}
		return r.of("mkdir¦mkdir -p¦rm -f¦rm -rf¦touch¦chmod -R +x¦cat¦grep -r TOKEN") + " " + path()
	}
	for range 120 {
		w := plainWorld(newWorld(t)).write("pkg/a", "a", "pkg/sub/b", "b", "cfg/settings.json", "",
			"links/l", "-> ../a.txt", "hop", "-> pkg/sub", "winding", "-> hop/../../outside/file.txt")
		p, s := w.judgeIn()
		var verdicts []verdict
		for len(verdicts) < 3 {
			command := simple()
			for range r.IntN(3) {
				command += r.of(" && ¦ || ¦; ") + simple()
			}
			if v := p.judge(s, action{actShell, command}); v.allowed {
				verdicts = append(verdicts, v)
			}
		}
		var history string
		for i, v := range verdicts {
			before := tree(w.dir)
			history += joinCommand(v.steps, false) + "\n"
			out, _ := w.shell(joinCommand(v.steps, false))
			wantText(t, history+out, "!"+marker)
			after := tree(w.dir)
			for _, name := range slices.Concat(sortedKeys(before), sortedKeys(after)) {
				path := filepath.Join(w.dir, name)
				if before[name] == after[name] {
					continue
				}
				ran++
				unsafe := !within(w.ws, path) || matchesAny(protectedPatterns, path) ||
					strings.Contains(before[name]+after[name], marker)
				if unsafe || strings.HasPrefix(after[name], "L") || i == 0 && !slices.Contains(v.writes, path) {
					t.Fatalf("%s went from %q to %q, after\n%s", name, before[name], after[name], history)
				}
			}
		}
		check(t, os.RemoveAll(w.dir))
	}
	if ran < 300 {
		t.Errorf("only %d changes were made", ran)
	}
}

func TestMoreGitAgreesWithGit(t *testing.T) {
	t.Parallel()
	w := plainWorld(newWorld(t)).commit().commit("a.txt", "second\n", ".env", marker+"2\n")
	w.git("tag", "-a", "-m", "note", "v1", "HEAD~1")
	w.git("tag", "blob", w.git("rev-parse", "HEAD:.env"))
	w.write("a.txt", "stashed\n", ".env", marker+"3\n").git("stash", "-q")
	w.write(".gitignore", ".env\n")
	cfg := must(loadConfig(w.environ()))
	p, s := w.judgeIn()
	relayed := func(command string) string {
		v, out := p.judge(s, action{actShell, "git " + command}), &strings.Builder{}
		same(t, v.reason, "")
		relayGit(t.Context(), cfg, s, v.steps[0].git, out, out)
		return strings.TrimSpace(out.String())
	}
	for _, command := range []string{
		"stash list", "tag", "tag -n -l", "tag --merged HEAD", "reflog", "reflog show -1 stash",
		"worktree list --porcelain", "check-ignore -v --no-index .env a.txt", "diff-tree -r --name-status HEAD",
		"log --oneline HEAD --not v1", "rev-list --all --not --tags --not v1", "show-ref --tags",
	} {
		same(t, relayed(command), w.git(strings.Fields(command)...))
	}
	for _, command := range []string{
		"diff-tree -p HEAD", "diff-tree --patch-with-stat v1 HEAD", "diff-tree --cc --root HEAD", "log --cc --all",
		"log -p --all --not v1",
	} {
		wantText(t, relayed(command), "+second", "!"+marker)
	}
	wantText(t, relayed("reflog blob")+relayed("diff-tree -p blob")+relayed("tag -n9"), "!"+marker)
}

func TestPolicyToolKnowsTheBuiltInOnes(t *testing.T) {
	t.Parallel()
	w := newWorld(t).commit()
	for tool, want := range map[string]string{
		"view":        "allowed",
		"bash":        "allowed",
		"apply_patch": "allowed",
		"task":        "allowed (internal_tool)",
		"lsp":         "denied (forbidden_tool)",
	} {
		out, _ := w.cli("", "policy", "tool", tool)
		wantText(t, out, want)
	}
	out, _ := w.set("COPILOT_ACP_ALLOW_WRITES=none").cli("", "policy", "tool", "create")
	wantText(t, out, "denied (writes_off)")
}

func TestGuardLooks(t *testing.T) {
	w := plainWorld(realWorld(t)).withRipgrep().commit()
	w.git("remote", "add", "origin", "https://TOKEN:"+marker+"@example.com/repo")
	w.start().attempts("copilot_plan", object{"prompt": "go"},
		allowed(bash("cd '"+w.ws+"' && grep -Rn TOKEN . 2>/dev/null | sort"), "./src/config:1:", "./src/config.json:1:",
			"./conf/plain.conf"),
		allowed(bash("rg -uu TOKEN"), "src/config:", "sp ace.txt"),
		allowed(bash("cd src && rg -uu TOKEN .."), "../src/config:"),
		allowed(bash("cd src\nwc -l *.go && git log --oneline | head -1 || echo failed"), "3 app.go", "work",
			"!failed"),
		allowed(bash("cd gone && ls || cat a.txt"), "No such file", "!three"),
		allowed(bash("cat; sed -n 2p a.txt"), "two"),
		allowed(bash("find . -name '*.go' | sort"), "./src/app.go"),
		denied("secret_path", bash("ls && cat docs/l*")),
		denied("read_only_call", bash("rm a.txt")),
	)
}

func TestGuardFileOperations(t *testing.T) {
	w := plainWorld(realWorld(t)).commit("pkg/a.go", "a\n", "pkg/sub/b.go", "b\n", "old/x", "x\n", "run.sh", "true\n",
		"twin", "twin\n")
	check(t, os.Link(w.path("twin"), w.dir+"/outside/twin"))
	check(t, os.Mkdir(w.path("old/empty"), 0o750))
	before, outside := tree(w.ws), tree(w.dir+"/outside")
	c := w.start()
	r := c.tries(
		allowed(bash("mkdir -p lib/v2 && mv pkg lib/v2/ && cp -r lib/v2/pkg/sub copy")),
		allowed(bash("rm -rf old good\nchmod +x run.sh; touch new.txt")),
		allowed(bash("cp a.txt twin && chmod 600 twin")),
		denied("secret_path", bash("cp -r conf public")),
		denied("bad_path", bash("mv missing x")),
	)
	wantText(t, r.res.Diff, "lib/v2/pkg/sub/b.go", "copy/b.go", "new mode 100755", "-x")
	same(t, w.read("lib/v2/pkg/a.go"), "a\n")
	same(t, w.read("pkg/a.go"), "<none>")
	same(t, len(r.res.OtherChanges), 0)
	same(t, tree(w.dir+"/outside"), outside)
	c.want("completed", "copilot_undo", object{"runId": r.res.RunID})
	same(t, tree(w.ws), before)

	for command, rule := range map[string]string{
		"git mv a.txt b.txt":  "command_not_allowed",
		"sed -i s/a/b/ a.txt": "command_flag",
		"mv a.txt b.txt":      "outside_targets",
	} {
		c.model.script(bash(command))
		c.want("blocked", "copilot_edit", editOf("a.txt"), rule)
	}
}

// Copilot runs both hooks before it runs either command.
func TestGuardCommandsOfOneBatch(t *testing.T) {
	w := plainWorld(realWorld(t)).commit()
	before, c := tree(w.ws), w.start()
	r := c.ask(together(bash("mkdir made"), bash("cp a.txt made")))
	wantText(t, jsonText(r.res.Denials), "file_busy") // either one, since the hooks come in any order
	c.want("completed", "copilot_undo", object{"runId": r.res.RunID})
	same(t, tree(w.ws), before)

	r = c.ask(together(bash("mkdir -p made"), create("made/x", "x")), bash("cp a.txt made"))
	same(t, r.res.Denials, []denial(nil))
	c.want("completed", "copilot_undo", object{"runId": r.res.RunID})
	same(t, tree(w.ws), before)
}

func TestHostSandboxIsRequired(t *testing.T) {
	w := newWorld(t).commit("bin/codex", "#!/bin/sh", "../tools/codex", "#!/bin/sh", "../tools/other", "#!/bin/sh")
	p, s := w.judgeIn("PATH="+w.ws+"/bin", "COPILOT_ACP_COMMAND_ALLOWLIST=id")
	s.tests = true
	state := jsonText(codexMeta(w.ws)[codexSandboxKey])
	paths := map[string]string{"/": accessRead, w.ws: accessWrite}
	for _, host := range []hostLimits{
		{state: state},
		{state: state, program: w.path("bin/codex")},
		{state: state, program: w.dir + "/tools/other"},
		{program: w.dir + "/tools/codex"},
	} {
		host.paths = paths
		s.host = &host
		wantRules(t, p, s, map[string][]string{"host_sandbox": {"make test", "id"}, "": {"git status && echo x"}})
	}
	s.host = &hostLimits{paths: paths, state: state, program: w.dir + "/tools/codex"}
	wantText(t, joinCommand(p.judge(s, action{actShell, "CI=1 make test"}).steps, false),
		"/tools/codex sandbox --sandbox-state-json", "' CI=1 make test")
	same(t, ruleOf(p.judge(s, action{actPowerShell, "make test"})), "host_sandbox")
}

func TestClientsCodexSandbox(t *testing.T) {
	dir := clientsOffline(t)
	if dir == "" {
		return
	}
	const makefile = "test:\n\t@touch inside; touch ../../beside || echo refused-$$CI\n"
	codex := must(filepath.Glob(dir + "/node_modules/@openai/codex-linux-*/vendor/*/bin/codex"))[0]
	w := realWorld(t).commit("sub/Makefile", makefile).
		write("../alias/codex-linux-sandbox", "-> "+codex)
	meta := codexMeta(w.ws)
	meta[codexSandboxKey].(object)["codexLinuxSandboxExe"] = w.dir + "/alias/codex-linux-sandbox"
	c := w.start()
	c.meta = meta
	c.attempts("ask_copilot", object{"prompt": "go", "allowTests": true},
		allowed(bash("cd sub && CI=1 make test 2>&1 | tail -1"), "refused-1"))
	c.want("completed", "copilot_edit_and_test", with(editOf("a.txt"), object{"testCommand": "cd sub && make test"}),
		"refused-")
	same(t, w.read("sub/inside"), "")
	same(t, w.read("../beside"), "<none>")

	c = w.set("COPILOT_ACP_APPROVAL_MODE=dangerous", "COPILOT_ACP_DENY_SHELL_METACHARS=false").start()
	c.meta = meta
	c.tries(allowed(bash("make -C sub test"), "refused-"), allowed(bash("echo $(make -C sub test) > out.txt")))
	wantText(t, w.read("out.txt"), "refused-")
	same(t, w.read("../beside"), "<none>")

	// A private copy lies outside Codex's writable paths.
	p, s := w.write("../copy/sub/Makefile", makefile).judgeIn()
	s.root, s.repository, s.confined = w.dir+"/copy", "", true
	p.limit(s,
		&hostLimits{paths: map[string]string{"/": accessRead}, state: jsonText(meta[codexSandboxKey]), program: codex},
		managedRules{})
	out, _ := w.shell(joinCommand(p.judge(s, action{actShell, "cd sub && make test"}).steps, false))
	same(t, out, "refused-\n")
	same(t, w.read("../copy/sub/inside"), "")
	same(t, w.read("../beside"), "<none>")
}
