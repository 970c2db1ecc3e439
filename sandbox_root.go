// The plan of a command's file system. It starts empty, so what is not named
// here does not exist. The user's folders are shown through overlays, since no
// socket can be reached through one.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// sandboxSystem is shown read-only.
var sandboxSystem = strings.Fields("/usr /etc /bin /sbin /lib /lib32 /lib64 /libx32 /nix/store /gnu/store " +
	"/sys/devices/system/cpu /sys/fs/cgroup /sys/kernel/mm")

// sandboxPlan is all that the init is told.
type sandboxPlan struct {
	Mounts  []sandboxMount
	Links   map[string]string // made where nothing is yet
	Files   map[string]string // likewise
	Scratch string
	Dir     string
	Script  string
	Env     []string // but for PATH
	Path    string
	Network bool
	Started time.Time
}

// sandboxMount is a bind of Source, or else an overlay.
type sandboxMount struct {
	At       string
	Source   string
	Writable bool

	Lower       []string // from the top down
	Upper, Work string
	Optional    bool // a toolchain that cannot be shown must not stop other commands
}

// furnish makes what all commands share.
func (s *sandbox) furnish() error {
	return errors.Join(
		os.WriteFile(filepath.Join(s.dir, "closed-file"), nil, 0),
		os.Mkdir(filepath.Join(s.dir, "closed-folder"), 0o500),
		s.folders.furnishHome(filepath.Join(s.dir, "home")),
	)
}

func (s *sandbox) plan(l *layer, dir, work string) (*sandboxPlan, error) {
	p := &sandboxPlan{Scratch: s.dir, Dir: dir, Env: s.environment(), Network: s.view.network}
	p.Path = sandboxBin + ":" + cmp.Or(s.folders.getenv("PATH"), "/usr/local/bin:/usr/bin:/bin")
	p.Links = map[string]string{"/var/tmp": "/tmp"}
	p.Files = map[string]string{}
	if s.view.over != "" {
		p.Links[s.view.over] = s.view.top
	}
	s.folders.addVenvs(dir)
	// A link that has since taken a folder's place must not choose what is shown.
	folders := slices.DeleteFunc(slices.Clone(s.folders.found), func(f shownFolder) bool {
		return !exists(f.path+"/.") || realPath(f.path) != f.path
	})
	if !showsPath(folders, s.view.top) {
		return nil, fmt.Errorf("%q is gone, or has a link in its path", s.view.top)
	}
	for _, name := range s.folders.names {
		p.alias(name)
	}
	hidden, repos, err := s.findHidden(folders)
	if err != nil {
		return nil, err
	}
	p.Files[sandboxGitRepos] = strings.Join(repos, "\x00")
	err = cmp.Or(l.prepare(hidden), s.planSystem(p, folders, hidden))
	if err != nil {
		return nil, err
	}
	for _, folder := range folders {
		mount, err := s.overlay(folder, l, hidden, work)
		if err != nil {
			return nil, err
		}
		p.Mounts = append(p.Mounts, mount)
	}
	slices.SortStableFunc(p.Mounts, func(a, b sandboxMount) int { return cmp.Compare(a.At, b.At) })
	s.remember(folders, hidden)
	return p, nil
}

// alias returns where path really is, and has path lead there.
func (p *sandboxPlan) alias(path string) string {
	real := realPath(path)
	if real != path {
		p.Links[path] = real
	}
	return real
}

