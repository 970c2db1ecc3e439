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

// judgeIn returns a judge for ask_copilot in the world, with the settings added.
func (w *world) judgeIn(settings ...string) (*policy, *scope) {
	w.t.Helper()
	cfg, err := loadConfig(slices.Concat(w.environ(), []string{"COPILOT_ACP_WORKSPACE=" + w.ws}, settings))
	check(w.t, err)
	s := &scope{root: w.ws, ask: true, extraDirs: cfg.policy.operatorDirs}
	s.controlsAt = func(string) ([]string, error) { return nil, nil }
	cfg.policy.limit(s, nil, managedRules{})
	return &cfg.policy, s
}

// ruleOf gives "" for what is allowed.
func ruleOf(v verdict) string {
	if v.allowed {
		return ""
	}
	return v.rule
}

func TestApprovalModes(t *testing.T) {
	w := newWorld(t).commit("a.txt", "")
	for _, row := range []struct {
		action action
		want   string // in deny-by-default, strict, permissive-read and dangerous
		plan   string // the same in a read-only call
	}{
		{action{actRead, "a.txt"}, "-yyy", "-yyy"},
		{action{actWrite, "a.txt"}, "-y-y", "----"},
		{action{actShell, "node  scripts/safe.js"}, "yyyy", "yyyy"},
		{action{actShell, "node scripts/safe.js more"}, "---y", "----"},
		{action{actShell, "git status"}, "-yyy", "-yyy"},
		{action{actShell, "go test ./pkg -run TestX"}, "-y-y", "----"},
		{action{actShell, "node --version"}, "-yyy", "--yy"},
		{action{actShell, "cat a.txt"}, "-yyy", "-yyy"},
		{action{actShell, "touch b"}, "-y-y", "----"},
		{action{actShell, "ln a.txt b"}, "---y", "----"},
		{action{actShell, "npm install"}, "----", "----"},
		{action{actOutside, "github-mcp-server-get_file_contents"}, "-yyy", "-yyy"},
		{action{actOutside, "github-mcp-server-create_issue"}, "---y", "----"},
		{action{actOutside, "web_fetch"}, "---y", "----"},
		{action{actForbidden, "lsp"}, "----", "----"},
	} {
		var got [2]string
		for _, mode := range []string{modeDeny, modeStrict, modeRead, modeDangerous} {
			p, s := w.judgeIn("COPILOT_ACP_APPROVAL_MODE="+mode,
				"COPILOT_ACP_COMMAND_ALLOWLIST=node scripts/safe.js,npm install")
			s.tests = true
			for i := range got {
				got[i] += map[bool]string{true: "y", false: "-"}[p.judge(s, row.action).allowed]
				s.readOnly = new(deny("read_only_call", "", "no"))
			}
		}
		if got != [2]string{row.want, row.plan} {
			t.Errorf("%v: got %v, want %s and %s", row.action, got, row.want, row.plan)
		}
	}
}

