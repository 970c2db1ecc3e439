// The rules for commands. Git has its own in policy_git.go.

package main

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

const maxCommandLength = 32 << 10

var defaultDenied = []string{
	"git push", "git reset --hard", "git clean", "gh auth", "gh pr merge", "gh release", "gh repo delete",
	"npm install", "npm i", "npm ci", "npm publish", "pnpm install", "pnpm i", "pnpm add", "pnpm publish",
	"yarn install", "yarn add", "yarn publish", "pip install", "pip3 install", "cargo publish",
	"docker run", "docker push", "kubectl apply", "kubectl delete", "terraform apply", "terraform destroy", "sudo", "doas",
}

// knownCommand is a family of commands with the flags that are safe for it.
type knownCommand struct {
	starts   string // the words that it begins with; alternatives apart by "|"
	flags    string // as for parseArguments
	operands bool   // it takes paths, which must be readable
}

var testCommands = []knownCommand{
	{"go test|go vet|go build", "-v -race -short -cover -failfast -json -benchmem -run= -skip= -count= -timeout= -bench= -benchtime= -tags= -p= -parallel= -shuffle=", true},
	{"npm test|npm run test|pnpm test|pnpm run test|yarn test|yarn run test", "-- --silent --run --ci --runInBand -t= --testNamePattern= --test-name-pattern= --grep=", true},
	{"npm run lint|npm run typecheck|npm run check|npm run build|pnpm lint|pnpm typecheck|pnpm build|pnpm run lint|pnpm run typecheck|pnpm run build|yarn lint|yarn typecheck|yarn build", "--silent", false},
	{"cargo test|cargo check|cargo clippy|cargo build", "-- -q --quiet --workspace --all --all-targets --all-features --no-default-features --lib --bins --tests --doc --release --locked --offline --no-fail-fast --nocapture --exact -p= --package= --test= --features=", true},
	{"pytest|python -m pytest|python3 -m pytest", "-q -v -x -s --lf --quiet --verbose -k= -m= --maxfail= --tb=", true},
	{"make test|make check|make lint", "-s -k", false},
	{"mvn test|mvn verify", "-q -B -o -am -Dtest=", false},
	{"dotnet test|dotnet build", "--no-build --no-restore --nologo --filter= -c= --configuration= -v= --verbosity=", true},
}

// diagnostics leave out yarn, pnpm, cargo and mvn, which run a repository's
// code just to tell their version.
var diagnostics = []knownCommand{
	{"node --version|node -v|node --help|npm --version|npm -v|npm --help|go version|git --version|java -version|java --version|" +
		"python --version|python -V|python --help|python3 --version|python3 -V|python3 --help|pip --version|pip3 --version|" +
		"ruby --version|gcc --version|make --version|pwd|whoami", "", false},
	{"uname", "-a -s -r -m", false},
	{"ls", "-l -a -A -h -t -r -S -1 -d -F", true},
	{"cat", "-n", true},
	{"head|tail", "-0 -n= -c=", true},
	{"wc", "-l -w -c -m", true},
}

