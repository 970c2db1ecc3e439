// Submodules: each is a diff of its own, judged under its name in the workspace.

package main

import "context"

// gatherSubmodules goes into those whose commit changed and, for work on disk,
// into all: a repository's settings can keep git from calling one dirty.
func (s *reviewSubject) gatherSubmodules(ctx context.Context, d sides, files []*reviewFile) error {
	links := map[string]*reviewFile{}
	if d.to == onDisk {
		paths, err := d.git.submodules(ctx)
		if err != nil {
			return err
		}
		for _, path := range paths {
			name := relative(s.git.dir, path)
			links[name] = &reviewFile{name: name, oldName: name, oldMode: modeSubmodule, oldID: "HEAD"}
		}
	}
	for _, f := range files {
		if f.newMode == modeSubmodule {
			links[f.name] = f
		}
	}
	for _, name := range sortedKeys(links) {
		reason, err := s.gatherSubmodule(ctx, d, links[name])
		if err != nil {
			return err
		}
		if reason != "" && s.wanted(name+"/") {
			s.omit(name+"/", reason)
		}
	}
	return nil
}

// gatherSubmodule returns the reason why the submodule is omitted, or "".
func (s *reviewSubject) gatherSubmodule(ctx context.Context, outer sides, link *reviewFile) (string, error) {
	path := s.path(link.name)
	for _, name := range []string{link.name, link.oldName} {
		if v := s.judge(name); !v.allowed {
			return v.rule, nil
		}
	}
	if real, _ := resolve(path); real != path || repoTop(path) != path {
		return "a submodule that is not checked out", nil
	}
	d := sides{git: outer.git.in(path), prefix: link.name + "/", to: link.newID}
	if outer.to == onDisk {
		d.to = onDisk
	}
	var err error
	if link.oldMode == modeSubmodule {
		d.from, err = d.git.commit(ctx, link.oldID)
	} else {
		d.from, err = d.git.emptyTree(ctx)
	}
	if err == nil {
		s.submodules = append(s.submodules, d)
		err = s.gatherRepository(ctx, d)
	}
	if failedWith(err, codeGitFailed) {
		return "a submodule whose commits git cannot read", nil
	}
	return "", err
}