func TestPolicySettings(t *testing.T) {
	w := newWorld(t).commit("a.txt", "", "../extra/a.txt", "", "../asked/a.txt", "")
	read := func(s string) action { return action{actRead, s} }
	write := func(s string) action { return action{actWrite, s} }
	run := func(s string) action { return action{actShell, s} }
	const loose = "APPROVAL_MODE=dangerous;DENY_SHELL_METACHARS=false"
	const strict = "DENY_SHELL_METACHARS=true"
	for _, row := range []struct {
		settings string
		action   action
		rule     string
	}{
		{"", read(".env.production"), "secret_path"},
		{"", read(".env.sample"), ""},
		{"", read("id_ed25519"), "secret_path"},
		{"", read("id_ed25519.pub"), ""},
		{"", read("a/b/.aws/credentials"), "secret_path"},
		{"", read(".ſsh/known_hosts"), "secret_path"},
		{"", read("environment.md"), ""},
		{"", read("/dev/zero"), "bad_path"},
		{"", read("a\x00b"), "bad_path"},
		{"", read("../work space2/a"), "outside_workspace"},
		{"", read("../WORK SPACE/a.txt"), "outside_workspace"},
		{"", read("../extra/a.txt"), ""},
		{"", read("../asked/a.txt"), ""},
		{"", write("../extra/a.txt"), "outside_workspace"},
		{"ALLOW_WRITES=workspace-and-additional", write("../extra/a.txt"), ""},
		{"ALLOW_WRITES=workspace-and-additional", write("../asked/a.txt"), "outside_workspace"},
		{"ALLOW_WRITES=anywhere", write("../new.txt"), ""},
		{"ALLOW_WRITES=anywhere", write("../home/.ssh/x"), "secret_path"},
		{"ALLOW_WRITES=anywhere", write("../extra/.git/x"), "protected_path"},
		{"ALLOW_WRITES=none", write("a.txt"), "writes_off"},
		{"ALLOW_READS=false", read("a.txt"), "reads_off"},
		{"ALLOW_READS=false", run("git diff"), "reads_off"},
		{"DENY_SECRET_PATHS=false", read(".env"), ""},
		{"SECRET_PATTERNS=*.{tok,pw}, /config/prod/", read("x/a.PW"), "secret_path"},
		{"SECRET_PATTERNS=*.{tok,pw}, /config/prod/", read("config/prod/db.yml"), "secret_path"},
		{"SECRET_PATTERNS=*.tok", read(".env"), "secret_path"},
		{"SECRET_PATTERNS=!*.key", read("a.key"), ""},
		{"SECRET_PATTERNS=work space/**", read("a.txt"), "secret_path"},
		{"SECRET_PATTERNS=*.example", read(".env.example"), "secret_path"},
		{"ALLOW_READONLY_GIT=false", run("git status"), "command_not_allowed"},
		{"READONLY_GIT_PREFIXES=git log,git stash list", run("git log -3"), ""},
		{"READONLY_GIT_PREFIXES=git log,git stash list", run("git status"), "command_not_allowed"},
		{"READONLY_GIT_PREFIXES=git log,git stash list", run("git stash list"), ""},
		{"READONLY_GIT_PREFIXES=git log,git stash list", run("git stash list -p"), "command_flag"},
		{"READONLY_GIT_PREFIXES=+git notes list", run("git notes list"), ""},
		{"READONLY_GIT_PREFIXES=+git notes list", run("git status"), ""},
		{"READONLY_GIT_PREFIXES=+git notes list", run("git notes list x"), "command_not_allowed"},
		{"READONLY_GIT_PREFIXES=+git cat-file *", run("git cat-file -p x"), "command_not_allowed"},
		{"READONLY_GIT_PREFIXES=git tag --column", run("git tag --column"), ""},
		{"TEST_ALLOWLIST=+./ci.sh *", run("./ci.sh -x a.txt 2>&1 | tail"), ""},
		{"TEST_ALLOWLIST=+./ci.sh *", run("./ci.sh"), ""},
		{"TEST_ALLOWLIST=+./ci.sh *", run("go test ./..."), ""},
		{"TEST_ALLOWLIST=+./ci.sh *", run("./ci.sh .env"), "secret_path"},
		{"TEST_ALLOWLIST=+./ci.sh *", run("CC=x ./ci.sh"), "command_not_allowed"},
		{"TEST_ALLOWLIST=./a,+./b", run("./b"), ""},
		{"TEST_ALLOWLIST=./a,+./b", run("go test"), "command_not_allowed"},
		{"COMMAND_ALLOWLIST=git *", run("git push"), "command_denied"},
		{"COMMAND_ALLOWLIST=git *", run("git show HEAD:.env"), "secret_path"},
		{"COMMAND_ALLOWLIST=git *", run("git commit -m x"), ""},
		{"COMMAND_ALLOWLIST=make > log", run("make > log"), ""},
		{"COMMAND_ALLOWLIST=make > log", run("make"), "command_not_allowed"},
		{"COMMAND_ALLOWLIST=make", run("make > log"), "command_syntax"},
		{"TOOL_ALLOWLIST=+db-{a,b}", action{actOutside, "db-b"}, ""},
		{"TOOL_ALLOWLIST=+db-{a,b}", action{actOutside, "github-mcp-server-get_me"}, ""},
		{strict, run("cd sub && ls"), ""},
		{strict, run("ls | wc"), "command_chain"},
		{strict, run("cd sub && ls && ls"), "command_chain"},
		{strict, run("ls\nls"), "command_syntax"},
		{strict, run("ls *"), "command_syntax"},
		{strict, run("ls 2>&1"), "command_syntax"},
		{strict, run("CI=1 go test"), "command_syntax"},
		{"APPROVAL_MODE=dangerous", run("echo $(date)"), "command_syntax"},
		{"APPROVAL_MODE=dangerous", run("id > x"), "command_syntax"},
		{"APPROVAL_MODE=dangerous", run("id | cat"), ""},
		{"ALLOW_READS=false", run("ls"), "reads_off"},
		{"ALLOW_READS=false", run("echo *"), "reads_off"},
		{"ALLOW_WRITES=none", run("mkdir x"), "writes_off"},
		{"COMMAND_DENYLIST=git  log", run("git --no-pager log"), "command_denied"},
		{"COMMAND_DENYLIST=git log", run("git push"), "command_denied"},
		{"APPROVAL_MODE=dangerous;COMMAND_DENYLIST=!git push", run("git push"), ""},
		{"TEST_ALLOWLIST=just test", run("just test"), ""},
		{"TEST_ALLOWLIST=just test", run("just test x"), "command_not_allowed"},
		{"TEST_ALLOWLIST=just test", run("go test ./..."), "command_not_allowed"},
		{"TOOL_ALLOWLIST=db-[!d]*", action{actOutside, "db-drop"}, "tool_not_allowed"},
		{"TOOL_ALLOWLIST=db-[!d]*", action{actOutside, "db-select"}, ""},
		{"TOOL_ALLOWLIST=playwright-*", action{actOutside, "playwright-click"}, ""},
		{"TOOL_ALLOWLIST=playwright-*", action{actOutside, "github-mcp-server-get_me"}, "tool_not_allowed"},
		{"DENY_SHELL_METACHARS=false", run("git status && git log; git diff"), ""},
		{"DENY_SHELL_METACHARS=false", run("git status && id"), "command_not_allowed"},
		{"DENY_SHELL_METACHARS=false", run("git status > x"), "command_syntax"},
		{"DENY_SHELL_METACHARS=false", run("ls || cd sub; git status"), "command_chain"},
		{"DENY_SHELL_METACHARS=false;COMMAND_ALLOWLIST=make | tee log", run("make | tee log"), ""},
		{strict + ";COMMAND_ALLOWLIST=make | tee log", run("make | tee log"), "command_chain"},
		{loose, run("echo $(date) > out.txt"), ""},
		{loose, run("echo $(git push)"), "command_denied"},
		{loose, run("sh -c 'cat <.env'"), "secret_path"},
		{loose, run("git diff > x"), "secret_path"},
	} {
		settings := []string{"COPILOT_ACP_ADDITIONAL_DIRS=" + w.dir + "/extra"}
		for setting := range strings.FieldsFuncSeq(row.settings, func(r rune) bool { return r == ';' }) {
			settings = append(settings, "COPILOT_ACP_"+setting)
		}
		p, s := w.judgeIn(settings...)
		s.tests, s.extraDirs = true, append(slices.Clip(s.extraDirs), w.dir+"/asked")
		if v := p.judge(s, row.action); ruleOf(v) != row.rule {
			t.Errorf("%s %v: got %q (%s), want %q", row.settings, row.action, ruleOf(v), v.reason, row.rule)
		}
	}
	p, s := w.judgeIn("COPILOT_ACP_APPROVAL_MODE=deny-by-default", "COPILOT_ACP_COMMAND_ALLOWLIST=git diff")
	same(t, p.judge(s, run("git diff")).steps[0].git.prints, true)
	p, s = w.judgeIn("PERMISSION_POLICY=first", "COPILOT_ACP_APPROVAL_MODE=strict")
	same(t, ruleOf(p.judge(s, run("id"))), "command_not_allowed")
}

