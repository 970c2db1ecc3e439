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

// protectedPatterns are the files through which git or an agent runs code or
// changes its rules.
var protectedPatterns = strings.Fields(`
	.git .github/hooks .github/copilot .github/agents .github/extensions .github/lsp.json .github/mcp.json
	.claude/agents .claude/hooks .claude/plugins .claude/settings*.json .claude.json .codex .copilot .mcp.json
	.cursor/mcp.json .cursor/hooks.json .gemini/settings.json .vscode/mcp.json .vscode/settings.json .vscode/tasks.json
`)

// steeringPatterns may be written, but what they say steers an agent later.
var steeringPatterns = strings.Fields(`
	AGENTS.md AGENTS.override.md CLAUDE.md CLAUDE.local.md GEMINI.md SKILL.md copilot-instructions.md *.instructions.md
	.cursorrules .cursor/rules .github/instructions .github/prompts .github/agents .github/skills .github/hooks
	.github/copilot .claude .agents
`)

// target is an entry of targetPaths: all at or below base, or those paths below
// it that match glob.
type target struct {
	base string
	glob []string
	file bool // it stands for files, and for nothing in a folder of such a name
}

func (t target) covers(path string) bool {
	if !within(t.base, path) {
		return false
	}
	if t.file {
		return matchWhole(t.glob, pathNames(path[len(t.base):]))
	}
	return matchGlob(t.glob, pathNames(path[len(t.base):]))
}

func (t target) String() string {
	return filepath.Join(t.base, strings.ReplaceAll(strings.Join(t.glob, "/"), `\[`, "["))
}

func (s *scope) targeted(path string) bool {
	return s.targets == nil || slices.ContainsFunc(s.targets, func(t target) bool { return t.covers(path) })
}

// isBroad reports whether dir is the home folder or above it. Clients start
// servers there when no project is open.
func (p *policy) isBroad(dir string) bool {
	return dir == "" || within(dir, p.home) || dir == filepath.Dir(dir)
}

// opens reports whether a readable dir makes path readable. A broad one leaves
// out the home's dot-files and application data, and the kernel's folders.
func (p *policy) opens(dir, path string) bool {
	if !within(dir, path) || !p.isBroad(dir) {
		return within(dir, path)
	}
	if within(p.home, path) && path != p.home {
		first := fold(pathNames(path[len(p.home):])[0])
		return first[0] != '.' && !slices.Contains([]string{"library", "appdata", "snap"}, first)
	}
	return !withinAny([]string{"/proc", "/sys", "/dev", "/run"}, path)
}

// inScope reports whether path lies in a folder that the call may read.
func (p *policy) inScope(s *scope, path string) bool {
	for _, dirs := range [][]string{{s.root, s.repository}, s.extraDirs, s.loaded} {
		if slices.ContainsFunc(dirs, func(dir string) bool { return p.opens(dir, path) }) {
			return true
		}
	}
	return withinAny(p.libraries(), path) || p.writableOutside(s, path)
}

// isOwn reports whether path is where the bridge keeps its runs and its guard.
func (p *policy) isOwn(s *scope, path string) bool {
	if within(s.tempDir, path) || s.confined && within(topOf(s), path) {
		return false
	}
	return within(s.privateDir, path) || within(p.stateDir, path)
}

// isShut reports whether path is closed by where it lies, whatever its name.
func (p *policy) isShut(s *scope, path string) bool {
	return p.isOwn(s, path) || !within(s.tempDir, path) && !p.inScope(s, path)
}

// screen applies the rules that reads and writes share. With byContent, a file with
// a secret name passes if its content is harmless, as a .pem of certificates is.
func (p *policy) screen(s *scope, dir, path string, byContent bool) (place, verdict) {
	at, err := locate(dir, path)
	if err != nil {
		return at, deny("bad_path", "", "The path %q cannot be used: %v. Name the file plainly.", clip(path, 200), err)
	}
	return at, p.screenPlace(s, at, byContent)
}

func (p *policy) screenPlace(s *scope, at place, byContent bool) verdict {
	if rule := p.secretOf(s, byContent, at.written, at.entry, at.real); rule != nil {
		return denySecret(relative(s.root, at.written), rule)
	}
	info, err := os.Stat(at.real)
	if err == nil && info.Mode()&(fs.ModeDevice|fs.ModeNamedPipe|fs.ModeSocket) != 0 {
		return deny("bad_path", "", "%q is a device, pipe or socket, not a file. Go on without it.", at.written)
	}
	return verdict{allowed: true, path: at.real}
}

