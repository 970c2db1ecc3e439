// Git's formats, as far as a review reads or writes them.

package main

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// readFileList reads the records of git diff --raw --numstat -z, up to the patches.
func readFileList(out *bufio.Reader, prefix string) ([]*reviewFile, error) {
	var files []*reviewFile
	var err error
	next := func() (field string) {
		if err == nil {
			field, err = out.ReadString(0)
		}
		return strings.TrimSuffix(field, "\x00")
	}
	byName := map[string]*reviewFile{}
	for record := next(); record != ""; record = next() {
		raw, counts := strings.Fields(record[1:]), strings.SplitN(record, "\t", 3)
		switch {
		case record[0] == ':' && len(raw) == 5:
			name := prefix + next()
			f := &reviewFile{name: name, oldName: name, status: raw[4][:1],
				oldMode: raw[0], newMode: raw[1], oldID: raw[2], newID: raw[3]}
			if f.status == "R" {
				f.name = prefix + next()
			}
			if raw[4] == "R100" {
				f.newID = f.oldID
			}
			files, byName[f.name] = append(files, f), f
		case len(counts) == 3:
			name := counts[2]
			if name == "" { // a rename's two names follow
				next()
				name = next()
			}
			if f := byName[prefix+name]; f != nil {
				f.binary = counts[0] == "-" && f.oldID != f.newID
			}
		default:
			return nil, cutShort("diff")
		}
	}
	if err == io.EOF {
		return files, nil
	}
	return files, err
}

func patchHeader(f *reviewFile) string {
	return "diff --git " + gitQuote("a/"+f.oldName) + " " + gitQuote("b/"+f.name) + "\n"
}

// gitQuote writes a name as git does without core.quotePath.
func gitQuote(name string) string {
	const special, letters = "\a\b\t\n\v\f\r\"\\", `abtnvfr"\`
	var out strings.Builder
	for _, c := range []byte(name) {
		switch at := strings.IndexByte(special, c); {
		case at >= 0:
			out.WriteString(`\` + letters[at:at+1])
		case c < ' ' || c == 0x7f:
			fmt.Fprintf(&out, `\%03o`, c)
		default:
			out.WriteByte(c)
		}
	}
	if out.Len() == len(name) {
		return name
	}
	return `"` + out.String() + `"`
}

func newFilePatch(f *reviewFile, mode, text string) string {
	patch := patchHeader(f) + "new file mode " + mode + "\n"
	if text == "" {
		return patch
	}
	return fmt.Sprintf("%s--- /dev/null\n+++ %s\n@@ -0,0 +1,%d @@\n+%s\n", patch, gitQuote("b/"+f.name),
		lineCount(text), strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n+"))
}

func lineCount(text string) int {
	return strings.Count(strings.TrimSuffix(text, "\n"), "\n") + min(len(text), 1)
}

// spellOut writes as \xe9 the bytes that a prompt cannot carry.
func spellOut(text string) string {
	if utf8.ValidString(text) && !strings.Contains(text, "\x00") {
		return text
	}
	var out strings.Builder
	for i, r := range text {
		if r == 0 || r == utf8.RuneError && !strings.HasPrefix(text[i:], "\ufffd") {
			fmt.Fprintf(&out, `\x%02x`, text[i])
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// cutPatch cuts between lines, into pieces of about size. Each says which file
// and which line it starts at.
func cutPatch(patch string, size int) []string {
	header, _, _ := strings.Cut(patch, "\n")
	var pieces []string
	var piece strings.Builder
	oldLine, newLine := 0, 0
	for line := range strings.Lines(patch) {
		if piece.Len() > 0 && piece.Len()+len(line) > size {
			pieces = append(pieces, piece.String())
			piece.Reset()
			fmt.Fprintf(&piece, "%s\n@@ -%d +%d @@ continued\n", header, oldLine, newLine)
		}
		piece.WriteString(line)
		switch line[0] {
		case '@':
			old, new, _ := strings.Cut(line, " +")
			fmt.Sscanf(old, "@@ -%d", &oldLine)
			fmt.Sscanf(new, "%d", &newLine)
		case '-':
			oldLine++
		case '+':
			newLine++
		case ' ', '\n':
			oldLine, newLine = oldLine+1, newLine+1
		}
	}
	return append(pieces, piece.String())
}