func TestCommands(t *testing.T) {
	w := newWorld(t).commit("a.txt", "", "pkg/a.go", "")
	for mode, rules := range map[string]map[string][]string{
		modeStrict: {
			"": {
				"git status -sb", "git status --porcelain=v2 -uall", "git diff --stat HEAD~1 -- pkg",
				"git diff --cached -U1 a.txt", "git log -n 5 --oneline --graph --all",
				"git log -3 --format='%h %s' --since '2 weeks ago' main..HEAD", "git show HEAD@{1} --name-only",
				"git blame -L 1,5 a.txt", "git grep -niw foo -- '*.go'", "git grep -e foo -e bar HEAD",
				"git branch --list 'f*'", "git branch --merged main", "git merge-base main HEAD", "git describe --tags",
				"git rev-list --count HEAD", "git shortlog -sn HEAD", "git ls-tree -r --name-only HEAD",
				"git diff --no-ext-diff", "git diff origin/main...HEAD\n", "cd pkg && go test -race -count=1 -v .",
				"go test ./pkg -run 'TestX|TestY'", "go vet ./...", "npm test -- a.txt", "npm run lint", "pnpm test",
				"yarn test", "cargo test -p core name -- --nocapture", "pytest -xq pkg/test_a.py::test_b -k 'a and b'",
				"python -m pytest", "make test", "mvn test -q -Dtest=A", "dotnet test --filter A",
			},
			"command_flag": {
				"git diff --out=x", "git diff --output x", "git diff -Ofile", "git diff --ext-diff",
				"git log --format --output=x", "git log -- ':(attr:x)'", "git show --show-signature",
				"git log --format=%GG", "git log --stdin", "git log --remerge-diff", "git grep -nOsh x",
				"git grep --open-files-in-pager x", "git grep -f a.txt", "git grep --no-index x", "git grep",
				"git branch -D x", "git branch --del x", "git branch -v x", "git branch --sort=x y",
				"git status --help", "git ls-files -X a.txt", "git diff --submodule=diff", "git blame a.txt pkg",
				"git show 'HEAD^{/x:y}:.env'", "go test -exec x", "go test -toolexec=x", "go test -o x",
				"go test -coverprofile=x", "go vet -vettool=x", "go test -- -exec", "npm test --prefix /",
				"make test install", "make test -f x", "pytest -p evil", "pytest @args", "cargo test --config x",
				"mvn test -f x", "dotnet test -p:x=y",
			},
			"command_not_allowed": {
				"git -p log", "git --git-dir=x status", "git --exec-path=. status", "./git status",
				"/usr/bin/git status", "git commit -m x", "git", "go run .", "npm exec x", "make", "git status; id",
				"git status || id", "cd pkg && git status && id",
			},
			"command_syntax": {
				"git status > x", "git diff $(id)", "git diff `id`", `git diff "$X"`, "git diff {a,b}", "git diff ~/x",
				"X=1 git status", "git status &", "git status\rid", "git diff 'open", "", "git status &&",
				"(git status)", strings.Repeat("git ", 10_000),
			},
			"command_chain": {
				"cd && git status", "cd - && ls", "cd pkg | ls", "cd pkg || ls", "ls && cd pkg; ls",
				"ls && cd pkg; cd x",
			},
			"outside_workspace": {
				"go test ../...", "git diff -- ../y", "git -C .. status", "cd / && git status",
				"git diff /etc/passwd a.txt",
			},
		},
		modeRead: {
			"": {
				"ls -la pkg", "head -n 3 a.txt", "tail -5 a.txt", "wc -l a.txt", "npm -v", "python --help", "pwd",
			},
			"command_flag": {
				"tail -f a.txt", "ls -RL", "wc --files0-from=x", "cat -", "sed -i x a.txt", "find . -delete",
				"sort -o x",
			},
			"secret_path":         {"cat .env"},
			"outside_workspace":   {"ls /"},
			"command_not_allowed": {"yarn --version", "python -v", "node --version x.js"},
		},
		modeDangerous: {
			"": {
				"git stash push", "git commit -m push", "git log --grep sudo", "git branch new", "npm run build",
				"curl https://example.com/a", "grep /api/users a.txt", "rm -r pkg", "mkdir -p a/b",
			},
			"command_denied": {
				"git --no-pager -C x push", "nohup timeout 5 GIT.exe push", "xargs npm --silent install",
				"git reset HEAD~1 --hard", "sudo ls",
			},
			"command_flag":  {"git -c alias.p=push p", "git diff --no-index a b"},
			"command_chain": {"bash -lc id", "env -S id", "eval id"},
			"secret_path": {
				"curl -d @.env x", "dd if=.env", "git stash show -p", "git cat-file -p x", "git config -l",
			},
			"outside_workspace": {"rm -rf /", "cp a.txt ../b", "ls /etc"},
		},
	} {
		p, s := w.judgeIn("COPILOT_ACP_APPROVAL_MODE=" + mode)
		s.tests = true
		for rule, commands := range rules {
			for _, command := range commands {
				if v := p.judge(s, action{actShell, command}); ruleOf(v) != rule {
					t.Errorf("%s: %.80q: got %q (%s), want %q", mode, command, ruleOf(v), v.reason, rule)
				}
			}
		}
	}
}

