// Commands that we do not understand, but that the operator lets run: those of
// the dangerous mode, and the arguments that a * lets in. Any word may be a
// program, as after env or xargs, and any word may be a file. This catches
// mistakes, not a program that means harm.

package main

import (
	"path/filepath"
	"slices"
	"strings"
)

func (c *chain) judgeUnknown(words []string, rule string) verdict {
	steps := []step{{words: words}}
	if script := innerScript(words); script != nil {
		if !c.p.anySyntax {
			return deny("command_chain", "COPILOT_ACP_DENY_SHELL_METACHARS=false",
				"A shell within the shell is refused. Send the command itself.")
		}
		steps = append(steps, guessSteps(strings.Join(script, " "))...)
	}
	return c.screenUnknown(steps, rule)
}

// judgeScript judges shell text that is to run as it is written.
func (c *chain) judgeScript(text string) verdict {
	c.dir = c.s.root
	v := c.screenUnknown(guessSteps(text), "shell_allowed")
	if !v.allowed || c.s.host == nil {
		return v
	}
	v.steps = []step{{words: []string{"bash", "-c", text}}}
	return c.insideHost(&v.steps[0], v)
}

// innerScript returns the words that a shell among them would run.
func innerScript(words []string) []string {
	for i, word := range words {
		switch program, rest := programOf(word), words[i+1:]; {
		case among("sh bash dash zsh ksh fish", program) && hasLetter(rest[:min(len(rest), 4)], "c"),
			program == "env" && hasLetter(rest[:min(len(rest), 2)], "S"),
			i == 0 && among("eval cmd pwsh powershell iex invoke-expression", program):
			return rest
		}
	}
	return nil
}

// hasLetter reports whether a short flag among the words has one of the letters.
func hasLetter(words []string, letters string) bool {
	return slices.ContainsFunc(words, func(word string) bool {
		return strings.HasPrefix(word, "-") && !strings.HasPrefix(word, "--") && strings.ContainsAny(word, letters)
	})
}

func (c *chain) screenUnknown(steps []step, rule string) verdict {
	for _, st := range steps {
		if v := c.p.screenDenied(st.words, len(st.words)); !v.allowed {
			return v
		}
		if v := c.s.managed.screenWords(st.words); !v.allowed {
			return v
		}
		if v := c.screenCopy(st.words); !v.allowed {
			return v
		}
		for i, word := range st.words {
			if v := c.p.screenReader(programOf(word), st.words[i+1:]); !v.allowed {
				return v
			}
			if v := c.screenOperand(word, i == 0); !v.allowed {
				return v
			}
		}
	}
	return verdict{allowed: true, rule: rule, mayWrite: true}
}

// screenCopy keeps the secret files in a folder from getting other names.
func (c *chain) screenCopy(words []string) verdict {
	if len(words) < 3 || !among("cp mv", programOf(words[0])) {
		return allow("")
	}
	for _, word := range words[1 : len(words)-1] {
		at, _ := locate(c.dir, word)
		if isFolder(at.real) != nil || !c.p.inScope(c.s, at.real) {
			continue
		}
		found, err := c.p.closedBelow(c.s, at.real)
		if err != nil || len(found.closed) > 0 {
			return deny("secret_path", "", "%q holds secret files. Name the other files in it.", word)
		}
	}
	return allow("")
}

// screenReader stops the programs that print files which no word names.
func (p *policy) screenReader(program string, words []string) verdict {
	if program == "git" {
		return p.screenGit(words)
	}
	if !p.denySecrets || !among("grep egrep fgrep", program) {
		return allow("")
	}
	spelledOut := slices.ContainsFunc(words, func(word string) bool {
		return strings.HasPrefix(word, "-") && strings.Contains(word, "recurs")
	})
	if spelledOut || hasLetter(words, "rRd") {
		return deny("secret_path", "", "Used this way, a recursive grep would read secret files. "+
			"Send it as a plain command with the usual flags, or use your search tool.")
	}
	return allow("")
}

// screenOperand treats a word, and what follows an = or @ in it, as a file that
// may be read or written.
func (c *chain) screenOperand(word string, program bool) verdict {
	p, s := c.p, c.s
	for _, path := range slices.Compact([]string{word, word[strings.LastIndexAny(word, "=@")+1:]}) {
		if path == nullDevice {
			continue
		}
		at, v := p.screen(s, c.dir, path, true)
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
		isPlace := len(names) < 2 || filepath.VolumeName(at.real) != "" || exists("/"+names[0])
		inside := within(s.root, at.real) || within(s.tempDir, at.real) || p.writableOutside(s, at.real)
		if !program && isPlace && !inside {
			return deny("outside_workspace", "COPILOT_ACP_ALLOW_WRITES=anywhere",
				"%q is outside the workspace %q. Work with the files inside.", at.real, s.root)
		}
	}
	return allow("")
}

// meansToWrite tells a denied change from a denied look.
func meansToWrite(steps []step) bool {
	return slices.ContainsFunc(steps, func(st step) bool {
		program, rest := programOf(st.words[0]), st.words[1:]
		has := func(list string) bool {
			return slices.ContainsFunc(rest, func(word string) bool { return among(list, word) })
		}
		if slices.ContainsFunc(st.redirects, redirect.writes) {
			return true
		}
		switch program {
		case "git":
			return has("mv rm apply restore checkout")
		case "sed", "perl":
			return hasLetter(rest, "iI") || has("--in-place")
		case "find", "xargs":
			return has("-delete rm mv cp chmod") || has("sed perl") && has("-i -pi")
		}
		_, changes := fileOperations[program]
		return changes || among("ln tee patch truncate remove-item move-item copy-item new-item set-content", program)
	})
}
