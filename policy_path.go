// The rules for paths. A path is judged both as written and with its links
// resolved, and the rules that forbid ignore letter case.

package main

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	envVariants = ".env.*"
)

var (
	defaultSecrets = []string{
		".env", envVariants, ".envrc", "*.pem", "*.key", "*.p12", "*.pfx", "*.secret",
		"id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk",
		".ssh/**", ".aws/**", ".gnupg/**", ".npmrc", ".pypirc", ".netrc", "_netrc",
		".git-credentials", ".git/config", ".git/modules/**/config", ".docker/config.json", ".kube/config", ".config/gh/hosts.yml",
		".copilot/*config.json", ".copilot/session-state/**", ".codex/auth.json", ".claude/.credentials.json", "proc/**/environ",
	}

	// sparedEnvs are the endings that envVariants leaves readable.
	sparedEnvs = []string{"example", "sample", "template", "dist"}

	// protectedPatterns are the files through which git or an agent runs code or
	// changes its rules.
	protectedPatterns = []string{
		".git", ".github/hooks", ".github/copilot", ".github/agents", ".github/extensions", ".github/lsp.json", ".github/mcp.json",
		".claude/agents", ".claude/hooks", ".claude/settings*.json", ".claude.json", ".codex", ".copilot", ".mcp.json",
		".cursor/mcp.json", ".cursor/hooks.json", ".gemini/settings.json", ".vscode/mcp.json", ".vscode/settings.json", ".vscode/tasks.json",
	}
)

// target is an entry of targetPaths: all at or below base, or those paths below
// it that match glob.
type target struct {
	base string
	glob []string
}

func (t target) covers(path string) bool {
	return within(t.base, path) && matchGlob(t.glob, pathNames(path[len(t.base):]))
}

func (t target) String() string {
	return filepath.Join(t.base, strings.ReplaceAll(strings.Join(t.glob, "/"), `\[`, "["))
}

func (s *scope) targeted(path string) bool {
	return s.targets == nil || slices.ContainsFunc(s.targets, func(t target) bool { return t.covers(path) })
}

// secretPattern returns the pattern that makes one of the paths secret, or "".
func (p *policy) secretPattern(paths ...string) string {
	if !p.denySecrets {
		return ""
	}
	for _, path := range slices.Compact(paths) {
		names := foldedNames(path)
		for i, pattern := range p.secrets {
			judged := names
			if last := len(names) - 1; pattern == envVariants && last >= 0 && slices.Contains(sparedEnvs, strings.TrimPrefix(names[last], ".env.")) {
				judged = names[:last]
			}
			if matchGlob(p.secretGlob[i], judged) {
				return pattern
			}
		}
	}
	return ""
}

// secretGlobs spells the secret patterns for git and ripgrep, which match from
// dir down. A pattern that begins above dir also yields what is left of it.
func (p *policy) secretGlobs(dir string) []string {
	if !p.denySecrets {
		return nil
	}
	var globs []string
	above := append(foldedNames(dir), "\x00") // an end mark that no name holds
	for _, pattern := range p.secrets {
		names := pathNames(pattern)
		for i := range names {
			rest := strings.Join(names[i:], "/")
			switch {
			case i > 0 && (rest == "**" || !matchGlob(anyDepth(strings.Join(names[:i], "/")+"/\x00"), above)):
			case rest == envVariants:
				globs = append(append(globs, globsExcept(".env.", sparedEnvs)...), rest+"/**")
			case strings.HasSuffix(rest, "/**"):
				globs = append(globs, rest)
			default:
				globs = append(globs, rest, rest+"/**")
			}
		}
	}
	return globs
}

func (p *policy) screenSecret(name string, paths ...string) verdict {
	if pattern := p.secretPattern(paths...); pattern != "" {
		return deny("secret_path", "COPILOT_ACP_SECRET_PATTERNS=!"+pattern, "%q is a secret file (%s). Go on without its content.", name, pattern)
	}
	return allow("not_secret")
}

