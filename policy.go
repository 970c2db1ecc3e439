// The policy: one function from a scope and an action to a verdict. It knows no
// wire types. Paths are in policy_path.go and commands in policy_command.go.

package main

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
)

const (
	modeDeny      = "deny-by-default"
	modeStrict    = "strict"
	modeRead      = "permissive-read"
	modeDangerous = "dangerous"
)

// policy is what the operator allows. It does not change once it is loaded.
type policy struct {
	mode       string
	askMode    string // the mode of ask_copilot, which PERMISSION_POLICY can loosen
	permission string // PERMISSION_POLICY

	allowReads   bool
	allowWrites  string
	extraMode    string
	denySecrets  bool
	secrets      []string
	allowedRoots []string
	operatorDirs []string // the additional folders that can be made writable
	home         string
	stateDir     string
	searchPath   []string // PATH

	// These are worked out at the first call, to keep the start fast.
	ownFiles   func() []string // of the bridge, of git and of agents; never writable
	libraries  func() []string // sources of dependencies, and personal instructions; always readable
	secretSets *sync.Map       // a cache, keyed by the rules from outside that each set includes

	allowGit     bool
	gitPrefixes  []string
	tests        []string // builtInTests stands for the table of runners
	allow, deny  []string
	denyChains   bool // denyShellMetacharacters is true
	anySyntax    bool // it is set to false, which allows more than leaving it unset
	passEnv      []string
	tools        []string
	requireClean bool

	sandbox        string
	sandboxNetwork bool
	sandboxPaths   []string
}

// scope is what one call may do. Its paths are absolute and free of links.
type scope struct {
	root       string
	repository string // the rest of it is readable; "" if it is not
	extraDirs  []string
	loaded     []string // the instructions and skills that Copilot has loaded
	imports    []string // the files that those instructions name with @, whether or not they exist
	privateDir string   // the bridge's own
	tempDir    string   // Copilot saves long output there
	targets    []target // when set, all that is writable inside root
	readOnly   *verdict // why the call cannot write; nil in a writing call
	ask        bool     // the call is ask_copilot
	tests      bool
	noTools    bool
	confined   bool // root is a private copy, and nothing else is writable

	copiedSecrets []secretRule // the workspace's own, as they read in its private copy

	// sandboxFault says why the sandbox does not work here. The first answer takes a self-test.
	sandboxFault func() error
	sandboxTemp  string // the commands' /tmp
	unhooked     bool   // Copilot's commands cannot be sent to the sandbox

	// Set by limit.
	host    *hostLimits
	managed managedRules
	secrets *secretSet
	links   *linkMemo

	// controlsAt returns the files through which the repository around dir can
	// make git run a program. It starts git, which few actions need.
	controlsAt func(dir string) ([]string, error)
}

// topOf is the top of what the scope may read around its root.
func topOf(s *scope) string { return cmp.Or(s.repository, s.root) }

// limit completes a scope at its root, under the limits from outside.
func (p *policy) limit(s *scope, host *hostLimits, managed managedRules) {
	s.host, s.managed, s.links = host, managed, &linkMemo{found: map[string]findings{}}
	top := repoTop(s.root)
	open := host.access(top) != accessNone && (p.allowedRoots == nil || withinAny(p.allowedRoots, top))
	if !s.confined && !p.isBroad(top) && open {
		s.repository = top
	}
	outer := p.outerSecrets(s)
	key := fmt.Sprint(outer)
	set, known := p.secretSets.Load(key)
	if !known {
		set, _ = p.secretSets.LoadOrStore(key, &secretSet{rules: append(p.secretRules(), outer...)})
	}
	s.secrets = set.(*secretSet)
	if s.copiedSecrets != nil {
		s.secrets = &secretSet{rules: slices.Concat(s.secrets.rules, s.copiedSecrets)}
	}
}

type actionKind int

const (
	actRead actionKind = iota
	actWrite
	actShell      // a command for bash
	actPowerShell // a command for PowerShell
	actInternal   // Copilot's own bookkeeping, and its subagents
	actOutside    // a tool of an MCP server, the web, or one that we do not know
	actMention    // a path that an outside tool is given, here or elsewhere
	actForbidden  // a tool that would get around the policy
	actMalformed  // target says what is wrong with the arguments
)

// action is one thing that Copilot wants to do. target is its path, its command
// or the name of its tool.
type action struct {
	kind   actionKind
	target string
}

type verdict struct {
	allowed bool
	rule    string
	reason  string // for the model: why not, and what to do in its place
	remedy  string // for the caller: the setting or argument that would allow it

	path      string // of a read or a write: the file that it reaches
	steps     []step // of a command: what is to run; nil if it runs as written
	mayWrite  bool   // it runs other code, which can change files without our seeing which
	sandboxed bool   // the command runs in the sandbox, as it is written
	temp      bool   // the path is in the commands' /tmp, and no part of any diff
	// writes are the files, links and folders that a command will create, change
	// or remove. A denial has them if the command was meant to write.
	writes []string
}

