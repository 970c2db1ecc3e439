// What each of Copilot's tools does, as actions for the policy, and the
// arguments with which an allowed call goes on.

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// toolUse is one call of a tool, read.
type toolUse struct {
	actions     []action
	search      bool   // its paths must exist, and secret files must be left out
	patterns    bool   // its paths come from globs, so they need not exist
	quotes      bool   // Copilot adds the lines that its answer cites, unjudged
	loads       bool   // it makes Copilot read a skill or an agent's file
	description string // of a command
	requested   bool   // it is a permission request, which follows the hook
	wrapped     bool   // a command that the hook has rewritten
	// decodes are the paths that it reads as UTF-8 and writes back whole.
	decodes []string
	// expect gives what it will leave in its file, if that can be known.
	expect func(before []byte) (after []byte, known bool)
	// rewrite gives the arguments that go with the verdicts, or nil to keep
	// them. So the tool acts on what was judged, and on no other argument.
	rewrite func([]verdict) any
}

// unhookedTools can complete without the hook, when Copilot calls them itself.
var unhookedTools = []string{"read_agent", "read_bash", "read_powershell"}

func oneAction(kind actionKind, target string) toolUse {
	return toolUse{actions: []action{{kind, target}}}
}

func malformed(format string, args ...any) toolUse {
	return oneAction(actMalformed, fmt.Sprintf(format, args...))
}

type toolFields map[string]json.RawMessage

func (f toolFields) text(key string) (s string) {
	json.Unmarshal(f[key], &s)
	return s
}

// only copies the fields that are among keys.
func (f toolFields) only(keys string) object {
	args := object{}
	for key := range strings.FieldsSeq(keys) {
		if f[key] != nil {
			args[key] = f[key]
		}
	}
	return args
}

func readToolUse(tool string, raw json.RawMessage) toolUse {
	var fields toolFields
	var text string
	if json.Unmarshal(raw, &text) != nil {
		json.Unmarshal(raw, &fields)
	}
	seen := map[string]string{}
	for key := range fields {
		// Two readers could each pick another one. The search flags differ by case.
		if other, twice := seen[strings.ToLower(key)]; twice && !strings.HasPrefix(key, "-") {
			return malformed("The arguments %q and %q differ only in case", other, key)
		}
		seen[strings.ToLower(key)] = key
	}
	switch tool {
	case "view":
		return fileUse(actRead, fields, "view_range forceReadLargeFiles")
	case "create":
		use := fileUse(actWrite, fields, "file_text")
		use.expect = func([]byte) ([]byte, bool) { return []byte(fields.text("file_text")), true }
		return use
	case "edit":
		use, old := fileUse(actWrite, fields, "old_str new_str"), []byte(fields.text("old_str"))
		use.expect = func(before []byte) ([]byte, bool) {
			return bytes.Replace(before, old, []byte(fields.text("new_str")), 1), bytes.Count(before, old) == 1
		}
		return use
	case "str_replace_editor":
		if fields.text("command") == "view" {
			return fileUse(actRead, fields, "command view_range")
		}
		return fileUse(actWrite, fields, "command file_text old_str new_str insert_line")
	case "apply_patch":
		return patchUse(text)
	case "grep", "rg", "glob":
		return searchUse(fields)
	case "read_file":
		use := oneAction(actRead, fields.text("filePath"))
		use.rewrite = func(verdicts []verdict) any {
			args := fields.only("startLine endLine")
			args["filePath"] = verdicts[0].path
			return args
		}
		return use
	case "grep_search":
		return globUse(fields, "includePattern")
	case "file_search":
		return globUse(fields, "query")
	case toolSearchSubagent:
		use := oneAction(actInternal, tool)
		use.quotes = true
		return use
	case "bash":
		return commandUse(actShell, fields)
	case "powershell":
		return commandUse(actPowerShell, fields)
	case "sql":
		named := fields["database"] != nil && string(fields["database"]) != "null"
		if fields == nil || named && fields.text("database") != "session" {
			return oneAction(actForbidden, "sql on other sessions")
		}
		return oneAction(actInternal, tool)
	case "task", "skill":
		use := oneAction(actInternal, tool)
		use.loads = true
		return use
	case "read_agent", "write_agent", "list_agents", "report_intent", "update_todo", "task_complete", "exit_plan_mode",
		"read_bash", "stop_bash", "list_bash", "read_powershell", "stop_powershell", "list_powershell",
		"fetch_copilot_cli_documentation", "tool_search_tool":
		return oneAction(actInternal, tool)
	}
	if slices.Contains(forbiddenTools, tool) {
		return oneAction(actForbidden, tool)
	}
	use := oneAction(actOutside, tool)
	if path := fields.text("path"); path != "" { // as in GitHub's get_file_contents
		use.actions = append(use.actions, action{actMention, path})
	}
	return use
}

