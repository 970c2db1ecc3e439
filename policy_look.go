// The programs for looking. Each takes only the flags that neither write, run a
// program nor read an unnamed file, in its GNU form and in its BSD form.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// operandKind is what a program does with its operands.
type operandKind int

const (
	readsFiles operandKind = iota // prints what they hold, or else its input
	listsNames                    // prints names, sizes and times
	searchesIn                    // like readsFiles, and can descend into folders
	takesText                     // opens none of them
	takesNothing
)

type lookProgram struct {
	starts string // apart by "|"
	kind   operandKind
	known  string // as for parseArguments
	// script is the form of its first operand or of each -e, which is then no file.
	script func() *regexp.Regexp
}

const (
	searchFlags = "-e= -i -n -v -w -x -c -l -o -q -H -F -P -a -b -A= -B= -C= -m= --regexp= --ignore-case " +
		"--line-number --invert-match --word-regexp --line-regexp --count --files-with-matches --files-without-match " +
		"--only-matching --quiet --with-filename --no-filename --fixed-strings --text --null --line-buffered " +
		"--after-context= --before-context= --context= --max-count= "

	// A class may hold no delimiter, since the seds differ on where it would end.
	scriptClass  = `\[\^?(\[:[a-z]+:\]|[^\[\]/|#\\])+\]`
	slashedRegex = `/([^/\\\[]|\\.|` + scriptClass + `)*/`
	sedAddress   = `((\d+|\$|` + slashedRegex + `I?)(, ?(\+?\d+|\$|` + slashedRegex + `))?)? *!? *`
	sedSimple    = sedAddress + `([pdq=]|(s` + slashedRegex + `([^/\\]|\\.)*/` +
		`|s\|([^|\\\[]|\\.|` + scriptClass + `)*\|([^|\\]|\\.)*\|` +
		`|s#([^#\\\[]|\\.|` + scriptClass + `)*#([^#\\]|\\.)*#)[gpI\d]*)`
	sedCommand = `(` + sedSimple + `|` + sedAddress + `\{ *` + sedSimple + `( *; *` + sedSimple + `)*[; ]*\})`
	awkValue   = `(\$?(\d+|NF)|F?NR|FILENAME|"[^"\\]*")`
	awkTest    = `(!?` + slashedRegex + `|` + awkValue + ` *([<>]=?|[=!]=) *` + awkValue + `)`
)

var (
	anyScript = lazyPattern(``)
	sedScript = lazyPattern(`^ *` + sedCommand + `( *; *` + sedCommand + `)*[; ]*$`)
	awkScript = lazyPattern(`^ *(` + awkTest + `( *(&&|\|\||,) *` + awkTest + `)*)? *` +
		`(\{ *print( +` + awkValue + `([ ,]*` + awkValue + `)*)?(; *exit)?[; ]*\})? *$`)
	// %n would set a variable of the shell.
	printfFormat = lazyPattern(`^([^%]|%%|%-?\d*s)*$`)
	dateFormat   = lazyPattern(`^\+`) // any other operand sets the clock
	// Through these jq reads variables and other files. After a dot they are keys.
	jqEscape = lazyPattern(`(^|[^.\w])(env|ENV|import|include|modulemeta)\b`)
)