func (p *policy) judgeCommand(s *scope, text string, powershell bool) verdict {
	if len(text) > maxCommandLength {
		return deny("command_syntax", "", "The command is over %d KB. Write files with your file tools.", maxCommandLength>>10)
	}
	steps, err := splitCommand(text, powershell)
	if err != nil {
		if !p.denyChains && (p.unrestricted(s) && !powershell || slices.Contains(p.allow, strings.TrimSpace(text))) {
			return p.judgeScript(s, text)
		}
		return deny("command_syntax", "", "The command is refused because %v. Send one plain command, with patterns in single quotes and no redirection.", err)
	}
	leadingCd := len(steps) == 2 && steps[0].words[0] == "cd" && steps[0].op == "&&"
	if len(steps) > 1 && !leadingCd && p.denyChains {
		return deny("command_chain", "COPILOT_ACP_DENY_SHELL_METACHARS=false", "Chains and pipes are refused. Send one command at a time; only `cd FOLDER && COMMAND` is allowed.")
	}
	if len(steps) > 1 && listed(p.allow, steps, powershell) {
		return p.judgeScript(s, text)
	}
	whole, dir := verdict{allowed: true, steps: steps}, s.root
	for i, st := range steps {
		if st.words[0] == "cd" {
			// Anywhere else, it is not certain in which folder the next command runs.
			if i > 0 || len(st.words) != 2 || st.op != "&&" || slices.ContainsFunc(steps[1:], func(t step) bool { return t.op == ";" || t.op == "||" }) {
				return deny("command_chain", "", "Each command starts in the workspace. Use `cd FOLDER && COMMAND`.")
			}
			v := p.judgeFolder(s, dir, st.words[1])
			if !v.allowed {
				return v
			}
			dir, st.words[1] = v.path, v.path
			continue
		}
		v := p.judgeWords(s, dir, st.words, powershell)
		if !v.allowed {
			return v
		}
		if v.steps != nil {
			steps[i].git = v.steps[0].git
		}
		whole.rule, whole.mayWrite = v.rule, whole.mayWrite || v.mayWrite
	}
	if steps[0].words[0] == "cd" && dir == s.root {
		whole.steps = steps[1:] // Copilot drops it too, from the request that follows
	}
	return whole
}

func (p *policy) judgeFolder(s *scope, dir, folder string) verdict {
	at, v := p.screen(s, dir, folder, true)
	if v.allowed && !p.opens(s.root, at.real) && !within(s.repository, at.real) {
		return deny("outside_workspace", "another workspaceRoot", "Commands run only in the workspace %q.", s.root)
	}
	return v
}

// judgeWords judges one simple command that runs in dir.
func (p *policy) judgeWords(s *scope, dir string, words []string, powershell bool) verdict {
	if v := p.screenDenied(words, 1); !v.allowed {
		return v
	}
	if v := s.managed.screenWords(words); !v.allowed {
		return v
	}
	mode, alone := p.modeOf(s), []step{{words: words}}
	if listed(p.allow, alone, powershell) {
		// A listed git diff must not be a way to secrets either.
		reader := *p
		reader.mode, reader.askMode, reader.allowReads, reader.allowGit = modeStrict, modeStrict, true, true
		git, _ := reader.judgeGit(s, dir, words, powershell)
		return verdict{allowed: true, rule: "command_allowed", steps: git.steps, mayWrite: true}
	}
	refusal := deny("command_not_allowed", "add it to COPILOT_ACP_COMMAND_ALLOWLIST", "This command is not allowed. Read and search with your file tools. %s", p.commandHelp(s))
	if mode == modeDeny {
		return refusal
	}
	if v, known := p.judgeGit(s, dir, words, powershell); known {
		return v
	}
	if p.unrestricted(s) {
		return p.judgeAny(s, dir, words)
	}
	v, isTest := allow(""), listed(p.tests, alone, powershell)
	if p.tests == nil {
		v, isTest = p.judgeKnown(s, dir, words, testCommands)
	}
	switch {
	case !isTest:
	case s.readOnly != nil:
		return deny(s.readOnly.rule, s.readOnly.remedy, "Tests run the project's code, and this request is read-only. Say which tests should be run.")
	case s.host.access(s.root) != accessWrite && !s.confined:
		return denyByHost(s.root)
	case mode == modeRead:
		return denyByMode(mode, "Tests")
	case !s.tests:
		return deny("tests_off", "allowTests: true on ask_copilot, or a testCommand", "Tests run the project's code, which this request did not ask for (allowTests). Say which tests should be run.")
	case v.allowed:
		return verdict{allowed: true, rule: "test_command", mayWrite: true}
	default:
		return v
	}
	if v, known := p.judgeKnown(s, dir, words, diagnostics); known && mode != modeStrict {
		v.rule = cmp.Or(v.rule, "diagnostic")
		return v
	}
	return refusal
}

