// What a repository's configuration could make git run or read.

package main

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	modeSubmodule = "160000"
	// maxSubmoduleDepth stops a submodule that is a link to its own parent.
	maxSubmoduleDepth = 16
)

type configEntry struct {
	gitSetting
	file  string // where it stands
	local bool   // it is the repository's own
}

// config lists the configuration of the repository at top, or outside any if
// top is empty. Naming the git folder gets it even where git distrusts its owner,
// and would otherwise leave it out without a word.
func (g gitRepo) config(ctx context.Context, top string) ([]configEntry, error) {
	var out strings.Builder
	run := gitRun{args: []string{"config", "--list", "--show-scope", "--show-origin", "-z"}, stdout: &out}
	if top != "" {
		own, _ := gitFolders(top)
		run.env = []string{"GIT_DIR=" + own}
	}
	if err := g.in(cmp.Or(top, g.dir)).run(ctx, run); err != nil {
		return nil, err
	}
	fields, err := splitFields("config", out.String())
	if err != nil || len(fields) == 0 || len(fields)%3 != 0 { // our own settings are always there
		return nil, cutShort("config")
	}
	var entries []configEntry
	for entry := range slices.Chunk(fields, 3) {
		scope, origin, setting := entry[0], entry[1], entry[2]
		if file, inFile := strings.CutPrefix(origin, "file:"); inFile {
			key, value, _ := strings.Cut(setting, "\n")
			entries = append(entries, configEntry{gitSetting{key, value}, file, scope == "local"})
		}
	}
	return entries, nil
}

// configInForce is config for a command that is about to run, and fails unless git will
// work at top. Git passes over a .git that is no repository, and core.worktree moves it.
func (g gitRepo) configInForce(ctx context.Context, top string) ([]configEntry, error) {
	entries, err := g.config(ctx, top)
	if err != nil || top == "" {
		return entries, err
	}
	own, _ := gitFolders(top)
	isLocal := func(e configEntry) bool { return e.local }
	moves := func(e configEntry) bool { return e.key == "core.worktree" && realPathFrom(own, e.value) != top }
	if slices.ContainsFunc(entries, isLocal) && !slices.ContainsFunc(entries, moves) {
		return entries, nil
	}
	found, err := g.in(top).output(ctx, "rev-parse", "--show-toplevel")
	found = strings.TrimSuffix(found, "\n")
	if err == nil && !sameFile(found, top) {
		err = fail(codeGitFailed, "Remove that .git, or its setting core.worktree.",
			"With the .git in %q, git would work in %q.", top, found)
	}
	return entries, err
}

// filtersOff returns the settings that turn off every filter of the repository
// and of its submodules. One such as `python -m nbstripout` would import
// a file that Copilot wrote.
func (g gitRepo) filtersOff(ctx context.Context, depth int) ([]gitSetting, error) {
	top := repoTop(g.dir)
	if depth > maxSubmoduleDepth {
		return nil, fail(codeGitFailed, "Remove the link that leads there.", "The submodules at %q form a loop.", top)
	}
	entries, err := g.configInForce(ctx, top)
	if err != nil || top == "" {
		return nil, err
	}
	var settings []gitSetting
	for _, e := range entries {
		if strings.HasPrefix(e.key, "filter.") && strings.Count(e.key, ".") > 1 {
			driver := e.key[:strings.LastIndex(e.key, ".")]
			settings = append(settings, gitSetting{driver + ".clean", ""}, gitSetting{driver + ".smudge", ""},
				gitSetting{driver + ".process", ""}, gitSetting{driver + ".required", "false"})
		}
	}
	g.dir = top
	submodules, err := g.submodules(ctx)
	for _, path := range submodules {
		more, err := g.in(path).filtersOff(ctx, depth+1)
		if err != nil {
			return nil, err
		}
		settings = append(settings, more...)
	}
	return settings, err
}

