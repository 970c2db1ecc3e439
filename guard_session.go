// The checks before every prompt. What they look for reaches the model, or runs,
// without any tool call for the hook to see.

package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode"
)

// sessionCheck looks at one session's folder.
type sessionCheck struct {
	policy           *policy
	scope            *scope
	dir, copilotHome string
	top              string // of the repository, or the folder itself outside git
	trusted          bool
	seen             map[string]bool

	hooked  bool // our hook is loaded
	hooks   []otherHook
	missing error           // a listed file is not there, which is harmless only if the list is stale
	loaded  []string        // the instruction files, and the folders of skills
	imports []string        // what they name with @
	stamp   strings.Builder // changes when one of the files that were checked does
}

// newSessionCheck is for a session in the scope's root. origin is the folder
// whose trust counts: that root, or the workspace that it is a copy of.
func newSessionCheck(cfg *config, s *scope, origin string) *sessionCheck {
	return &sessionCheck{
		policy:      &cfg.policy,
		scope:       s,
		dir:         s.root,
		top:         cmp.Or(repoTop(s.root), s.root),
		copilotHome: cfg.copilotHome(),
		trusted:     cfg.allowRepoCode || cfg.copilotTrusts(origin),
		seen:        map[string]bool{},
	}
}

// isSecret judges the file that Copilot would load.
func (c *sessionCheck) isSecret(paths ...string) bool {
	return c.policy.secretOf(c.scope, true, paths...) != nil || c.policy.isOwn(c.scope, paths[len(paths)-1])
}

// run takes Copilot's answer to /env, and the name of our plugin.
func (c *sessionCheck) run(report, plugin string) error {
	sections, err := reportSections(report)
	if err != nil {
		return err
	}
	for _, line := range sections["Hooks"] {
		_, sources, _ := strings.Cut(line, "(sources: ")
		for i, source := range strings.Split(sources, "`") {
			path := c.absolute(source)
			switch {
			case i%2 == 0:
			case source == plugin:
				c.hooked = c.hooked || strings.HasPrefix(line, "- preToolUse:")
			case !c.trusted && within(c.top, path) && isFile(path) &&
				(!within(c.copilotHome, path) || within(c.copilotHome, c.top)):
				return c.bringsCode(path, "is a hook")
			default:
				c.hooks = append(c.hooks, otherHook{source, strings.HasPrefix(line, "- preToolUse:")})
			}
		}
	}
	// The folders are walked too: /env lists no agent's file, not every copy of
	// an instruction file, and in older releases no hook of an untrusted repository.
	for folder := c.dir; ; folder = filepath.Dir(folder) {
		for _, kind := range []struct{ folders, kind string }{
			{".github/hooks", "hook"}, {".github/agents .claude/agents", "agent"},
			{"AGENTS.md CLAUDE.md GEMINI.md .github/copilot-instructions.md .github/instructions .claude/rules",
				"instruction"},
			{".github/skills .claude/skills .claude/commands .agents/skills", "skill"},
			{".github/copilot/settings.json .github/copilot/settings.local.json", "settings"},
			{".claude/settings.json .claude/settings.local.json", "settings"},
		} {
			for name := range strings.FieldsSeq(kind.folders) {
				if err := c.walk(filepath.Join(folder, name), kind.kind); err != nil {
					return err
				}
			}
		}
		if folder == c.top {
			break
		}
	}
	for _, line := range sections["Skills"] {
		if parts := strings.Split(line, "`"); len(parts) >= 3 {
			if err := c.walk(c.absolute(parts[len(parts)-2]), "skill"); err != nil {
				return err
			}
		}
	}
	for _, line := range sections["Custom Instructions"] {
		if strings.HasPrefix(line, "No ") {
			continue
		}
		// Files with the same content are listed as "a + b".
		names := strings.Split(strings.TrimSuffix(strings.TrimPrefix(line, "- `"), "`"), " + ")
		if whole := strings.Join(names, " + "); exists(c.absolute(whole)) {
			names = []string{whole}
		}
		for _, name := range names {
			if !exists(c.absolute(name)) {
				c.missing = fail(codeUnsafeInstructions, "Give the file a plain name.",
					"Cannot check the instruction file that Copilot lists as %q.", line)
				fmt.Fprintln(&c.stamp, "missing", name)
			}
			if real, _ := resolve(c.absolute(name)); isFile(real) {
				c.loaded = append(c.loaded, real)
			}
			if err := c.instructions(c.absolute(name), ""); err != nil {
				return err
			}
		}
	}
	return nil
}