// listed reports whether an entry has exactly these words and operators.
func listed(entries []string, steps []step, powershell bool) bool {
	return slices.ContainsFunc(entries, func(entry string) bool {
		theirs, _ := splitCommand(entry, powershell)
		return slices.EqualFunc(theirs, steps, func(a, b step) bool { return a.op == b.op && slices.Equal(a.words, b.words) })
	})
}

func hasWords(words []string, start string) (rest []string, ok bool) {
	want := strings.Fields(start)
	if len(words) < len(want) || !slices.Equal(words[:len(want)], want) {
		return nil, false
	}
	return words[len(want):], true
}

func (p *policy) judgeKnown(s *scope, dir string, words []string, table []knownCommand) (v verdict, known bool) {
	for _, command := range table {
		for start := range strings.SplitSeq(command.starts, "|") {
			rest, ok := hasWords(words, start)
			if !ok {
				continue
			}
			args, err := parseArguments(rest, command.flags)
			if err != nil {
				return denyFlag(err), true
			}
			for _, operand := range append(args.operands, args.paths...) {
				if !command.operands || strings.IndexAny(operand, "@-") == 0 { // @file holds more flags
					return deny("command_flag", "add it to COPILOT_ACP_COMMAND_ALLOWLIST", "`%s` does not take %q here. Leave it out.", start, operand), true
				}
				if strings.HasSuffix(start, "pytest") {
					operand, _, _ = strings.Cut(operand, "::") // file::test
				}
				if v := p.judgeRead(s, dir, operand); !v.allowed {
					return v, true
				}
			}
			return allow(""), true
		}
	}
	return verdict{}, false
}

func denyFlag(err error) verdict {
	return deny("command_flag", "add it to COPILOT_ACP_COMMAND_ALLOWLIST", "The command is refused because %v. Send it without that flag.", err)
}

// screenDenied looks for a denied command at each of the first starts words.
func (p *policy) screenDenied(words []string, starts int) verdict {
	for _, entry := range p.deny {
		want := strings.Fields(entry)
		for i, word := range words[:starts] {
			if programOf(word) == programOf(want[0]) && continuesWith(words[i+1:], want[1:]) {
				return deny("command_denied", "COPILOT_ACP_COMMAND_DENYLIST=!"+entry, "`%s` is never run for you. Say that the user should run it.", entry)
			}
		}
	}
	return allow("")
}

