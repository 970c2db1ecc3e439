// The rules for a command line. Each step is judged in the folder where it will
// run, by the first of these that knows it: the operator's lists, read-only git,
// the programs for looking, the file operations, and the runners of project code.
//
// Other tool calls may run between a verdict and its command. Verdicts hold all
// the same, because no step may move a link or a secret, or make one.

package main

import (
	"cmp"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
)

const (
	maxCommandLength = 32 << 10
	// maxSpelledLength is for the command as it runs. Linux takes 128 KB in one argument.
	maxSpelledLength = 100 << 10
)

var defaultDenied = []string{
	"git push", "git reset --hard", "git clean", "gh auth", "gh pr merge", "gh release", "gh repo delete",
	"npm install", "npm i", "npm ci", "npm publish", "pnpm install", "pnpm i", "pnpm add", "pnpm publish",
	"yarn install", "yarn add", "yarn publish", "pip install", "pip3 install", "cargo publish",
	"docker run", "docker push", "kubectl apply", "kubectl delete", "terraform apply", "terraform destroy",
	"sudo", "doas",
}

// chain is a command line as far as it has been judged.
type chain struct {
	p          *policy
	s          *scope
	powershell bool

	dir     string // where the next step runs; "" if that depends on how the others end
	doubt   bool   // the last cd may be skipped, so dir holds only until a ; or ||
	piped   bool   // the next step reads the output of the last
	ranCode bool
	env     []string             // for project code, from export and activate
	planned map[string]entryKind // what the file operations leave at each path
}

func (p *policy) judgeCommand(s *scope, text string, powershell bool) verdict {
	if len(text) > maxCommandLength {
		return deny("command_syntax", "", "The command is over %d KB. Write files with your file tools.",
			maxCommandLength>>10)
	}
	steps, err := splitCommand(text, powershell)
	writing := meansToWrite(steps) || err != nil && meansToWrite(guessSteps(text))
	c := &chain{p: p, s: s, powershell: powershell, dir: s.root, planned: map[string]entryKind{}}
	v := p.screenSyntax(text, powershell)
	if v.allowed {
		v = c.judgeLine(text, steps, err)
	}
	if !v.allowed && writing {
		v.writes = []string{}
	}
	return v
}

// screenSyntax is what denyShellMetacharacters: true forbids, wherever a command runs.
func (p *policy) screenSyntax(text string, powershell bool) verdict {
	const remedy = "unset COPILOT_ACP_DENY_SHELL_METACHARS and commands.denyShellMetacharacters"
	if !p.denyChains {
		return allow("")
	}
	steps, err := splitCommand(text, powershell)
	dressed := slices.ContainsFunc(steps, func(st step) bool {
		return st.env != nil || st.globs != nil || st.redirects != nil
	})
	leadingCd := len(steps) == 2 && steps[0].words[0] == "cd" && steps[0].op == "&&"
	switch {
	case err != nil:
		return denySyntax(err)
	case dressed || strings.Contains(strings.TrimSpace(text), "\n"):
		return deny("command_syntax", remedy,
			"Redirects, variables, globs and second lines are refused. "+
				"Send one plain command, with patterns in quotes.")
	case len(steps) > 1 && !leadingCd:
		return deny("command_chain", remedy,
			"Chains and pipes are refused. Send one command at a time; only `cd FOLDER && COMMAND` is allowed.")
	}
	return allow("")
}

func denySyntax(err error) verdict {
	return deny("command_syntax", "",
		"The command is refused because %v. Send plain words, with patterns in single quotes.", err)
}

// judgeLine leaves to the shell what the grammar refuses, if the operator has said so.
func (c *chain) judgeLine(text string, steps []step, err error) verdict {
	v := denySyntax(err)
	if err == nil {
		v = c.judgeSteps(steps)
	}
	anySyntax := c.p.anySyntax && c.p.unrestricted(c.s) && !c.powershell
	switch {
	case v.allowed || c.p.denyChains:
	case anySyntax && among("command_syntax command_chain", v.rule), c.listedWhole(text, steps):
		return c.judgeScript(text)
	}
	return v
}

