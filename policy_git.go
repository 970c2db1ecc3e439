// Read-only git. A command that passes becomes a gitCall, which the bridge runs
// itself, so that it starts no program and prints no secret file.

package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

const (
	// Flags that show names, counts and messages, and no line of a file.
	gitSummaryFlags = "--stat? --numstat --shortstat --dirstat? --summary --compact-summary --name-only " +
		"--name-status --raw --diff-filter= --stat-width= -M? --find-renames? --no-renames --no-color --color? -z " +
		"--relative -s --no-patch --abbrev? --no-abbrev "
	gitFormatFlags = "-0 -n= --max-count= --oneline --decorate? --no-decorate --pretty? --format= --date= " +
		"--relative-date --abbrev-commit --no-color --color? --since= --until= --grep= "
	// gitRefFlags stand for revisions, so their order matters.
	gitRefFlags     = "--not --all --branches? --tags? --remotes? "
	gitHistoryFlags = gitFormatFlags + gitRefFlags + "--skip= --after= --before= --author= --committer= -i -E -F " +
		"--regexp-ignore-case --all-match --invert-grep --merges --no-merges --first-parent --reverse --topo-order " +
		"--date-order --left-right --left-only --right-only --cherry --cherry-pick --cherry-mark --boundary --source " +
		"--ancestry-path --no-walk --full-history --sparse --simplify-by-decoration --graph --parents --no-notes "
	gitPatchFlags = "-p -u --patch -U? --unified= -W --function-context -w -b --ignore-all-space " +
		"--ignore-space-change --ignore-space-at-eol --ignore-cr-at-eol --ignore-blank-lines --word-diff? " +
		"--word-diff-regex= --color-words? --color-moved? --color-moved-ws= --no-color-moved --ws-error-highlight= " +
		"--minimal --patience --histogram --diff-algorithm= --inter-hunk-context= --check --no-prefix --src-prefix= " +
		"--dst-prefix= --full-index --patch-with-stat -R -S= -G= --pickaxe-regex --cc "
	gitListFlags = "-l --list -i --no-color --color? --sort= --contains= --no-contains= --points-at= --merged? " +
		"--no-merged? "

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

// gitOperands is what a command's operands are.
type gitOperands int

const (
	gitEither    gitOperands = iota // revisions, then paths
	gitPathspecs                    // paths or patterns of them
	gitRefs                         // revisions, of which it prints no content
	gitNames                        // refs or paths that it does not open
)

type gitCommand struct {
	operands gitOperands
	prints   bool   // it can print lines of files
	added    string // flags that we always pass
	flags    string // as for parseArguments
}

var gitCommands = map[string]gitCommand{
	"status": {gitPathspecs, false, "",
		"-s --short -b --branch --long --porcelain? -u? --untracked-files? --ignored? --show-stash --no-renames -z"},
	"diff": {gitEither, true, gitNoPrograms,
		gitSummaryFlags + gitPatchFlags + "--cached --staged --merge-base --quiet --exit-code"},
	"diff-tree": {gitEither, true, gitNoPrograms,
		gitSummaryFlags + gitPatchFlags + "-r -t --root --no-commit-id --pretty? --format="},
	"log":  gitLog,
	"show": gitLog,
	"blame": {gitEither, true, "--no-textconv --no-ignore-revs-file",
		"-L= -w -s -e -l -n -f --porcelain --line-porcelain --date= --show-email"},
	"grep": {gitEither, true, "--no-textconv --no-recurse-submodules",
		"-e= -r -n -i -w -v -l -L -c -h -H -o -q -I -E -F -P -W -p -A= -B= -C= --line-number --ignore-case " +
			"--word-regexp --count --files-with-matches --name-only --fixed-strings --extended-regexp --cached " +
			"--untracked --no-color --color? --heading --break --full-name"},
	"ls-files": {gitPathspecs, false, "", "-c --cached -m --modified -d --deleted -o --others -u --unmerged " +
		"-i --ignored -s --stage --exclude-standard --directory --full-name --error-unmatch -z"},
	"ls-tree": {gitEither, false, "", "-r -d -t -l --long --name-only --full-name -z"},
	"rev-parse": {gitRefs, false, "", "--show-toplevel --show-prefix --is-inside-work-tree --git-dir " +
		"--git-common-dir --abbrev-ref --symbolic-full-name --short? --verify -q --quiet"},
	"rev-list":    {gitEither, false, "", gitHistoryFlags + "--count"},
	"shortlog":    {gitEither, false, "", "-n -s -e --summary --numbered " + gitHistoryFlags},
	"merge-base":  {gitRefs, false, "", "--all --is-ancestor --fork-point"},
	"describe":    {gitRefs, false, "", "--tags --always --all --long --contains --exact-match --abbrev? --match="},
	"reflog show": {gitRefs, false, "--no-show-signature", gitFormatFlags + "--all"},
	"stash list":  {gitRefs, false, "--no-show-signature", gitFormatFlags},
	"branch": {gitNames, false, "",
		gitListFlags + "-a --all -r --remotes -v --verbose --show-current --format="},
	"tag":           {gitNames, false, "", gitListFlags + "-n?"},
	"show-ref":      {gitNames, false, "", "--head --heads --tags --verify -q --quiet -d -s --hash"},
	"worktree list": {gitNames, false, "", "--porcelain -v"},
	"check-ignore":  {gitNames, false, "", "-v --verbose -q --quiet -n --non-matching --no-index"},
}

var gitLog = gitCommand{gitEither, true, gitNoPrograms + " --no-show-signature",
	gitSummaryFlags + gitHistoryFlags + gitPatchFlags + "--follow --quiet"}

var defaultGitPrefixes = func() (prefixes []string) {
	for _, name := range sortedKeys(gitCommands) {
		prefixes = append(prefixes, "git "+name)
	}
	return prefixes
}()

// cutGitCommand returns the name of a command, which may be two words, and the words after it.
func cutGitCommand(words []string) (name string, rest []string) {
	if len(words) > 1 && gitCommands[words[0]+" "+words[1]].flags != "" {
		return words[0] + " " + words[1], words[2:]
	}
	if words[0] == "reflog" && (len(words) == 1 || !among("expire delete drop exists list write", words[1])) {
		return "reflog show", words[1:]
	}
	return words[0], words[1:]
}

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
	if v := s.managed.screenWords(append([]string{"git"}, rest...)); !v.allowed {
		return v, true
	}
	call := &gitCall{dir: dir, args: rest}
	allowed := verdict{allowed: true, rule: "read_only_git", steps: []step{{words: words, git: call}}}
	open, isListed := listed(p.gitPrefixes, step{words: words}, powershell)
	name, given := cutGitCommand(rest)
	command, ok := gitCommands[name]
	if !ok {
		// With no table of its flags, it takes an operator's entry.
		return allowed, isListed && (!open || p.screenGit(rest).allowed)
	}
	added := strings.Fields(command.added)
	given = slices.DeleteFunc(slices.Clone(given), func(word string) bool { return slices.Contains(added, word) })
	spelled := slices.Concat([]string{"git"}, strings.Fields(name), given)
	if !isListed && !slices.ContainsFunc(p.gitPrefixes, func(prefix string) bool {
		_, ok := hasWords(spelled, strings.TrimSuffix(prefix, " *"))
		return ok
	}) {
		return v, false
	}
	args, err := parseArguments(given, command.flags)
	if err == nil {
		err = checkGitFlags(name, &command, &args)
	}
	if err != nil && isListed && !open && !command.prints && p.screenGit(rest).allowed {
		return allowed, true // the operator has named these very flags
	}
	if err != nil {
		// Where all is allowed, only what could print a secret is still refused.
		return denyFlag(err), !p.unrestricted(s) || p.denySecrets && command.operands != gitNames
	}
	top, bare := findRepo(dir)
	if bare || top == "" && (command.prints || name == "diff") { // there, git diff compares any two files
		return deny("command_not_allowed", "", "%q is not in a git work tree. Use your file tools.", dir), true
	}
	keepRefOrder(&args)
	call.args, call.prints = slices.Concat(strings.Fields(name), added, args.flags), command.prints
	if command.operands == gitNames {
		call.args = arguments{flags: call.args[1:]}.spell(call.args[0], slices.Concat(args.operands, args.paths))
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
	for _, format := range slices.Concat(args.values("--format"), args.values("--pretty"), args.values("--sort")) {
		bare := strings.NewReplacer("%+", "%", "%-", "%", "% ", "%").Replace(format)
		if strings.Contains(bare, "%G") || strings.Contains(format, "signature") {
			return errors.New("a signature in the format would run gpg")
		}
	}
	summary := name == "log" || name == "diff-tree" ||
		name == "diff" && args.hasAny("--stat", "--numstat", "--shortstat", "--name-only", "--name-status")
	if summary && !args.hasAny(strings.Fields(strings.NewReplacer("=", "", "?", "").Replace(gitPatchFlags))...) {
		command.prints = false
	}
	if name == "grep" && !args.hasAny("-e") && args.operands == nil && len(args.paths) > 0 { // git grep -- PATTERN
		args.operands, args.paths = args.paths[:1], args.paths[1:]
	}
	merged := slices.IndexFunc(args.flags, func(flag string) bool { return among("--merged --no-merged", flag) })
	allRefs := args.hasAny("--all", "--branches", "--tags", "--remotes")
	lists := args.hasAny("--list", "--contains", "--merged", "--no-merged") || name == "tag" && args.hasAny("-l")
	switch {
	case merged >= 0: // it takes the next word, and we reorder the words
		commit := "HEAD"
		if len(args.operands) > 0 {
			commit, args.operands = args.operands[0], args.operands[1:]
		}
		args.flags[merged] += "=" + commit
	case name == "shortlog" && args.operands == nil && !allRefs:
		args.operands = []string{"HEAD"} // or it would read its input
	case name == "show" && allRefs:
		return errors.New("a ref can name a secret file's content, so git show takes single revisions")
	case command.prints && args.hasAny("--follow"):
		return errors.New("the flag --follow could lead into a secret file")
	case among("branch tag", name) && len(args.operands)+len(args.paths) > 0 && !lists:
		return fmt.Errorf("a name without --list would create a %s", name)
	case name == "grep" && !args.hasAny("-e") && len(args.operands) > 0 && args.operands[0] != "":
		args.flags, args.operands = append(args.flags, "-e"+args.operands[0]), args.operands[1:]
	case name == "grep" && !args.hasAny("-e"):
		return errors.New("its pattern is missing")
	}
	return nil
}

// keepRefOrder puts --not, and the flags that it can turn around, back among the operands.
func keepRefOrder(args *arguments) {
	if !args.hasAny("--not") {
		return
	}
	for i, name := range slices.Backward(args.names) {
		if _, ok := flagForm(gitRefFlags, name); ok {
			args.operands = slices.Insert(args.operands, args.places[i], args.flags[i])
			args.flags = slices.Delete(args.flags, i, i+1)
		}
	}
}

// gitRevisions puts the revisions among the operands into call, and returns the paths.
func (p *policy) gitRevisions(s *scope, call *gitCall, command gitCommand, args arguments) ([]string, verdict) {
	var paths []string
	top := repoTop(call.dir)
	for _, operand := range args.operands {
		if strings.HasPrefix(operand, "--") { // from keepRefOrder
			call.revisions = append(call.revisions, gitRevision{name: operand})
			continue
		}
		either := command.operands == gitEither && args.paths == nil
		if command.operands == gitPathspecs || either && looksLikePath(call.dir, operand) {
			paths = append(paths, operand)
			continue
		}
		revision, file, named := strings.Cut(operand, ":")
		takesFile := call.args[0] == "show" || call.args[0] == "ls-tree"
		if operand == "" || !plainRevision(revision) || named && (!takesFile || strings.Contains(file, ":")) {
			return nil, denyFlag(fmt.Errorf("%q is not a plain revision; paths go after --", operand))
		}
		if command.operands == gitRefs {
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

func isExclusion(path string) bool {
	return strings.HasPrefix(path, ":!") || strings.HasPrefix(path, ":^") || strings.HasPrefix(path, ":(exclude)")
}

// gitPaths judges the pathspecs, and puts them into call.
func (p *policy) gitPaths(s *scope, call *gitCall, paths []string) verdict {
	var excluded []string
	name, top := call.args[0], repoTop(call.dir)
	for _, path := range paths {
		switch {
		case isExclusion(path):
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
		call.prints = false // it prints only the file that was judged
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
			if name == "log" || name == "show" {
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
	if !readsWholeRepository(s, top) && within(top, s.root) {
		dir = s.root
	}
	found, err := p.closedBelow(s, dir)
	// Old git cuts the common prefix of the other pathspecs off before it matches the
	// excludes. One more pathspec, which names nothing, keeps that prefix empty.
	specs := []string{":(top,literal).git/none"}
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
	globs := append([]string{"**/" + strings.Join(r.names, "/")}, r.globsBelow(top)...)
	var specs, spared []string
	for _, glob := range globs {
		if !r.filesOnly() {
			specs = append(specs, hide+glob+"/**")
		}
	}
	for _, name := range templates {
		wild := r.wildPart(name)
		plain := strings.Trim(wild, strings.ToLower(base64Digits)+"._-") == ""
		if r.endsAt([]string{name}) && r.isTemplate(name) && plain {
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

func readsWholeRepository(s *scope, top string) bool { return within(topOf(s), top) }

// gitWholeScope is the pathspec for all of the repository that may be read.
func gitWholeScope(s *scope, top, dir string) string {
	if readsWholeRepository(s, top) {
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
	prints := gitCommands[words[0]].prints || among("archive annotate bundle cat-file checkout-index config "+
		"credential diff-files diff-index difftool fast-export format-patch merge-tree range-diff remote "+
		"unpack-file var whatchanged", words[0])
	verbose := among("add checkout commit reflog reset restore stash status", words[0]) &&
		slices.ContainsFunc(words[1:], func(w string) bool {
			return among("show -p", w) || strings.HasPrefix(w, "-v") || strings.HasPrefix(w, "--pa") ||
				strings.HasPrefix(w, "--v")
		})
	if p.denySecrets && (prints || verbose) {
		return deny("secret_path", "",
			"Used this way, git %s could print a secret file. Run a plain git diff, log or show on its own.", words[0])
	}
	return allow("")
}
