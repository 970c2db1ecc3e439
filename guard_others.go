// The user's own hooks, which deny tools and change files behind the guard's back.

package main

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

// otherHook is a hook that Copilot has loaded besides ours.
type otherHook struct {
	source string // its file, or its plugin
	denies bool   // it runs before a tool
}

// hookOutcomes belongs to Copilot's reader until the turn is over.
type hookOutcomes struct {
	denials   []denial
	stopped   map[string]denial // by kind of tool: a denial that the turn cannot do without
	completed []string          // kinds of tools
}

func (h *hookOutcomes) note(call acpToolCall, hooks []otherHook, root string) {
	if call.Status == "completed" && !slices.Contains(h.completed, call.Kind) {
		h.completed = append(h.completed, call.Kind)
	}
	rest, denied := strings.CutPrefix(call.Output.Message, "Denied by preToolUse hook")
	if !denied || strings.HasPrefix(rest, ": Denied by policy (") || isOwnHookFailure(call.Output.Message) {
		return
	}
	var sources []string
	for _, hook := range hooks {
		if hook.denies {
			sources = append(sources, hook.source)
		}
	}
	name, why := strings.Join(sources, " or "), "said: "+strings.TrimPrefix(rest, ": ")
	source, broken := strings.CutPrefix(rest, ` from "`)
	if broken { // Copilot names a hook only if it has failed
		name, why = source[:max(0, strings.LastIndex(source, `"`))], "failed"
	}
	name = cmp.Or(name, "of yours")
	v := deny("user_hook", "mend or remove the hook "+name, "The hook %s %s", name, why)
	d := denial{Tool: call.Kind, Target: clip(call.Title, 300), Rule: v.rule, Allow: v.remedy, reason: v.reason,
		write: call.Kind == "edit"}
	if len(call.Locations) > 0 {
		d.Target = clip(relative(root, call.Locations[0].Path), 300)
	}
	h.denials = append(h.denials, d)
	if h.stopped == nil {
		h.stopped = map[string]denial{}
	}
	if d.write || broken {
		h.stopped[call.Kind] = d
	}
}

// failure is for an edit that was denied, or a hook that failed. A tool of the same
// kind that ran shows that the model found a way that the hook accepts.
func (h *hookOutcomes) failure() error {
	for _, kind := range sortedKeys(h.stopped) {
		if d := h.stopped[kind]; !slices.Contains(h.completed, kind) {
			return fail(codeBlocked, "To allow it: "+d.Allow+".", "Copilot's %s of %q was denied (%s). %s.",
				d.Tool, d.Target, d.Rule, strings.TrimSuffix(d.reason, "."))
		}
	}
	return nil
}

// followHooks returns a function that tells which files have changed since, as
// far as git sees. Without hooks it spares the turn that look.
func (w *watch) followHooks() (changed func() []change) {
	var before map[string]string
	if w.hooks != nil && !w.scope.confined {
		before = dirtyStamps(w.ctx, w.git)
	}
	return func() (changes []change) {
		if before == nil {
			return nil
		}
		for path, created := range changedSince(before, dirtyStamps(context.WithoutCancel(w.ctx), w.git)) {
			c := change{Path: rawText(path)}
			if !created {
				c.From.Kind = kindFile
			}
			if exists(path) {
				c.To.Kind = kindFile
			}
			changes = append(changes, c)
		}
		return changes
	}
}