// listedWhole reports whether an entry of commands.allow is this very command line.
func (c *chain) listedWhole(text string, steps []step) bool {
	return slices.ContainsFunc(c.p.allow, func(entry string) bool {
		theirs, _ := splitCommand(entry, c.powershell)
		same := entry == strings.TrimSpace(text) || len(steps) > 1 && reflect.DeepEqual(theirs, steps)
		return same && !strings.HasSuffix(entry, " *") // that * is no glob
	})
}

func (c *chain) judgeSteps(steps []step) verdict {
	whole, before := allow("change_folder"), ";"
	for i, st := range steps {
		var v verdict
		if st.words[0] == "cd" {
			v = c.judgeCd(&st, before, steps[i+1:])
		} else {
			v = c.judgeStep(&st)
		}
		if !v.allowed {
			return v
		}
		if v.rule != "" && (v.mayWrite || !c.ranCode) {
			whole.rule = v.rule
		}
		before, c.piped, c.ranCode = st.op, st.op == "|", c.ranCode || v.mayWrite
		if c.doubt && endsSequence(st) {
			c.dir, c.doubt = "", false
		}
		// A leading cd to the workspace is dropped, as Copilot drops it from its permission request.
		idle := whole.steps == nil && st.words[0] == "cd" && c.dir == c.s.root && st.op != ""
		if !idle {
			whole.steps = append(whole.steps, st)
		}
	}
	whole.mayWrite = c.ranCode
	if len(c.planned) > 0 {
		whole.writes = sortedKeys(c.planned)
	}
	text := joinCommand(whole.steps, c.powershell)
	if len(text) > maxSpelledLength || strings.ContainsFunc(text, isUnspeakable) {
		return deny("bad_path", "", "The command covers too many files, or one whose name has a control character. "+
			"Name a smaller folder, or use your search tool.")
	}
	return whole
}

// endsSequence reports whether the next step can run although this one did not.
func endsSequence(st step) bool { return st.op == ";" || st.op == "||" }

// judgeCd makes sure of the folder of the steps that follow, also if the cd fails.
func (c *chain) judgeCd(st *step, before string, later []step) verdict {
	plain := len(st.words) == 2 && st.env == nil && st.globs == nil && !strings.HasPrefix(st.words[1], "-") &&
		!slices.ContainsFunc(st.redirects, redirect.writes)
	pipedOrElse := strings.HasPrefix(before, "|") || strings.HasPrefix(st.op, "|")
	if !plain || pipedOrElse || c.dir == "" && !filepath.IsAbs(st.words[1]) {
		return deny("command_chain", "", "Each command starts in the workspace. Use `cd FOLDER && COMMAND`.")
	}
	v := c.p.judgeFolder(c.s, c.dir, st.words[1])
	if !v.allowed {
		return v
	}
	st.words, st.redirects = []string{"cd", v.path}, nil
	switch {
	case v.path == c.dir:
	case before == ";" && !c.powershell && (st.op == ";" || slices.ContainsFunc(later, endsSequence)):
		st.orExit, st.op = true, ";"
	default:
		c.doubt = true
	}
	c.dir = v.path
	return allow("")
}

func (p *policy) judgeFolder(s *scope, dir, folder string) verdict {
	at, v := p.screen(s, dir, folder, true)
	if v.allowed && !p.opens(s.root, at.real) && !within(s.repository, at.real) {
		return deny("outside_workspace", "another workspaceRoot", "Commands run only in the workspace %q.", s.root)
	}
	return v
}

