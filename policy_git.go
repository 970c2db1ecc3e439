// Read-only git. A command that passes becomes a gitCall, which the bridge runs
// itself, so that it starts no program and prints no secret file.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

const (
	// Flags that show names, counts and messages, and no line of a file.
	gitSummaryFlags = "--stat? --numstat --shortstat --summary --compact-summary --name-only --name-status --raw --diff-filter= " +
		"-M? --find-renames? --no-renames --no-color --color? -z --relative -s --no-patch --abbrev? "
	gitHistoryFlags = "-0 -n= --max-count= --skip= --since= --after= --until= --before= --author= --committer= --grep= -i -E -F " +
		"--all --branches? --tags? --remotes? --merges --no-merges --first-parent --reverse --topo-order --date-order --left-right " +
		"--cherry-pick --ancestry-path --no-walk --full-history --sparse --oneline --graph --decorate? --no-decorate --pretty? --format= " +
		"--date= --abbrev-commit --parents --no-notes "
	gitPatchFlags = "-p -u --patch -U? --unified= -W --function-context -w -b --ignore-all-space --ignore-space-change --ignore-space-at-eol " +
		"--ignore-blank-lines --word-diff? --color-words --minimal --patience --histogram --check --no-prefix --full-index -R -S= -G= "

	gitNoPrograms = "--no-ext-diff --no-textconv --submodule=short"
)

// gitCall is a git command that has been judged.
type gitCall struct {
	dir       string
	args      []string // the command and its flags
	revisions []gitRevision
	paths     []string // pathspecs
	prints    bool     // it can print lines of files, so secret files must be left out
}

// gitRevision is a revision or a range, or a file in one. The index has no name.
type gitRevision struct{ name, file string }

type gitCommand struct {
	flags string // as for parseArguments
	added string // flags that we always pass
	// prints says that it can print lines of files.
	prints bool
	// Its operands are all paths or patterns, or all revisions; else they may be either.
	names, revisions bool
}

func gitCommandFor(name string) (gitCommand, bool) {
	switch name {
	case "status":
		return gitCommand{flags: "-s --short -b --branch --long --porcelain? -u? --untracked-files? --ignored? --show-stash --no-renames -z", names: true}, true
	case "diff":
		return gitCommand{flags: gitSummaryFlags + gitPatchFlags + "--cached --staged --merge-base --quiet --exit-code", added: gitNoPrograms, prints: true}, true
	case "log", "show":
		return gitCommand{flags: gitSummaryFlags + gitHistoryFlags + gitPatchFlags + "--follow --quiet", added: gitNoPrograms + " --no-show-signature", prints: true}, true
	case "blame":
		return gitCommand{flags: "-L= -w -s -e -l -n -f --porcelain --line-porcelain --date= --show-email", added: "--no-textconv --no-ignore-revs-file", prints: true}, true
	case "grep":
		return gitCommand{flags: "-e= -r -n -i -w -v -l -L -c -h -H -o -I -E -F -P -W -p -A= -B= -C= --line-number --ignore-case --word-regexp --count " +
			"--files-with-matches --name-only --fixed-strings --extended-regexp --cached --untracked --no-color --heading --break",
			added: "--no-textconv --no-recurse-submodules", prints: true}, true
	case "branch":
		return gitCommand{flags: "-a --all -r --remotes -v --verbose -l --list --show-current --no-color --sort= --format= --contains= --merged? --no-merged?", names: true}, true
	case "ls-files":
		return gitCommand{flags: "-c --cached -m --modified -d --deleted -o --others -u --unmerged -i --ignored -s --stage --exclude-standard --full-name --error-unmatch -z", names: true}, true
	case "ls-tree":
		return gitCommand{flags: "-r -d -t -l --long --name-only --full-name -z"}, true
	case "rev-parse":
		return gitCommand{flags: "--show-toplevel --show-prefix --is-inside-work-tree --git-dir --abbrev-ref --symbolic-full-name --short? --verify -q --quiet", revisions: true}, true
	case "rev-list":
		return gitCommand{flags: gitHistoryFlags + "--count"}, true
	case "shortlog":
		return gitCommand{flags: strings.Replace(gitHistoryFlags, "-n= ", "-n -s -e ", 1) + "--summary --numbered"}, true
	case "merge-base":
		return gitCommand{flags: "--all --is-ancestor --fork-point", revisions: true}, true
	case "describe":
		return gitCommand{flags: "--tags --always --all --long --contains --exact-match --abbrev? --match=", revisions: true}, true
	}
	return gitCommand{}, false
}

