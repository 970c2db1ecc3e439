// The call command: one tool call from a shell, a git hook or CI.

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const callUsage = `Usage: %s call %s [NAME=VALUE]... [JSON] [--json]%s

%s

NAME=@FILE reads the value from a file, and NAME=- from standard input.
Repeat a NAME to make a list; a file or standard input gives one entry a line.
`

func callCommand(ctx context.Context, b *bridge, args []string, c console) int {
	args, wantJSON := cutFlag(args, "--json")
	args, wantHelp := cutFlag(args, "--help")
	args, failOn, err := cutFailOn(args)
	if err != nil {
		return usageError(c, "%v", err)
	}
	if len(args) == 0 {
		return usageError(c, "call takes a tool and its arguments: call ask_copilot prompt=Hello")
	}
	t, err := toolNamed(args[0])
	switch {
	case err != nil:
		return usageError(c, "%v", err)
	case wantHelp || slices.Contains(args, "-h"):
		printToolHelp(c.out, t)
		return exitOK
	case failOn != "" && t.name != toolReview:
		return usageError(c, "--fail-on is for %s", toolReview)
	}
	call := mcpCall{Name: t.name, client: programName}
	call.Arguments, err = (&callWords{tool: t, stdin: c.in}).parse(ctx, args[1:])
	if ctx.Err() != nil {
		return exitFailed
	} else if err != nil {
		return usageError(c, "%v", err)
	}
	work, err := b.call(call)
	if err != nil {
		return usageError(c, "%v", err)
	}
	live := isTerminal(c.err)
	out := work(ctx, func(line string) {
		if live {
			fmt.Fprintln(c.err, "·", printable(line))
		}
	})
	res, _ := out.structured.(result)
	text := out.text
	if wantJSON {
		text = jsonText(out.structured)
	} else if res.Reviewed != nil { // always made printable: hooks and CI pipe it to a terminal
		text = printable(reviewText(res, workspaceFromHere(b.cfg, t, call)))
	}
	if isTerminal(c.out) {
		text = printable(text)
	}
	_, err = fmt.Fprintln(c.out, strings.TrimSuffix(text, "\n"))
	if err != nil || out.isError {
		return exitFailed
	}
	if cause := reviewFails(res, failOn); cause != "" {
		fmt.Fprintf(c.err, "%s: %s\n", programName, cause)
		return exitFailed
	}
	return exitOK
}

func cutFailOn(args []string) (rest []string, severity string, err error) {
	const flag = "--fail-on"
	at := slices.IndexFunc(args, func(arg string) bool { return arg == flag || strings.HasPrefix(arg, flag+"=") })
	if at < 0 {
		return args, "", nil
	}
	_, severity, joined := strings.Cut(args[at], "=")
	end := at + 1
	if !joined && end < len(args) {
		severity, end = args[end], end+1
	}
	severity = strings.ToLower(severity)
	if !slices.Contains(severities, severity) {
		return nil, "", fmt.Errorf("%s takes one of %s", flag, strings.Join(severities, ", "))
	}
	return slices.Concat(args[:at], args[end:]), severity, nil
}

func printToolHelp(w io.Writer, t *tool) {
	flags := ""
	if t.name == toolReview {
		flags = " [--fail-on " + strings.Join(severities, "|") + "]"
	}
	fmt.Fprintf(w, callUsage, programName, t.name, flags, t.doc)
	if t.name == toolReview {
		fmt.Fprintln(w, "--fail-on exits 1 on a finding of that severity or above, or if the review is incomplete.")
	}
	fmt.Fprintln(w)
	forms := map[string]string{"string": "TEXT", "boolean": "true|false", "integer": "NUMBER", "array": "LIST"}
	for _, p := range t.params {
		value := forms[p.kind]
		if p.enum != nil {
			value = strings.Join(p.enum, "|")
		}
		if p.required {
			value += "  (required)"
		}
		fmt.Fprintln(w, strings.TrimRight(fmt.Sprintf("  %s=%s\n      %s", p.name, value, p.doc), " \n"))
	}
}

// callWords turns a command line into a call's arguments. It leaves the values
// as text, for the tool's own parser to check.
type callWords struct {
	tool  *tool
	stdin io.Reader // nil once it has been read
}