// judgeStep judges one simple command, and rewrites it into what is to run.
func (c *chain) judgeStep(st *step) verdict {
	if c.dir == "" && (!among("echo true", st.words[0]) || st.globs != nil || st.redirects != nil) {
		return deny("command_chain", "", "After that cd it is not certain where `%s` runs. "+
			"Put the cd first, or send separate commands.", st.words[0])
	}
	if v := c.expandGlobs(st); !v.allowed {
		return v
	}
	asWritten := *st
	if v := c.screenWords(st.words); !v.allowed {
		return v
	}
	if v := c.screenRedirects(st); !v.allowed {
		return v
	}
	v := c.judgeProgram(st)
	switch {
	case v.rule == "command_flag" || v.rule == "command_not_allowed":
		v.remedy = cmp.Or(v.remedy, addEntry("COPILOT_ACP_COMMAND_ALLOWLIST", asWritten))
	case !v.allowed:
	case asWritten.env != nil && (!v.mayWrite || st.git != nil):
		return deny("command_syntax", "", "`%s` takes no variables here. Send it without them.", asWritten.words[0])
	// What project code has left on disk must not lead a later step past Codex's limits.
	case st.git == nil && (v.mayWrite || c.ranCode && v.path != ""):
		return c.insideHost(st, v)
	}
	return v
}

// addEntry is the hint that allows a step and takes nothing else away.
func addEntry(variable string, st step) string {
	entry := joinCommand([]step{{env: st.env, words: st.words}}, false)
	return "add `+" + clip(entry, 200) + "` to " + variable
}

// screenWords applies the deny list and Copilot's own rules to a command.
func (c *chain) screenWords(words []string) verdict {
	if v := c.p.screenDenied(words, 1); !v.allowed {
		return v
	}
	return c.s.managed.screenWords(words)
}

func (c *chain) screenRedirects(st *step) verdict {
	for _, r := range st.redirects {
		if r.writes() {
			return deny("command_syntax", "", "Output cannot be sent to the file %q. "+
				"Write files with your file tools, and shorten output with `| tail`.", r.file)
		}
		if r.op != "<" || r.file == nullDevice {
			continue
		}
		if c.ranCode {
			return denyAfterChange("A redirect from a file")
		}
		if v := c.judgeContent(r.file); !v.allowed {
			return v
		}
	}
	return allow("")
}

func denyAfterChange(what string) verdict {
	return deny("command_chain", "", "%s cannot be judged before the earlier steps have changed the files. "+
		"Send it as a command of its own.", what)
}

func (c *chain) judgeProgram(st *step) verdict {
	p, s := c.p, c.s
	if open, ok := listed(p.allow, *st, c.powershell); ok {
		return c.judgeListed(st, open, "command_allowed")
	}
	if p.modeOf(s) == modeDeny {
		return c.refusal(st.words)
	}
	if v, known := p.judgeGit(s, c.dir, st.words, c.powershell); known {
		if v.allowed {
			st.git = v.steps[0].git
		}
		return v
	}
	open, isTest := listed(p.tests, *st, c.powershell)
	ban := c.testBan()
	if isTest && ban.allowed {
		st.env = slices.Concat(c.env, st.env)
		return c.judgeListed(st, open, "test_command")
	}
	for _, judge := range []func(*step) (verdict, bool){c.judgeLook, c.judgeFileOperation, c.judgeRunner} {
		attempt := *st
		v, known := judge(&attempt)
		// Where all is allowed, a command need not be one that we understand.
		if !known || p.unrestricted(s) && among("command_flag command_not_allowed bad_path outside_workspace", v.rule) {
			continue
		}
		*st = attempt
		return v
	}
	switch {
	case p.unrestricted(s):
		if v := screenVariables(st.env); !v.allowed {
			return v
		}
		st.env = slices.Concat(c.env, st.env)
		return c.judgeUnknown(st.words, "dangerous_mode")
	case isTest:
		return ban
	}
	return c.refusal(st.words)
}

