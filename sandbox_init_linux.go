// The init: process 1 of a sandbox. It builds the root that the plan describes,
// gives up its rights, and is the command's parent until the command ends.

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"
)

// What package syscall lacks. The numbers are the same on x64 and arm64.
const (
	sysOpenTree     = 428
	sysMoveMount    = 429
	sysFSOpen       = 430
	sysFSConfig     = 431
	sysFSMount      = 432
	sysCloseRange   = 436
	sysMountSetattr = 442

	atCWD       = ^uintptr(99)
	atEmptyPath = 0x1000
	atRecursive = 0x8000
	openPath    = 0x200000

	mountReadOnly = 1
	mountNoSUID   = 2
	mountNoDev    = 4
)

// sandboxInit reads the plan from its input. It reports on descriptor 3: why it could not
// start the command, or the exit code once no other process is left.
func sandboxInit() int {
	const reportPipe = 3
	// Rights are dropped for one thread, which then starts the command.
	runtime.LockOSThread()
	command, err := startInSandbox()
	if err != nil {
		syscall.Write(reportPipe, []byte(err.Error()))
		return 1
	}
	go func() {
		io.Copy(io.Discard, os.Stdin) // to its end, since the newline after the plan may still be unread
		os.Exit(1)
	}()
	code := awaitAll(command)
	syscall.Write(reportPipe, []byte(strconv.Itoa(code)))
	// So the bridge need not wait while the kernel takes the mounts down.
	for fd := 1; fd <= reportPipe; fd++ {
		syscall.Close(fd)
	}
	return code
}

// awaitAll returns the command's exit code. When the command ends, so does all that it started.
func awaitAll(command int) (code int) {
	for ended := false; ; {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WALL, nil)
		if err == syscall.ECHILD {
			return code
		}
		if pid == command && !ended {
			code, ended = exitCode(status), true
		}
		if ended {
			syscall.Kill(-1, syscall.SIGKILL) // all others in this namespace
		}
	}
}