var lookPrograms = []lookProgram{
	{"cat", readsFiles, "-n -b -s -v -e -t -A -E -T", nil},
	{"head|tail", readsFiles, "-0 -n= -c= -q -v --lines= --bytes=", nil},
	{"wc", readsFiles, "-l -w -c -m -L --lines --words --bytes", nil},
	{"nl", readsFiles, "-b= -n= -s= -v= -w=", nil},
	{"sort", readsFiles, "-b -d -f -g -h -n -r -s -u -V -k= -t= --reverse --unique --numeric-sort", nil},
	{"uniq", readsFiles, "-c -d -i -u", nil},
	{"cut", readsFiles, "-b= -c= -d= -f= -s", nil},
	{"tac|rev|md5sum|sha1sum|sha256sum", readsFiles, "", nil},
	{"comm", readsFiles, "-0", nil},
	{"column", readsFiles, "-t -s=", nil},
	{"diff|cmp", readsFiles, "-u -U= -q -s -w -b -B -i -y --brief --unified? --color?", nil},
	{"file", readsFiles, "-b --mime --mime-type", nil},
	{"sed", readsFiles, "-n -E -r -e= --quiet", sedScript},
	{"awk", readsFiles, "-F=", awkScript},
	{"jq", readsFiles, "-r -c -e -s -S -M -j --raw-output --compact-output --sort-keys --slurp", anyScript},
	{"grep|egrep|fgrep", searchesIn, searchFlags + "-0 -r -R -E -G -I -L -h -s --recursive --extended-regexp " +
		"--perl-regexp --no-messages --include= --exclude= --exclude-dir= --binary-files= --color? --colour?",
		anyScript},
	{"rg", searchesIn, searchFlags + "-g= -t= -T= -r= -M= -d= -I -N -S -U -s -u --glob= --iglob= --type= --type-not= " +
		"--replace= --files --hidden --no-ignore --no-ignore-vcs --no-heading --heading --no-line-number " +
		"--smart-case --case-sensitive --multiline --multiline-dotall --pcre2 --column --vimgrep --json --stats " +
		"--trim --sort= --max-depth= --max-columns= --count-matches --no-messages --no-config --color=", anyScript},
	{"ls", listsNames, "-l -a -A -h -t -r -S -1 -d -F -R -i -n -p -s --all --color? --group-directories-first", nil},
	{"tree", listsNames, "-a -d -f -i -F -L= -I= -P= --dirsfirst --noreport --prune", nil},
	{"du", listsNames, "-a -c -h -k -m -s -d= --max-depth=", nil},
	{"stat", listsNames, "-c= --format=", nil},
	{"realpath|readlink", listsNames, "-f", nil},
	{"test", listsNames, "-d -e -f -s -x", nil},
	{"find", listsNames, "", nil}, // see findPrimaries
	{"echo", takesText, "", nil},  // it takes any word
	{"printf", takesText, "", printfFormat},
	{"tr", takesText, "-c -d -s", nil},
	{"basename|dirname", takesText, "", nil},
	{"which|command -v", takesText, "", nil},
	{"date", takesText, "-u", dateFormat},
	{"pwd|whoami|true|false|nproc", takesNothing, "", nil},
	{"uname", takesNothing, "-a -s -r -m", nil},
}

// powerShellLooks are apart because ls, cat, sort and find mean other things there.
var powerShellLooks = []lookProgram{
	{"Get-Content|cat", readsFiles, "-Raw -Tail= -TotalCount=", nil},
	{"Get-ChildItem|ls|dir", listsNames, "-Directory -File -Force -Name", nil},
	{"Select-Object", takesNothing, "-First= -Last= -Skip=", nil},
	{"head|tail", readsFiles, "-0 -n= -c=", nil},
	{"wc", readsFiles, "-l -w -c -m", nil},
	{"echo", takesText, "", nil},
	{"Get-Location|pwd|whoami", takesNothing, "", nil},
}

const findPrimaries = "( ) ! -a -and -o -or -not -print -print0 -prune -quit -empty -ls -executable -name= -iname= " +
	"-path= -ipath= -wholename= -regex= -iregex= -type= -maxdepth= -mindepth= -size= -mtime= -mmin= -perm= -printf= " +
	"-newer<"

func (c *chain) lookProgram(words []string) (program lookProgram, name string, rest []string) {
	table := lookPrograms
	if c.powershell {
		table = powerShellLooks
	}
	if words[0] == "[" && words[len(words)-1] == "]" {
		words = append([]string{"test"}, words[1:len(words)-1]...)
	}
	for _, program := range table {
		if name, rest := startsWith(words, program.starts); name != "" {
			return program, name, rest
		}
	}
	return lookProgram{}, "", nil
}

