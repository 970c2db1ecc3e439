// Unified diffs in git's format, so that git apply takes them.

package main

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"encoding/ascii85"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"
)

const (
	diffContext = 3
	// maxSearchDepth bounds the search for the shortest diff of a stretch that has
	// no unique line. Beyond it the stretch is replaced whole, which still applies.
	maxSearchDepth = 512
)

// diffOf names the files from root.
func diffOf(root string, edits []edit) string {
	var out strings.Builder
	for _, e := range edits {
		name, err := filepath.Rel(root, e.path)
		if err != nil {
			name = e.path
		}
		if name = filepath.ToSlash(name); e.before.exists && e.after.exists && e.before.mode.Type() != e.after.mode.Type() {
			writeFileDiff(&out, name, e.before, fileState{}) // git has no change of type
			e.before = fileState{}
		}
		writeFileDiff(&out, name, e.before, e.after)
	}
	return out.String()
}

func writeFileDiff(out *strings.Builder, name string, before, after fileState) {
	from, to := quoteName("a/"+name), quoteName("b/"+name)
	same := bytes.Equal(before.data, after.data)
	if same && before.exists == after.exists && gitMode(before) == gitMode(after) {
		return // a permission bit that git does not know
	}
	fmt.Fprintf(out, "diff --git %s %s\n", from, to)
	switch {
	case !before.exists:
		from = "/dev/null"
		fmt.Fprintf(out, "new file mode %s\n", gitMode(after))
	case !after.exists:
		to = "/dev/null"
		fmt.Fprintf(out, "deleted file mode %s\n", gitMode(before))
	case gitMode(before) != gitMode(after):
		fmt.Fprintf(out, "old mode %s\nnew mode %s\n", gitMode(before), gitMode(after))
	}
	switch {
	case same:
	case isBinary(before.data) || isBinary(after.data):
		fmt.Fprintf(out, "index %s..%s\nGIT binary patch\n", blobID(before), blobID(after))
		writeLiteral(out, after.data)
		writeLiteral(out, before.data)
	default:
		// The tab tells git apply where a name with a space ends.
		end := func(name string) string {
			if strings.Contains(name, " ") {
				return name + "\t"
			}
			return name
		}
		fmt.Fprintf(out, "--- %s\n+++ %s\n", end(from), end(to))
		writeHunks(out, slices.Collect(strings.Lines(string(before.data))), slices.Collect(strings.Lines(string(after.data))))
	}
}

// isBinary includes text that is not UTF-8, which JSON cannot carry unchanged.
func isBinary(data []byte) bool { return bytes.IndexByte(data, 0) >= 0 || !utf8.Valid(data) }

func gitMode(s fileState) string {
	switch {
	case s.mode&fs.ModeSymlink != 0:
		return "120000"
	case s.mode&0o100 != 0:
		return "100755"
	}
	return "100644"
}

func quoteName(name string) string {
	var quoted strings.Builder
	valid := utf8.ValidString(name)
	for _, c := range []byte(name) {
		switch {
		case c == '"' || c == '\\':
			quoted.Write([]byte{'\\', c})
		case c < ' ' || c == 0x7f || c > 0x7f && !valid:
			fmt.Fprintf(&quoted, `\%03o`, c)
		default:
			quoted.WriteByte(c)
		}
	}
	if quoted.Len() == len(name) {
		return name
	}
	return `"` + quoted.String() + `"`
}

func blobID(s fileState) string {
	if !s.exists {
		return strings.Repeat("0", 40)
	}
	return fmt.Sprintf("%x", sha1.Sum(append(fmt.Appendf(nil, "blob %d\x00", len(s.data)), s.data...)))
}

// writeLiteral writes data deflated, in git's variant of base 85.
func writeLiteral(out *strings.Builder, data []byte) {
	const digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
	var packed bytes.Buffer
	w := zlib.NewWriter(&packed)
	w.Write(data)
	w.Close()
	fmt.Fprintf(out, "literal %d\n", len(data))
	for line := range slices.Chunk(packed.Bytes(), 52) {
		out.WriteByte(digits[9+len(line)])
		coded := make([]byte, 65)
		coded = coded[:ascii85.Encode(coded, slices.Concat(line, make([]byte, -len(line)&3)))]
		for _, c := range bytes.ReplaceAll(coded, []byte("z"), []byte("!!!!!")) {
			out.WriteByte(digits[c-'!'])
		}
		out.WriteByte('\n')
	}
	out.WriteByte('\n')
}

// match says that old[x] and new[y] are the same line.
type match struct{ x, y int }

