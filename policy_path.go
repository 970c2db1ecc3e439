// The rules for paths. A path is judged both as written and with its links
// resolved, and the rules that forbid ignore letter case.

package main

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

const (
	maxPathLength = 4096
	envVariants   = ".env.*"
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

// place is a path as it is written and as it resolves.
type place struct {
	written string // absolute and clean
	entry   string // the name in its real folder; a link if the last name is one
	real    string
}

func locate(dir, path string) (place, error) {
	if path == "" || len(path) > maxPathLength || strings.ContainsRune(path, 0) {
		return place{}, errors.New("it is empty, too long or holds a NUL")
	}
	if runtime.GOOS == "windows" && !plainWindowsPath(path) {
		return place{}, errors.New("Windows would read it as a device, a stream or another name") //lint:ignore ST1005 a name
	}
	if !filepath.IsAbs(path) {
		path = dir + string(filepath.Separator) + path
	}
	at := place{written: filepath.Clean(path)}
	folder, err := resolve(filepath.Dir(at.written))
	if err != nil {
		return place{}, err
	}
	at.entry = filepath.Join(folder, filepath.Base(at.written))
	if at.real, err = resolveFrom(folder, []string{filepath.Base(at.written)}); err != nil {
		return place{}, err
	}
	// Copilot drops "link/.." from the text, while a command follows the link.
	if slices.Contains(pathNames(path), "..") {
		if other, err := resolve(path); err != nil || other != at.real {
			return place{}, errors.New("it has .. after a link")
		}
	}
	return at, nil
}

// plainWindowsPath refuses what Windows reads as something else: streams,
// devices, trailing dots and spaces, and paths relative to a drive.
func plainWindowsPath(path string) bool {
	path = strings.ReplaceAll(path, `\`, "/")
	if len(path) > 2 && path[1:3] == ":/" {
		path = path[3:]
	} else if strings.HasPrefix(path, "/") {
		return false
	}
	return !slices.ContainsFunc(strings.Split(path, "/"), func(name string) bool {
		stem, _, _ := strings.Cut(strings.ToLower(name), ".")
		stem = strings.TrimRight(stem, " ")
		return strings.Contains(name, ":") || name != "." && name != ".." && strings.TrimRight(name, ". ") != name ||
			slices.Contains([]string{"con", "prn", "aux", "nul", "conin$", "conout$"}, stem) ||
			len(stem) == 4 && (stem[:3] == "com" || stem[:3] == "lpt") && '0' <= stem[3] && stem[3] <= '9'
	})
}

// resolve follows the links of an absolute path as the system would. Unlike
// filepath.EvalSymlinks it copes with a path, or a link's end, that does not
// exist yet, and follows Windows junctions.
func resolve(path string) (string, error) {
	volume := filepath.VolumeName(path)
	return resolveFrom(volume+string(filepath.Separator), pathNames(path[len(volume):]))
}

func resolveFrom(at string, names []string) (string, error) {
	for links := 0; len(names) > 0; {
		next := filepath.Join(at, names[0])
		names = names[1:]
		info, err := os.Lstat(next)
		if err == nil && info.Mode()&(fs.ModeSymlink|fs.ModeIrregular) != 0 {
			if to, err := os.Readlink(next); err == nil {
				if links++; links > 40 {
					return "", errors.New("its links form a loop")
				}
				volume := filepath.VolumeName(to)
				if len(to) > len(volume) && os.IsPathSeparator(to[len(volume)]) {
					at = volume + string(filepath.Separator)
				}
				names = append(pathNames(to[len(volume):]), names...)
				continue
			}
		}
		if at = next; err == nil && runtime.GOOS == "windows" {
			if at, err = filepath.EvalSymlinks(next); err != nil { // spells out short names
				return "", err
			}
		}
	}
	return at, nil
}

// within reports whether path is dir or below it. Another letter case counts
// only where the file system says that it is the same folder.
func within(dir, path string) bool {
	if dir == "" || len(path) < len(dir) || len(path) > len(dir) && !os.IsPathSeparator(path[len(dir)]) && !os.IsPathSeparator(dir[len(dir)-1]) {
		return false
	}
	head := path[:len(dir)]
	if head == dir || !strings.EqualFold(head, dir) {
		return head == dir
	}
	a, errA := os.Stat(dir)
	b, errB := os.Stat(head)
	return errA == nil && errB == nil && os.SameFile(a, b)
}

func withinAny(dirs []string, path string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return within(dir, path) })
}

// relative names path for people and models: from root if it lies there.
func relative(root, path string) string {
	if !within(root, path) {
		return path
	}
	if names := pathNames(path[len(root):]); len(names) > 0 {
		return strings.Join(names, "/")
	}
	return "."
}

// repoTop returns the top of the git work tree around dir, or "". A bare
// repository on the way counts as none: Copilot can write one, with any
// configuration, and git before 2.38 would adopt it.
func repoTop(dir string) string {
	top, _ := findRepo(dir)
	return top
}

func findRepo(dir string) (top string, bare bool) {
	has := func(name string) bool { return exists(filepath.Join(dir, name)) }
	for ; !has(".git"); dir = filepath.Dir(dir) {
		if bare = has("HEAD") && (has("objects") || has("commondir")); bare || dir == filepath.Dir(dir) {
			return "", bare
		}
	}
	return dir, false
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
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
