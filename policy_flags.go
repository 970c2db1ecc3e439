// Reading a program's arguments by a list of the flags that are safe for it. A
// list of bad flags would miss abbreviations and bundles.
//
// The list is words apart by spaces:
//
//	-v         takes no value
//	-n=        needs a value
//	-p=no:*    needs a value that matches the glob
//	--config<  needs a value, which is a file that it reads
//	--stat?    may have a value attached
//	-0         stands for any number, as in -20
//	--         is a flag like another, and does not end the flags
//	(whole)    the program has no bundles, so -pkgdir is not -p with a value

package main

import (
	"fmt"
	"slices"
	"strings"
)

// arguments are a program's words, sorted by such a list.
type arguments struct {
	flags    []string // each as one word, with its value attached
	names    []string // the same flags without their values
	places   []int    // for each, how many operands stood before it
	files    []string // the values that name files
	operands []string
	paths    []string // what followed "--"
}

// flagForm returns what follows name in the list of known flags.
func flagForm(known, name string) (form string, ok bool) {
	for entry := range strings.FieldsSeq(known) {
		form, ok := strings.CutPrefix(entry, name)
		if ok && !strings.ContainsAny(name, "=<?") && (form == "" || strings.IndexAny(form, "=<?") == 0) {
			return form, true
		}
	}
	return "", false
}

func parseArguments(words []string, known string) (arguments, error) {
	var a arguments
	_, goesOn := flagForm(known, "--")
	_, numbers := flagForm(known, "-0")
	for len(words) > 0 {
		word, err := words[0], error(nil)
		words = words[1:]
		switch {
		case word == "--" && !goesOn:
			a.paths = words
			return a, nil
		case !strings.HasPrefix(word, "-"):
			a.operands = append(a.operands, word)
		case numbers && isNumber(word[1:]):
			a.add("-0", word)
		default:
			words, err = a.takeFlags(word, words, known)
		}
		if err != nil {
			return a, err
		}
	}
	return a, nil
}

func isNumber(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

// takeFlags adds a flag or a bundle of them, and returns the words that it leaves.
func (a *arguments) takeFlags(whole string, words []string, known string) ([]string, error) {
	bundles := !among(known, "(whole)")
	for word := whole; word != ""; {
		name, value, attached := strings.Cut(word, "=")
		joint, rest := "=", ""
		form, ok := flagForm(known, name)
		if bundles && len(word) > 1 && word[1] != '-' && (!ok || len(name) == 2) {
			name, value, joint, attached = word[:2], word[2:], "", len(word) > 2
			form, ok = flagForm(known, name)
			if attached && form == "" {
				rest, value, attached = "-"+value, "", false // a bundle
			}
		}
		needsValue := form != "" && form != "?"
		switch {
		case !ok || strings.HasPrefix(rest, "--"):
			name, _, _ = strings.Cut(whole, "=")
			return nil, fmt.Errorf("the flag %s is not known to be safe", name)
		case attached && form == "":
			return nil, fmt.Errorf("the flag %s takes no value", name)
		case needsValue && !attached && (len(words) == 0 || !standsAsValue(name, words[0])):
			return nil, fmt.Errorf("the flag %s needs its value attached", name)
		case needsValue && !attached:
			value, words = words[0], words[1:]
		case !attached:
			joint = ""
		}
		if len(form) > 1 && !matchName(form[1:], value) {
			return nil, fmt.Errorf("the flag %s is known to be safe only with %s", name, form[1:])
		}
		if form == "<" {
			a.files = append(a.files, value)
		}
		a.add(name, name+joint+value)
		word = rest
	}
	return words, nil
}

// standsAsValue refuses a word that a program could take for the next flag.
func standsAsValue(flag, word string) bool {
	return word != "" && (word[0] != '-' || flag == "-e" || isNumber(word[1:]))
}

func (a *arguments) add(name, flag string) {
	a.flags, a.names, a.places = append(a.flags, flag), append(a.names, name), append(a.places, len(a.operands))
}

func (a arguments) hasAny(names ...string) bool {
	return slices.ContainsFunc(a.names, func(name string) bool { return slices.Contains(names, name) })
}

// values returns what each use of a flag was given.
func (a arguments) values(name string) []string {
	var values []string
	for i, flag := range a.flags {
		if a.names[i] == name && len(name) == 2 {
			values = append(values, flag[2:])
		} else if a.names[i] == name {
			values = append(values, strings.TrimPrefix(flag[len(name):], "="))
		}
	}
	return values
}

// spell puts the flags first: a BSD program takes a later flag, and its value, for files.
func (a arguments) spell(program string, operands []string) []string {
	words := append([]string{program}, a.flags...)
	if slices.ContainsFunc(operands, func(word string) bool { return strings.HasPrefix(word, "-") }) {
		words = append(words, "--")
	}
	return append(words, operands...)
}

func denyFlag(err error) verdict {
	return deny("command_flag", "", "The command is refused because %v. Send it without that.", err)
}

func hasWords(words []string, start string) (rest []string, ok bool) {
	want := strings.Fields(start)
	if len(words) < len(want) || !slices.Equal(words[:len(want)], want) {
		return nil, false
	}
	return words[len(want):], true
}

// startsWith is hasWords for alternatives that stand apart by "|".
func startsWith(words []string, starts string) (start string, rest []string) {
	for start := range strings.SplitSeq(starts, "|") {
		if rest, ok := hasWords(words, start); ok {
			return start, rest
		}
	}
	return "", nil
}
