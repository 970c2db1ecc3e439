// mkdir, mv, cp, rm, touch and chmod, as writes to each entry that they reach.
//
// The files can change between the verdict and the command, by an earlier step or
// by another tool call. So links never move, a destination is spelled so that it
// has one meaning, and an earlier step adds to what a later one may reach but
// takes nothing away, since it may fail.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxCommandWrites bounds what is saved for one command's undo.
const maxCommandWrites = 2000

type entryKind int

const (
	entryGone entryKind = iota
	entryFile
	entryFolder
	entryOther // a link, a device or a pipe
)

// fileOperations has the flags of each, as for parseArguments.
var fileOperations = map[string]string{
	"mkdir": "-p -v",
	"rmdir": "-v",
	"touch": "-c",
	"chmod": "-R -v",
	"rm":    "-f -r -R -d -v",
	"mv":    "-f -n -v",
	"cp":    "-f -n -p -a -r -R -v",
}

var (
	fileMode = lazyPattern(`^(0?[0-7]{3}|[ugoa]*[-+=][rwxX]+(,[ugoa]*[-+=][rwxX]+)*)$`)
	// A folder that its owner cannot enter would hide its links from the policy.
	folderMode = lazyPattern(`^(0?7[0-7]{2}|([ugoa]*\+[rwxX]+,?|[go]+[-=][rwxX]+,?)+)$`)
)

func (c *chain) judgeFileOperation(st *step) (v verdict, known bool) {
	name, words := st.words[0], st.words[1:]
	flags, known := fileOperations[name]
	if !known || c.powershell {
		return v, false
	}
	if ban, barred := c.p.writeBan(c.s); barred {
		return ban, true
	}
	if c.ranCode {
		return denyAfterChange("`" + name + "`"), !c.p.unrestricted(c.s)
	}
	var mode []string
	if at := slices.IndexFunc(words, fileMode().MatchString); name == "chmod" && at >= 0 { // -x is no flag
		mode, words = words[at:at+1], slices.Concat(words[:at], words[at+1:])
	}
	args, err := parseArguments(words, flags)
	operands := slices.Concat(args.operands, args.paths)
	switch {
	case err != nil:
		return denyFlag(err), true
	case name == "chmod" && mode == nil:
		return denyFlag(errors.New("its mode is not a plain one, such as +x or 644")), true
	case len(operands) == 0 || len(operands) == 1 && among("mv cp", name):
		return denyFlag(errors.New("an operand is missing")), true
	}
	before := maps.Clone(c.planned)
	op := fileOperation{chain: c, name: name, args: args, mode: strings.Join(mode, "")}
	if among("mv cp", name) {
		v = op.transfer(operands)
	} else {
		v = op.change(operands)
	}
	if !v.allowed {
		c.planned = before // the dangerous mode may yet run it, unsaved
		return v, true
	}
	st.words = args.spell(name, slices.Concat(mode, op.spelled))
	return c.pinProgram(st, "file_operation"), true
}

type fileOperation struct {
	*chain
	name, mode string
	args       arguments
	spelled    []string // the operands as they are to run
}

func (op *fileOperation) recursive() bool { return op.name == "mv" || op.args.hasAny("-r", "-R", "-a") }

// operand spells a path without the links above it and without a last slash, which
// GNU and BSD treat differently.
func (op *fileOperation) operand(path string) (place, verdict) {
	at, v := op.p.screen(op.s, op.dir, path, true)
	if v.allowed && !steady(at.written, 0) {
		v = denyUnsteady(path)
	}
	op.spelled = append(op.spelled, notAFlag(relative(op.dir, at.entry)))
	return at, v
}

// change judges an operation that works on each operand by itself.
func (op *fileOperation) change(operands []string) verdict {
	for _, operand := range operands {
		at, v := op.operand(operand)
		switch {
		case !v.allowed:
		case op.name == "mkdir":
			v = op.makeFolder(at.real)
		case op.name == "rm" || op.name == "rmdir":
			v = op.eachEntry(at.entry, op.remove)
		default:
			v = op.eachEntry(at.real, op.alter)
		}
		if !v.allowed {
			return v
		}
	}
	return allow("")
}

// remove spares a link to a folder. A secret or protected name may lead through it.
func (op *fileOperation) remove(path string, kind entryKind) verdict {
	v := op.plan(path, entryGone)
	if v.allowed && kind == entryOther && !isFile(path) {
		return deny("bad_path", "", "%q is a link through which other paths may lead. Leave it, and say so.",
			relative(op.s.root, path))
	}
	return v
}

func (op *fileOperation) alter(path string, kind entryKind) verdict {
	switch {
	case kind == entryOther: // chmod -R skips links
		return allow("")
	case kind == entryFolder && op.name == "chmod" && !folderMode().MatchString(op.mode):
		return denyFlag(fmt.Errorf("the mode %s could close the folder %q to its owner", op.mode, path))
	}
	return op.plan(path, max(kind, entryFile))
}

func (op *fileOperation) makeFolder(path string) verdict {
	if op.kindOf(path) == entryFolder {
		return op.p.judgeRead(op.s, op.dir, path)
	}
	if parent := filepath.Dir(path); op.args.hasAny("-p") && op.kindOf(parent) == entryGone {
		if v := op.makeFolder(parent); !v.allowed {
			return v
		}
	}
	return op.plan(path, entryFolder)
}