// judgeLook gives a verdict with a path if the step opens a file.
func (c *chain) judgeLook(st *step) (v verdict, known bool) {
	program, name, rest := c.lookProgram(st.words)
	if name == "" {
		return v, false
	}
	l := look{lookProgram: program, name: name}
	if err := l.read(rest); err != nil {
		return denyFlag(err), true
	}
	for _, path := range l.opened() {
		v = c.judgeOperand(l, path)
		if !v.allowed {
			return v, true
		}
	}
	opens, fromInput := v.path, (l.kind == readsFiles || l.kind == searchesIn) && len(l.targets) == 0
	if l.descends() && !(name == "rg" && fromInput && c.piped) {
		v = c.leaveSecretsOut(&l)
		if !v.allowed {
			return v, true
		}
		opens = c.dir
	} else if name == "rg" {
		l.targets = []string{"-"} // or it might search the current folder
	}
	switch {
	case c.powershell && c.piped && among("Get-Content cat Get-ChildItem ls dir", name):
		return denyFlag(fmt.Errorf("%s would open the files that the pipe names", name)), true
	case c.powershell:
		return verdict{allowed: true, rule: "look_command"}, true
	case (fromInput || name == "tr") && !c.piped: // it would wait for input
		st.redirects = append([]redirect{{"<", nullDevice}}, st.redirects...)
	}
	st.words = l.words(st.words)
	v = c.pinProgram(st, "look_command")
	v.path = opens
	return v, true
}

// look is one use of a program for looking.
type look struct {
	lookProgram
	arguments
	name    string
	text    []string // its script, or the operands that are no files
	targets []string
}

func (l *look) read(words []string) (err error) {
	switch l.name {
	case "echo":
		return nil
	case "find":
		return l.readFind(words)
	}
	l.arguments, err = parseArguments(words, l.known)
	if err != nil {
		return err
	}
	l.targets = slices.Concat(l.operands, l.paths)
	scripts := slices.Concat(l.values("-e"), l.values("--regexp"))
	if l.name == "jq" {
		scripts = nil // its -e is no script
	}
	if l.script != nil && scripts == nil && len(l.targets) > 0 && !l.hasAny("--files") {
		scripts, l.text, l.targets = l.targets[:1], l.targets[:1], l.targets[1:]
	}
	for _, script := range scripts {
		if !l.script().MatchString(script) || l.name == "jq" && jqEscape().MatchString(script) {
			return fmt.Errorf("%q is not among the simple forms of %s that only print", clip(script, 100), l.name)
		}
	}
	switch {
	case l.kind == takesNothing && len(l.targets) > 0, l.name == "date" && len(l.targets) > 0:
		return fmt.Errorf("%s takes no %q", l.name, l.targets[0])
	case l.kind == takesText:
		l.text, l.targets = slices.Concat(l.text, l.targets), nil
	case l.kind == searchesIn && scripts == nil && !l.hasAny("--files"):
		return errors.New("its pattern is missing")
	case l.name == "uniq" && len(l.targets) > 1:
		return errors.New("uniq would write to its second operand")
	case l.name == "test" && (len(l.flags) != 1 || len(l.targets) != 1):
		return errors.New("test takes one flag and one file here")
	}
	return nil
}

func (l *look) readFind(words []string) error {
	for len(words) > 0 && strings.IndexAny(words[0], "-()!") != 0 {
		l.targets, words = append(l.targets, words[0]), words[1:]
	}
	for ; len(words) > 0; words = words[1:] {
		form, ok := flagForm(findPrimaries, words[0])
		if !ok || form != "" && len(words) == 1 {
			return fmt.Errorf("find's %s is not known to be safe (grep -r --include searches in files)", words[0])
		}
		if form != "" {
			words = words[1:]
		}
		if form == "<" {
			l.files = append(l.files, words[0])
		}
	}
	return nil
}

// descends reports whether it reads the files below a folder.
func (l look) descends() bool {
	return l.name == "rg" || l.kind == searchesIn && l.hasAny("-r", "-R", "--recursive")
}

// opened returns the paths that it opens, the current folder included.
func (l look) opened() []string {
	if len(l.targets) == 0 && (l.kind == listsNames || l.descends()) {
		return append([]string{"."}, l.files...)
	}
	return slices.Concat(l.targets, l.files)
}

