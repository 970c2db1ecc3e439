// Where a command runs: as the user, in the sandbox, or plain. In the sandbox the
// policy judges not the command, but what it sees and what of its writes lands.

package main

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"
)

const (
	sandboxAuto     = "auto"
	sandboxRequired = "required"
	sandboxOff      = "off"
)

// errUnhooked can be a repository's doing, so it must not send that repository's code outside.
var errUnhooked = errors.New("it needs the bridge's hook")

// sandboxBar says why the scope's commands do not run in the sandbox, or is nil.
func (p *policy) sandboxBar(s *scope) error {
	switch mode := p.modeOf(s); {
	case p.sandbox == sandboxOff:
		return errors.New("COPILOT_ACP_SANDBOX is off")
	case mode != modeStrict && mode != modeRead:
		return errors.New("the approval mode is " + mode)
	case !p.allowReads:
		return errors.New("reading files is off")
	case p.isBroad(s.root):
		return errors.New("the workspace is the home folder or above it")
	case s.managed.governs():
		return errors.New("it would hide commands from the organisation's rules, or from --deny-tool")
	case s.sandboxFault == nil:
		return errors.New("this call runs no command")
	case s.unhooked:
		return cmp.Or(s.sandboxFault(), errUnhooked)
	}
	return s.sandboxFault()
}

func (p *policy) judgeShell(s *scope, text string, powershell bool) verdict {
	if bar := p.sandboxBar(s); bar != nil {
		v := p.judgeCommand(s, text, powershell)
		if v.allowed && v.rule == "test_command" && (p.sandbox == sandboxRequired || bar == errUnhooked) {
			remedy := "COPILOT_ACP_SANDBOX=auto, or mend what `" + programName + " doctor` names"
			if bar == errUnhooked {
				remedy = "pass it as testCommand, or remove disableAllHooks from the repository's settings"
			}
			return deny("sandbox_required", remedy,
				"The project's code runs only in the sandbox, and that is not in use here. Say what should be run.")
		}
		return v
	}
	if len(text) > maxCommandLength || strings.ContainsRune(text, 0) {
		return p.judgeCommand(s, text, powershell) // which says why not
	}
	if v := p.screenSyntax(text, powershell); !v.allowed {
		return v
	}
	for _, words := range commandsIn(text) {
		if v := p.screenDenied(words, 1); !v.allowed {
			return v
		}
	}
	if _, barred := p.writeBan(s); !barred && len(p.allow) > 0 {
		untested := *s // or a listed step would take a test outside with it
		untested.tests = false
		if v := p.judgeCommand(&untested, text, powershell); v.allowed && v.mayWrite {
			return v
		}
	}
	return verdict{allowed: true, rule: "sandbox", sandboxed: true}
}

// commandsIn finds the simple commands in any shell text, well enough for the
// deny list to catch a slip. It takes quoted text and here-documents for data.
func commandsIn(text string) [][]string {
	var bare strings.Builder
	var quote rune
	marker, escaped := "", false
	for line := range strings.Lines(text) {
		if marker != "" {
			if strings.TrimSpace(line) == marker {
				marker = ""
			}
			continue
		}
		for i, r := range line {
			switch {
			case escaped, r == '\\' && quote != '\'':
				escaped = !escaped
			case quote == 0 && (r == '"' || r == '\''):
				quote = r
			case r == quote:
				quote = 0
			case quote != 0 && strings.ContainsRune(" \t\n;|&()`<>", r):
				r = '_'
			case quote == 0 && strings.HasPrefix(line[i:], "<<") && !strings.Contains(line, "<<<"):
				word, _, _ := strings.Cut(strings.TrimLeft(line[i:], "<- "), " ")
				marker = strings.Trim(word, "'\"\\\r\n;)")
			}
			bare.WriteRune(r)
		}
	}
	var commands [][]string
	for _, st := range guessSteps(bare.String()) {
		first := slices.IndexFunc(st.words, func(word string) bool {
			return !strings.Contains(word, "=") && !among("if then else do while ! { time env command exec nohup", word)
		})
		if first >= 0 {
			commands = append(commands, st.words[first:])
		}
	}
	return commands
}

// inSandboxTemp returns where the commands' /tmp really has path, or "" if path
// means something else: what is in scope, or another folder in the real /tmp.
func (p *policy) inSandboxTemp(s *scope, path string) string {
	path = filepath.Clean(path)
	if s.sandboxTemp == "" || !within("/tmp", path) && !within(s.sandboxTemp, path) || p.sandboxBar(s) != nil {
		return ""
	}
	if within(s.sandboxTemp, path) {
		return path
	}
	real, _ := resolve(path)
	names := pathNames(path)[1:]
	mapped := filepath.Join(s.sandboxTemp, filepath.Join(names...))
	foreign := len(names) > 0 && isFolder("/tmp/"+names[0]) == nil && !isFile(mapped)
	if foreign || p.inScope(s, real) || within(s.privateDir, real) {
		return ""
	}
	return mapped
}

// judgeTemp is for Copilot's file tools. Commands write there freely, so no link
// may lead out.
func (p *policy) judgeTemp(s *scope, path string) verdict {
	at, v := p.screen(s, s.root, path, true)
	if v.allowed && !within(s.sandboxTemp, at.real) {
		return deny("bad_path", "", "That is a link out of /tmp. Name the file that it leads to.")
	}
	if v.allowed {
		v.rule, v.temp = "sandbox_temp", true
	}
	return v
}

// judgeLink is for a link that a command has made, which the file tools and git
// would follow outside the sandbox. It may lead only to what is readable.
func (p *policy) judgeLink(s *scope, path, to string) verdict {
	if (&fileOperation{chain: &chain{p: p, s: s}}).holdsControls(path) {
		return deny("protected_path", "", "It is a link, below which git or an agent looks for settings or programs.")
	}
	if v := p.screenWay(s, path); !v.allowed {
		return v
	}
	names := pathNames(to)
	down := slices.IndexFunc(names, func(name string) bool { return name != "." && name != ".." })
	if down >= 0 && slices.Contains(names[down:], "..") {
		return deny("bad_path", "", "It is a link that goes back up from a folder, which may yet become a link itself.")
	}
	v := p.judgeStored(s, filepath.Dir(path), to)
	if !v.allowed {
		v.reason = "It is a link, and " + v.reason
	}
	return v
}

// sandboxHelp is the briefing's line on commands.
func (p *policy) sandboxHelp(s *scope) string {
	text := "Run any shell command, in the foreground. It runs in a sandbox, where git only reads"
	if !p.hasNetwork(s) {
		text += " and there is no network"
	}
	if _, barred := p.writeBan(s); barred {
		text += ". What it writes is dropped when it ends, so try a fix and test it in one command."
	} else {
		text += ". What it writes is kept where you may write; ignored files and /tmp last for this request."
	}
	if p.denyChains {
		text += " Send one command at a time, without pipes, redirection or globs."
	}
	return text
}

func (p *policy) hasNetwork(s *scope) bool {
	return p.sandboxNetwork && (s.host == nil || s.host.network)
}