func programOf(word string) string {
	name := strings.ToLower(word[strings.LastIndexAny(word, `/\`)+1:])
	return strings.TrimSuffix(strings.TrimSuffix(name, ".exe"), ".cmd")
}

// continuesWith reports whether words go on as want does. A wanted flag may
// stand anywhere, and other flags, with or without a value, do not hide a word.
func continuesWith(words, want []string) bool {
	if len(want) == 0 {
		return true
	}
	if strings.HasPrefix(want[0], "-") {
		return slices.Contains(words, want[0]) && continuesWith(words, want[1:])
	}
	for i, word := range words {
		if word == want[0] {
			return continuesWith(words[i+1:], want[1:])
		}
		if !strings.HasPrefix(word, "-") && (i == 0 || !strings.HasPrefix(words[i-1], "-")) {
			break
		}
	}
	return false
}

// judgeAny judges a command that we know nothing about. Any word may be a
// program, as after env or xargs, and any word may be a file.
func (p *policy) judgeAny(s *scope, dir string, words []string) verdict {
	if v := p.screenDenied(words, len(words)); !v.allowed {
		return v
	}
	hasFlag := func(words []string, letters string) bool {
		return slices.ContainsFunc(words, func(w string) bool {
			return strings.HasPrefix(w, "-") && (!strings.HasPrefix(w, "--") && strings.ContainsAny(w, letters) || strings.Contains(w, "recurs"))
		})
	}
	for i, word := range words {
		switch program, rest := programOf(word), words[i+1:]; {
		case program == "git":
			if v := p.screenGit(rest); !v.allowed {
				return v
			}
		case p.denySecrets && slices.Contains([]string{"grep", "egrep", "fgrep"}, program) && hasFlag(rest, "rRd"):
			return deny("secret_path", "", "A recursive grep would read secret files. Use your search tool.")
		case slices.Contains([]string{"sh", "bash", "dash", "zsh", "ksh", "fish"}, program) && hasFlag(rest[:min(len(rest), 4)], "c"),
			program == "env" && hasFlag(rest[:min(len(rest), 2)], "S"),
			i == 0 && slices.Contains([]string{"eval", "cmd", "pwsh", "powershell", "iex", "invoke-expression"}, program):
			if p.denyChains {
				return deny("command_chain", "COPILOT_ACP_DENY_SHELL_METACHARS=false", "A shell within the shell is refused. Send the command itself.")
			}
			if v := p.judgeScript(s, strings.Join(rest, " ")); !v.allowed {
				return v
			}
		}
		if v := p.screenOperand(s, dir, word, i == 0); !v.allowed {
			return v
		}
	}
	return verdict{allowed: true, rule: "dangerous_mode", mayWrite: true}
}

// screenOperand treats a word, and what follows an = or @ in it, as a file that
// may be read or written.
func (p *policy) screenOperand(s *scope, dir, word string, program bool) verdict {
	for _, path := range slices.Compact([]string{word, word[strings.LastIndexAny(word, "=@")+1:]}) {
		if path == "/dev/null" {
			continue
		}
		at, v := p.screen(s, dir, path, true)
		if at.real == "" && !slices.Contains(pathNames(path), "..") {
			continue // not a path at all
		}
		if v.allowed && !program {
			v = p.screenProtected(s, at)
		}
		if !v.allowed {
			return v
		}
		// A word such as /api/users names no place on this machine.
		names := pathNames(at.real)
		if !program && !within(s.root, at.real) && !within(s.tempDir, at.real) && !p.writableOutside(s, at.real) &&
			(len(names) < 2 || filepath.VolumeName(at.real) != "" || exists("/"+names[0])) {
			return deny("outside_workspace", "COPILOT_ACP_ALLOW_WRITES=anywhere", "%q is outside the workspace %q. Work with the files inside.", at.real, s.root)
		}
	}
	return allow("")
}

// judgeScript judges shell text that we cannot take apart, by its bare words.
// Only an operator who allows shell syntax gets here.
func (p *policy) judgeScript(s *scope, text string) verdict {
	bare := strings.NewReplacer(`'`, "", `"`, "", `\`, "").Replace(text)
	for part := range strings.FieldsFuncSeq(bare, func(r rune) bool { return strings.ContainsRune("\n;|&()`", r) }) {
		words := strings.FieldsFunc(part, func(r rune) bool { return strings.ContainsRune(" \t<>", r) })
		if v := p.screenDenied(words, len(words)); !v.allowed {
			return v
		}
		for i, word := range words {
			v := p.screenOperand(s, s.root, word, i == 0)
			if v.allowed && programOf(word) == "git" {
				v = p.screenGit(words[i+1:])
			}
			if !v.allowed {
				return v
			}
		}
	}
	return verdict{allowed: true, rule: "shell_allowed", mayWrite: true}
}

// commandHelp says in a sentence which commands the scope has.
func (p *policy) commandHelp(s *scope) string {
	var kinds []string
	mode := p.modeOf(s)
	if p.unrestricted(s) {
		kinds = append(kinds, "any that is not denied")
	} else if mode != modeDeny {
		if p.allowGit {
			kinds = append(kinds, "read-only git")
		}
		if mode != modeStrict {
			kinds = append(kinds, "version checks, ls, cat, head, tail, wc")
		}
		if s.tests && mode == modeStrict && s.readOnly == nil {
			kinds = append(kinds, cmp.Or(strings.Join(p.tests, ", "), "the project's usual test commands"))
		}
	}
	if kinds = append(kinds, p.allow...); len(kinds) == 0 || p.permission == "cancel" {
		return "Run no shell commands."
	}
	if p.denyChains {
		return "Shell commands, one at a time, without pipes, redirection or globs: " + strings.Join(kinds, "; ") + "."
	}
	return "Shell commands: " + strings.Join(kinds, "; ") + "."
}