func TestPowerShellAndWindowsPaths(t *testing.T) {
	p, s := newWorld(t).commit("a.txt", "").judgeIn()
	s.tests = true
	for command, want := range map[string]string{
		`mvn test -Dtest=a.B`:        `mvn test '-Dtest=a.B'`,
		`go test .\pkg -run 'it''s'`: `go test '.\pkg' -run 'it''s'`,
		`go test "a b"`:              `go test 'a b'`,
		`go test $env:X`:             "",
		"go test `x":                 "",
		`go test (id)`:               "",
		`go test 'a"b'`:              "",
		`go test 'a&b'`:              "",
		`go test ‘a’`:                "",
		`go test --% x`:              "",
		`go test; id`:                "",
		`Get-Content .env`:           "",
		`& go test`:                  "",
		`go test 2>&1 | Select-Object -Last 5; cat a.txt 2>$null`: `go test 2>&1 | Select-Object -Last 5 ; cat ` +
			`a.txt 2>$null`,
		`ls | cat`:   "",
		`cat '.en*'`: "",
		`cat .en?`:   "",
		`rm a.txt`:   "",
		`cd pkg; ls`: "",
		`ls > x`:     "",
	} {
		a, got := action{actPowerShell, command}, ""
		if v := p.judge(s, a); v.allowed {
			got = joinCommand(v.steps, true)
		}
		same(t, got, want)
	}
	for path, want := range map[string]bool{
		`C:\code\a.txt`:  true,
		`src/a.txt`:      true,
		`..\a`:           true,
		`console.log`:    true,
		`.env.`:          false,
		`.env `:          false,
		`.env::$DATA`:    false,
		`C:.env`:         false,
		`\code\a`:        false,
		`\\?\C:\a`:       false,
		`\\host\share\a`: false,
		`src\NUL.txt`:    false,
		`COM1`:           false,
	} {
		if plainWindowsPath(path) != want {
			t.Errorf("%s: want %v", path, want)
		}
	}
}