// words returns what is to run in place of written.
func (l look) words(written []string) []string {
	switch l.name {
	case "echo", "find", "command -v":
		return written
	case "tree", "rg": // tree takes a value only from the next word, and rg drops the = of -e=
		var flags []string
		for _, flag := range l.flags {
			if len(flag) > 2 && flag[1] != '-' {
				flags, flag = append(flags, flag[:2]), flag[2:]
			}
			flags = append(flags, flag)
		}
		l.flags = flags
	}
	return l.spell(l.name, slices.Concat(l.text, l.targets))
}

func (c *chain) judgeOperand(l look, path string) verdict {
	switch {
	case path == nullDevice:
		return allow("")
	case c.powershell && strings.ContainsAny(path, "*?[]{}~@`"):
		return denyFlag(fmt.Errorf("%q would be expanded, quoted or not", path))
	case l.kind != listsNames:
		v := c.judgeContent(path)
		if v.allowed && l.name == "diff" && isFolder(v.path) == nil {
			return denyFlag(fmt.Errorf("%q is a folder, which may hold secret files", path))
		}
		return v
	}
	v := c.judgePath(path)
	deep := among("find tree du", l.name) || l.hasAny("-R")
	if v.allowed && deep && c.p.isBroad(v.path) {
		return deny("secret_path", "pass the project's folder as workspaceRoot",
			"%q holds the home folder's settings, which are closed. Name a folder below it.", v.path)
	}
	return v
}

// judgePath is judgeRead for a path that is opened only later.
func (c *chain) judgePath(path string) verdict {
	v := c.p.judgeRead(c.s, c.dir, path)
	if v.allowed && !steady(c.absolute(path), 0) {
		return denyUnsteady(path)
	}
	return v
}

// judgeContent also closes git's objects, which hold every secret that was committed.
func (c *chain) judgeContent(path string) verdict {
	v := c.judgePath(path)
	if v.allowed && c.p.denySecrets && matchesAny([]string{gitObjects}, v.path) {
		return deny("secret_path", "", "%q is among git's objects, which can hold secret files. Use git show.", path)
	}
	return v
}

const gitObjects = ".git/**/objects"

func (c *chain) absolute(path string) string { return absolute(c.dir, path) }

// steady reports whether path leads to the same place whatever a file operation
// does. A link to "a/../b" leads elsewhere once the link a has become a folder.
func steady(path string, depth int) bool {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		to, err := os.Readlink(path)
		if errors.Is(err, os.ErrPermission) || depth > 8 {
			return false
		}
		if err != nil {
			continue
		}
		names := pathNames(to)
		for len(names) > 0 && strings.Trim(names[0], ".") == "" && len(names[0]) <= 2 {
			names = names[1:]
		}
		if !filepath.IsAbs(to) {
			folder, _ := resolve(filepath.Dir(path))
			to = filepath.Join(folder, to)
		}
		if slices.Contains(names, "..") || !steady(to, depth+1) {
			return false
		}
	}
	return true
}

func denyUnsteady(path string) verdict {
	return deny("bad_path", "", "%q lies behind a closed folder or a winding link. Name the file itself.", path)
}

// pinProgram keeps PATH from finding a program of the project's, now or once it is written.
func (c *chain) pinProgram(st *step, rule string) verdict {
	name := st.words[0]
	if among("echo printf pwd true false test command", name) { // built into the shell
		return allow(rule)
	}
	program := c.p.findProgram(c.s.root, name)
	for _, dir := range c.p.searchPath {
		at, _ := locate(c.s.root, cmp.Or(dir, "."))
		projects := !filepath.IsAbs(dir) || c.p.inProject(c.s.root, at.written) || c.p.inProject(c.s.root, at.real)
		found, linked := c.p.programIn(c.s.root, dir, name)
		switch {
		case (projects || linked) && program == "":
			return deny("command_not_allowed", "install it",
				"`%s` is not installed outside the project. Go on without it.", name)
		case projects || linked:
			st.words = append([]string{program}, st.words[1:]...)
			return allow(rule)
		case found != "":
			return allow(rule)
		}
	}
	return allow(rule)
}