// reportSections returns the lines under each **Title**.
func reportSections(report string) (map[string][]string, error) {
	sections, title := map[string][]string{}, ""
	for line := range strings.Lines(report) {
		line = strings.TrimRight(line, "\r\n")
		if strings.HasPrefix(line, "**") && strings.HasSuffix(line, "**") {
			title = strings.Trim(line, "*")
			if sections[title] != nil {
				sections = nil // forged by a name with a line break in it
				break
			}
			sections[title] = []string{}
		} else if line != "" {
			sections[title] = append(sections[title], line)
		}
	}
	if sections["Hooks"] == nil || sections["Custom Instructions"] == nil {
		return nil, fail(codeGuardFailed,
			"Use a Copilot release that this bridge knows, and plain names for agents and skills.",
			"Cannot read Copilot's answer to /env: %q.", clip(report, 300))
	}
	return sections, nil
}

func (c *sessionCheck) absolute(path string) string {
	path = c.policy.expandHome(path)
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(c.top, path)
}

func (c *sessionCheck) bringsCode(path, what string) error {
	return fail(codeUntrustedRepository,
		"Read that file first, because either way out runs its code as you: trust the folder in Copilot (run "+
			"`copilot` there), or set COPILOT_ACP_ALLOW_REPO_HOOKS=true.",
		"%q %s, and Copilot does not trust this folder. No prompt was sent.", relative(c.top, path), what)
}

func (c *sessionCheck) leaks(path, format string, args ...any) error {
	return fail(codeUnsafeInstructions, "Remove that link or import, then call again.",
		"%q %s, which Copilot would send to the model. No prompt was sent.", relative(c.top, path),
		fmt.Sprintf(format, args...))
}

// walk checks the files of one kind at or below path. It follows links, as
// Copilot does.
func (c *sessionCheck) walk(path, kind string) error {
	info, err := os.Stat(path)
	if err != nil {
		return c.unreachable(path, err)
	}
	if strings.ContainsFunc(relative(c.top, path), func(r rune) bool { return r == '`' || unicode.IsControl(r) }) {
		return fail(codeUnsafeInstructions, "Give it a plain name.",
			"The name %q could forge Copilot's list of what it has loaded. No prompt was sent.", relative(c.top, path))
	}
	if !info.IsDir() {
		fmt.Fprintln(&c.stamp, path, info.Size(), info.ModTime().UnixNano())
	}
	extension := strings.ToLower(filepath.Ext(path))
	switch {
	case !info.IsDir() && kind == "hook":
		if extension == ".json" && !c.trusted && definesHooks(path) {
			return c.bringsCode(path, "is a hook")
		}
	case kind == "settings": // they can turn our hook off, so a change must lead to a new check
	case !info.IsDir():
		if extension == ".md" {
			return c.markdown(path, kind)
		}
	default:
		real, _ := resolve(path)
		// A skill is a folder with SKILL.md in it, and its other files are not loaded.
		if skill := filepath.Join(path, "SKILL.md"); kind == "skill" && isFile(skill) {
			return c.walk(skill, kind)
		}
		if c.seen[kind+real] {
			return nil
		}
		c.seen[kind+real] = true
		if len(c.seen) > 10_000 {
			return fail(codeUnsafeInstructions, "Remove the link that leads there.",
				"%q holds too many folders to check.", relative(c.top, path))
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			return c.unreachable(path, err)
		}
		for _, entry := range entries {
			if err := c.walk(filepath.Join(path, entry.Name()), kind); err != nil {
				return err
			}
		}
	}
	return nil
}

// unreachable passes only what Copilot cannot reach either.
func (c *sessionCheck) unreachable(path string, err error) error {
	for _, harmless := range []error{fs.ErrNotExist, fs.ErrPermission, syscall.ENOTDIR, syscall.ELOOP} {
		if errors.Is(err, harmless) {
			return nil
		}
	}
	return fail(codeGuardFailed, "Fix the cause, then call again.", "Cannot check %q: %v.", relative(c.top, path), err)
}

// definesHooks reports false only for a file that plainly holds none.
func definesHooks(path string) bool {
	var file struct {
		Version int
		Schema  string `json:"$schema"`
		Hooks   map[string][]json.RawMessage
	}
	data, err := readJSONFile(path)
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err != nil || decoder.Decode(&file) != nil || bytes.Count(data, []byte("{")) > 2 {
		return true
	}
	for _, hooks := range file.Hooks {
		if len(hooks) > 0 {
			return true
		}
	}
	return false
}
