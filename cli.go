// The commands for people and scripts. They go through the same code as the tools.

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"
)

const usageText = `%[1]s lets an MCP client hand work to the GitHub Copilot CLI.

Usage:
  %[1]s                            serve MCP on stdio, or on HTTP (see the settings)
  %[1]s doctor [--json]            check Copilot, sign-in, guard, git, workspace and settings
  %[1]s call TOOL [NAME=VALUE]...  make one call; also takes JSON, or - for standard input
  %[1]s call TOOL --help           show its arguments and flags
  %[1]s policy                     show the policy, and where each value came from
  %[1]s policy read|write PATH     show the verdict that ask_copilot would get
  %[1]s policy command COMMAND     the same for a command; --tests as with allowTests
  %[1]s policy tool NAME           the same for one of Copilot's tools
  %[1]s --version | --help

Exit status: 0 done or allowed, 1 failed or denied, 2 wrong usage.
`

// console is the process's surroundings.
type console struct {
	env      []string
	in       io.Reader
	out, err io.Writer
}

func printHelp(w io.Writer) {
	fmt.Fprintf(w, usageText, programName)
	fmt.Fprintln(w, "\nTools:")
	for _, t := range toolTable() {
		fmt.Fprintln(w, " ", t.name)
	}
	fmt.Fprintln(w, "\nSettings, from the environment. Lists are separated by commas.")
	for _, s := range new(config).settings() {
		head := strings.ReplaceAll(s.names, " ", ", or ")
		if s.value.choices != nil {
			head += "  " + strings.Join(s.value.choices, "|")
		}
		if s.def != "" {
			head += "  (default " + s.def + ")"
		}
		fmt.Fprintf(w, "  %s\n      %s\n", head, s.help)
	}
}

func usageError(c console, format string, args ...any) int {
	fmt.Fprintf(c.err, "%s: %s\nSee `%[1]s --help`.\n", programName, fmt.Sprintf(format, args...))
	return exitUsage
}

// isTerminal counts every character device as a terminal, except the null device.
func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	if err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return false
	}
	null, err := os.Stat(os.DevNull)
	return err != nil || !os.SameFile(info, null)
}

// printable keeps a model's text from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control) && r != '\n' && r != '\t' {
			return '\ufffd'
		}
		return r
	}, strings.ReplaceAll(text, "\r\n", "\n"))
}

func cutFlag(args []string, flag string) (rest []string, found bool) {
	rest = slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == flag })
	return rest, len(rest) < len(args)
}

func doctorCommand(ctx context.Context, b *bridge, args []string, c console) int {
	if rest, _ := cutFlag(args, "--json"); len(rest) > 0 {
		return usageError(c, "doctor takes only --json")
	}
	return callCommand(ctx, b, append(args, toolHealth), c)
}

func policyCommand(ctx context.Context, b *bridge, args []string, c console) int {
	if b.cfg.err != nil {
		fmt.Fprintln(c.err, "Error:", b.cfg.err)
		return exitFailed
	}
	args, tests := cutFlag(args, "--tests")
	s, err := (&tool{name: toolAsk}).scope(ctx, b.runner.guard, &toolArgs{AllowTests: tests}, b.cfg.workspace)
	if err != nil {
		fmt.Fprintln(c.err, "Error:", err)
		return exitFailed
	}
	if len(args) == 0 {
		fmt.Fprintf(c.out, "sandbox: %t\n", b.cfg.policy.sandboxBar(s) == nil)
		for _, s := range b.cfg.settings() {
			if s.key != "" || s.name() == "PERMISSION_POLICY" || s.name() == "COPILOT_ACP_ALLOW_REPO_HOOKS" {
				fmt.Fprintf(c.out, "%s = %s  (%s)\n", cmp.Or(s.key, s.name()),
					cmp.Or(s.value.show(), "(not set)"), cmp.Or(b.cfg.sources[s.name()], "default"))
			}
		}
		return exitOK
	}
	kinds := map[string]actionKind{"read": actRead, "write": actWrite, "command": shellKind(), "tool": actOutside}
	if len(args) < 2 || !slices.Contains(sortedKeys(kinds), args[0]) || len(args) > 2 && args[0] != "command" {
		return usageError(c, "policy takes nothing, or one of read PATH, write PATH, command COMMAND and tool NAME")
	}
	a := action{kinds[args[0]], strings.Join(args[1:], " ")}
	if a.kind == actOutside {
		a = sampleAction(a.target)
	}
	v := b.cfg.policy.judge(s, a)
	if v.allowed && args[0] == "tool" && a.kind != actOutside && a.kind != actInternal {
		fmt.Fprintln(c.out, "allowed (built_in): each use is judged by its path or its command")
		return exitOK
	}
	if v.allowed {
		fmt.Fprintf(c.out, "allowed (%s)\n", v.rule)
		return exitOK
	}
	fmt.Fprintf(c.out, "denied (%s): %s\n", v.rule, v.reason)
	if v.remedy != "" {
		fmt.Fprintln(c.out, "To allow it:", v.remedy)
	}
	return exitFailed
}

// sampleAction is what the guard makes of a harmless use of a tool.
func sampleAction(tool string) action {
	const file = "ordinary.txt"
	use := readToolUse(tool, json.RawMessage(`{"path":"`+file+`","pattern":"x","command":"pwd"}`))
	if tool == "apply_patch" {
		use = patchUse("*** Add File: " + file)
	}
	return use.actions[0]
}