func writeHunks(out *strings.Builder, old, new []string) {
	// A gap is a stretch between two matches in which something differs.
	type gap struct{ from, to match }
	var gaps []gap
	at := match{}
	for _, m := range append(matchLines(old, new), match{len(old), len(new)}) {
		if m != at {
			gaps = append(gaps, gap{at, m})
		}
		at = match{m.x + 1, m.y + 1}
	}
	write := func(mark byte, lines []string) {
		for _, line := range lines {
			out.WriteByte(mark)
			if out.WriteString(line); !strings.HasSuffix(line, "\n") {
				out.WriteString("\n\\ No newline at end of file\n")
			}
		}
	}
	span := func(from, to int) string { return fmt.Sprintf("%d,%d", min(from+1, to), to-from) }
	for len(gaps) > 0 {
		n := 1
		for n < len(gaps) && gaps[n].from.x-gaps[n-1].to.x <= 2*diffContext {
			n++
		}
		first, last := gaps[0].from, gaps[n-1].to
		lead, trail := min(diffContext, first.x), min(diffContext, len(old)-last.x)
		fmt.Fprintf(out, "@@ -%s +%s @@\n", span(first.x-lead, last.x+trail), span(first.y-lead, last.y+trail))
		x := first.x - lead
		for _, g := range gaps[:n] {
			write(' ', old[x:g.from.x])
			write('-', old[g.from.x:g.to.x])
			write('+', new[g.from.y:g.to.y])
			x = g.to.x
		}
		write(' ', old[x:x+trail])
		gaps = gaps[n:]
	}
}

// matchLines returns matches in rising order. Lines that stand once on each
// side anchor it in O(n log n), and the stretches between are searched.
func matchLines(old, new []string) []match {
	var matches []match
	at := match{}
	for _, anchor := range append(anchors(old, new), match{len(old), len(new)}) {
		for at.x < anchor.x && at.y < anchor.y && old[at.x] == new[at.y] {
			matches, at = append(matches, at), match{at.x + 1, at.y + 1}
		}
		end := anchor
		for end.x > at.x && end.y > at.y && old[end.x-1] == new[end.y-1] {
			end = match{end.x - 1, end.y - 1}
		}
		for _, m := range shortestMatches(old[at.x:end.x], new[at.y:end.y]) {
			matches = append(matches, match{at.x + m.x, at.y + m.y})
		}
		for at = end; at.x <= anchor.x && at.x < len(old); at = (match{at.x + 1, at.y + 1}) {
			matches = append(matches, at)
		}
	}
	return matches
}

// anchors returns the longest rising run of the lines that are unique on both sides.
func anchors(old, new []string) []match {
	type seen struct{ inOld, inNew, y int }
	lines := make(map[string]seen, len(new))
	for y, line := range new {
		lines[line] = seen{inNew: lines[line].inNew + 1, y: y}
	}
	for _, line := range old {
		if s, ok := lines[line]; ok {
			s.inOld++
			lines[line] = s
		}
	}
	type link struct {
		match
		previous int
	}
	var links []link
	var ends []int // of the best run of each length
	for x, line := range old {
		s := lines[line]
		if s.inOld != 1 || s.inNew != 1 {
			continue
		}
		length, previous := sort.Search(len(ends), func(i int) bool { return links[ends[i]].y > s.y }), -1
		if length > 0 {
			previous = ends[length-1]
		}
		if length == len(ends) {
			ends = append(ends, 0)
		}
		ends[length], links = len(links), append(links, link{match{x, s.y}, previous})
	}
	run := make([]match, len(ends))
	for i := len(ends) - 1; i >= 0; i-- {
		run[i] = links[ends[i]].match
		if i > 0 {
			ends[i-1] = links[ends[i]].previous
		}
	}
	return run
}

// shortestMatches is Myers' algorithm, up to maxSearchDepth changed lines.
func shortestMatches(old, new []string) []match {
	if len(old) == 0 || len(new) == 0 {
		return nil
	}
	// reach[d][i] is the furthest x with d changes, of which i are deletions.
	var reach [][]int
	start := func(d, i int) (x, previous int) {
		switch {
		case d == 0:
			return 0, 0
		case i == 0 || i < d && reach[d-1][i-1] < reach[d-1][i]:
			return reach[d-1][i], i
		}
		return reach[d-1][i-1] + 1, i - 1
	}
	for d := range maxSearchDepth + 1 {
		reach = append(reach, make([]int, d+1))
		for i := range d + 1 {
			x, _ := start(d, i)
			y := x - (2*i - d)
			for x < len(old) && y < len(new) && old[x] == new[y] {
				x, y = x+1, y+1
			}
			if reach[d][i] = x; x != len(old) || y != len(new) {
				continue
			}
			var matches []match
			for ; d >= 0; d-- {
				from, previous := start(d, i)
				for x := reach[d][i] - 1; x >= from; x-- {
					matches = append(matches, match{x, x - (2*i - d)})
				}
				i = previous
			}
			slices.Reverse(matches)
			return matches
		}
	}
	return nil
}
