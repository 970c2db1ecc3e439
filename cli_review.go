// A review on the command line: as a person reads it, and as an exit status.

package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// reviewText starts a line with a path only for a finding, so that an editor
// follows no line that a model made up. workspace is relative to the current folder.
func reviewText(res result, workspace string) string {
	var out strings.Builder
	if res.Error != nil {
		fmt.Fprintf(&out, "Error: %s\n\n", res.Error)
	}
	if res.Answer != "" {
		out.WriteString(indented(res.Answer, "  ") + "\n")
	}
	oneLine := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	for _, f := range res.Findings {
		path := cmp.Or(f.Path, ".")
		if !filepath.IsAbs(path) {
			path = filepath.Join(workspace, path)
		}
		fmt.Fprintf(&out, "%s:%d: %s: %s", quoteName(filepath.ToSlash(path)), max(f.Line, 1), oneLine(f.Severity),
			oneLine(f.Title))
		if f.FoundBy != nil {
			fmt.Fprintf(&out, " [%s]", strings.Join(f.FoundBy, ", "))
		}
		if !f.Located {
			out.WriteString(" (no such line was reviewed)")
		}
		out.WriteString("\n" + indented(f.Detail, "    "))
	}
	if res.Findings != nil {
		out.WriteString("\n")
	}
	res.Answer, res.Findings = "", nil
	return out.String() + res.fields()
}

// workspaceFromHere returns a call's workspace, relative to the current folder.
func workspaceFromHere(cfg *config, t *tool, call mcpCall) string {
	args, err := t.parse(call.Arguments)
	if err != nil || !t.prompts || args.SessionID != "" {
		return "."
	}
	root, _ := args.workspace(cfg)
	cwd, _ := os.Getwd()
	cwd, _ = resolve(cwd)
	way, err := filepath.Rel(cwd, root)
	if err != nil {
		return root
	}
	return way
}

// reviewFails says why --fail-on fails the review, or returns "".
func reviewFails(res result, failOn string) string {
	if failOn == "" {
		return ""
	}
	count := 0
	for _, f := range res.Findings {
		if severityRank(f.Severity) >= severityRank(failOn) {
			count++
		}
	}
	switch {
	case count > 0:
		return fmt.Sprintf("findings of severity %s or above: %d", failOn, count)
	case res.Reviewed == nil || !res.Reviewed.Complete:
		return "the review is incomplete; see omitted and notices"
	}
	return ""
}