// The system is the judge: whatever an allowed path really opens is in scope.
func TestAllowedPathsStayInScope(t *testing.T) {
	names := []string{"a", "b", "..", ".", ".env", "l1", "l2", "l3", "out", "work space", "f", "X.KEY", ".git"}
	allowedReads, allowedWrites := 0, 0
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := newWorld(t).write("a/f", "ok", "a/b/f", "ok", "f", "ok", ".env", marker, "a/X.KEY", marker,
			"b/.env/f", marker, "../out/f", marker, "../f", marker, ".git/f", "ok")
		path := func() string {
			parts := []string{w.ws, w.dir, ".", ".", "."}[random.IntN(5):][:1]
			for range 1 + random.IntN(4) {
				parts = append(parts, names[random.IntN(len(names))])
			}
			return strings.Join(parts, "/")
		}
		for _, link := range []string{"l1", "l2", "l3", "a/l1", "a/l2", "b/l3", "../out/l1"} {
			w.write(link, "-> "+path())
		}
		p, s := w.judgeIn()
		outside := func() object {
			return object{
				"out":           tree(w.dir + "/out"),
				".git":          tree(w.ws + "/.git"),
				"entries above": len(must(os.ReadDir(w.dir))),
				"../f":          w.read("../f"),
				".env":          w.read(".env"),
				"a/X.KEY":       w.read("a/X.KEY"),
			}
		}
		before := outside()
		for range 1000 {
			name := path()
			raw := name
			if !filepath.IsAbs(raw) {
				raw = w.ws + "/" + raw
			}
			for _, opened := range []string{raw, filepath.Clean(raw)} { // as a command reads it, and as Copilot does
				if data, err := os.ReadFile(opened); err == nil && p.judge(s, action{actRead, name}).allowed {
					allowedReads++
					if string(data) == marker {
						t.Fatalf("seed %d: reading %s is allowed", seed, name)
					}
				}
				if p.judge(s, action{actWrite, name}).allowed && os.WriteFile(opened, []byte("written"), 0o644) == nil {
					allowedWrites++
				}
			}
		}
		same(t, outside(), before)
	}
	if allowedReads < 500 || allowedWrites < 500 {
		t.Errorf("only %d reads and %d writes were tried", allowedReads, allowedWrites)
	}
}

