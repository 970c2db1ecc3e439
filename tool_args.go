// A tool, and the arguments of a call: read once, so what was checked is what is used.

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

const (
	toolAsk    = "ask_copilot"
	toolReview = "copilot_review"
	toolHealth = "copilot_health"

	maxListArgument = 10_000
)

type tool struct {
	name, doc string
	readOnly  bool // it changes no file
	forgets   bool // but it ends runs, or drops a session's context
	prompts   bool // it takes the common parameters, and a place in a session
	params    []param

	// One of these: a run, or an answer that is admitted like an mcpServer's call.
	flow   func(context.Context, *task, *toolArgs) error
	answer func(*runner, *toolArgs) (mcpWork, error)
}

// param's doc repeats defaults and ranges, since Codex drops them from schemas.
type param struct {
	name, kind, doc string
	required        bool
	enum            []string
	min, max        int64 // of a number, or of the length of a list of names
	isName          bool  // it ends up among Copilot's arguments
}

// toolArgs holds the arguments of every tool.
type toolArgs struct {
	WorkspaceRoot, Model, Agent, ReasoningEffort, SessionID string
	AdditionalDirs, TargetPaths, Models                     []string
	FreshSession, AllowTests, DryRun                        bool
	AllowTools, IncludeGitDiff, RequireCleanGit             *bool
	WaitMs                                                  *int64

	Prompt, Context, Instruction, DiffTarget, TestCommand, Strategy string
	MaxFixAttempts, ChunkSize, MaxParallel, MaxParts                int
	RunID, Cursor, Action, Reason                                   string

	caller caller
	roots  []string // the client's folders, its main one first
	host   *hostLimits
}

func (t *tool) parse(raw json.RawMessage) (*toolArgs, error) {
	var names []string
	for _, p := range t.params {
		names = append(names, p.name)
	}
	refuse := func(format string, args ...any) (*toolArgs, error) {
		return nil, rpcErrorf(codeInvalidParams, "%s: %s. Allowed arguments: %s",
			t.name, fmt.Sprintf(format, args...), strings.Join(names, ", "))
	}
	var fields map[string]json.RawMessage
	if raw != nil && json.Unmarshal(raw, &fields) != nil {
		return refuse("the arguments must be an object")
	}
	for _, key := range sortedKeys(fields) {
		if !slices.Contains(names, key) {
			return refuse("unknown argument %q", clip(key, 100))
		}
	}
	values := object{}
	for _, p := range t.params {
		value, err := p.parse(fields[p.name])
		switch {
		case err != nil:
			return refuse("%s %v", p.name, err)
		case value != nil:
			values[p.name] = value
		case p.required:
			return refuse("%s is required and must not be empty", p.name)
		}
	}
	args := &toolArgs{}
	if err := json.Unmarshal(jsonLine(values), args); err != nil {
		return nil, err
	}
	if args.Models != nil {
		if args.Model != "" || args.SessionID != "" {
			return refuse("models gives each model a fresh session, so leave out model and sessionId")
		}
		args.FreshSession = true
	}
	return args, nil
}

// parse returns nil for an argument that is absent. Models also write null and
// empty values for those.
func (p param) parse(raw json.RawMessage) (any, error) {
	if raw == nil || string(raw) == "null" {
		return nil, nil
	}
	var quoted string
	if p.kind != "string" && json.Unmarshal(raw, &quoted) == nil { // as some models write every value
		if strings.TrimSpace(quoted) == "" {
			return nil, nil
		}
		raw = json.RawMessage(strings.TrimSpace(quoted))
	}
	switch p.kind {
	case "boolean":
		var b bool
		if json.Unmarshal(raw, &b) != nil {
			return nil, fmt.Errorf("must be true or false")
		}
		return b, nil
	case "integer":
		n, err := strconv.ParseFloat(string(raw), 64)
		if err != nil || n != math.Trunc(n) || n < float64(p.min) || n > float64(p.max) {
			return nil, fmt.Errorf("must be a whole number from %d to %d", p.min, p.max)
		}
		return int64(n), nil
	case "array":
		return p.parseList(raw)
	}
	var s string
	if json.Unmarshal(raw, &s) != nil {
		return nil, fmt.Errorf("must be a string")
	}
	switch trimmed := strings.TrimSpace(s); {
	case trimmed == "":
		return nil, nil
	case p.isName:
		return trimmed, checkName(trimmed)
	case p.enum == nil:
		return s, nil
	case slices.Contains(p.enum, strings.ToLower(trimmed)):
		return strings.ToLower(trimmed), nil
	}
	return nil, fmt.Errorf("must be one of %s", strings.Join(p.enum, ", "))
}

func (p param) parseList(raw json.RawMessage) (any, error) {
	var items []string
	err := json.Unmarshal(raw, &items)
	isBlank := func(s string) bool { return strings.TrimSpace(s) == "" }
	switch {
	case err != nil || len(items) > maxListArgument || slices.ContainsFunc(items, isBlank):
		return nil, fmt.Errorf("must be a list of at most %d strings, none of them empty", maxListArgument)
	case len(items) == 0:
		return nil, nil
	case !p.isName:
		return items, nil
	}
	distinct := map[string]bool{}
	for i, item := range items {
		items[i] = strings.TrimSpace(item)
		distinct[items[i]] = true
		if err := checkName(items[i]); err != nil {
			return nil, err
		}
	}
	if n := int64(len(items)); n < p.min || n > p.max || len(distinct) < len(items) {
		return nil, fmt.Errorf("must be %d to %d different names", p.min, p.max)
	}
	return items, nil
}
