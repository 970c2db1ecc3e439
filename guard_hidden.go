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

// withoutHidden takes out of Copilot's notices what they say of hidden tools.
func (p *policy) withoutHidden(notices []string) (kept []string) {
	if notices == nil {
		return nil
	}
	hidden := p.hiddenTools()
	isHidden := func(name string) bool { return slices.Contains(hidden, strings.Trim(name, `"`)) }
	for _, notice := range notices {
		start, disabled, lists := strings.Cut(notice, "Disabled tools: ")
		others := slices.DeleteFunc(strings.Split(disabled, ", "), isHidden)
		_, unknown, _ := strings.Cut(notice, "excludedlist: ")
		switch {
		case lists && len(others) > 0:
			kept = append(kept, start+"Disabled tools: "+strings.Join(others, ", "))
		case !lists && notice != "" && !isHidden(unknown):
			kept = append(kept, notice)
		}
	}
	return kept
}