func (w *callWords) parse(ctx context.Context, words []string) (json.RawMessage, error) {
	fields, lists := object{}, map[string][]string{}
	for _, word := range words {
		name, value, isPair := strings.Cut(word, "=")
		var more object
		var err error
		switch {
		case isPair && name != "" && !strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) }):
			at := slices.IndexFunc(w.tool.params, func(p param) bool { return p.name == name })
			if at >= 0 && w.tool.params[at].kind == "array" {
				var entries []string
				entries, err = w.list(ctx, w.tool.params[at], value)
				lists[name] = append(lists[name], entries...)
			} else {
				value, err = w.text(ctx, value)
				more = object{name: value}
			}
		case strings.HasPrefix(word, "--"):
			err = fmt.Errorf("unknown flag %q; arguments are written NAME=VALUE", clip(word, 100))
		default:
			more, err = w.json(ctx, word)
		}
		if err != nil {
			return nil, err
		}
		for name, value := range more {
			if fields[name] != nil {
				return nil, fmt.Errorf("%q is given twice", clip(name, 100))
			}
			fields[name] = value
		}
	}
	for name, entries := range lists {
		if fields[name] != nil {
			return nil, fmt.Errorf("%q is given twice", name)
		}
		fields[name] = entries
	}
	return jsonLine(fields), nil
}

func (w *callWords) json(ctx context.Context, word string) (object, error) {
	text, err := w.text(ctx, word)
	if err != nil {
		return nil, err
	}
	text = strings.TrimPrefix(text, byteOrderMark)
	if err := checkJSON([]byte(text)); err != nil {
		return nil, fmt.Errorf("the arguments are not JSON, nor NAME=VALUE: %v", err)
	}
	var fields object
	if json.Unmarshal([]byte(text), &fields) != nil {
		return nil, errors.New("the arguments must be an object")
	}
	return fields, nil
}

func (w *callWords) list(ctx context.Context, p param, value string) ([]string, error) {
	text, err := w.text(ctx, value)
	var entries []string
	if json.Unmarshal([]byte(text), &entries) != nil {
		ends := "\r\n"
		if strings.Contains(text, "\x00") { // as git -z and find -print0 write
			ends = "\x00"
		} else if p.isName { // a path may hold a comma
			ends += ","
		}
		entries = strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(ends, r) })
	}
	if err == nil && len(entries) == 0 { // taking it for absent would widen the call
		err = fmt.Errorf("%s is an empty list", p.name)
	}
	return entries, err
}

// text reads what - and @FILE stand for. @@ is an @.
func (w *callWords) text(ctx context.Context, value string) (string, error) {
	if value != "-" && !strings.HasPrefix(value, "@") || value == "@" || strings.HasPrefix(value, "@{") {
		return value, nil // @ and @{…} are git revisions, not files
	}
	if strings.HasPrefix(value, "@@") {
		return value[1:], nil
	}
	var data []byte
	read := make(chan error, 1)
	go func() { // a terminal or a pipe can keep it waiting past Ctrl-C
		var err error
		data, err = w.read(value)
		read <- err
	}()
	select {
	case <-ctx.Done():
		return "", context.Cause(ctx)
	case err := <-read:
		return strings.TrimPrefix(string(data), byteOrderMark), err
	}
}

func (w *callWords) read(source string) ([]byte, error) {
	from := w.stdin
	if source == "-" {
		w.stdin = nil
	} else {
		file, err := os.Open(source[1:])
		if err != nil {
			return nil, fmt.Errorf("%v; write @@ for a value that starts with @", err)
		}
		defer file.Close()
		from = file
	}
	if from == nil {
		return nil, errors.New("only one argument can come from standard input")
	}
	data, err := io.ReadAll(io.LimitReader(from, maxClientLine+1))
	switch {
	case len(data) > maxClientLine:
		return nil, fmt.Errorf("the arguments are over %d MB: leave large input in a file, for Copilot to read",
			maxClientLine>>20)
	case !utf8.Valid(data):
		return nil, fmt.Errorf("%q is not UTF-8 text", source)
	}
	return data, err
}