func fileUse(kind actionKind, fields toolFields, others string) toolUse {
	path := fields.text("path")
	if path == "" {
		return malformed("The argument path is missing")
	}
	use := oneAction(kind, path)
	if kind == actWrite {
		use.decodes = []string{path}
	}
	use.rewrite = func(verdicts []verdict) any {
		args := fields.only(others)
		args["path"] = verdicts[0].path
		if verdicts[0].path == path && len(args) == len(fields) {
			return nil // spares sending a large file's text back
		}
		return args
	}
	return use
}

func searchUse(fields toolFields) toolUse {
	use := toolUse{search: true}
	for _, key := range []string{"paths", "path"} {
		paths := []string{fields.text(key)}
		if paths[0] == "" && fields[key] != nil && string(fields[key]) != `""` &&
			json.Unmarshal(fields[key], &paths) != nil {
			return malformed("The argument %s is neither a path nor a list of paths", key)
		}
		for _, path := range paths {
			if path != "" {
				use.actions = append(use.actions, action{actRead, path})
			}
		}
	}
	whole := use.actions == nil
	if whole {
		use.actions = []action{{actRead, "."}}
	}
	use.rewrite = func(verdicts []verdict) any {
		args := fields.only("pattern output_mode glob type -i -A -B -C -n head_limit multiline")
		if !whole { // without paths its output has the short, relative names
			var paths []string
			for _, v := range verdicts {
				paths = append(paths, v.path)
			}
			args["paths"] = paths
		}
		return args
	}
	if fields.text("pattern") == "" {
		return malformed("The argument pattern is missing")
	}
	return use
}

// globUse is a search of the search subagent's. It covers the workspace, and
// follows a link that the start of its pattern names.
func globUse(fields toolFields, key string) toolUse {
	start := fields.text(key)
	if at := strings.IndexAny(start, "*?[{"); at >= 0 {
		start = start[:strings.LastIndexAny(start[:at], `/\`)+1]
	}
	use := toolUse{search: true, patterns: true, actions: []action{{actRead, "."}}}
	if start != "" {
		use.actions = append(use.actions, action{actRead, start})
	}
	use.rewrite = func([]verdict) any { return fields.only("query isRegexp includePattern maxResults") }
	return use
}

func commandUse(kind actionKind, fields toolFields) toolUse {
	use := oneAction(kind, fields.text("command"))
	use.description = fields.text("description")
	return use
}

// searchGlobs spells a closed path for ripgrep, which matches a path below the
// session's folder from there on, and any other whole.
func searchGlobs(s *scope, path string) []string {
	escape := func(path string) string {
		var glob strings.Builder
		for _, r := range filepath.ToSlash(path) {
			switch {
			case r == ' ':
				glob.WriteString("[ ]")
			case r == utf8.RuneError || unicode.IsControl(r) || unicode.IsSpace(r):
				glob.WriteString("?*") // the configuration is lines of UTF-8
			case strings.ContainsRune(`*?[]{},!\`, r):
				glob.WriteString(`\` + string(r))
			default:
				glob.WriteRune(r)
			}
		}
		return strings.TrimPrefix(glob.String(), "/")
	}
	globs := []string{"**/" + escape(path)}
	if rest, ok := strings.CutPrefix(path, s.root); ok {
		globs = append(globs, "/"+escape(rest))
	}
	return globs
}
