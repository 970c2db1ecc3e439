// Reading a command line. Only plain words, quotes and chain operators are
// understood, and what runs is written anew from the words that were judged.

package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// step is one simple command, and the operator that joins it to the next.
type step struct {
	words []string
	op    string
	git   *gitCall // set if the bridge is to run it
}

func splitCommand(text string, powershell bool) ([]step, error) {
	text = strings.Trim(text, " \t\r\n")
	if strings.ContainsFunc(text, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
		return nil, errors.New("it has a second line or a control character")
	}
	// PowerShell takes typographic quotes for quotes, and passes these on to
	// programs and to npm.cmd's interpreter unescaped.
	if powershell && strings.ContainsAny(text, "‘’‚‛“”„%") {
		return nil, errors.New("it has a % or a typographic quote")
	}
	steps := []step{{}}
	for text != "" {
		last := &steps[len(steps)-1]
		if i := slices.IndexFunc(chainOperators, func(op string) bool { return strings.HasPrefix(text, op) }); i >= 0 {
			if len(last.words) == 0 {
				return nil, fmt.Errorf("it has a stray %s", chainOperators[i])
			}
			last.op = chainOperators[i]
			text, steps = text[len(last.op):], append(steps, step{})
		} else {
			word, rest, err := cutWord(text, powershell)
			switch {
			case err != nil:
				return nil, err
			case len(last.words) == 0 && strings.Contains(word, "="):
				return nil, errors.New("it sets a variable")
			case powershell && (word == "" || strings.ContainsAny(word, `"&|<>`) || strings.HasSuffix(word, `\`) && strings.Contains(word, " ")):
				return nil, errors.New("PowerShell would not pass a word on as it is")
			}
			last.words, text = append(last.words, word), rest
		}
		text = strings.TrimLeft(text, " \t")
	}
	if len(steps[len(steps)-1].words) == 0 {
		return nil, errors.New("it is empty or ends in an operator")
	}
	return steps, nil
}

var chainOperators = []string{"&&", "||", ";", "|"}

// cutWord reads the word at the start of text.
func cutWord(text string, powershell bool) (word, rest string, err error) {
	var b strings.Builder
	var quote byte
	brace, i := len(text), 0 // where the first unquoted { is
	for ; i < len(text) && (quote != 0 || !strings.Contains(" \t;|&", text[i:i+1])); i++ {
		c := text[i]
		switch {
		case quote != 0 && c == quote:
			if quote = 0; powershell && i+1 < len(text) && text[i+1] == c {
				quote = c // doubled, it stands for itself
				b.WriteByte(c)
				i++
			}
		case quote == '\'':
			b.WriteByte(c)
		case c == '$' || c == '`':
			return "", "", fmt.Errorf("it has the substitution %c", c)
		case c == '\\' && !powershell:
			if i+1 == len(text) {
				return "", "", errors.New("it ends in a backslash")
			}
			if quote == 0 || strings.Contains("$`\"\\", text[i+1:i+2]) {
				i++
			}
			b.WriteByte(text[i])
		case quote != 0:
			b.WriteByte(c)
		case c == '\'' || c == '"':
			quote = c
		case strings.Contains("<>()!*?[", text[i:i+1]), c == '#' && i == 0, c == '~' && (i == 0 || text[i-1] == '=' || text[i-1] == ':'):
			return "", "", fmt.Errorf("it has an unquoted %c", c)
		default:
			if c == '{' {
				brace = min(brace, i)
			}
			b.WriteByte(c)
		}
	}
	braced := text[min(brace, i):i]
	switch braced = braced[:strings.LastIndex(braced, "}")+1]; {
	case quote != 0:
		return "", "", errors.New("a quote is not closed")
	case i == 0:
		return "", "", errors.New("it has an unquoted &")
	case strings.Contains(braced, ",") || strings.Contains(braced, ".."):
		return "", "", errors.New("it has an unquoted {")
	}
	return b.String(), text[i:], nil
}

// joinCommand is the inverse of splitCommand.
func joinCommand(steps []step, powershell bool) string {
	var parts []string
	for _, s := range steps {
		if powershell && s.git != nil {
			parts = append(parts, "&") // the relay's path may need quotes, which would make it a string
		}
		for i, word := range s.words {
			plain := word != "" && !strings.ContainsFunc(word, func(r rune) bool {
				return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-./=:", r)
			})
			switch {
			// PowerShell splits a bare -Dtest=a.b at the dot.
			case plain && !(powershell && i > 0 && word[0] == '-' && strings.ContainsAny(word, ".:")):
				parts = append(parts, word)
			case powershell:
				parts = append(parts, "'"+strings.ReplaceAll(word, "'", "''")+"'")
			default:
				parts = append(parts, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
			}
		}
		if s.op != "" {
			parts = append(parts, s.op)
		}
	}
	return strings.Join(parts, " ")
}

// arguments are a program's words, sorted by a list of known flags.
type arguments struct {
	flags    []string // each as one word, with its value attached
	names    []string // the same flags without their values
	operands []string
	paths    []string // what followed "--"
}

// parseArguments accepts only the flags in known, separated by spaces. There
// "-n=" needs a value, "--stat?" may have one attached, and "-0" stands for any
// number. A list of bad flags would miss abbreviations and bundles.
func parseArguments(words []string, known string) (arguments, error) {
	var a arguments
	has := func(flag string) bool { return strings.Contains(" "+known+" ", " "+flag+" ") }
	for i := 0; i < len(words); i++ {
		word := words[i]
		if word == "--" && !has("--") {
			a.paths = words[i+1:]
			break
		}
		if !strings.HasPrefix(word, "-") {
			a.operands = append(a.operands, word)
			continue
		}
		if has("-0") && word != "-" && strings.Trim(word[1:], "0123456789") == "" {
			a.flags, a.names = append(a.flags, word), append(a.names, "-0")
			continue
		}
		for word != "" {
			name, value, attached := strings.Cut(word, "=")
			joint, rest := "=", ""
			if long := len(name) > 2 && (name[1] == '-' || has(name) || has(name+"=")); !long && len(word) > 1 {
				name, value, joint = word[:2], word[2:], ""
				if attached = value != ""; attached && has(name) {
					rest, attached = "-"+value, false // a bundle
				}
			}
			switch {
			case strings.ContainsAny(name, " ?=") || strings.HasPrefix(rest, "--"):
				return a, fmt.Errorf("the flag %s is not known to be safe", words[i])
			case !attached && (has(name) || has(name+"?")):
				a.flags = append(a.flags, name)
			case attached && (has(name+"=") || has(name+"?")):
				a.flags = append(a.flags, name+joint+value)
			case !has(name + "="):
				return a, fmt.Errorf("the flag %s is not known to be safe", name)
			case i+1 == len(words) || words[i+1] == "" || words[i+1][0] == '-':
				return a, fmt.Errorf("the flag %s needs its value attached", name)
			default:
				i++
				a.flags = append(a.flags, name+joint+words[i])
			}
			a.names, word = append(a.names, name), rest
		}
	}
	return a, nil
}

func (a arguments) hasAny(names ...string) bool {
	return slices.ContainsFunc(a.names, func(name string) bool { return slices.Contains(names, name) })
}

// unsetCommand returns what takes the variables from the command that follows it.
func unsetCommand(names []string, powershell bool) string {
	var words []string
	for _, name := range names {
		if powershell {
			words = append(words, joinCommand([]step{{words: []string{"Remove-Item", "-LiteralPath", "Env:" + name}}}, true))
		} else {
			words = append(words, joinCommand([]step{{words: []string{"unset", name}}}, false))
		}
	}
	return strings.Join(append(words, ""), "; ")
}
