// Reading a permission request, which tells less than the hook's input.

package main

import (
	"cmp"
	"encoding/json"
	"slices"
)

func (w *watch) requestedUse(call, announced acpToolCall) toolUse {
	var fields toolFields
	json.Unmarshal(call.Input, &fields)
	var use toolUse
	kind := actRead
	// An MCP tool with "run" or "exec" in its name is announced as a command too.
	if announced.Kind == "execute" && call.Kind != "execute" && !w.outside[keyOf(announced.Input)] {
		// It is about a command's paths or URLs, which are judged with it.
		json.Unmarshal(announced.Input, &fields)
		for command, a := range w.issued {
			if a.target == fields.text("command") {
				return w.requestedCommand(command)
			}
		}
		return w.requestedCommand(fields.text("command"))
	}
	switch call.Kind {
	case "execute":
		return w.requestedCommand(fields.text("command"))
	case "edit", "delete", "move":
		// The request for a move names only where it goes.
		var patch string
		if json.Unmarshal(announced.Input, &patch) == nil {
			use = patchUse(patch)
			if w.hooked { // the patch is announced as the model wrote it
				w.aimAtCopy(use)
			}
		}
		kind = actWrite
	case "read", "search":
	default:
		// It lacks the server's name, so it rides on what the hook allowed.
		return oneAction(actOutside, cmp.Or(w.lastOutside, "("+call.Title+")"))
	}
	paths := []string{fields.text("fileName"), fields.text("path")}
	for _, location := range call.Locations {
		paths = append(paths, location.Path)
	}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		joined := kind == actRead && !exists(path) && len(call.Locations) > 1 // the paths of several, in one text
		if path != "" && !joined {
			use.actions = append(use.actions, action{kind, path})
		}
	}
	if use.actions == nil {
		return malformed("The request names no file")
	}
	return use
}

func (w *watch) requestedCommand(command string) toolUse {
	if a, ok := w.issued[command]; ok {
		return toolUse{actions: []action{a}, wrapped: a.target != command}
	}
	a := action{shellKind(), command}
	v := w.guard.cfg.policy.judge(w.scope, a)
	leaks := v.mayWrite && len(w.guard.cfg.secretVariables()) > 0
	if v.sandboxed || leaks || !runsAsWritten(command, v.steps, a.kind == actPowerShell) {
		return malformed("This command has not been through the hook, which confines it")
	}
	return toolUse{actions: []action{a}}
}
