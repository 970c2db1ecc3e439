// The grammar of a command line: words, quotes, globs, variables set for one
// command, redirects and the operators of a chain. What runs is written anew from
// the steps that were judged, so the shell has nothing left to expand.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// step is one simple command, and the operator that joins it to the next.
type step struct {
	env       []string // NAME=value, before the words
	words     []string
	globs     map[int]string // the patterns of the words that have unquoted wildcards
	redirects []redirect
	op        string

	git    *gitCall // set if the bridge is to run it
	via    []string // the words that put it inside Codex's sandbox
	orExit bool     // nothing more runs if it fails
}

// redirect has no file if it joins two streams, as 2>&1 does.
type redirect struct{ op, file string }

const nullDevice = "/dev/null"

func (r redirect) writes() bool { return r.op != "<" && r.file != "" && r.file != nullDevice }

var (
	operatorStart      = lazyPattern(`^(&&|\|\||;|\||\r?\n)`)
	gapStart           = lazyPattern(`^([ \t]|\\\r?\n)*(#[^\n]*)?`)
	assignmentStart    = lazyPattern(`^[A-Za-z_]\w*=`)
	redirectStart      = lazyPattern(`^([12]?>&[12]\b|[12&]?>>?|<)`)
	powerRedirectStart = lazyPattern(`^(2>&1|2?> ?\$null)\b`)

	shellKeywords = strings.Fields(
		"! [[ { } case coproc do done elif else esac fi for function if select then time until while")
)

func splitCommand(text string, powershell bool) ([]step, error) {
	// PowerShell takes typographic quotes for quotes, and passes these on to
	// programs and to npm.cmd's interpreter unescaped.
	if powershell && (strings.ContainsAny(text, "‘’‚‛“”„%") || strings.Contains(text, "\\\n")) {
		return nil, errors.New("it has a %, a typographic quote or a line that ends in a backslash")
	}
	var steps []step
	var current step
	for text = strings.TrimRight(text, " \t\r\n") + "\n"; text != ""; {
		text = text[len(gapStart().FindString(text)):]
		op := operatorStart().FindString(text)
		var err error
		switch {
		case op == "":
			text, err = current.take(text, powershell)
		case current.words != nil:
			current.op = strings.NewReplacer("\r", "", "\n", ";").Replace(op)
			steps, current = append(steps, current), step{}
		case current.env != nil:
			err = errors.New("it sets a variable")
		case current.redirects != nil || !strings.HasSuffix(op, "\n"):
			err = fmt.Errorf("no command stands before %q", op)
		}
		if err != nil {
			return nil, err
		}
		text = text[len(op):]
	}
	if len(steps) == 0 || steps[len(steps)-1].op != ";" {
		return nil, errors.New("it is empty or ends in an operator")
	}
	steps[len(steps)-1].op = ""
	return steps, nil
}

// take adds the word or the redirect at the start of text to the step.
func (s *step) take(text string, powershell bool) (rest string, err error) {
	op := redirectStart().FindString(text)
	if powershell {
		op = powerRedirectStart().FindString(text)
	}
	if op != "" && (powershell || strings.Contains(op, ">&")) {
		s.redirects = append(s.redirects, redirect{op: op})
		return text[len(op):], nil
	}
	word, glob, rest, err := cutWord(strings.TrimLeft(text[len(op):], " \t"), powershell)
	switch {
	case strings.HasPrefix(text, "<<"):
		return "", errors.New("it has a here-document")
	case err != nil:
		return "", err
	case strings.ContainsFunc(word, isUnspeakable):
		return "", errors.New("a word holds a line break or a control character")
	case powershell && !passesPowerShell(word):
		return "", errors.New("PowerShell would not pass a word on as it is")
	case op != "" && (glob != "" || word == ""):
		return "", fmt.Errorf("no plain file name follows %s", op)
	case op != "":
		s.redirects = append(s.redirects, redirect{op, word})
	case s.words == nil && !powershell && assignmentStart().MatchString(text):
		s.env = append(s.env, word)
	case s.words == nil && (strings.Contains(word, "=") || glob != "" && word != "["):
		return "", fmt.Errorf("%q is not the name of a program", word)
	case s.words == nil && slices.Contains(shellKeywords, word):
		return "", fmt.Errorf("it has the keyword %s", word)
	default:
		s.addWord(word, glob)
	}
	return rest, nil
}