// submodules returns those that are checked out. The index says which they
// are, with or without an entry in .gitmodules.
func (g gitRepo) submodules(ctx context.Context) ([]string, error) {
	paths, err := g.gitLinks(ctx)
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return !isWorkTree(path) }), err
}

// gitLinks is what a listing of the index has found, and how that index was.
type gitLinks struct {
	index os.FileInfo
	paths []string
}

// gitLinks lists an index only once, since in a large repository that takes as long as a diff.
func (g gitRepo) gitLinks(ctx context.Context) ([]string, error) {
	index, _ := os.Stat(g.indexFile())
	if known, ok := g.cfg.gitLinks.Load(g.dir); ok {
		links := known.(gitLinks)
		if os.SameFile(index, links.index) && changeTime(index).Equal(changeTime(links.index)) {
			return links.paths, nil
		}
	}
	settled := index != nil && time.Since(changeTime(index)) > clockTick
	entries, err := g.fields(ctx, "ls-files", "--stage", "-z")
	var paths []string
	for _, entry := range entries {
		if strings.HasPrefix(entry, modeSubmodule+" ") {
			_, name, _ := strings.Cut(entry, "\t")
			paths = append(paths, filepath.Join(g.dir, name))
		}
	}
	if err == nil && settled {
		g.cfg.gitLinks.Store(g.dir, gitLinks{index, paths})
	}
	return paths, err
}

// controls returns the files through which the repository around dir can make
// git or an agent run a program, with their links resolved.
func (g gitRepo) controls(ctx context.Context) ([]string, error) {
	repository := repoTop(g.dir)
	entries, err := g.config(ctx, repository)
	if err != nil && (repository != "" || !failedWith(err, codeGitRequired)) {
		return nil, err
	}
	top, found := cmp.Or(repository, g.dir), map[string]bool{}
	add := func(dir, path string) string {
		at, err := locate(dir, g.cfg.policy.expandHome(path))
		if err == nil && !within(at.real, top) {
			found[at.real] = true
			// It would be at these places, if a folder replaced a link on the way.
			trace(at.written, func(entry string, rest []string) {
				if place := filepath.Join(entry, filepath.Join(rest...)); !within(place, top) {
					found[place] = true
				}
			})
		}
		return at.written
	}
	for _, pattern := range protectedPatterns { // where they lead, if they are links
		add(top, strings.Replace(pattern, "*", "", 1))
		add(top, strings.Replace(pattern, "*", ".local", 1))
	}
	own, common := gitFolders(top)
	hookDirs := []string{filepath.Join(common, "hooks")}
	add(top, own)
	add(top, common)
	for _, e := range entries {
		folder := filepath.Dir(add(top, e.file))
		switch {
		case e.key == "core.hookspath":
			hookDirs = append(hookDirs, add(top, e.value))
			if filepath.Base(e.value) == "_" { // husky's stubs, which run the scripts above them
				hookDirs = append(hookDirs, add(top, filepath.Dir(filepath.Clean(e.value))))
			}
		case strings.HasPrefix(e.key, "include") && strings.HasSuffix(e.key, ".path"):
			add(folder, e.value)
		}
	}
	for _, dir := range hookDirs {
		add(top, dir)
		hooks, _ := os.ReadDir(dir)
		for _, hook := range hooks {
			if real, _ := resolve(dir); real != top || slices.Contains(gitHookNames, hook.Name()) {
				add(dir, hook.Name())
			}
		}
		for _, name := range gitHookNames { // in case the folder is the repository's top
			add(dir, name)
		}
	}
	return sortedKeys(found), nil
}

var gitHookNames = strings.Fields(`pre-commit prepare-commit-msg commit-msg post-commit pre-merge-commit post-merge
	pre-rebase post-rewrite post-checkout pre-push pre-auto-gc post-index-change reference-transaction
	applypatch-msg pre-applypatch post-applypatch`)