var defaultGitPrefixes = []string{"git status", "git diff", "git log", "git show", "git blame", "git grep", "git branch", "git ls-files",
	"git ls-tree", "git rev-parse", "git rev-list", "git shortlog", "git merge-base", "git describe"}

// judgeGit reports known as false for what is not read-only git.
func (p *policy) judgeGit(s *scope, dir string, words []string, powershell bool) (v verdict, known bool) {
	rest, ok := hasWords(words, "git")
	if !ok || !p.allowGit {
		return v, false
	}
	for len(rest) > 1 && slices.Contains([]string{"--no-pager", "-P", "--no-optional-locks", "-C"}, rest[0]) {
		if rest[0] == "-C" {
			v = p.judgeFolder(s, dir, rest[1])
			if !v.allowed {
				return v, true
			}
			dir, rest = v.path, rest[1:]
		}
		rest = rest[1:]
	}
	if len(rest) == 0 {
		return v, false
	}
	name, call := rest[0], &gitCall{dir: dir, args: rest}
	allowed := verdict{allowed: true, rule: "read_only_git", steps: []step{{words: words, git: call}}}
	if v := s.managed.screenWords(append([]string{"git"}, rest...)); !v.allowed {
		return v, true
	}
	command, ok := gitCommandFor(name)
	if !ok {
		// With no table of its flags, an operator's entry must match exactly.
		return allowed, listed(p.gitPrefixes, []step{{words: words}}, powershell)
	}
	added := strings.Fields(command.added)
	given := slices.DeleteFunc(slices.Clone(rest[1:]), func(word string) bool { return slices.Contains(added, word) })
	if !slices.ContainsFunc(p.gitPrefixes, func(prefix string) bool {
		_, ok := hasWords(append([]string{"git", name}, given...), prefix)
		return ok
	}) {
		return v, false
	}
	args, err := parseArguments(given, command.flags)
	if err == nil {
		err = checkGitFlags(name, &command, &args)
	}
	if err != nil {
		// Where all is allowed, only what could print a secret is still refused.
		return denyFlag(err), !p.unrestricted(s) || p.denySecrets && name != "branch"
	}
	top, bare := findRepo(dir)
	if bare || top == "" && (command.prints || name == "diff") { // there, git diff compares any two files
		return deny("command_not_allowed", "", "%q is not in a git work tree. Use your file tools.", dir), true
	}
	call.args, call.prints = slices.Concat([]string{name}, added, args.flags), command.prints
	if name == "branch" {
		call.args = append(call.args, args.operands...)
		return allowed, true
	}
	paths, v := p.gitRevisions(s, call, command, args)
	if v.allowed {
		v = p.gitPaths(s, call, paths)
	}
	if !v.allowed {
		return v, true
	}
	return allowed, true
}

// checkGitFlags applies the rules that concern more than one word.
func checkGitFlags(name string, command *gitCommand, args *arguments) error {
	if slices.ContainsFunc(args.flags, func(flag string) bool {
		return (strings.HasPrefix(flag, "--format") || strings.HasPrefix(flag, "--pretty")) &&
			(strings.Contains(strings.NewReplacer("%+", "%", "%-", "%", "% ", "%").Replace(flag), "%G") || strings.Contains(flag, "signature"))
	}) {
		return errors.New("a signature in the format would run gpg")
	}
	summary := name == "log" || name == "diff" && args.hasAny("--stat", "--numstat", "--shortstat", "--name-only", "--name-status")
	if summary && !args.hasAny(strings.Fields(strings.NewReplacer("=", "", "?", "").Replace(gitPatchFlags))...) {
		command.prints = false
	}
	if name == "grep" && !args.hasAny("-e") && args.operands == nil && len(args.paths) > 0 { // git grep -- PATTERN
		args.operands, args.paths = args.paths[:1], args.paths[1:]
	}
	merged := slices.IndexFunc(args.flags, func(flag string) bool { return flag == "--merged" || flag == "--no-merged" })
	switch {
	case merged >= 0: // it takes the next word, and we reorder the words
		commit := "HEAD"
		if len(args.operands) > 0 {
			commit, args.operands = args.operands[0], args.operands[1:]
		}
		args.flags[merged] += "=" + commit
	case name == "shortlog" && args.operands == nil && !args.hasAny("--all", "--branches", "--tags", "--remotes"):
		args.operands = []string{"HEAD"} // or it would read its input
	case name == "show" && args.hasAny("--all", "--branches", "--tags", "--remotes"):
		return errors.New("a ref can name a secret file's content, so git show takes single revisions")
	case command.prints && args.hasAny("--follow"):
		return errors.New("the flag --follow could lead into a secret file")
	case name == "branch" && len(args.operands)+len(args.paths) > 0 && !args.hasAny("--list", "--contains", "--merged", "--no-merged"):
		return errors.New("a name without --list would create a branch")
	case name == "grep" && !args.hasAny("-e") && len(args.operands) > 0 && args.operands[0] != "":
		args.flags, args.operands = append(args.flags, "-e"+args.operands[0]), args.operands[1:]
	case name == "grep" && !args.hasAny("-e"):
		return errors.New("its pattern is missing")
	}
	return nil
}

