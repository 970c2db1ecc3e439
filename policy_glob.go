// Globs, for secret patterns and targets: *, ?, [a-z], [!a], {a,b} and **.

package main

import (
	"errors"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

const maxGlobVariants = 256

// matchGlob reports whether pattern matches the first names of a path. So a
// pattern that matches a folder covers all that is in it.
func matchGlob(pattern, names []string) bool {
	return matchWhole(append(slices.Clip(pattern), "**"), names)
}

// matchWhole reports whether pattern matches all the names of a path.
func matchWhole(pattern, names []string) bool {
	// Only the last ** seen needs retrying, which keeps this quadratic at worst.
	star, retry := -1, 0
	for p, n := 0, 0; p < len(pattern) || n < len(names); {
		switch {
		case p < len(pattern) && pattern[p] == "**":
			star, retry = p, n
			p++
		case p < len(pattern) && n < len(names) && matchName(pattern[p], names[n]):
			p++
			n++
		case star >= 0 && retry < len(names):
			retry++
			p, n = star+1, retry
		default:
			return false
		}
	}
	return true
}

func matchName(pattern, name string) bool {
	if !strings.ContainsAny(pattern, `*?[\`) { // as most are, and path.Match is slow to see it
		return pattern == name
	}
	ok, _ := path.Match(goGlob(pattern), name)
	return ok
}

// goGlob spells a negated class as path.Match wants it.
func goGlob(pattern string) string { return strings.ReplaceAll(pattern, "[!", "[^") }

func checkGlob(pattern []string) error {
	for _, name := range pattern {
		if _, err := path.Match(goGlob(name), ""); err != nil {
			return err
		}
	}
	return nil
}

// anyDepth makes a pattern match at any depth and, against foldedNames, in any
// letter case.
func anyDepth(pattern string) []string { return foldedNames("**/" + pattern) }

func matchesAny(patterns []string, path string) bool {
	names := foldedNames(path)
	return slices.ContainsFunc(patterns, func(pattern string) bool { return matchGlob(anyDepth(pattern), names) })
}

func foldedNames(path string) []string { return pathNames(fold(path)) }

// fold goes through upper case, since file systems take ſ for s.
func fold(name string) string {
	return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, name)
}

// literalGlob returns a pattern that matches path. What a glob would take for
// more than a character becomes ?, which every reader of globs understands.
func literalGlob(path string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune(`*[]{}\`, r) {
			return '?'
		}
		return r
	}, filepath.ToSlash(path))
}

// expandGlob checks a pattern and spells out its {a,b} groups, which git lacks.
func expandGlob(pattern string) ([]string, error) {
	var done []string
	for todo := []string{pattern}; len(todo) > 0; {
		if len(done)+len(todo) > maxGlobVariants {
			return nil, errors.New("too many {a,b} choices")
		}
		next := todo[0]
		todo = todo[1:]
		if end := strings.Index(next, "}"); end >= 0 && strings.Contains(next[:end], "{") {
			start := strings.LastIndex(next[:end], "{")
			for choice := range strings.SplitSeq(next[start+1:end], ",") {
				todo = append(todo, next[:start]+choice+next[end+1:])
			}
			continue
		}
		if strings.ContainsAny(next, "{}") {
			return nil, errors.New("a { or } without its partner")
		}
		if err := checkGlob(pathNames(next)); err != nil {
			return nil, err
		}
		if !slices.Contains(done, next) {
			done = append(done, next)
		}
	}
	return done, nil
}

// globsExcept returns globs that together match every name that starts with
// prefix, except prefix followed by one of the spared words. Git cannot
// take a file back once a pattern has left it out.
func globsExcept(prefix string, spared []string) []string {
	var globs []string
	if !slices.Contains(spared, "") {
		globs = append(globs, prefix)
	}
	rests, letters := map[rune][]string{}, ""
	for _, word := range spared {
		if word == "" {
			continue
		}
		if rests[rune(word[0])] == nil {
			letters += word[:1]
		}
		rests[rune(word[0])] = append(rests[rune(word[0])], word[1:])
	}
	if letters == "" {
		return append(globs, prefix+"?*")
	}
	class := letters
	if strings.Contains(letters, "-") { // last, or it would make a range
		class = strings.ReplaceAll(letters, "-", "") + "-"
	}
	globs = append(globs, prefix+"[!"+class+"]*")
	for _, letter := range letters {
		globs = append(globs, globsExcept(prefix+string(letter), rests[letter])...)
	}
	return globs
}
