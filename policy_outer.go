// Limits that come from outside: the sandbox of the calling host, and the
// managed rules of an organisation. The bridge is a way around neither.

package main

import (
	"path/filepath"
	"slices"
	"strings"
)

const (
	accessNone  = "none"
	accessRead  = "read"
	accessWrite = "write"
)

// hostLimits is the sandbox of a calling Codex. nil stands for no sandbox.
type hostLimits struct {
	paths   map[string]string // the access at and below each; the nearest counts
	hidden  []string          // globs that it may not read
	network bool
	state   string // as Codex sent it, and as `codex sandbox` takes it
	program string // Codex's executable, if it said
}

func (h *hostLimits) access(path string) string {
	if h == nil {
		return accessWrite
	}
	nearest, access := "", accessNone
	for dir, granted := range h.paths {
		if within(dir, path) && len(dir) > len(nearest) {
			nearest, access = dir, granted
		}
	}
	return access
}

// writesIn reports whether anything at or below dir is writable.
func (h *hostLimits) writesIn(dir string) bool {
	if h.access(dir) == accessWrite {
		return true
	}
	for path, granted := range h.paths {
		if granted == accessWrite && within(dir, path) {
			return true
		}
	}
	return false
}

func denyByHost(path string) verdict {
	return deny("host_read_only", "run Codex with --sandbox workspace-write, there or with --add-dir",
		"The calling Codex runs in a read-only sandbox as far as %q goes. Say what you would change.", path)
}

// managedRule is a rule of Copilot's, such as Read(/src/**) or Shell(git push *).
type managedRule struct {
	text     string
	kind     actionKind
	argument string // "" stands for everything
}

// managedRules are what an organisation, or --deny-tool, has laid down. Copilot
// applies them to its own tools only: not to searches, and not to what the
// bridge reads, writes or runs for it.
type managedRules struct {
	closed []managedRule // denied, or in need of a person's approval
	// allowed has one list for each source that has one. If asks is set, what
	// they do not all allow needs a person's approval too.
	allowed [][]managedRule
	asks    bool
	sandbox bool // Copilot's own sandbox is required
}

// parseManagedRules leaves out the rules for hosts and MCP tools.
func parseManagedRules(texts []string) []managedRule {
	kinds := map[string]actionKind{"read": actRead, "edit": actWrite, "write": actWrite,
		"shell": actShell, "bash": actShell, "powershell": actShell}
	var rules []managedRule
	for _, text := range texts {
		name, argument, _ := strings.Cut(strings.TrimSuffix(strings.TrimSpace(text), ")"), "(")
		if kind, ok := kinds[strings.ToLower(name)]; ok {
			rules = append(rules, managedRule{text, kind, strings.TrimSpace(argument)})
		}
	}
	return rules
}

// governs reports whether Copilot must see each command as it is.
func (m managedRules) governs() bool {
	forCommands := func(r managedRule) bool { return r.kind == actShell }
	return m.asks || m.sandbox || slices.ContainsFunc(m.closed, forCommands)
}

// globs spells a path rule as patterns that match at any depth.
func (r managedRule) globs(root, home string) []string {
	pattern := r.argument
	switch {
	case strings.HasPrefix(pattern, "//"):
	case strings.HasPrefix(pattern, "~/"):
		pattern = literalGlob(home) + pattern[1:]
	case strings.HasPrefix(pattern, "/") || strings.HasPrefix(pattern, "./"):
		pattern = literalGlob(root) + strings.TrimPrefix(pattern, ".")
	}
	globs, err := expandGlob(pattern)
	if err != nil || len(pathNames(pattern)) == 0 {
		return []string{"*"}
	}
	return globs
}

// coversWords takes a last word * for any arguments. A rule that closes covers
// further arguments in any case.
func (r managedRule) coversWords(words []string, closes bool) bool {
	want := strings.Fields(strings.Replace(r.argument, ":*", " *", 1))
	if len(want) == 0 || want[len(want)-1] == "*" {
		want, closes = want[:max(0, len(want)-1)], true
	}
	if len(words) < len(want) || len(words) > len(want) && !closes {
		return false
	}
	return slices.EqualFunc(want, words[:len(want)], func(pattern, word string) bool {
		return pattern == word || matchName(pattern, word)
	})
}

func denyByRule(r managedRule) verdict {
	return deny("managed_rule", "",
		"Copilot's rule %s forbids this, or leaves it to a person. Go on without it.", r.text)
}

func needsApproval() verdict {
	return deny("needs_approval", "ask your organisation for an allow rule, or run `copilot` yourself",
		"The organisation requires a person's approval for this, which the bridge cannot give. Go on without it.")
}

func (p *policy) screenManagedWrite(s *scope, path string) verdict {
	for _, r := range s.managed.closed {
		if r.kind == actWrite && matchesAny(r.globs(s.root, p.home), path) {
			return denyByRule(r)
		}
	}
	return allow("")
}

func (m managedRules) screenWords(words []string) verdict {
	for _, r := range m.closed {
		if r.kind == actShell && r.coversWords(words, true) {
			return denyByRule(r)
		}
	}
	return allow("")
}

// managedAllows reports whether the organisation allows an action without
// asking. v is our own verdict on it.
func (p *policy) managedAllows(s *scope, a action, v verdict) bool {
	inEveryList := func(kind actionKind, covers func(managedRule) bool) bool {
		for _, list := range s.managed.allowed {
			if !slices.ContainsFunc(list, func(r managedRule) bool { return r.kind == kind && covers(r) }) {
				return false
			}
		}
		return len(s.managed.allowed) > 0
	}
	switch a.kind {
	case actRead, actWrite:
		return inEveryList(a.kind, func(r managedRule) bool {
			return matchesAny(r.globs(s.root, p.home), filepath.Join(v.path, "x"))
		})
	case actShell, actPowerShell:
		if v.steps == nil {
			return false
		}
		for _, st := range v.steps {
			covers := func(r managedRule) bool { return r.coversWords(st.words, false) }
			if st.words[0] != "cd" && !inEveryList(actShell, covers) {
				return false
			}
		}
	}
	return true
}

// outerSecrets are the rules for reading that come from outside.
func (p *policy) outerSecrets(s *scope) []secretRule {
	var rules []secretRule
	for _, r := range s.managed.closed {
		if r.kind == actRead {
			for _, glob := range r.globs(s.root, p.home) {
				rules = append(rules, newSecretRule("Copilot's rule "+r.text, glob, ""))
			}
		}
	}
	if s.host == nil {
		return rules
	}
	globs := slices.Clone(s.host.hidden)
	for _, path := range sortedKeys(s.host.paths) {
		if s.host.paths[path] == accessNone && !within(path, s.root) {
			globs = append(globs, literalGlob(path))
		}
	}
	for _, glob := range globs {
		rules = append(rules, newSecretRule("closed by Codex's sandbox", glob, ""))
	}
	return rules
}
