// Findings: read from the models' answers, merged, and checked against the files.

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

const (
	maxFindings = 500

	findingsRequest = "Report each problem only in the block below, and keep your prose to a short summary. " +
		"End your answer with one fenced json block in exactly this form, with an empty list if you found nothing:\n" +
		"```json\n" + `{"findings":[{"severity":"critical|high|medium|low","path":"path/from/the/workspace",` +
		`"line":1,"title":"…","detail":"…"}]}` + "\n```"
)

var severities = []string{"low", "medium", "high", "critical"}

// severityRank takes a word that it does not know for the worst, so that no
// wording gets a finding past --fail-on.
func severityRank(severity string) int {
	if slices.Contains([]string{"info", "nit", "minor"}, severity) {
		return 0
	}
	if rank := slices.Index(severities, severity); rank >= 0 {
		return rank
	}
	return len(severities) - 1
}

// parseFindings returns the answer without its findings, if they can be read.
func parseFindings(answer string) (prose string, findings []finding, ok bool) {
	block, prose := cutFindingsBlock(answer)
	var parsed struct {
		Findings *[]struct {
			Severity, Path, Title, Detail string
			Line                          json.RawMessage
		}
	}
	if checkJSON([]byte(block)) != nil || json.Unmarshal([]byte(block), &parsed) != nil || parsed.Findings == nil {
		return answer, nil, false
	}
	for _, f := range *parsed.Findings {
		var line int // also from "12" and "12-14"
		fmt.Sscanf(strings.Trim(string(f.Line), `"`), "%d", &line)
		findings = append(findings, finding{Severity: clip(strings.ToLower(strings.TrimSpace(f.Severity)), 20),
			Path: clip(f.Path, 300), Line: max(line, 0), Title: clip(f.Title, 200), Detail: clip(f.Detail, 1500)})
	}
	return strings.TrimSpace(prose), findings, true
}

// cutFindingsBlock takes the last block that mentions findings. An earlier one
// does not stand in for it: the model may have quoted that from the diff.
func cutFindingsBlock(answer string) (block, rest string) {
	fence := ""
	var before, after string
	var opened, body, at int
	for line := range strings.Lines(answer) {
		trimmed, end := strings.TrimSpace(line), at+len(line)
		switch ticks := len(trimmed) - len(strings.TrimLeft(trimmed, "`")); {
		case fence == "" && ticks >= 3:
			fence, opened, body = trimmed[:ticks], at, end
		case fence != "" && ticks >= len(fence) && ticks == len(trimmed):
			if strings.Contains(answer[body:at], `"findings"`) {
				before, block, after = answer[:opened], answer[body:at], answer[end:]
			}
			fence, opened, body = "", end, end
		}
		at = end
	}
	if strings.Contains(answer[body:], `"findings"`) && (fence != "" || block == "") {
		return answer[body:], answer[:opened] // a block that was never closed, or bare JSON
	}
	return block, before + after
}

// settleFindings sorts by severity, so that the limit drops the least severe.
func (s *reviewSubject) settleFindings(ctx context.Context, findings []finding) []finding {
	changed := map[string]bool{}
	for _, f := range s.files {
		changed[f.name] = true
	}
	for i, f := range findings {
		if f.Path == "" {
			continue
		}
		name := relative(s.git.dir, s.path(f.Path))
		// Models also copy the b/ of the diff's headers.
		if bare, ok := strings.CutPrefix(name, "b/"); ok && !changed[name] && !exists(s.path(name)) {
			name = bare
		}
		findings[i].Path = name
	}
	slices.SortStableFunc(findings, func(a, b finding) int {
		return severityRank(b.Severity) - severityRank(a.Severity)
	})
	findings = mergeFindings(findings)
	if len(findings) > maxFindings {
		s.task.notice("findings lists the %d most severe of %d.", maxFindings, len(findings))
		findings = findings[:maxFindings]
	}
	lines := map[string]int{}
	for i, f := range findings {
		if _, counted := lines[f.Path]; !counted {
			lines[f.Path] = s.countLines(ctx, f.Path)
		}
		findings[i].Located = 1 <= f.Line && f.Line <= lines[f.Path]
	}
	return findings
}

// mergeFindings joins what different models say of one line, and drops repeats.
// The first keeps its title, and the others' words go into its detail.
func mergeFindings(findings []finding) []finding {
	type spot struct {
		path  string
		line  int
		title string // without a line, only the title says that two are one
	}
	type said struct {
		spot
		model, title, detail string
	}
	var merged []finding
	at, heard, count := map[spot][]int{}, map[said]bool{}, map[said]int{}
	for _, f := range findings {
		where, model := spot{path: f.Path, line: f.Line}, strings.Join(f.FoundBy, "")
		if f.Line == 0 {
			where.title = f.Title
		}
		words, speaker := said{where, model, f.Title, f.Detail}, said{spot: where, model: model}
		if heard[words] {
			continue
		}
		// A model's second finding on a line is another problem than its first.
		nth := count[speaker]
		heard[words], count[speaker] = true, nth+1
		if nth == len(at[where]) {
			at[where], merged = append(at[where], len(merged)), append(merged, f)
			continue
		}
		first := &merged[at[where][nth]]
		first.FoundBy = append(first.FoundBy, model)
		if f.Title != first.Title || !strings.Contains(first.Detail, f.Detail) {
			more := strings.TrimSuffix(fmt.Sprintf("%s: %s: %s", model, f.Title, clip(f.Detail, 500)), ": ")
			first.Detail = strings.TrimSpace(first.Detail + "\n" + more)
		}
	}
	for _, f := range merged {
		slices.Sort(f.FoundBy)
	}
	return merged
}

// countLines is for the version under review, and returns 0 if there is none.
func (s *reviewSubject) countLines(ctx context.Context, name string) int {
	if !within(s.git.dir, s.path(name)) && !s.asIs || !s.readable(name) {
		return 0
	}
	d := s.sides
	for _, inner := range s.submodules {
		if strings.HasPrefix(name, inner.prefix) {
			d = inner
		}
	}
	inside, _ := filepath.Rel(d.git.dir, s.path(name))
	text, err := d.content(ctx, filepath.ToSlash(inside))
	if err != nil {
		return 0
	}
	return lineCount(text)
}
