// Read-only git. A command that passes is rewritten so that it runs no program
// from git's configuration and prints no secret file.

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
	gitSafety = "--no-pager --no-optional-locks -c core.fsmonitor=false -c safe.bareRepository=explicit -c core.hooksPath=/dev/null"
	gitHide   = ":(top,exclude,icase,glob)**/"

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
		return gitCommand{flags: "-L= -w -s -e -l -n -f --porcelain --line-porcelain --date= --show-email", added: "--no-textconv", prints: true}, true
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
	out := strings.Fields("git " + gitSafety)
	for len(rest) > 1 && slices.Contains([]string{"--no-pager", "-P", "--no-optional-locks", "-C"}, rest[0]) {
		if rest[0] == "-C" {
			if v = p.judgeFolder(s, dir, rest[1]); !v.allowed {
				return v, true
			}
			dir, rest, out = v.path, rest[1:], append(out, "-C", v.path)
		}
		rest = rest[1:]
	}
	if len(rest) == 0 {
		return v, false
	}
	command, ok := gitCommandFor(rest[0])
	if !ok {
		// With no table of its flags, an operator's entry must match exactly.
		return allow("read_only_git"), listed(p.gitPrefixes, []step{{words: words}}, powershell)
	}
	added := strings.Fields(command.added)
	given := slices.DeleteFunc(slices.Clone(rest[1:]), func(word string) bool { return slices.Contains(added, word) })
	if !slices.ContainsFunc(p.gitPrefixes, func(prefix string) bool {
		_, ok := hasWords(append([]string{"git", rest[0]}, given...), prefix)
		return ok
	}) {
		return v, false
	}
	args, err := parseArguments(given, command.flags)
	if err == nil {
		err = checkGitFlags(rest[0], &command, &args)
	}
	if err != nil {
		// Where all is allowed, only what could print a secret is still refused.
		return denyFlag(err), !p.unrestricted(s) || p.denySecrets && rest[0] != "branch"
	}
	top, bare := findRepo(dir)
	if bare || top == "" && (command.prints || rest[0] == "diff") { // there, git diff compares any two files
		return deny("command_not_allowed", "", "%q is not in a git work tree. Use your file tools.", dir), true
	}
	out = slices.Concat(out, s.controlsAt(cmp.Or(top, dir)).noFilters, rest[:1], added, args.flags)
	if rest[0] == "branch" {
		out = append(out, args.operands...)
	} else if out, v = p.gitOperands(s, top, dir, rest[0], command, args, out); !v.allowed {
		return v, true
	}
	return verdict{allowed: true, rule: "read_only_git", steps: []step{{words: out}}}, true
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

// gitOperands judges the revisions and paths, and appends them to out.
func (p *policy) gitOperands(s *scope, top, dir, name string, command gitCommand, args arguments, out []string) ([]string, verdict) {
	var revisions, paths, excluded []string
	for _, operand := range args.operands {
		revision, file, named := strings.Cut(operand, ":")
		switch {
		case command.names || !command.revisions && args.paths == nil && (strings.HasPrefix(operand, ":!") || strings.HasPrefix(operand, ":(") ||
			strings.ContainsAny(operand, "*?") || operand != "" && (filepath.IsAbs(operand) || exists(filepath.Join(dir, operand)))):
			paths = append(paths, operand)
			continue
		case named && (name != "show" && name != "ls-tree" || !plainTreePath(file)), !plainRevision(revision):
			return nil, denyFlag(fmt.Errorf("%q is not a plain revision; paths go after --", operand))
		case named:
			from := top
			if strings.HasPrefix(file, "./") || strings.HasPrefix(file, "../") {
				from = dir
			}
			if v := p.judgeRead(s, from, "./"+file); !v.allowed {
				return nil, v
			}
			if revision != "" {
				operand = peel(revision) + ":" + file
			}
		case command.prints:
			operand = peel(revision) // a blob or a tree would slip past the excludes
		}
		revisions = append(revisions, operand)
	}
	wanted := paths[:0:0]
	for _, path := range append(paths, args.paths...) {
		switch {
		case strings.HasPrefix(path, ":!") || strings.HasPrefix(path, ":^") || strings.HasPrefix(path, ":(exclude)"):
			excluded = append(excluded, path)
		case path == ":/":
			wanted = append(wanted, gitWholeScope(s.root, top, dir))
		case strings.HasPrefix(path, ":"):
			return nil, denyFlag(fmt.Errorf("the pathspec %q has magic", path))
		default:
			if v := p.judgeRead(s, dir, path); !v.allowed {
				return nil, v
			}
			wanted = append(wanted, path)
		}
	}
	switch {
	case name == "blame" && (len(wanted) != 1 || excluded != nil):
		return nil, denyFlag(errors.New("blame takes one file, after --"))
	case name == "blame":
	case command.prints:
		if v := p.judgeRead(s, dir, "."); !v.allowed {
			return nil, v
		}
		if len(wanted) == 0 {
			switch wanted = []string{gitWholeScope(s.root, top, dir)}; name {
			case "grep":
				wanted = []string{"."}
			case "log", "show":
				out = append(out, "--full-history", "--sparse") // or the paths would drop commits
			}
		}
		for _, glob := range p.secretGlobs(top) {
			excluded = append(excluded, gitHide+glob)
		}
	}
	out = append(out, revisions...)
	if len(wanted)+len(excluded) > 0 {
		out = slices.Concat(out, []string{"--"}, wanted, excluded)
	}
	return out, allow("")
}

// gitWholeScope is the pathspec for all of the repository that is in the workspace.
func gitWholeScope(root, top, dir string) string {
	if within(root, top) {
		return ":/"
	}
	up, _ := filepath.Rel(dir, root)
	return filepath.ToSlash(up)
}

func plainRevision(revision string) bool {
	return !strings.ContainsFunc(revision, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._/-+#~^@{}!", r)
	}) && strings.Count(revision, "{") == strings.Count(revision, "}") && !strings.Contains(revision, "{/")
}

// plainTreePath reports whether git takes what follows REV: for just that path.
// It first tries the whole as a range, or as the output of git describe, whose
// "-g" and digits can name any object.
func plainTreePath(path string) bool {
	lower := strings.ToLower(path)
	id := lower[strings.LastIndex(lower, "-g")+1:]
	described := strings.Contains(lower, "-g") && len(id) > 4 && strings.Trim(id[1:], "0123456789abcdef") == ""
	for strings.HasPrefix(path, "../") {
		path = path[len("../"):]
	}
	return !described && !strings.ContainsAny(path, ":^~{") && !strings.Contains(path, "..")
}

// peel makes each end of a revision or range resolve to a commit, or fail.
func peel(revision string) string {
	for _, dots := range []string{"...", ".."} {
		if from, to, ok := strings.Cut(revision, dots); ok {
			return peel(from) + dots + peel(to)
		}
	}
	const emptyTree = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
	if revision == "" || revision == emptyTree || slices.ContainsFunc([]string{"^!", "^@", "^-"}, func(end string) bool { return strings.HasSuffix(revision, end) }) {
		return revision // those endings apply to commits only
	}
	return revision + "^{commit}"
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