// screen applies the rules that reads and writes share.
func (p *policy) screen(s *scope, dir, path string) (place, verdict) {
	at, err := locate(dir, path)
	if err != nil {
		return at, deny("bad_path", "", "The path %q cannot be used: %v. Name the file plainly.", clip(path, 200), err)
	}
	if v := p.screenSecret(relative(s.root, at.written), at.written, at.entry, at.real); !v.allowed {
		return at, v
	}
	if info, err := os.Stat(at.real); err == nil && info.Mode()&(fs.ModeDevice|fs.ModeNamedPipe|fs.ModeSocket) != 0 {
		return at, deny("bad_path", "", "%q is a device, pipe or socket, not a file. Go on without it.", path)
	}
	return at, verdict{allowed: true, path: at.real}
}

func (p *policy) judgeRead(s *scope, dir, path string) verdict {
	at, v := p.screen(s, dir, path)
	switch {
	case !v.allowed:
	case within(s.tempDir, at.real):
		v.rule = "read_output"
	case p.modeOf(s) == modeDeny:
		return denyByMode(modeDeny, "Reads")
	case !p.allowReads:
		return deny("reads_off", "COPILOT_ACP_ALLOW_READS=true", "Reading files is off. Answer from what you already have.")
	case within(s.root, at.real) || withinAny(s.extraDirs, at.real) || p.writableOutside(s, at.real):
		v.rule = "read_in_scope"
	default:
		return deny("outside_workspace", "pass its folder in additionalDirs", "%q is outside the workspace %q. Work with the files inside.", at.real, s.root)
	}
	return v
}

// writeBan returns the denial that every write in the scope would get.
func (p *policy) writeBan(s *scope) (verdict, bool) {
	switch mode := p.modeOf(s); {
	case s.readOnly != nil:
		return *s.readOnly, true
	case mode == modeDeny || mode == modeRead:
		return denyByMode(mode, "Writes"), true
	case p.allowWrites == "none":
		return deny("writes_off", "COPILOT_ACP_ALLOW_WRITES=primary-workspace", "Writing files is off. Say what you would change."), true
	}
	return verdict{}, false
}

func (p *policy) writableOutside(s *scope, path string) bool {
	_, barred := p.writeBan(s)
	return !barred && !s.confined && (p.allowWrites == "anywhere" ||
		p.allowWrites == "workspace-and-additional" && p.extraMode != "none" && withinAny(p.operatorDirs, path))
}

// judgeWrite judges a link and its end alike: a patch may delete the one or
// write through to the other.
func (p *policy) judgeWrite(s *scope, path string) verdict {
	at, v := p.screen(s, s.root, path)
	if !v.allowed {
		return v
	}
	if ban, barred := p.writeBan(s); barred {
		return ban
	}
	if v := p.screenProtected(s, at); !v.allowed {
		return v
	}
	for _, path := range []string{at.entry, at.real} {
		switch inside := within(s.root, path); {
		case !inside && !p.writableOutside(s, path):
			return deny("outside_workspace", "COPILOT_ACP_ALLOW_WRITES, or another workspaceRoot", "%q is outside the workspace %q. Write only inside it.", path, s.root)
		case inside && !s.targeted(path):
			return deny("outside_targets", "add it to targetPaths", "%q is not among this request's targets. Leave it, and say what it needs.", relative(s.root, path))
		}
	}
	v.rule = "write_in_scope"
	return v
}

func (p *policy) screenProtected(s *scope, at place) verdict {
	// Names above the repository do not count: Codex keeps worktrees in ~/.codex.
	top := repoTop(s.root)
	for _, path := range slices.Compact([]string{at.written, at.entry, at.real}) {
		own := withinAny(p.ownFiles, path) || within(s.privateDir, path) && !(s.confined && within(s.root, path))
		// A repository within the workspace has controls of its own.
		control := withinAny(s.controlsAt(s.root).files, path) || withinAny(s.controlsAt(cmp.Or(repoTop(filepath.Dir(path)), s.root)).files, path)
		if own || control || matchesAny(protectedPatterns, relative(top, path)) {
			return deny("protected_path", "", "%q controls git, an agent or this policy, and is never writable. Say what the user should change.", relative(s.root, path))
		}
	}
	return allow("")
}
