// The one table of tools. Schemas, validation and annotations all come from it.

package main

import (
	"math"
	"slices"
	"strings"
	"sync"
)

func required(p param) param {
	p.required = true
	return p
}

var toolTable = sync.OnceValue(newToolTable)

func newToolTable() []*tool {
	text := func(name, doc string) param { return param{name: name, kind: "string", doc: doc} }
	flag := func(name, doc string) param { return param{name: name, kind: "boolean", doc: doc} }
	paths := func(name, doc string) param { return param{name: name, kind: "array", doc: doc} }
	number := func(name string, low, high int64, doc string) param {
		return param{name: name, kind: "integer", min: low, max: high, doc: doc}
	}
	oneOf := func(name, doc string, enum ...string) param {
		return param{name: name, kind: "string", enum: enum, doc: doc}
	}
	root := text("workspaceRoot", "Absolute path of the project. Default: the client's current project.")
	wait := number("waitMs", 0, math.MaxInt32, "How long to wait before returning status running. Best left out.")
	runID := text("runId", "From an earlier result.")
	edit := []param{
		required(text("instruction", "What to change, and why.")),
		required(paths("targetPaths",
			"The only files, folders or globs that may be written. They need not exist yet.")),
		flag("requireCleanGit", "Refuse if there is uncommitted work. Default false."),
		flag("dryRun", "Edit a private copy and only return the diff; copilot_apply lands it."),
	}
	test := text("testCommand", "Such as `go test ./...` or `npm test`. Any shell command, where the sandbox works.")
	common := []param{
		root,
		{name: "model", kind: "string", isName: true,
			doc: "Copilot model. The first call fixes it for the shared session."},
		{name: "agent", kind: "string", isName: true, doc: "A custom agent of Copilot's."},
		oneOf("reasoningEffort", "", efforts...),
		paths("additionalDirs", "More folders to read."),
		flag("freshSession", "Run without the shared context, in parallel with other calls."),
		text("sessionId", "Continue the session of an earlier result."),
		wait,
	}
	tools := []*tool{
		// First, because probes call the first tool with no arguments.
		{name: "copilot_session_status", readOnly: true, answer: statusAnswer, params: []param{root},
			doc: "Show the shared session of a workspace: its id, model and prompt count, and whether it is busy."},
		{name: toolAsk, prompts: true, flow: askFlow,
			doc: "Ask GitHub Copilot a question or give it an open-ended task. It remembers earlier calls, " +
				"reads the workspace, runs commands and may edit any file in it; changes come back as a diff. " +
				"Prefer copilot_plan if nothing may change, and copilot_edit if you know the files.",
			params: []param{
				required(text("prompt", "The question or task.")),
				text("context", "Background, placed before the prompt."),
				flag("allowTools", "False: answer from the prompt alone, reading and changing nothing. Default true."),
				flag("allowTests", "Let Copilot run tests even where there is no sandbox. Default false."),
			}},
		{name: "copilot_plan", prompts: true, readOnly: true, flow: planFlow,
			doc: "Have Copilot study the code and return a plan or an explanation. Never changes a file. " +
				"A later copilot_edit remembers the plan.",
			params: []param{
				required(text("prompt", "What to plan or explain.")),
				paths("targetPaths", "Files, folders or globs to focus on."),
			}},
		{name: toolReview, prompts: true, readOnly: true, flow: reviewFlow,
			doc: "Have Copilot review a git diff of any size: by default all uncommitted work. Never changes a file. " +
				"Returns findings with file and line, and a verdict: approve, changes_requested, " +
				"or incomplete if something was not seen.",
			params: []param{
				text("prompt", "What to look for."),
				paths("targetPaths", "Review only these files, folders or globs."),
				flag("includeGitDiff", "False: review targetPaths as they are, without a diff. Default true."),
				text("diffTarget", "working (default), staged, a base branch such as main "+
					"(all this branch adds to it, uncommitted work too), a commit, or a range."),
				{name: "models", kind: "array", isName: true, min: 2, max: 4,
					doc: "2 to 4 models that each review it all; findings are merged."},
				number("maxParts", 1, 32, "Most prompts for each model, of 180 KB each: 1 to 32, default 8."),
			}},
		{name: "copilot_edit", prompts: true, flow: editFlow, params: edit,
			doc: "Have Copilot edit files, only within targetPaths. " +
				"Returns the files that really changed and their diff. copilot_undo takes it back."},
		{name: "copilot_edit_and_test", prompts: true, flow: editFlow,
			doc: "Like copilot_edit, then this server runs testCommand and reports its real exit code. " +
				"Failures can go back to Copilot to fix.",
			params: append(slices.Clip(edit), required(test),
				number("maxFixAttempts", 0, 5, "How often Copilot may try to fix a failure: 0 (default) to 5."))},
		{name: "copilot_bulk_edit", prompts: true, flow: bulkFlow,
			doc: "Apply one instruction to many files, a chunk at a time; tests run once at the end. " +
				"After a failure, pass the result's remaining as targetPaths to go on.",
			params: append(slices.Clip(edit), test,
				oneOf("strategy", "single_session (default): in turn, with shared context. "+
					"chunked: in turn, each chunk fresh. "+
					"parallel_worktrees: at once in private copies, applied only if all succeed; needs git.",
					strategySingle, strategyChunked, strategyParallel),
				number("chunkSize", 1, 100, "Files per prompt: 1 to 100, default 10."),
				number("maxParallel", 1, 16, "Workers of parallel_worktrees: 1 to 16, default 4."))},
		{name: "copilot_result", readOnly: true, answer: resultAnswer,
			doc: "Wait for a running run, or read a result again or its next page, also after a restart. " +
				"Sends nothing to Copilot.",
			params: []param{required(runID), wait, text("cursor", "The nextCursor of the page before.")}},
		{name: "copilot_undo", flow: undoFlow, params: []param{required(runID)},
			doc: "Restore the changedFiles of a run exactly. All or nothing: refuses if one has changed since."},
		{name: "copilot_apply", flow: applyFlow, params: []param{required(runID)},
			doc: "Land the diff of a dry run, or the finished chunks of a failed parallel run. " +
				"All or nothing: refuses if a file has changed since."},
		{name: "copilot_session", readOnly: true, forgets: true, answer: sessionAnswer,
			doc: "List the sessions and runs (to find a lost runId), cancel a run, or clear sessions.",
			params: []param{
				oneOf("action", "list (default). cancel: needs runId or sessionId. "+
					"clear: forgets that session, or all without sessionId.", "list", "cancel", "clear"),
				text("sessionId", "From an earlier result."),
				runID,
			}},
		{name: "copilot_reset_session", readOnly: true, forgets: true, answer: resetAnswer,
			doc: "Forget the shared session of a workspace and cancel its runs. " +
				"The next call starts without context and may choose another model.",
			params: []param{text("reason", "A note for the log."), root}},
		{name: toolHealth, readOnly: true, answer: healthAnswer, params: []param{root},
			doc: "Check Copilot's install and sign-in, the guard, git and the settings, with a fix for each failure. " +
				"Uses no model."},
		{name: "copilot_version", readOnly: true, answer: versionAnswer,
			doc: "Show the versions of this server and of the Copilot CLI. Uses no model."},
	}
	for _, t := range tools {
		if t.prompts {
			t.params = slices.Concat(t.params, common)
		}
	}
	return tools
}

