// The self-test, and what to do if it fails.

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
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
	defer s.close()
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
