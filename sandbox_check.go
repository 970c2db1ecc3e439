// The self-test, and telling when the sandbox is why a command failed.

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// checkSandbox runs a command in a sandbox below scratch. It has to mount for
// real, since Ubuntu grants a namespace and then no right in it.
func checkSandbox(scratch string) error {
	_, err := mountPoints()
	if err != nil {
		return fmt.Errorf("%w: %w", errNoSandbox, err)
	}
	dir, err := os.MkdirTemp(scratch, "check-")
	if err != nil {
		return fmt.Errorf("%w: %w", errNoSandbox, err)
	}
	defer removeTree(dir)
	err = trySandbox(realPath(dir))
	if err == nil {
		return nil
	}
	if !errors.Is(err, errNoSandbox) {
		err = fmt.Errorf("%w: %w", errNoSandbox, err)
	}
	return fmt.Errorf("%w. %s", err, sandboxRemedy(scratch, err.Error(), smallSetting))
}

func trySandbox(dir string) error {
	top := dir + "/top"
	err := errors.Join(
		os.MkdirAll(top+"/folder", 0o700),
		os.Mkdir(dir+"/temp", 0o700),
		os.WriteFile(top+"/folder/old", nil, 0o600),
		os.WriteFile(top+"/canary", nil, 0o600),
		os.WriteFile(dir+"/outside", nil, 0o600),
	)
	if err != nil {
		return err
	}
	s, err := newSandbox(dir, sandboxView{
		top: top, home: dir + "/home", temp: dir + "/temp",
		env:     []string{"PATH=/usr/bin:/bin:/run/current-system/sw/bin"},
		secrets: func(dir string) ([]string, error) { return []string{dir + "/canary"}, nil },
		git:     func(context.Context, string, []string, io.Writer, io.Writer) int { return gitFatal },
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	// Replacing a folder takes an extended attribute, which not every file system has.
	const script = "test ! -e canary && test ! -e ../outside && rm -r folder && mkdir folder"
	output := &excerpt{headSize: 300}
	var changes []layerChange
	code, err := s.run(ctx, top, script, output, func(found []layerChange) func(string) bool {
		changes = found
		return nil
	})
	switch {
	case err != nil:
		return err
	case code != 0:
		return fmt.Errorf("its self-test, which looks for a hidden file, exited with %d: %q", code, output)
	case len(changes) != 1 || changes[0].path != top+"/folder/old" || !exists(changes[0].path):
		return errors.New("the overlay did not record a change")
	}
	return nil
}

func smallSetting(path string) string { return strings.TrimSpace(smallFile(path)) }

// sandboxRemedy names the likeliest fix for a failed self-test. read returns a file's text.
func sandboxRemedy(scratch, failure string, read func(path string) string) string {
	const sysctl = "/proc/sys/"
	refused := strings.Contains(failure, "not permitted") || strings.Contains(failure, "permission denied")
	refused = refused && !strings.Contains(failure, "whiteout") // which is the file system's doing
	switch {
	case read(sysctl+"user/max_user_namespaces") == "0":
		return "User namespaces are off. Run `sudo sysctl user.max_user_namespaces=15000`."
	case refused && read(sysctl+"kernel/unprivileged_userns_clone") == "0":
		return "User namespaces are for root only. Run `sudo sysctl kernel.unprivileged_userns_clone=1`."
	case refused && read(sysctl+"kernel/apparmor_restrict_unprivileged_userns") == "1":
		self, _ := os.Executable()
		return fmt.Sprintf("AppArmor restricts user namespaces. Save `abi <abi/4.0>, profile %[1]s %[2]q "+
			"flags=(unconfined) { userns, }` as /etc/apparmor.d/%[1]s, and run "+
			"`sudo apparmor_parser -r /etc/apparmor.d/%[1]s`.", programName, self)
	case refused:
		return "A container or another sandbox refuses namespaces or mounts. Docker allows them with `--security-opt " +
			"seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`."
	case strings.Contains(failure, "overlay"):
		return fmt.Sprintf("It needs Linux 5.12 or later, and %q on a file system such as ext4, xfs, btrfs or, from "+
			"Linux 6.6, tmpfs. NFS will not do, nor an overlay, as in most containers. "+
			"Point TMPDIR at a volume.", scratch)
	}
	return "It needs Linux 5.12 or later on x64 or arm64, and bash."
}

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
