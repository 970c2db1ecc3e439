// Telling when the sandbox is why a command failed.

package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// remember notes what a command sees, for hint.
func (s *sandbox) remember(folders []shownFolder, hidden hiddenPaths) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shown = append([]string{"/proc", "/dev", "/run/sandbox", s.view.temp}, sandboxSystem...)
	for _, folder := range folders {
		s.shown = append(s.shown, folder.path)
	}
	inGit := func(path string) bool { return withinAny(hidden.git, path) }
	s.hid = slices.DeleteFunc(slices.Clone(hidden.masked), inGit)
}

// hint says in one line how the sandbox may have caused a failure with this output, or returns "".
func (s *sandbox) hint(output string) string {
	const outside = " A command on COPILOT_ACP_COMMAND_ALLOWLIST runs outside it."
	says := func(phrases string) bool { return mentions(output, phrases) }
	hidden, unshown := s.missedIn(output)
	switch {
	case !s.view.network && says(`network is unreachable|ENETUNREACH|EAI_AGAIN|ENOTFOUND|failure in name resolution|`+
		`t resolve host|t resolve proxy|dial tcp: lookup|UnknownHost|unknown host|failed to lookup address`):
		return "The sandbox has no network. COPILOT_ACP_SANDBOX_NETWORK=true gives it the host's."
	case hidden != "":
		return fmt.Sprintf("The sandbox hides %q as a secret. COPILOT_ACP_SECRET_PATTERNS says which of a "+
			"workspace's files are.%s", hidden, outside)
	case unshown != "":
		return fmt.Sprintf("The sandbox does not show %q. COPILOT_ACP_SANDBOX_READ_PATHS adds a folder.", unshown)
	case says(`EOVERFLOW|value too large for defined data type`):
		return "The sandbox cannot change what belongs to another user, or to a second group of yours." + outside
	case says(`EXDEV|cross-device link`):
		return "The sandbox cannot rename an existing folder, or link across mounts; mv and cp work." + outside
	case says(`EROFS|read-only file system`):
		return "The sandbox can write only to the workspace, the home folder and /tmp." + outside
	case says(`not a git repository|could not find repository|RepositoryNotFound|no VCS found`):
		return "The sandbox hides git's objects, so only the git on PATH can read the repository." + outside
	case says(`no new privileges|sudo must be|sudo.conf is owned by|effective uid is not 0`):
		return "The sandbox gives no further rights, so sudo does not work." + outside
	case !s.view.network && says(`connection refused|ECONNREFUSED|failed to connect to|couldn't connect to`):
		return "The sandbox has a loopback of its own, and a server in it ends with its command. " +
			"COPILOT_ACP_SANDBOX_NETWORK=true gives it the host's network."
	}
	return ""
}

// missedIn finds the paths that output complains of and the command could not
// see. It does not look whether they exist, which the model is not to learn.
func (s *sandbox) missedIn(output string) (hidden, unshown string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	apart := func(r rune) bool { return strings.ContainsRune(" \t\r\n'\"‘’`:,;()[]=", r) }
	elsewhere := []string{s.view.home, "/home", "/opt", "/srv", "/mnt", "/var", "/run", "/snap"}
	for line := range strings.Lines(output) {
		if !mentions(line, "no such file|ENOENT|not found|not exist|cannot find|bad interpreter") {
			continue
		}
		line = strings.ReplaceAll(line, s.view.top+"/", "") // which can hold spaces
		for word := range strings.FieldsFuncSeq(line, apart) {
			word = filepath.Clean(word)
			named := func(path string) bool {
				name := "/" + filepath.Base(path)
				return within(path, word) || strings.HasSuffix(path, "/"+word) && strings.Contains(word, ".") ||
					strings.HasPrefix(name, "/.") && strings.HasPrefix("/"+word, name+"/")
			}
			if slices.ContainsFunc(s.hid, named) {
				hidden = cmp.Or(hidden, clip(word, 200))
			} else if withinAny(elsewhere, word) && !withinAny(s.shown, word) {
				unshown = cmp.Or(unshown, clip(word, 200))
			}
		}
	}
	return hidden, unshown
}
