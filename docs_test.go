// The docs' tables must equal the code's.

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func doc(name string) string { return string(must(os.ReadFile("docs/" + name + ".md"))) }

// section returns the text under a heading, up to the next one.
func section(text, heading string) string {
	_, rest, _ := strings.Cut(text, "\n## "+heading+"\n")
	rest, _, _ = strings.Cut(rest, "\n## ")
	return rest
}

func sortedMatches(pattern, text string) (found []string) {
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, m[1])
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// firstColumn returns the names that begin a table's rows.
func firstColumn(text string) []string { return sortedMatches("(?m)^\\| `([^`]+)`", text) }

func settingRow(s setting) string {
	code := func(words ...string) string {
		if len(words) == 0 || words[0] == "" {
			return ""
		}
		return "`" + strings.Join(words, "`, `") + "`"
	}
	help := s.help
	if s.value.choices != nil {
		help += ": " + code(s.value.choices...)
	}
	if s.key != "" {
		return fmt.Sprintf("| %s | %s | %s | %s |\n", code(s.name()), code(s.key), code(s.def), help)
	}
	return fmt.Sprintf("| %s | %s | %s |\n", code(strings.Fields(s.names)...), code(s.def), help)
}

func TestDocsListTheSettings(t *testing.T) {
	tables := section(doc("configuration"), "Variables") + section(doc("policy"), "Settings")
	for _, s := range new(config).settings() {
		if !strings.Contains(tables, settingRow(s)) {
			t.Errorf("the docs lack the row\n%s", settingRow(s))
		}
	}
	same(t, len(firstColumn(tables)), len(new(config).settings()))
}

func TestDocsListTheArguments(t *testing.T) {
	text := doc("tools")
	common := firstColumn(section(text, "Common arguments"))
	for _, tool := range toolTable() {
		var want []string
		for _, p := range tool.params {
			want = append(want, p.name)
		}
		slices.Sort(want)
		about := section(text, tool.name)
		got := firstColumn(about)
		if tool.prompts {
			got = slices.Sorted(slices.Values(append(got, common...)))
		}
		if !slices.Equal(got, want) || !strings.Contains(about, "```") {
			t.Errorf("%s: the docs must have an example and the arguments %v, not %v", tool.name, want, got)
		}
	}
}

func TestDocsListTheCodesAndRules(t *testing.T) {
	var source strings.Builder
	for _, file := range must(filepath.Glob("*.go")) {
		if !strings.HasSuffix(file, "_test.go") {
			source.Write(must(os.ReadFile(file)))
		}
	}
	same(t, firstColumn(section(doc("troubleshooting"), "Error codes")),
		sortedMatches(`errorCode = "(\w+)"`, source.String()))
	same(t, firstColumn(section(doc("policy"), "Rules")), sortedMatches(`\bdeny\("(\w+)"`, source.String()))
	for _, entry := range slices.Concat(defaultSecrets, protectedPatterns, defaultDenied) {
		wantText(t, doc("policy"), "`"+entry+"`")
	}
}