func startInSandbox() (pid int, err error) {
	if os.Getpid() != 1 {
		return 0, errors.New(sandboxInitName + " is for the bridge's own use")
	}
	var plan sandboxPlan
	err = json.NewDecoder(os.Stdin).Decode(&plan)
	if err != nil {
		return 0, err
	}
	err = buildRoot(&plan)
	if err != nil {
		return 0, err
	}
	err = confine(plan.Network)
	if err != nil {
		return 0, err
	}
	bash := "/bin/bash"
	if !isFile(bash) { // as on NixOS
		os.Setenv("PATH", plan.Path)
		bash, _ = exec.LookPath("bash")
	}
	// The /dev/null of the host is on a writable mount, where root could change its mode.
	null, err := os.Open("/dev/null")
	if err != nil {
		return 0, err
	}
	defer null.Close()
	awaitFileClock(plan.Started)
	pid, err = syscall.ForkExec(bash, []string{"bash", "-c", plan.Script}, &syscall.ProcAttr{
		Dir:   plan.Dir,
		Env:   append(plan.Env, "PATH="+plan.Path),
		Files: []uintptr{null.Fd(), 1, 2},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	return pid, during(fmt.Sprintf("starting bash in %q", plan.Dir), err)
}

// awaitFileClock waits for the clock that stamps files, which lags by up to a
// tick. Then all that others change while the command runs is stamped after started.
func awaitFileClock(started time.Time) {
	const realtimeCoarse = 5
	for range 100 {
		var now syscall.Timespec
		syscall.Syscall(syscall.SYS_CLOCK_GETTIME, realtimeCoarse, uintptr(unsafe.Pointer(&now)), 0)
		if time.Unix(now.Unix()).After(started) {
			return
		}
		time.Sleep(200 * time.Microsecond)
	}
}

// looseMount is a mount that is attached nowhere yet.
type looseMount struct {
	at string
	fd uintptr
}

// buildRoot attaches the mounts only once the host's root is gone. Their places
// can lie in /tmp and the home, where an earlier command may have left links.
func buildRoot(plan *sandboxPlan) error {
	err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, "")
	if err != nil {
		return during("making mounts private", err)
	}
	mounts, err := openMounts(plan)
	if err != nil {
		return err
	}
	// Read-only, since root could write to /proc/sys without any capability.
	proc, err := newMount("proc", mountReadOnly|mountNoSUID|mountNoDev)
	if err != nil {
		return during("mounting /proc", err)
	}
	noKeys, errKeys := bindMount("/dev/null", mountReadOnly)
	err = cmp.Or(errKeys, enterEmptyRoot(plan.Scratch))
	if err != nil {
		return during("changing the root", err)
	}
	for _, m := range mounts {
		err = m.attach()
		if err != nil {
			return during(fmt.Sprintf("mounting %q", m.at), err)
		}
	}
	maps.Copy(plan.Links, map[string]string{
		"/dev/fd": "/proc/self/fd", "/dev/ptmx": "pts/ptmx",
		"/dev/stdin": "fd/0", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2",
	})
	// These fail where something is already, which is as it should be.
	for _, path := range slices.Sorted(maps.Keys(plan.Links)) {
		os.MkdirAll(filepath.Dir(path), 0o755)
		os.Symlink(plan.Links[path], path)
	}
	for path, text := range plan.Files {
		os.MkdirAll(filepath.Dir(path), 0o755)
		createFile(path, text)
	}
	// Last, since its links lead to our descriptors.
	err = looseMount{"/proc", proc}.attach()
	if err == nil && exists("/proc/keys") {
		err = looseMount{"/proc/keys", noKeys}.attach()
	}
	root, errRoot := syscall.Open("/", openPath, 0)
	return during("closing the root", cmp.Or(err, errRoot, restrictMount(uintptr(root), 0, mountReadOnly)))
}

func openMounts(plan *sandboxPlan) (mounts []looseMount, failed error) {
	add := func(at string, fd uintptr, err error) {
		mounts = append(mounts, looseMount{at, fd})
		failed = cmp.Or(failed, during(fmt.Sprintf("mounting %q", at), err))
	}
	// A device can be written on a read-only mount, while its mode cannot.
	for name := range strings.FieldsSeq("null zero full random urandom tty") {
		fd, err := bindMount("/dev/"+name, mountReadOnly|mountNoSUID)
		add("/dev/"+name, fd, err)
	}
	fd, err := newMount("devpts", mountNoSUID, "ptmxmode=0666")
	add("/dev/pts", fd, err)
	fd, err = newMount("tmpfs", mountNoSUID|mountNoDev, "size=1g", "nr_inodes=100k")
	add("/dev/shm", fd, err)
	for _, m := range plan.Mounts {
		switch {
		case m.Source == "":
			fd, err = overlayMount(m)
		case m.Writable:
			fd, err = bindMount(m.Source, mountNoSUID|mountNoDev)
		default:
			fd, err = bindMount(m.Source, mountNoSUID|mountNoDev|mountReadOnly)
		}
		if err == nil || !m.Optional {
			add(m.At, fd, err)
		}
	}
	return mounts, failed
}

func enterEmptyRoot(scratch string) error {
	root, err := newMount("tmpfs", mountNoSUID|mountNoDev, "mode=0755")
	if err != nil {
		return err
	}
	steps := []func() error{
		looseMount{scratch, root}.attach,
		func() error { return syscall.Chdir(scratch) },
		func() error { return syscall.PivotRoot(".", ".") },
		func() error { return syscall.Unmount(".", syscall.MNT_DETACH) },
		func() error { return syscall.Chdir("/") },
	}
	for _, step := range steps {
		err = step()
		if err != nil {
			return err
		}
	}
	return nil
}

// overlayMount names its folders by descriptors, since their paths can be long and hold commas and colons.
func overlayMount(m sandboxMount) (uintptr, error) {
	var names []string
	for _, dir := range append([]string{m.Upper, m.Work}, m.Lower...) {
		fd, err := syscall.Open(dir, openPath|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
		if err != nil {
			return 0, err
		}
		defer syscall.Close(fd)
		names = append(names, fmt.Sprint("/proc/self/fd/", fd))
	}
	// volatile skips a sync of the whole disk when the command ends.
	fd, err := newMount("overlay", mountNoSUID|mountNoDev, "userxattr", "volatile", "index=off",
		"upperdir="+names[0], "workdir="+names[1], "lowerdir="+strings.Join(names[2:], ":"))
	return fd, during("overlay", err)
}

func newMount(fileSystem string, restrictions uintptr, options ...string) (uintptr, error) {
	const setFlag, setString, create = 0, 1, 6
	context, err := linuxCall(sysFSOpen, uintptr(cText(fileSystem)))
	if err != nil {
		return 0, err
	}
	defer syscall.Close(int(context))
	for _, option := range options {
		key, value, hasValue := strings.Cut(option, "=")
		if hasValue {
			_, err = linuxCall(sysFSConfig, context, setString, uintptr(cText(key)), uintptr(cText(value)))
		} else {
			_, err = linuxCall(sysFSConfig, context, setFlag, uintptr(cText(key)))
		}
		if err != nil {
			return 0, err
		}
	}
	_, err = linuxCall(sysFSConfig, context, create)
	if err != nil {
		return 0, err
	}
	return linuxCall(sysFSMount, context, 0, restrictions)
}

func bindMount(source string, restrictions uint64) (uintptr, error) {
	const clone = 1
	fd, err := linuxCall(sysOpenTree, atCWD, uintptr(cText(source)), clone|atRecursive)
	if err != nil {
		return 0, err
	}
	return fd, restrictMount(fd, atRecursive, restrictions)
}

func restrictMount(fd, flags uintptr, restrictions uint64) error {
	attributes := &[4]uint64{restrictions}
	_, err := linuxCall(sysMountSetattr, fd, uintptr(cText("")), atEmptyPath|flags,
		uintptr(unsafe.Pointer(attributes)), unsafe.Sizeof(*attributes))
	return err
}

func (m looseMount) attach() error {
	const fromDescriptor, followLinks = 0x4, 0x10
	defer syscall.Close(int(m.fd))
	var source syscall.Stat_t
	err := syscall.Fstat(int(m.fd), &source)
	switch {
	case err != nil || exists(m.at):
	case source.Mode&syscall.S_IFMT == syscall.S_IFDIR:
		err = os.MkdirAll(m.at, 0o755)
	default:
		err = cmp.Or(os.MkdirAll(filepath.Dir(m.at), 0o755), createFile(m.at, ""))
	}
	if err != nil {
		return err
	}
	_, err = linuxCall(sysMoveMount, m.fd, uintptr(cText("")), atCWD, uintptr(cText(m.at)), fromDescriptor|followLinks)
	return err
}

func createFile(path, text string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return cmp.Or(err, f.Close())
}

// linuxCall makes a system call. The directive keeps what its arguments point to alive and in place.
//
//go:uintptrescapes
func linuxCall(number uintptr, args ...uintptr) (uintptr, error) {
	var a [6]uintptr
	copy(a[:], args)
	result, _, errno := syscall.Syscall6(number, a[0], a[1], a[2], a[3], a[4], a[5])
	if errno != 0 {
		return 0, errno
	}
	return result, nil
}

func cText(s string) unsafe.Pointer { return unsafe.Pointer(&append([]byte(s), 0)[0]) }

// during says what was being done when err happened, if it did.
func during(what string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}