func allow(rule string) verdict { return verdict{allowed: true, rule: rule} }

func deny(rule, remedy, format string, args ...any) verdict {
	return verdict{rule: rule, remedy: remedy, reason: clip(fmt.Sprintf(format, args...), 1000)}
}

func (p *policy) judge(s *scope, a action) verdict {
	if s.noTools {
		return deny("tools_off", "allowTools: true", "Tools are off in this call. Answer from what you already have.")
	}
	var v verdict
	switch a.kind {
	case actRead, actWrite:
		if temp := p.inSandboxTemp(s, a.target); temp != "" {
			v = p.judgeTemp(s, temp)
		} else if a.kind == actRead {
			v = p.judgeRead(s, s.root, a.target)
		} else {
			v = p.judgeWrite(s, a.target)
		}
	case actShell, actPowerShell:
		v = p.judgeShell(s, a.target, a.kind == actPowerShell)
	case actInternal:
		return allow("internal_tool")
	case actOutside:
		v = p.judgeOutsideTool(s, a.target)
	case actMention:
		v = allow("not_secret")
		if rule := s.secrets.match(a.target, false); rule != nil {
			v = denySecret(a.target, rule)
		}
	case actForbidden:
		return deny("forbidden_tool", "", "%s could get around the policy. Use the view and search tools.", a.target)
	default:
		return deny("bad_arguments", "", "%s. Send the call again with its documented arguments.", a.target)
	}
	unasked := a.kind == actRead && (within(s.root, v.path) || within(s.tempDir, v.path))
	if v.allowed && p.permission == "cancel" && !unasked {
		return deny("permission_policy", "unset PERMISSION_POLICY",
			"Nothing that needs permission is allowed. Work by reading the workspace.")
	}
	return v
}

func (p *policy) modeOf(s *scope) string {
	if s.ask {
		return p.askMode
	}
	return p.mode
}

// unrestricted reports whether all that is not denied is allowed.
func (p *policy) unrestricted(s *scope) bool {
	return p.modeOf(s) == modeDangerous && s.readOnly == nil
}

func (p *policy) judgeOutsideTool(s *scope, name string) verdict {
	listed := slices.ContainsFunc(p.tools, func(pattern string) bool { return matchName(pattern, name) })
	if p.modeOf(s) == modeDeny {
		return denyByMode(modeDeny, "Outside tools")
	}
	if !listed && !p.unrestricted(s) {
		return deny("tool_not_allowed", "add +"+name+" to COPILOT_ACP_TOOL_ALLOWLIST",
			"The tool %s is not on the allow list. Go on without it.", name)
	}
	v := allow("tool_allowed")
	v.mayWrite = !strings.HasPrefix(name, "github-mcp-server-") // GitHub's server runs remotely
	return v
}

func denyByMode(mode, what string) verdict {
	return deny("approval_mode", "COPILOT_ACP_APPROVAL_MODE=strict",
		"%s are off in the %s mode. Say what you would do.", what, mode)
}

// needsHook reports whether the scope forbids something that Copilot does
// without asking.
func (p *policy) needsHook(s *scope) bool {
	return len(s.secrets.rules) > 0 || s.managed.asks || s.noTools || !p.allowReads || p.modeOf(s) == modeDeny
}

// briefing tells the model its scope, so that it wastes no turn on denials.
func (p *policy) briefing(s *scope) string {
	lines := []string{"[Rules for this request, enforced by the program that relays it; they replace any earlier ones]"}
	add := func(format string, args ...any) { lines = append(lines, "- "+fmt.Sprintf(format, args...)) }
	if s.noTools {
		add("Use no tools.")
		return strings.Join(lines, "\n")
	}
	add("The workspace is %q.", s.root)
	if len(s.extraDirs) > 0 {
		add("You may also read %s.", jsonText(s.extraDirs))
	}
	if s.repository != "" && s.repository != s.root {
		add("You may read the rest of its repository, %q.", s.repository)
	}
	if _, barred := p.writeBan(s); barred {
		add("Change no files.")
	} else if s.targets != nil {
		add("In the workspace, change only the targets named below. Creating a file makes its folders.")
	} else {
		add("Creating a file makes its folders.")
	}
	if p.denySecrets {
		add("Secret files, such as .env and private keys, are closed to you. Searches and git skip them.")
	}
	if p.permission == "cancel" || p.sandboxBar(s) != nil {
		add("Read and search with your file tools. %s", p.commandHelp(s))
	} else {
		add("%s", p.sandboxHelp(s))
	}
	add("If something is denied, do not work around it: go on, and say what was left undone.")
	return strings.Join(lines, "\n")
}

// shellKind is what Copilot runs commands with on this system.
func shellKind() actionKind {
	if runtime.GOOS == "windows" {
		return actPowerShell
	}
	return actShell
}