func describeTools() []mcpTool {
	var list []mcpTool
	for _, t := range toolTable() {
		schema := mcpSchema{Type: "object", Properties: map[string]mcpSchema{}, Additional: new(false)}
		for _, p := range t.params {
			property := mcpSchema{Type: p.kind, Description: p.doc, Enum: p.enum}
			if p.kind == "array" {
				property.Items = &mcpSchema{Type: "string"}
			}
			schema.Properties[p.name] = property
			if p.required {
				schema.Required = append(schema.Required, p.name)
			}
		}
		annotations := mcpAnnotations{ReadOnly: t.readOnly && !t.forgets}
		if t.forgets { // a headless Codex calls such a tool only if both are false
			annotations.Destructive, annotations.OpenWorld = new(false), new(false)
		}
		list = append(list, mcpTool{t.name, t.doc, schema, annotations})
	}
	return list
}

func takesWorkspace(name string) bool {
	t, err := toolNamed(name)
	return err == nil && slices.ContainsFunc(t.params, func(p param) bool { return p.name == "workspaceRoot" })
}

// parseCall validates a call, since clients pass on whatever their model wrote.
func parseCall(call mcpCall, nested bool) (*tool, *toolArgs, error) {
	if nested {
		return nil, nil, rpcErrorf(codeInvalidParams,
			"this bridge was started by the Copilot that a bridge drives, and offers no tools")
	}
	t, err := toolNamed(call.Name)
	if err != nil {
		return nil, nil, err
	}
	args, err := t.parse(call.Arguments)
	return t, args, err
}

func toolNamed(name string) (*tool, error) {
	var names []string
	for _, t := range toolTable() {
		if t.name == name {
			return t, nil
		}
		names = append(names, t.name)
	}
	return nil, rpcErrorf(codeInvalidParams, "unknown tool %q; the tools are %s",
		clip(name, 100), strings.Join(names, ", "))
}
