// The tools that Copilot's model is not shown, since every call would be denied.

package main

import (
	"slices"
	"strings"
)

// toolSearchSubagent returns the lines that its answer cites, of any file in the
// workspace. No hook sees those reads, so it cannot run where files are secret.
const toolSearchSubagent = "search_code_subagent"

var (
	forbiddenTools = []string{"lsp", "write_bash", "write_powershell", "session_store_sql"}
	// outsideTools are Copilot's own, and need an entry in the allow list.
	outsideTools = strings.Fields(`web_fetch web_search semantic_code_search lexical_code_search
		run_dynamic_workflow dynamic_workflows_manage store_memory vote_memory ask_user show_file`)
)

// hiddenTools holds for all calls, since one process serves them all.
func (p *policy) hiddenTools() []string {
	hidden := slices.Clone(forbiddenTools)
	if p.denySecrets {
		hidden = append(hidden, toolSearchSubagent)
	}
	for _, tool := range outsideTools {
		if !p.judgeOutsideTool(&scope{}, tool).allowed && !p.judgeOutsideTool(&scope{ask: true}, tool).allowed {
			hidden = append(hidden, tool)
		}
	}
	return hidden
}

// withoutHidden takes out of a notice of Copilot's what it says of hidden tools.
// It returns "" if nothing is left.
func withoutHidden(notice string, hidden []string) string {
	if start, names, ok := strings.Cut(notice, "Disabled tools: "); ok {
		rest := slices.DeleteFunc(strings.Split(names, ", "),
			func(name string) bool { return slices.Contains(hidden, name) })
		if len(rest) == 0 {
			return ""
		}
		return start + "Disabled tools: " + strings.Join(rest, ", ")
	}
	if _, name, _ := strings.Cut(notice, "excludedlist: "); slices.Contains(hidden, strings.Trim(name, `"`)) {
		return ""
	}
	return notice
}