// judgeRead is for the file as it is on disk.
func (p *policy) judgeRead(s *scope, dir, path string) verdict {
	return p.judgeVersion(s, dir, path, true)
}

// judgeStored is for any version of the file that git holds.
func (p *policy) judgeStored(s *scope, dir, path string) verdict {
	return p.judgeVersion(s, dir, path, false)
}

func (p *policy) judgeVersion(s *scope, dir, path string, onDisk bool) verdict {
	at, v := p.screen(s, dir, path, onDisk)
	switch {
	case !v.allowed:
	case within(s.tempDir, at.real):
		v.rule = "read_output"
	case p.modeOf(s) == modeDeny:
		return denyByMode(modeDeny, "Reads")
	case !p.allowReads:
		return deny("reads_off", "COPILOT_ACP_ALLOW_READS=true",
			"Reading files is off. Answer from what you already have.")
	case p.isOwn(s, at.real):
		return deny("protected_path", "",
			"%q belongs to the program that relays this request. Go on without it.", at.real)
	case !p.inScope(s, at.real) && (within(s.root, at.real) || withinAny(s.extraDirs, at.real)):
		return deny("secret_path", "pass that very folder in additionalDirs",
			"%q is among the home folder's settings or the system's, which are closed. Go on without it.", at.real)
	case !p.inScope(s, at.real):
		return deny("outside_workspace", "pass its folder in additionalDirs",
			"%q is outside the workspace %q. Work with the files inside.", at.real, s.root)
	case s.host.access(at.real) == accessNone && !s.confined:
		return deny("outside_workspace", "open it in Codex's sandbox",
			"The calling Codex may not read %q. Go on without it.", at.real)
	default:
		v.rule = "read_in_scope"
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
		return deny("writes_off", "COPILOT_ACP_ALLOW_WRITES=primary-workspace",
			"Writing files is off. Say what you would change."), true
	}
	return verdict{}, false
}

func (p *policy) writableOutside(s *scope, path string) bool {
	if p.allowWrites != "anywhere" && (p.allowWrites != "workspace-and-additional" || p.extraMode == "none") {
		return false
	}
	_, barred := p.writeBan(s)
	opened := slices.ContainsFunc(p.operatorDirs, func(dir string) bool { return p.opens(dir, path) })
	return !barred && !s.confined && (opened || p.allowWrites == "anywhere")
}

// judgeWrite judges a link and its end alike: a patch may delete the one or
// write through to the other.
func (p *policy) judgeWrite(s *scope, path string) verdict {
	at, v := p.screen(s, s.root, path, false)
	if !v.allowed {
		return v
	}
	return p.judgePlace(s, at, false)
}

// judgeEntry is for a landing, which replaces the very entry at path and follows
// no link. A folder needs no target, since each file in it does.
func (p *policy) judgeEntry(s *scope, path string, folder bool) verdict {
	at := place{path, path, path}
	if v := p.screenPlace(s, at, false); !v.allowed && !(folder && s.secrets.matchAs(path, true, false) == nil) {
		return v
	}
	return p.judgePlace(s, at, folder)
}

func (p *policy) judgePlace(s *scope, at place, untargeted bool) verdict {
	if ban, barred := p.writeBan(s); barred {
		return ban
	}
	if v := p.screenProtected(s, at); !v.allowed {
		return v
	}
	if kindOnDisk(at.entry) == entryOther {
		if v := p.screenWay(s, at.entry); !v.allowed {
			return v
		}
	}
	for _, path := range slices.Compact([]string{at.entry, at.real}) {
		switch inside := within(s.root, path); {
		case !inside && !p.writableOutside(s, path):
			return deny("outside_workspace", "COPILOT_ACP_ALLOW_WRITES, or another workspaceRoot",
				"%q is outside the workspace %q. Write only inside it.", path, s.root)
		case inside && !untargeted && !s.targeted(path):
			return deny("outside_targets", "add it to targetPaths",
				"%q is not among this request's targets. Leave it, and say what it needs.", relative(s.root, path))
		case s.host.access(path) != accessWrite && !s.confined:
			return denyByHost(path)
		}
		if v := p.screenManagedWrite(s, path); !v.allowed {
			return v
		}
	}
	return verdict{allowed: true, rule: "write_in_scope", path: at.real}
}