// transfer judges mv and cp.
func (op *fileOperation) transfer(operands []string) verdict {
	sources, last := operands[:len(operands)-1], operands[len(operands)-1]
	to, v := op.operand(last)
	if !v.allowed {
		return v
	}
	into, destination := op.kindOf(to.real) == entryFolder, op.spelled[0]
	op.spelled = nil
	switch {
	case into:
		destination += "/." // it fails if the folder is gone by then
	case isFolder(to.real) == nil:
		return denyAfterChange("`" + op.name + "`")
	case len(sources) > 1 || strings.HasSuffix(last, "/") && op.kindOf(op.absolute(sources[0])) != entryFolder:
		return deny("bad_path", "", "%q is not a folder. Make it first, with mkdir -p.", last)
	}
	for _, source := range sources {
		from, v := op.operand(source)
		target := to.entry
		if op.name == "cp" && filepath.Base(source) == "." { // what is in the folder
			op.spelled[len(op.spelled)-1] += "/."
			target = to.real
		} else if into {
			target = filepath.Join(to.real, filepath.Base(from.entry))
		}
		if v.allowed {
			v = op.carry(from, target, into)
		}
		if !v.allowed {
			return v
		}
	}
	op.spelled = append(op.spelled, destination)
	return allow("")
}

// carry judges moving or copying one source, and all that is in it, to target.
func (op *fileOperation) carry(from place, target string, into bool) verdict {
	source := from.entry
	if !op.recursive() {
		source = from.real // cp reads through a link
	}
	if _, planned := op.planned[source]; !planned && !exists(source) {
		return deny("bad_path", "", "%q does not exist. Look at its folder with ls.", relative(op.s.root, source))
	}
	if op.holdsControls(target) {
		return deny("protected_path", "", "Git or an agent looks for its settings or programs below %q. "+
			"Bring the files there one by one.", relative(op.s.root, target))
	}
	return op.eachEntry(source, func(path string, kind entryKind) verdict {
		below := path[len(source):]
		v := op.judgeContent(path)
		if v.allowed && (kind == entryOther || kindOnDisk(target+below) == entryOther) {
			return deny("bad_path", "", "%q or its new place is a link, which would then lead elsewhere. "+
				"Leave it, and say so.", relative(op.s.root, path))
		}
		if v.allowed && !into { // if the target has become a folder by then, the source lands in it
			inside := filepath.Join(target, filepath.Base(from.entry), below)
			v = op.p.screenProtected(op.s, place{inside, inside, inside})
		}
		if v.allowed && op.name == "mv" {
			v = op.plan(path, entryGone)
		}
		if !v.allowed {
			return v
		}
		return op.plan(target+below, max(kind, entryFile))
	})
}

// holdsControls reports whether a file of an ordinary name could be protected
// below dir. Another tool call may yet put one into the folder that goes there.
func (op *fileOperation) holdsControls(dir string) bool {
	controls, _ := op.s.controlsAt(op.s.root) // judgeWrite reports the errors
	nested, _ := op.s.controlsAt(cmp.Or(repoTop(dir), op.s.root))
	for _, path := range slices.Concat(controls, nested, op.p.ownFiles(), op.p.searchPath) {
		if !filepath.IsAbs(path) {
			path = filepath.Join(op.s.root, path)
		}
		if within(dir, path) {
			return true
		}
	}
	return slices.ContainsFunc(protectedPatterns, func(pattern string) bool {
		return strings.HasPrefix(pattern, fold(filepath.Base(dir))+"/")
	})
}

// eachEntry visits root and, in a recursive operation, all that is or may be below it.
func (op *fileOperation) eachEntry(root string, visit func(string, entryKind) verdict) verdict {
	entries := map[string]entryKind{root: max(kindOnDisk(root), op.planned[root])}
	if op.recursive() && entries[root] == entryFolder {
		if v := op.judgePath(root); !v.allowed {
			return v
		}
		err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			entries[path] = kindOnDisk(path)
			if len(entries) > maxCommandWrites {
				return fs.SkipAll
			}
			return err
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return deny("bad_path", "", "%q cannot be read through: %v. Leave it, and say so.", root, err)
		}
		for path, kind := range op.planned {
			if within(root, path) {
				entries[path] = max(entries[path], kind)
			}
		}
	}
	if len(entries) > maxCommandWrites {
		return denyTooMany()
	}
	for _, path := range sortedKeys(entries) {
		if v := visit(path, entries[path]); !v.allowed {
			return v
		}
	}
	return allow("")
}

func denyTooMany() verdict {
	return deny("bad_path", "", "The command would change over %d files and folders, too many to save for undo. "+
		"Take it in parts, or say that the user should run it.", maxCommandWrites)
}

// plan judges a write, and notes what it leaves at path.
func (op *fileOperation) plan(path string, kind entryKind) verdict {
	s := op.s
	leadsToTarget := slices.ContainsFunc(s.targets, func(t target) bool {
		return within(path, t.base) && (path != t.base || len(t.glob) > 0)
	})
	v := op.p.judgeWrite(s, path)
	if op.name == "mkdir" && leadsToTarget {
		v = op.p.judgeEntry(s, path, true)
	}
	switch {
	case !v.allowed:
	case kind == entryGone && within(path, s.root):
		return deny("protected_path", "", "The workspace itself cannot be moved or removed. Name what is in it.")
	case len(op.planned) >= maxCommandWrites:
		return denyTooMany()
	default:
		op.planned[path] = kind
	}
	return v
}

// kindOf says what is at path if the earlier steps succeed.
func (op *fileOperation) kindOf(path string) entryKind {
	if kind, ok := op.planned[path]; ok {
		return kind
	}
	return kindOnDisk(path)
}

func kindOnDisk(path string) entryKind {
	switch info, err := os.Lstat(path); {
	case err != nil:
		return entryGone
	case info.IsDir():
		return entryFolder
	case info.Mode().IsRegular():
		return entryFile
	}
	return entryOther
}