func (s *sandbox) planSystem(p *sandboxPlan, folders []shownFolder, hidden hiddenPaths) error {
	for _, dir := range sandboxSystem {
		if exists(dir) && p.alias(dir) == dir {
			p.Mounts = append(p.Mounts, sandboxMount{At: dir, Source: dir})
		}
	}
	var covered []string
	for _, path := range slices.Sorted(slices.Values(slices.Concat(s.private, hidden.masked))) {
		if !withinAny(sandboxSystem, path) || showsPath(folders, path) || withinAny(covered, path) {
			continue
		}
		info, err := os.Lstat(path)
		if err != nil || info.Mode().Type() == fs.ModeSymlink {
			continue
		}
		covered = append(covered, path)
		cover := "closed-file"
		if info.IsDir() {
			cover = "closed-folder"
		}
		p.Mounts = append(p.Mounts, sandboxMount{At: path, Source: filepath.Join(s.dir, cover)})
	}
	if s.view.network { // it often links into /run
		resolver, _ := os.ReadFile("/etc/resolv.conf")
		p.Files[realPath("/etc/resolv.conf")] = string(resolver)
	}
	home := p.alias(s.view.home)
	if home != "/" && !showsPath(folders, home) {
		p.Mounts = append(p.Mounts, sandboxMount{At: home, Source: filepath.Join(s.dir, "home"), Writable: true})
	}
	self, err := s.ownProgram()
	p.Mounts = append(p.Mounts,
		sandboxMount{At: "/tmp", Source: s.view.temp, Writable: true},
		sandboxMount{At: p.alias(s.view.temp), Source: s.view.temp, Writable: true},
		sandboxMount{At: sandboxBin + "/git", Source: self},
		sandboxMount{At: sandboxGitSocket, Source: filepath.Join(s.dir, "git.sock")},
	)
	return err
}

// privateSettings finds what root or a group may read in dirs and others may
// not, sockets, and the usual files for tokens.
func privateSettings(dirs ...string) (private []string) {
	visit := func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return nil
		}
		plain := entry.IsDir() || entry.Type().IsRegular()
		if plain && info.Mode()&0o004 != 0 && entry.Name() != "npmrc" && entry.Name() != "environment" {
			return nil
		}
		private = append(private, path)
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	}
	for _, dir := range dirs {
		filepath.WalkDir(dir, visit)
	}
	return private
}

func (s *sandbox) environment() []string {
	env := slices.DeleteFunc(slices.Clone(s.view.env), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains([]string{"PATH", "HOME", "TMPDIR", "TMP", "TEMP", "GOTMPDIR", "XDG_RUNTIME_DIR"}, name)
	})
	return append(env, "HOME="+s.view.home, "TMPDIR=/tmp")
}

func (s *sandbox) overlay(folder shownFolder, l *layer, hidden hiddenPaths, work string) (sandboxMount, error) {
	name := s.nameFor(folder.path)
	m := sandboxMount{At: folder.path, Lower: []string{folder.path}, Optional: folder.tool}
	m.Upper, m.Work = filepath.Join(s.dir, "caches", name), filepath.Join(work, name)
	var masked []string
	if folder.path == s.view.top {
		m.Upper, masked = l.dir, slices.Clone(s.view.deleted)
		if s.view.over != "" {
			m.Lower = []string{s.view.over, folder.path}
			masked = slices.DeleteFunc(masked, func(path string) bool { return l.below(l.name(path)).info != nil })
		}
	}
	for _, path := range hidden.masked {
		if path != folder.path && within(folder.path, path) {
			masked = append(masked, path)
		}
	}
	slices.Sort(masked)
	mask := filepath.Join(s.dir, "masks", name)
	if !slices.Equal(masked, s.masks[folder.path]) {
		s.masks[folder.path] = []string{"unfinished"}
		err := writeMask(mask, m, masked)
		if err != nil {
			return m, err
		}
		s.masks[folder.path] = masked
	}
	if len(masked) > 0 {
		m.Lower = slices.Insert(m.Lower, 0, mask)
	}
	mode := permissionsOf([]string{folder.path}, "").Perm()
	return m, cmp.Or(os.MkdirAll(m.Work, 0o700), os.MkdirAll(m.Upper, 0o700), os.Chmod(m.Upper, mode))
}

// nameFor gives a shown folder the same short name for the whole run.
func (s *sandbox) nameFor(path string) string {
	if !slices.Contains(s.named, path) {
		s.named = append(s.named, path)
	}
	return strconv.Itoa(slices.Index(s.named, path))
}