func (p *policy) screenProtected(s *scope, at place) verdict {
	for _, path := range slices.Compact([]string{at.written, at.entry, at.real}) {
		protected := p.isOwn(s, path) || p.protectsByName(s, path)
		// A repository within the workspace has controls of its own.
		for _, dir := range []string{s.root, cmp.Or(repoTop(filepath.Dir(path)), s.root)} {
			files, err := s.controlsAt(dir)
			if err != nil {
				return deny("git_unavailable", "make `git config --list` work there",
					"Git cannot say which files are its hooks and settings, so none may be written. %v", err)
			}
			leadsThere := func(file string) bool { return within(path, file) && kindOnDisk(path) == entryOther }
			protected = protected || withinAny(files, path) || slices.ContainsFunc(files, leadsThere)
		}
		if protected {
			return deny("protected_path", "",
				"%q controls git, an agent or this policy, and is never writable. Say what the user should change.",
				relative(s.root, path))
		}
	}
	return allow("")
}

func (p *policy) protectsByName(s *scope, path string) bool {
	// Agents keep work trees in their own folders, as in ~/.codex/worktrees.
	// There, the names above the work tree do not count.
	top, judged := cmp.Or(repoTop(s.root), s.root), path
	if strings.HasSuffix(top, ".git") || !within(top, path) || !strings.Contains(filepath.ToSlash(top), "worktrees/") {
		top = ""
	} else {
		judged = relative(top, path)
	}
	for _, own := range p.ownFiles() {
		if within(own, path) && !within(own, top) {
			return true
		}
	}
	return matchesAny(protectedPatterns, judged) || p.shadowsProgram(s, path)
}

// shadowsProgram reports whether PATH would find path in place of a program
// that Copilot starts unasked.
func (p *policy) shadowsProgram(s *scope, path string) bool {
	if !slices.Contains([]string{"git", "bash", "sh", "node", "copilot"}, programOf(path)) {
		return false
	}
	return slices.ContainsFunc(p.searchPath, func(dir string) bool {
		at, err := locate(s.root, cmp.Or(dir, "."))
		return err == nil && at.real == filepath.Dir(path)
	})
}

// inProject reports whether path belongs to the project at root.
func (p *policy) inProject(root, path string) bool { return within(p.projectAt(root), path) }

// projectAt returns the repository around root, or else root. It is "" for the home folder or above it.
func (p *policy) projectAt(root string) string {
	for _, dir := range []string{repoTop(root), root} {
		if !p.isBroad(dir) {
			return dir
		}
	}
	return ""
}

// programIn returns the program of that name in a folder of PATH, or "". projects
// says that it, or a link that leads to it, lies in the project at root.
func (p *policy) programIn(root, dir, name string) (path string, projects bool) {
	for _, file := range []string{name, name + ".exe"} {
		if info, err := os.Stat(absolute(root, filepath.Join(dir, file))); err != nil || !isProgram(info) {
			continue
		}
		if at, err := locate(root, filepath.Join(dir, file)); err == nil {
			project := p.projectAt(root)
			own := within(project, at.written) || within(project, at.entry) || within(project, at.real)
			return at.written, own || !filepath.IsAbs(dir)
		}
	}
	return "", false
}

func isProgram(info fs.FileInfo) bool {
	return info.Mode().IsRegular() && (info.Mode()&0o111 != 0 || strings.HasSuffix(info.Name(), ".exe"))
}

// findProgram returns the first such program on PATH that is not the project's, or "".
func (p *policy) findProgram(root, name string) string {
	for _, dir := range p.searchPath {
		if path, projects := p.programIn(root, dir, name); path != "" && !projects {
			return path
		}
	}
	return ""
}

// searchPathFor is PATH without the project's folders that hold a git or a shell.
func (p *policy) searchPathFor(root string) string {
	project := p.projectAt(root)
	dirs := slices.DeleteFunc(slices.Clone(p.searchPath), func(dir string) bool {
		if filepath.IsAbs(dir) && !within(project, dir) && !within(project, realPath(dir)) {
			return false
		}
		return slices.ContainsFunc([]string{"git", "bash", "sh"}, func(name string) bool {
			_, projects := p.programIn(root, dir, name)
			return projects
		})
	})
	return strings.Join(dirs, string(filepath.ListSeparator))
}

func (p *policy) expandHome(path string) string {
	if names := pathNames(path); strings.HasPrefix(path, "~") && names[0] == "~" && p.home != "" {
		return p.home + path[1:]
	}
	return path
}