// gitRevisions puts the revisions among the operands into call, and returns the paths.
func (p *policy) gitRevisions(s *scope, call *gitCall, command gitCommand, args arguments) ([]string, verdict) {
	var paths []string
	top := repoTop(call.dir)
	for _, operand := range args.operands {
		if command.names || !command.revisions && args.paths == nil && looksLikePath(call.dir, operand) {
			paths = append(paths, operand)
			continue
		}
		revision, file, named := strings.Cut(operand, ":")
		takesFile := call.args[0] == "show" || call.args[0] == "ls-tree"
		if operand == "" || !plainRevision(revision) || named && (!takesFile || strings.Contains(file, ":")) {
			return nil, denyFlag(fmt.Errorf("%q is not a plain revision; paths go after --", operand))
		}
		if command.revisions { // it is about names, and prints nothing of a file
			call.args = append(call.args, operand)
			continue
		}
		if named {
			from := top
			if strings.HasPrefix(file, "./") || strings.HasPrefix(file, "../") {
				from = call.dir
			}
			if v := p.judgeStored(s, from, "./"+file); !v.allowed {
				return nil, v
			}
			file = relative(top, filepath.Join(from, file))
		}
		call.revisions = append(call.revisions, gitRevision{revision, file})
	}
	return append(paths, args.paths...), allow("")
}

func looksLikePath(dir, operand string) bool {
	return strings.HasPrefix(operand, ":!") || strings.HasPrefix(operand, ":(") || strings.ContainsAny(operand, "*?") ||
		operand != "" && (filepath.IsAbs(operand) || exists(filepath.Join(dir, operand)))
}

// gitPaths judges the pathspecs, and puts them into call.
func (p *policy) gitPaths(s *scope, call *gitCall, paths []string) verdict {
	var excluded []string
	name, top := call.args[0], repoTop(call.dir)
	for _, path := range paths {
		switch {
		case strings.HasPrefix(path, ":!") || strings.HasPrefix(path, ":^") || strings.HasPrefix(path, ":(exclude)"):
			excluded = append(excluded, path)
		case path == ":/":
			call.paths = append(call.paths, gitWholeScope(s, top, call.dir))
		case strings.HasPrefix(path, ":"):
			return denyFlag(fmt.Errorf("the pathspec %q has magic", path))
		default:
			if v := p.judgeStored(s, call.dir, path); !v.allowed {
				return v
			}
			// With a path outside, git diff would compare any two files.
			if at, _ := locate(call.dir, path); top != "" && !within(top, at.written) {
				return deny("outside_workspace", "", "%q is outside the repository %q. Use your file tools.", path, top)
			}
			call.paths = append(call.paths, path)
		}
	}
	switch {
	case name == "blame" && (len(call.paths) != 1 || excluded != nil):
		return denyFlag(errors.New("blame takes one file, after --"))
	case name == "blame":
		call.prints = false // but for the file that was judged
	case call.prints && p.isBroad(top) && p.isBroad(s.root):
		return deny("secret_path", "pass the project's folder as workspaceRoot",
			"The repository %q holds the home folder's settings, which are closed. Use your file tools.", top)
	case call.prints:
		if v := p.judgeRead(s, call.dir, "."); !v.allowed {
			return v
		}
		if call.paths == nil && name == "grep" {
			call.paths = []string{"."}
		} else if call.paths == nil {
			call.paths = []string{gitWholeScope(s, top, call.dir)}
			if name != "diff" {
				call.args = append(call.args, "--full-history", "--sparse") // or the paths would drop commits
			}
		}
	}
	call.paths = append(call.paths, excluded...)
	return allow("")
}