func TestSplitterAgreesWithBash(t *testing.T) {
	pieces := []string{
		"a", "b c", " ", "\t", "'", `"`, `\`, "$", "x=", "~", "#", "{", "}", "{", "}", ",", "..", "1", "*", "?", "[",
		"]", "!", "é", "-", ":", "%", "^", "@", "`", "(", "<", "/", "''", `\"`, "\u00a0",
	}
	random := rand.New(rand.NewPCG(1, 2))
	var script strings.Builder
	var commands []string
	var want [][]string
	for len(commands) < 10_000 {
		command := "p "
		for range 1 + random.IntN(8) {
			command += pieces[random.IntN(len(pieces))]
		}
		steps, err := splitCommand(command, false)
		if err != nil || steps[0].globs != nil || steps[0].redirects != nil || len(steps) > 1 {
			continue
		}
		for _, text := range []string{command, joinCommand(steps, false)} {
			commands, want = append(commands, text), append(want, steps[0].words)
			fmt.Fprintln(&script, text)
		}
	}
	cmd := exec.Command("bash", "--norc", "--noprofile")
	cmd.Dir = newWorld(t).write("a", "", "é", "").ws // so that a glob would expand
	cmd.Env, cmd.Stdin = []string{"HOME=/home"}, strings.NewReader(`p() { printf '%s\0' p "$@"; echo; }`+"\n"+
		script.String())
	lines := strings.Split(string(must(cmd.Output())), "\x00\n")
	same(t, len(lines), len(commands)+1)
	for i, command := range commands {
		if got := strings.Split(lines[i], "\x00"); !slices.Equal(got, want[i]) {
			t.Fatalf("%q: bash has %q, we have %q", command, got, want[i])
		}
	}
}

func FuzzSplitCommand(f *testing.F) {
	for _, seed := range []string{
		`git log --format='%h %s' "a b" c\ d`, "cd x && go test || a | b; c", `a 'it'\''s' "q\"" ''`,
		"a $(b) `c` {d,e} ~", `a 'x''y' -D.x`, "git show -pU3 -- a",
		"A=1 B='x y' go test 2>&1 >/dev/null | tail -3 # c\nls *.go [a-c]? &>x <y",
		"cd a\nmkdir -p b && mv a.txt b/ \\\n && cp -r b/. c; rm -rf b", `grep -rn "^a$" . --include=*.txt`,
		`sed -n '/a/,$p;s|a|b|g' a.txt`, `find . \( -name a -o ! -type d \)`,
		"source .venv/bin/activate && uv run --frozen python -m pytest a::b", "git log a --not --all", "ls 2>$null",
	} {
		f.Add(seed, false)
		f.Add(seed, true)
	}
	w := newWorld(f).commit("a.txt", "", ".env", marker, "a/b.go", "")
	p, s := w.judgeIn("COPILOT_ACP_APPROVAL_MODE=dangerous", "COPILOT_ACP_DENY_SHELL_METACHARS=false")
	strict, tests := w.judgeIn()
	tests.tests = true
	f.Fuzz(func(t *testing.T, text string, powershell bool) {
		if v := p.judgeCommand(s, text, powershell); v.rule == "" {
			t.Errorf("%q has a verdict without a rule", text)
		}
		v := strict.judgeCommand(tests, text, powershell)
		for _, path := range v.writes {
			if !within(w.ws, path) || path == w.path(".env") || within(w.path(".git"), path) {
				t.Errorf("%q writes %s", text, path)
			}
		}
		steps, err := splitCommand(text, powershell)
		if err != nil {
			return
		}
		for i := range steps {
			steps[i].globs = nil // they are written in quotes
		}
		again, err := splitCommand(joinCommand(steps, powershell), powershell)
		check(t, err)
		same(t, fmt.Sprintf("%#v", again), fmt.Sprintf("%#v", steps))
	})
}

// slowGlob is matchGlob by its definition.
func slowGlob(pattern, names []string) bool {
	switch {
	case len(pattern) == 0:
		return true
	case pattern[0] == "**":
		return slowGlob(pattern[1:], names) || len(names) > 0 && slowGlob(pattern, names[1:])
	}
	return len(names) > 0 && matchName(pattern[0], names[0]) && slowGlob(pattern[1:], names[1:])
}

func FuzzGlob(f *testing.F) {
	for _, seed := range [][2]string{
		{"**/a/**/b", "x/a/y/a/b"},
		{"*.{go,md}", "a.md"},
		{"[!a]?", "bc"},
		{"a/**", "a"},
		{"{a,{b,c}", "example"},
		{"[", "exampl"},
		{"**/**/x", "samples"},
	} {
		f.Add(seed[0], seed[1])
	}
	spared := globsExcept(".env.", templateMarks)
	f.Fuzz(func(t *testing.T, pattern, path string) {
		if len(pattern)+len(path) > 60 {
			return
		}
		variants, _ := expandGlob(pattern)
		for _, variant := range variants {
			same(t, matchGlob(pathNames(variant), pathNames(path)), slowGlob(pathNames(variant), pathNames(path)))
		}
		for _, name := range pathNames(path) {
			same(t, slices.ContainsFunc(spared, func(glob string) bool { return matchName(glob, ".env."+name) }),
				!slices.Contains(templateMarks, name))
		}
	})
}

func TestChainsAreSpeltForPowerShell5(t *testing.T) {
	steps := must(splitCommand("go vet && go test | head || echo no; ls", true))
	same(t, joinForShell(steps, true), "go vet; if ($?) { go test | head }; if (-not $?) { echo no }; ls")
}
