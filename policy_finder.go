// Finding the secret files below a folder, for whatever reads more than one
// file at a time.
//
// A folder's change time moves when an entry is added, removed or renamed. So
// its listing is kept, and looking again costs one stat for each folder.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	maxSearchedFolders = 500_000
	// A listing is not kept this soon after a change, since a second change
	// within the clock's tick would leave the same time.
	clockTick = 2 * time.Second
	// fewFolders is where a look for links stops being cheap enough for every tool call.
	fewFolders = 500
)

// folderListing is what matters of one folder's entries.
type folderListing struct {
	changed  time.Time
	folders  []string
	suspects []fs.DirEntry // a rule matches the name
	hasGit   bool
}

// secretLink is a link with a secret name, or one in a secret folder.
type secretLink struct {
	to   string
	way  []string // the entries that it passes
	rule *secretRule
}

// findings are what lies below a folder.
type findings struct {
	closed    []string // files and folders, but nothing below such a folder
	links     []secretLink
	templates []string // the folded names of spared templates
	gitDirs   []string // every entry named .git
	folders   int
}

// secretSearch is one look at a tree.
type secretSearch struct {
	set     *secretSet
	skip    func(path string) bool
	workers sync.WaitGroup
	free    chan struct{} // bounds the workers

	mu sync.Mutex // guards findings
	findings
}

// find looks below dir, but not at what skip says.
func (ss *secretSet) find(dir string, skip func(path string) bool) (findings, error) {
	search := &secretSearch{set: ss, skip: skip, free: make(chan struct{}, 4)}
	search.visit(dir, nil)
	search.workers.Wait()
	if search.folders > maxSearchedFolders {
		return search.findings, fmt.Errorf("it holds over %d folders, too many to look for secrets in",
			maxSearchedFolders)
	}
	slices.Sort(search.closed)
	return search.findings, nil
}

func (ss *secretSet) list(dir string) (*folderListing, error) {
	info, err := os.Lstat(dir)
	if err != nil || !info.IsDir() {
		return &folderListing{}, err
	}
	changed := changeTime(info)
	ss.mu.Lock()
	listing := ss.folders[dir]
	ss.mu.Unlock()
	if listing != nil && listing.changed.Equal(changed) {
		return listing, nil
	}
	settled := time.Since(changed) > clockTick
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	listing = &folderListing{changed: changed}
	names := append(foldedNames(dir), "")
	for _, entry := range entries {
		names[len(names)-1] = fold(entry.Name())
		listing.hasGit = listing.hasGit || entry.Name() == ".git"
		switch {
		case ss.suspects(names):
			listing.suspects = append(listing.suspects, entry)
		case entry.IsDir():
			listing.folders = append(listing.folders, entry.Name())
		}
	}
	if settled {
		ss.keep(dir, listing)
	}
	return listing, nil
}

func (ss *secretSet) suspects(names []string) bool {
	for i := range ss.rules {
		if ss.rules[i].endsAt(names) {
			return true
		}
	}
	return false
}

func (ss *secretSet) keep(dir string, listing *folderListing) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.folders == nil || len(ss.folders) > maxSearchedFolders {
		ss.folders = map[string]*folderListing{}
	}
	ss.folders[dir] = listing
}

