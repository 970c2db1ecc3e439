// The session check's look into the Markdown that Copilot loads: instructions with
// their imports, skills and agents.

package main

import (
	"crypto/sha1"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const maxInstructionFile = 16 << 20

func (c *sessionCheck) markdown(path, kind string) error {
	if kind == "instruction" {
		return c.instructions(path, "")
	}
	real, err := resolve(path)
	switch {
	case err != nil:
		return c.unreachable(path, err)
	case c.isSecret(real):
		return c.leaks(path, "links to the secret file %q", relative(c.top, real))
	case !within(c.top, real) && !strings.EqualFold(filepath.Ext(real), ".md"): // shared skills are often linked in
		return c.leaks(path, "links to %q, outside the repository", real)
	case kind == "skill" && filepath.Base(path) == "SKILL.md":
		if folder, _ := resolve(filepath.Dir(path)); !c.policy.isBroad(folder) {
			c.loaded = append(c.loaded, folder, real)
		}
		return nil
	case kind != "agent" || c.trusted:
		return nil
	}
	text, err := readLimited(real, maxInstructionFile)
	if err != nil || startsServers(string(text)) {
		return c.bringsCode(path, "is an agent that can start MCP servers")
	}
	return nil
}

// startsServers looks for the key in an agent's front matter, also behind the
// escapes of a quoted YAML key.
func startsServers(agent string) bool {
	front, _, _ := strings.Cut(strings.ReplaceAll(agent, "\r", "\n"), "\n---\n")
	if !strings.HasPrefix(strings.TrimLeft(front, byteOrderMark+" \t\n"), "---") {
		return false
	}
	var plain strings.Builder
	for front != "" {
		if rest, continued := strings.CutPrefix(front, "\\\n"); continued {
			front = strings.TrimLeft(rest, " \t\n")
			continue
		}
		r, _, rest, err := strconv.UnquoteChar(front, 0)
		if err != nil {
			front = front[1:]
			continue
		}
		front = rest
		if r != '-' && r != '_' {
			plain.WriteRune(unicode.ToLower(r))
		}
	}
	return strings.Contains(plain.String(), "mcpservers")
}

// instructions checks an instruction file and all that it imports with @path.
func (c *sessionCheck) instructions(path, importer string) error {
	real, err := resolve(path)
	if err != nil {
		return c.unreachable(path, err)
	}
	if !isFile(real) {
		return nil
	}
	culprit, verb := path, "links to"
	if importer != "" {
		culprit, verb = importer, "imports"
	}
	if c.isSecret(path, real) {
		return c.leaks(culprit, "%s the secret file %q", verb, relative(c.top, real))
	}
	if within(c.top, path) && !within(c.top, real) && c.top != c.policy.home {
		return c.leaks(culprit, "%s %q, outside the repository", verb, real)
	}
	folders := slices.Compact([]string{filepath.Dir(path), filepath.Dir(real), c.top})
	folder, _ := resolve(folders[0])
	if c.seen[folder+"\x00"+real] {
		return nil
	}
	c.seen[folder+"\x00"+real] = true
	text, err := readLimited(real, maxInstructionFile)
	if err != nil {
		return fail(codeUnsafeInstructions, "Make it a readable text file, or remove it.",
			"Cannot check an instruction file: %v.", err)
	}
	fmt.Fprintln(&c.stamp, real, sha1.Sum(text))
	for _, name := range importsOf(string(text)) {
		for _, folder := range folders {
			imported := c.policy.expandHome(name)
			if !filepath.IsAbs(imported) {
				imported = filepath.Join(folder, name)
			}
			c.imports = append(c.imports, imported)
			if isFile(imported) {
				if err := c.instructions(imported, path); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// importsOf returns all that an @ could name. Where a name ends is not
// documented, so each punctuation mark counts as a possible end.
func importsOf(text string) []string {
	var names []string
	for _, rest := range strings.Split(text, "@")[1:] {
		text = text[strings.Index(text, "@")+1:]
		if rest == "" {
			continue
		}
		word := strings.ReplaceAll(text[:min(len(text), maxPathLength)], `\ `, "\x00")
		if end := strings.IndexFunc(word, unicode.IsSpace); end >= 0 {
			word = word[:end]
		}
		word = strings.TrimLeft(strings.ReplaceAll(word, "\x00", " "), `"'<`)
		for i, r := range word + "!" {
			if i > 0 && r != '/' && (r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r)) {
				names = append(names, word[:i])
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