func (s *step) addWord(word, glob string) {
	if glob != "" && word != "[" {
		if s.globs == nil {
			s.globs = map[int]string{}
		}
		s.globs[len(s.words)] = glob
	}
	s.words = append(s.words, word)
}

// isUnspeakable is true of what would not reach the shell as it is.
func isUnspeakable(r rune) bool { return r == utf8.RuneError || r != '\t' && unicode.IsControl(r) }

func passesPowerShell(word string) bool {
	endsQuoted := strings.HasSuffix(word, `\`) && strings.Contains(word, " ")
	return word != "" && !strings.ContainsAny(word, `"&|<>`) && !endsQuoted
}

// cutWord reads the word at the start of text. glob is its pattern, if it has an
// unquoted wildcard.
func cutWord(text string, powershell bool) (word, glob, rest string, err error) {
	var plain, pattern strings.Builder
	literal := func(c byte) {
		if strings.IndexByte(`*?[]\!^`, c) >= 0 {
			pattern.WriteByte('\\')
		}
		plain.WriteByte(c)
		pattern.WriteByte(c)
	}
	var quote byte
	wild, brace, i := false, len(text), 0 // brace is where the first unquoted { is
	for ; i < len(text) && (quote != 0 || strings.IndexByte(" \t\r\n;|&<>", text[i]) < 0); i++ {
		c, next := text[i], text[i+1:min(i+2, len(text))]
		switch {
		case quote != 0 && c == quote && powershell && next == string(c): // doubled, it stands for itself
			literal(c)
			i++
		case quote != 0 && c == quote:
			quote = 0
		case quote == '\'':
			literal(c)
		case c == '$' && quote == '"' && !powershell && strings.Contains(`"|)\ /`, next): // as in "^end$"
			literal(c)
		case c == '$' || c == '`':
			return "", "", "", fmt.Errorf("it has the substitution %c", c)
		case c == '\\' && !powershell && next == "\n":
			i++
		case c == '\\' && !powershell && next != "":
			if quote == 0 || strings.Contains("$`\"\\", next) {
				i++
			}
			literal(text[i])
		case quote != 0:
			literal(c)
		case c == '\'' || c == '"':
			quote = c
		case c == '(' || c == ')', c == '#' && i == 0, powershell && strings.IndexByte("!*?[", c) >= 0,
			c == '~' && (i == 0 || text[i-1] == '=' || text[i-1] == ':'):
			return "", "", "", fmt.Errorf("it has an unquoted %c", c)
		default:
			if c == '{' {
				brace = min(brace, i)
			}
			wild = wild || strings.IndexByte("*?[", c) >= 0
			plain.WriteByte(c)
			pattern.WriteByte(c)
		}
	}
	braced, rest := text[min(brace, i):i], text[i:]
	braced = braced[:strings.LastIndex(braced, "}")+1]
	switch {
	case quote != 0:
		return "", "", "", errors.New("a quote is not closed")
	case rest == "":
		return "", "", "", errors.New("it ends in a backslash")
	case i == 0 || strings.IndexAny(rest, "<>") == 0 && strings.Trim(text[:i], "0123456789") == "":
		return "", "", "", fmt.Errorf("it has an unquoted %q", rest[:1])
	case strings.Contains(braced, ",") || strings.Contains(braced, ".."):
		return "", "", "", errors.New("it has an unquoted {")
	case wild:
		glob = pattern.String()
	}
	return plain.String(), glob, rest, nil
}

// joinCommand is the inverse of splitCommand, but that it quotes globs.
func joinCommand(steps []step, powershell bool) string {
	var parts []string
	for _, s := range steps {
		if powershell && s.git != nil {
			parts = append(parts, "&") // the relay's path may need quotes, which would make it a string
		}
		for _, word := range s.via {
			parts = append(parts, quoteWord(word, powershell))
		}
		for _, setting := range s.env {
			name, value, _ := strings.Cut(setting, "=")
			parts = append(parts, name+"="+quoteWord(value, powershell))
		}
		for _, word := range s.words {
			parts = append(parts, quoteWord(word, powershell))
		}
		for _, r := range s.redirects {
			if r.file != "" {
				r.op += quoteWord(r.file, powershell)
			}
			parts = append(parts, r.op)
		}
		if s.orExit {
			parts = append(parts, "|| exit")
		}
		if s.op != "" {
			parts = append(parts, s.op)
		}
	}
	return strings.Join(parts, " ")
}

// joinForShell is joinCommand without && and ||, where PowerShell 5 would not know them.
func joinForShell(steps []step, powershell bool) string {
	if !powershell {
		return joinCommand(steps, false)
	}
	var statements []string
	form := "%s"
	for len(steps) > 0 {
		last := slices.IndexFunc(steps, func(st step) bool { return st.op != "|" })
		pipeline, end := slices.Clone(steps[:last+1]), steps[last]
		pipeline[last].op, pipeline[last].orExit = "", false
		statement := joinCommand(pipeline, true)
		if end.orExit {
			statement += "; if (-not $?) { exit 1 }"
		}
		statements = append(statements, fmt.Sprintf(form, statement))
		form = cmp.Or(map[string]string{"&&": "if ($?) { %s }", "||": "if (-not $?) { %s }"}[end.op], "%s")
		steps = steps[last+1:]
	}
	return strings.Join(statements, "; ")
}

func quoteWord(word string, powershell bool) string {
	plain := word != "" && strings.Trim(word, base64Digits+"_-.=:") == ""
	switch {
	// PowerShell splits a bare -Dtest=a.b at the dot.
	case plain && !(powershell && word[0] == '-' && strings.ContainsAny(word, ".:")):
		return word
	case powershell:
		return "'" + strings.ReplaceAll(word, "'", "''") + "'"
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// guessSteps is for text that splitCommand refuses. It drops all quoting, so it
// finds more commands and words than there are.
func guessSteps(text string) []step {
	var steps []step
	bare := strings.NewReplacer(`'`, "", `"`, "", `\`, "", "2>&1", " ", ">&2", " ").Replace(text)
	for part := range strings.FieldsFuncSeq(bare, func(r rune) bool { return strings.ContainsRune("\n;|&()`", r) }) {
		st := step{words: strings.FieldsFunc(part, func(r rune) bool { return strings.ContainsRune(" \t<>", r) })}
		for _, after := range strings.Split(part, ">")[1:] {
			file, _, _ := strings.Cut(strings.TrimSpace(after), " ")
			st.redirects = append(st.redirects, redirect{">", file})
		}
		if len(st.words) > 0 {
			steps = append(steps, st)
		}
	}
	return steps
}

// unsetCommand returns what takes the variables from the command that follows it.
func unsetCommand(names []string, powershell bool) string {
	var text strings.Builder
	for _, name := range names {
		if powershell {
			fmt.Fprintf(&text, "Remove-Item -LiteralPath %s; ", quoteWord("Env:"+name, true))
		} else {
			fmt.Fprintf(&text, "unset %s; ", quoteWord(name, false))
		}
	}
	return text.String()
}

// runsAsWritten reports whether text may run in place of the steps that it was
// judged as. Without the hook nothing is rewritten, so nothing else may run.
func runsAsWritten(text string, steps []step, powershell bool) bool {
	written, _ := splitCommand(text, powershell)
	return steps == nil || reflect.DeepEqual(written, steps)
}