func (s *secretSearch) note(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// visit looks at dir. If closedBy is set, dir is secret and only its links matter.
func (s *secretSearch) visit(dir string, closedBy *secretRule) {
	var tooMany bool
	s.note(func() {
		s.folders++
		tooMany = s.folders > maxSearchedFolders
	})
	if tooMany || s.skip(dir) {
		return
	}
	if closedBy != nil {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			s.follow(filepath.Join(dir, entry.Name()), entry, closedBy)
		}
		return
	}
	listing, err := s.set.list(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	if err != nil { // its files could still be opened by name
		s.note(func() { s.closed = append(s.closed, dir) })
		return
	}
	if listing.hasGit {
		s.note(func() { s.gitDirs = append(s.gitDirs, filepath.Join(dir, ".git")) })
	}
	for _, entry := range listing.suspects {
		s.examine(filepath.Join(dir, entry.Name()), entry)
	}
	for _, name := range listing.folders {
		path := filepath.Join(dir, name)
		select {
		case s.free <- struct{}{}:
			s.workers.Go(func() {
				s.visit(path, nil)
				<-s.free
			})
		default:
			s.visit(path, nil)
		}
	}
}

// examine is not cached: a file's content can change without its folder's change time moving.
func (s *secretSearch) examine(path string, entry fs.DirEntry) {
	rule := s.set.match(path, true)
	switch {
	case rule != nil:
		s.note(func() { s.closed = append(s.closed, path) })
		s.follow(path, entry, rule)
	case entry.IsDir():
		s.visit(path, nil)
	case s.set.match(path, false) == nil:
		s.note(func() { s.templates = append(s.templates, fold(entry.Name())) })
	}
}

func (s *secretSearch) follow(path string, entry fs.DirEntry, rule *secretRule) {
	if entry.IsDir() {
		s.visit(path, rule)
	} else if !entry.Type().IsRegular() {
		s.link(path, rule)
	}
}

func (s *secretSearch) link(path string, rule *secretRule) {
	var way []string
	to, err := trace(path, func(entry string, _ []string) { way = append(way, entry) })
	if err == nil && to != path {
		s.note(func() { s.links = append(s.links, secretLink{to, way, rule}) })
	}
}

// homeLinks finds where the home folder's secret files lead, as into a
// repository of dot-files. Only the rules that are plain names can be looked up.
func (ss *secretSet) homeLinks(home string) []secretLink {
	search := &secretSearch{set: ss, skip: func(path string) bool { return filepath.Base(path) == "session-state" }}
	// One listing spares a look-up for most rules, and this runs before every tool call.
	entries, unlisted := os.ReadDir(home)
	listed := map[string]bool{}
	for _, entry := range entries {
		listed[fold(entry.Name())] = true
	}
	for i, rule := range ss.rules {
		name := strings.TrimSuffix(rule.pattern, "/**")
		first, _, _ := strings.Cut(name, "/")
		if home == "" || strings.ContainsAny(name, "*?[") || unlisted == nil && !listed[fold(first)] {
			continue
		}
		if path := filepath.Join(home, name); exists(path) {
			search.link(path, &ss.rules[i])
			search.visit(path, &ss.rules[i])
		}
	}
	return search.links
}

// linkMemo holds the secret links that one call has found, by the folder that
// was searched. "" stands for the home folder.
type linkMemo struct {
	mu    sync.Mutex // guards found, and is held during a search
	found map[string]findings
}

// lookAgain forgets what is cheap to find anew. In a large tree, links are
// looked for once a call, and by whatever searches it.
func (m *linkMemo) lookAgain() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for dir, found := range m.found {
		if found.folders <= fewFolders {
			delete(m.found, dir)
		}
	}
}

// linkRoot returns the project in which a link to path could lie, or "".
func (p *policy) linkRoot(s *scope, path string) string {
	for _, dir := range slices.Concat([]string{repoTop(s.root), s.root}, s.extraDirs) {
		if within(dir, path) && !p.isBroad(dir) {
			return dir
		}
	}
	if top := repoTop(path); !p.isBroad(top) {
		return top
	}
	return ""
}

// secretLinks returns the secret links that could lead to path.
func (p *policy) secretLinks(s *scope, path string) []secretLink {
	m, root := s.links, p.linkRoot(s, path)
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, known := m.found[""]; !known {
		m.found[""] = findings{links: s.secrets.homeLinks(p.home)}
	}
	if _, known := m.found[root]; !known && len(s.secrets.rules) > 0 {
		// These two hold most of a project's folders, and none of its own links.
		m.found[root], _ = s.secrets.find(root, func(dir string) bool {
			return dir != root && (filepath.Base(dir) == "node_modules" || filepath.Base(dir) == ".git")
		})
	}
	return slices.Concat(m.found[""].links, m.found[root].links)
}

// screenWay is for a link that comes or goes. A file is secret as the end of a
// secret link only while that still leads there.
func (p *policy) screenWay(s *scope, path string) verdict {
	for _, link := range p.secretLinks(s, path) {
		if slices.Contains(link.way, path) {
			return deny("secret_path", link.rule.remedy, "A secret file (%s) is reached by way of %q. "+
				"Leave it, and say so.", link.rule.pattern, relative(s.root, path))
		}
	}
	return allow("")
}

// closedBelow returns all below dir that the scope may not read, as it is now.
func (p *policy) closedBelow(s *scope, dir string) (findings, error) {
	var mu sync.Mutex
	var shut []string
	found, err := s.secrets.find(dir, func(path string) bool {
		if path == dir || !p.isShut(s, path) {
			return false
		}
		mu.Lock()
		defer mu.Unlock()
		shut = append(shut, path)
		return true
	})
	if err != nil {
		return found, err
	}
	if within(dir, p.home) { // the search has shown us only its folders
		entries, _ := os.ReadDir(p.home)
		for _, entry := range entries {
			if path := filepath.Join(p.home, entry.Name()); p.isShut(s, path) {
				shut = append(shut, path)
			}
		}
	}
	root := p.linkRoot(s, dir)
	s.links.mu.Lock()
	delete(s.links.found, "")
	delete(s.links.found, root)
	if root == dir {
		s.links.found[root] = findings{links: found.links, folders: found.folders}
	}
	s.links.mu.Unlock()
	found.links = slices.Concat(found.links, p.secretLinks(s, dir))
	for _, link := range found.links {
		if within(dir, link.to) || within(link.to, dir) {
			shut = append(shut, slices.MaxFunc([]string{dir, link.to}, byLength))
		}
	}
	found.closed = slices.Compact(slices.Sorted(slices.Values(append(found.closed, shut...))))
	return found, nil
}

func byLength(a, b string) int { return cmp.Compare(len(a), len(b)) }
