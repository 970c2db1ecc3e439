// Commands that reach files which they do not name: globs, and recursive searches.

package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const maxGlobMatches = 2000

// expandGlobs replaces each glob with its matches, or leaves it as a plain word,
// as bash does. Searches and listings go without the secret ones.
func (c *chain) expandGlobs(st *step) verdict {
	if st.globs == nil {
		return allow("")
	}
	program, name, _ := c.lookProgram(st.words)
	if c.ranCode && (name != "" || c.p.unrestricted(c.s)) { // a runner may get the earlier matches
		return denyAfterChange("A glob")
	}
	var words []string
	for i, word := range st.words {
		matches, v := c.matchGlob(st.globs[i])
		if !v.allowed {
			return v
		}
		if program.kind == searchesIn || program.kind == listsNames {
			matches = c.withoutSecrets(matches)
		}
		if len(matches) == 0 {
			matches = []string{word}
		}
		words = append(words, matches...)
	}
	st.words, st.globs = words, nil
	return allow("")
}

// withoutSecrets drops the secret paths, unless all are secret: then a denial must say why.
func (c *chain) withoutSecrets(paths []string) []string {
	open := slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		return c.p.judgeRead(c.s, c.dir, path).rule == "secret_path"
	})
	if len(open) == 0 {
		return paths
	}
	return open
}

func (c *chain) matchGlob(glob string) ([]string, verdict) {
	if glob == "" {
		return nil, allow("")
	}
	found, patterns, wild := []string{""}, strings.Split(glob, "/"), false
	for i, pattern := range patterns {
		name, isPlain := plainName(pattern)
		var next []string
		for _, prefix := range found {
			if i > 0 {
				prefix += "/"
			}
			if isPlain {
				next = append(next, prefix+name)
				continue
			}
			names, v := c.matchIn(prefix, pattern)
			if !v.allowed && (!wild || v.rule == "command_chain") { // skip closed folders that a wildcard found
				return nil, v
			}
			next = append(next, names...)
		}
		if len(next) > maxGlobMatches {
			return nil, deny("bad_path", "", "%q matches over %d names. Narrow it.", glob, maxGlobMatches)
		}
		found, wild = next, wild || !isPlain
	}
	found = slices.DeleteFunc(found, func(path string) bool {
		return !exists(c.absolute(path)) || strings.HasSuffix(path, "/") && isFolder(c.absolute(path)) != nil
	})
	slices.Sort(found)
	for i, path := range found {
		found[i] = notAFlag(path)
	}
	return found, allow("")
}

func notAFlag(path string) string {
	if strings.HasPrefix(path, "-") {
		return "./" + path
	}
	return path
}

// plainName returns the one name that a pattern without wildcards matches.
func plainName(pattern string) (name string, ok bool) {
	var b strings.Builder
	for i := 0; i < len(pattern); i++ {
		if pattern[i] == '\\' && i+1 < len(pattern) {
			i++
		} else if strings.IndexByte("*?[", pattern[i]) >= 0 {
			return "", false
		}
		b.WriteByte(pattern[i])
	}
	return b.String(), true
}

// matchIn returns the matching entries of the folder at prefix, each with that prefix.
func (c *chain) matchIn(prefix, pattern string) ([]string, verdict) {
	v := c.judgePath(prefix + ".")
	if !v.allowed {
		return nil, v
	}
	matches := func(name string) bool { return (name[0] != '.' || pattern[0] == '.') && matchName(pattern, name) }
	for path := range c.planned {
		if filepath.Dir(path) == v.path && matches(filepath.Base(path)) {
			return nil, denyAfterChange("A glob")
		}
	}
	var paths []string
	entries, _ := os.ReadDir(v.path)
	for _, entry := range entries {
		if matches(entry.Name()) {
			paths = append(paths, prefix+entry.Name())
		}
	}
	return paths, v
}

// leaveSecretsOut rewrites a recursive search so that it meets nothing that is closed.
func (c *chain) leaveSecretsOut(l *look) verdict {
	var operands []string
	for _, operand := range l.opened() {
		at, _ := locate(c.dir, operand)
		if !isFile(at.real) && (c.ranCode || len(c.planned) > 0) {
			return denyAfterChange("A recursive search")
		}
		if isFolder(at.real) != nil {
			operands = append(operands, operand)
			continue
		}
		found, err := c.p.closedBelow(c.s, at.real)
		if err != nil || slices.Contains(found.closed, at.real) {
			return deny("bad_path", "", "%q cannot be searched for secret files. Name a smaller folder.", operand)
		}
		if l.name == "rg" {
			l.flags = append(l.flags, c.ripgrepExcludes(at.real, found.closed)...)
			continue
		}
		prefix := strings.TrimRight(operand, "/") + "/"
		if len(l.targets) == 0 {
			prefix = ""
		}
		parts, whole := c.openParts(at.real, prefix, found.closed, l.values("--exclude-dir"))
		if whole && prefix != "" {
			parts = []string{operand}
		} else if !l.hasAny("-h", "--no-filename") {
			l.add("-H", "-H") // there may be only one part
		}
		operands = append(operands, parts...)
	}
	if l.name == "rg" {
		// A line of an ignore file that it cannot parse would be quoted, and the file may be a link.
		l.flags = append(l.flags, "--no-config", "--no-ignore-messages", "--iglob=!**/"+gitObjects)
		return allow("")
	}
	for i, flag := range l.flags {
		if flag == "-R" { // it would follow links
			l.flags[i] = "-r"
		}
	}
	l.targets = operands
	if len(operands) == 0 {
		l.targets = []string{nullDevice}
	}
	return allow("")
}

// openParts returns the largest parts of dir that hold nothing closed, and whether
// that is all of it. Grep's --exclude would not do: it knows only last names, and
// the greps of BSD and BusyBox read through a link to a file.
func (c *chain) openParts(dir, prefix string, closed, skipped []string) (parts []string, whole bool) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, false
	}
	entries, err := folder.ReadDir(-1) // unsorted, as grep meets them
	folder.Close()
	whole = err == nil
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(dir, entry.Name())
		part := prefix + name
		if part == "-" { // the input
			part = "./-"
		}
		_, isClosed := slices.BinarySearch(closed, path)
		switch {
		case isClosed || name == "objects" && !c.judgeContent(path).allowed:
			whole = false
		case entry.Type()&fs.ModeSymlink != 0:
			whole = whole && c.judgeContent(path).allowed
		case entry.IsDir():
			below, all := c.openParts(path, part+"/", closed, skipped)
			if all {
				below = []string{part}
			}
			whole = whole && all
			if !slices.ContainsFunc(skipped, func(glob string) bool { return matchName(glob, name) }) {
				parts = append(parts, below...)
			}
		case entry.Type().IsRegular():
			parts = append(parts, part)
		}
	}
	return parts, whole
}

// ripgrepExcludes names each closed path relative to the searched folder, and also to the
// current one, which ripgrep strips before it matches. These globs win over the model's.
func (c *chain) ripgrepExcludes(dir string, closed []string) []string {
	var flags []string
	spell := func(path string) string { return strings.NewReplacer(" ", "?", "\t", "?").Replace(literalGlob(path)) }
	if matchesAny([]string{".git"}, dir) {
		flags = []string{"--iglob=!objects"}
	}
	for _, path := range closed {
		flags = append(flags, "--iglob=!**/"+spell(relative(dir, path)))
		if rest, ok := strings.CutPrefix(path, c.dir); ok && rest != "" {
			flags = append(flags, "--iglob=!/"+spell(strings.TrimPrefix(rest, "/")))
		}
	}
	return flags
}
