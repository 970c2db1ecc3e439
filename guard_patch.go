// Copilot's apply_patch tool, whose paths stand within its text.

package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

func patchUse(patch string) toolUse {
	paths, err := patchPaths(patch)
	if err != nil {
		return malformed("The patch cannot be read: %v", err)
	}
	var use toolUse
	for _, path := range paths {
		use.actions = append(use.actions, action{actWrite, path})
	}
	for line := range strings.Lines(patch) {
		if marker, path, _ := strings.Cut(line, ":"); strings.Contains(marker, "Update File") {
			use.decodes = append(use.decodes, strings.TrimSpace(path))
		}
	}
	use.rewrite = func(verdicts []verdict) any {
		places := map[string]string{}
		for i, v := range verdicts {
			if v.temp {
				places[paths[i]] = v.path
			} else if aimed := use.actions[i].target; aimed != paths[i] {
				places[paths[i]] = aimed
			}
		}
		if len(places) == 0 {
			return nil
		}
		var moved strings.Builder
		for line := range strings.Lines(patch) {
			marker, path, _ := strings.Cut(line, ":")
			place := places[strings.TrimSpace(path)]
			if place != "" && strings.Contains(marker, "***") && line[0] != '+' && line[0] != '-' {
				line = marker + ": " + place + "\n"
			}
			moved.WriteString(line)
		}
		return moved.String()
	}
	return use
}

// patchPaths returns every path that an apply_patch text would touch. Copilot
// accepts an indented header, except inside a hunk, where that is context.
func patchPaths(patch string) ([]string, error) {
	blank := func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' }
	odd := func(r rune) bool { return r != ' ' && blank(r) || unicode.IsControl(r) }
	var paths []string
	updating, inHunk := false, false
	for line := range strings.Lines(patch) {
		line = strings.TrimRight(line, "\r\n")
		if at := strings.IndexAny(line, "\r\u2028\u2029"); at >= 0 && strings.Contains(line[at:], "***") {
			return nil, errors.New("a marker follows an unusual line break")
		}
		marker, isMarker := strings.CutPrefix(strings.TrimLeftFunc(line, blank), "***")
		if !isMarker || inHunk && line[0] == ' ' {
			inHunk = updating && (line == "" && inHunk || line != "" && strings.Contains(" +-@", line[:1]))
			continue
		}
		inHunk = false
		kind, path, _ := strings.Cut(strings.TrimLeft(marker, " "), ":")
		switch kind = strings.TrimRight(kind, " \t"); kind {
		case "Begin Patch", "End Patch", "End of File":
			updating = updating && kind == "End of File"
			continue
		case "Add File", "Delete File", "Update File", "Move to":
			updating = kind == "Update File" || kind == "Move to"
		default:
			return nil, fmt.Errorf("unknown marker %q", clip(line, 100))
		}
		path = strings.Trim(path, " \t")
		if path == "" || strings.TrimFunc(path, odd) != path ||
			strings.ContainsFunc(path, unicode.IsControl) {
			return nil, fmt.Errorf("the name in %q is empty or has unusual spacing", clip(line, 100))
		}
		paths = append(paths, path)
	}
	if paths == nil {
		return nil, errors.New("it names no file")
	}
	slices.Sort(paths)
	return slices.Compact(paths), nil
}