// judgeListed judges a step that an operator's entry covers. open says that a * has let words in.
func (c *chain) judgeListed(st *step, open bool, rule string) verdict {
	// A listed git diff must not be a way to secrets either.
	reader := *c.p
	reader.mode, reader.askMode, reader.allowReads, reader.allowGit = modeStrict, modeStrict, true, true
	git, known := reader.judgeGit(c.s, c.dir, st.words, c.powershell)
	if known && git.allowed {
		st.git = git.steps[0].git
	} else if open {
		return c.judgeUnknown(st.words, rule)
	}
	return verdict{allowed: true, rule: rule, mayWrite: true}
}

// listed reports whether an entry covers the step. open means that only a trailing * made it match.
func listed(entries []string, st step, powershell bool) (open, ok bool) {
	for _, entry := range entries {
		start, wild := strings.CutSuffix(entry, " *")
		theirs, _ := splitCommand(start, powershell)
		if len(theirs) != 1 || !slices.Equal(theirs[0].env, st.env) ||
			slices.ContainsFunc(theirs[0].redirects, redirect.writes) {
			continue
		}
		want := theirs[0].words
		if slices.Equal(want, st.words) {
			return false, true
		}
		open = open || wild && len(st.words) > len(want) && slices.Equal(want, st.words[:len(want)])
	}
	return open, open
}

// refusal names the program that no list has, and what to use in its place.
func (c *chain) refusal(words []string) verdict {
	name, instead := words[0], c.p.commandHelp(c.s)
	if name == "git" && len(words) > 1 {
		name += " " + words[1]
	}
	switch name {
	case "git mv", "git rm":
		instead = "Use plain `" + words[1] + "`."
	case "xargs":
		instead = "Name the files, or use a glob or `grep -r --include`."
	}
	return deny("command_not_allowed", "", "`%s` is not allowed like this. %s", clip(name, 100), instead)
}

// screenDenied looks for a denied command at each of the first starts words.
func (p *policy) screenDenied(words []string, starts int) verdict {
	for _, entry := range p.deny {
		want := strings.Fields(entry)
		for i, word := range words[:starts] {
			if programOf(word) == programOf(want[0]) && continuesWith(words[i+1:], want[1:]) {
				return deny("command_denied", "COPILOT_ACP_COMMAND_DENYLIST=!"+entry,
					"`%s` is never run for you. Say that the user should run it.", entry)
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

// commandHelp says in a sentence which commands the scope has.
func (p *policy) commandHelp(s *scope) string {
	var kinds []string
	c := &chain{p: p, s: s, powershell: shellKind() == actPowerShell}
	if p.unrestricted(s) {
		kinds = append(kinds, "any that is not denied")
	} else if p.modeOf(s) != modeDeny {
		kinds = c.builtInKinds()
	}
	kinds = append(kinds, p.allow...)
	syntax := "in chains and pipes, but with no $, loop or output to a file"
	switch {
	case len(kinds) == 0 || p.permission == "cancel":
		return "Run no shell commands."
	case p.denyChains:
		syntax = "one at a time, without pipes, redirection or globs"
	case p.anySyntax && p.unrestricted(s):
		syntax = "in any syntax"
	}
	return "Shell commands, " + syntax + ": " + strings.Join(kinds, "; ") + "."
}

func (c *chain) builtInKinds() []string {
	kinds := []string{"ls, cat, grep, find, sed -n and the like"}
	if c.powershell {
		kinds = []string{"ls, cat, Select-Object"}
	}
	if c.p.allowGit {
		kinds = append(kinds, "read-only git")
	}
	if _, barred := c.p.writeBan(c.s); !barred && !c.powershell {
		kinds = append(kinds, "mkdir, mv, cp, rm, touch, chmod")
	}
	if c.testBan().allowed {
		for _, entry := range c.p.tests {
			kinds = append(kinds, strings.Replace(entry, builtInTests, "the usual tests, linters and formatters", 1))
		}
	}
	return kinds
}