// gitExcludes returns the pathspecs that leave the secret files of the
// repository at top out, in every version.
func (p *policy) gitExcludes(s *scope, top string) ([]string, error) {
	dir := top
	if !within(cmp.Or(s.repository, s.root), top) && within(top, s.root) {
		dir = s.root
	}
	found, err := p.closedBelow(s, dir)
	var specs []string
	for _, path := range found.closed {
		if path == top {
			return nil, errors.New("a secret name links to the whole repository")
		}
		if s.secrets.match(path, false) == nil {
			specs = append(specs, ":(top,exclude,literal)"+relative(top, path))
		}
	}
	for _, rule := range s.secrets.rules {
		specs = append(specs, rule.pathspecs(top, append(found.templates, ".env.example"))...)
	}
	return specs, err
}

// pathspecs spells the rule for git, sparing the templates of these names.
func (r *secretRule) pathspecs(top string, templates []string) []string {
	const hide = ":(top,exclude,icase,glob)"
	globs := []string{"**/" + strings.Join(r.names, "/")}
	// A pattern that begins above the repository yields what is left of it.
	for i := 1; i < len(r.names); i++ {
		if matchWhole(append([]string{"**"}, r.names[:i]...), foldedNames(top)) {
			from := i
			if r.names[i-1] == "**" {
				from--
			}
			globs = append(globs, strings.Join(r.names[from:], "/"))
		}
	}
	var specs, spared []string
	for _, glob := range globs {
		if !r.filesOnly() {
			specs = append(specs, hide+glob+"/**")
		}
	}
	for _, name := range templates {
		wild := r.wildPart(name)
		if r.endsAt([]string{name}) && r.isTemplate(name) && strings.Trim(wild, strings.ToLower(base64Digits)+"._-") == "" {
			spared = append(spared, wild)
		}
	}
	if spared != nil {
		globs = globsExcept("**/"+r.head, spared)
		for i := range globs {
			globs[i] += r.tail
		}
	}
	for _, glob := range globs {
		specs = append(specs, hide+glob)
	}
	return specs
}

// gitWholeScope is the pathspec for all of the repository that may be read.
func gitWholeScope(s *scope, top, dir string) string {
	if within(cmp.Or(s.repository, s.root), top) {
		return ":/"
	}
	up, _ := filepath.Rel(dir, s.root)
	return filepath.ToSlash(up)
}

func plainRevision(revision string) bool {
	return !strings.ContainsFunc(revision, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._/-+#~^@{}! ", r)
	})
}

// screenGit judges git where any command is allowed, and we do not rewrite it.
func (p *policy) screenGit(words []string) verdict {
	for len(words) > 1 && (words[0] == "-C" || words[0] == "--no-pager") {
		if words[0] == "-C" {
			words = words[1:]
		}
		words = words[1:]
	}
	if len(words) == 0 || words[0] == "--version" {
		return allow("")
	}
	if strings.HasPrefix(words[0], "-") {
		return denyFlag(fmt.Errorf("the flag %s before git's command could run anything", words[0]))
	}
	command, _ := gitCommandFor(words[0])
	prints := command.prints || slices.Contains(strings.Fields("archive annotate bundle cat-file checkout-index config credential diff-files diff-index "+
		"diff-tree difftool fast-export format-patch merge-tree range-diff remote unpack-file var whatchanged"), words[0])
	verbose := slices.Contains(strings.Fields("add checkout commit reflog reset restore stash status"), words[0]) &&
		slices.ContainsFunc(words[1:], func(w string) bool {
			return w == "show" || w == "-p" || strings.HasPrefix(w, "-v") || strings.HasPrefix(w, "--pa") || strings.HasPrefix(w, "--v")
		})
	if p.denySecrets && (prints || verbose) {
		return deny("secret_path", "", "Used this way, git %s could print a secret file. Run a plain git diff, log or show on its own.", words[0])
	}
	return allow("")
}
