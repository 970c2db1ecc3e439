//go:build unix

// What Linux and macOS share, above all the keeper.

package main

import (
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

const (
	errRefused = syscall.ECONNREFUSED

	// keeperGrace is the time between SIGTERM and SIGKILL. Claude Code kills
	// the bridge half a second after its first signal.
	keeperGrace = 100 * time.Millisecond
)

// startKeeper hands the keeper a pipe, which the kernel closes if we die. Its
// own session keeps it clear of signals to our group, and off the terminal.
func startKeeper(cmd *exec.Cmd) (letGo func(), err error) {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.WaitDelay = time.Second
	if err := cmd.Start(); err != nil {
		ours.Close()
		return nil, err
	}
	return func() { ours.Close() }, nil
}

func keep(cmd *exec.Cmd) (int, error) {
	const lifeline = 3
	syscall.CloseOnExec(lifeline)
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	go func() {
		os.NewFile(lifeline, "lifeline").Read(make([]byte, 1))
		stop <- syscall.SIGHUP
	}()
	runtime.LockOSThread() // Linux ties the program's life to the thread that starts it
	cmd.SysProcAttr = adoptOrphans()
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	pid := cmd.Process.Pid
	exited, childless := make(chan syscall.WaitStatus, 1), make(chan struct{})
	go func() {
		defer close(childless)
		for {
			var status syscall.WaitStatus
			if got, err := syscall.Wait4(-1, &status, 0, nil); got == pid {
				exited <- status
			} else if err != nil && err != syscall.EINTR {
				return
			}
		}
	}()
	var status syscall.WaitStatus
	select {
	case status = <-exited:
	case <-stop:
		signalDescendants(syscall.SIGTERM)
		select {
		case status = <-exited:
		case <-time.After(keeperGrace):
			signalDescendants(syscall.SIGKILL)
			status = <-exited
		}
	}
	syscall.Kill(-pid, syscall.SIGKILL)
	// Bounded, because a descendant may have become another user.
	for range 500 {
		select {
		case <-childless:
			return exitCode(status), nil
		case <-time.After(2 * time.Millisecond):
			signalDescendants(syscall.SIGKILL)
		}
	}
	return exitCode(status), nil
}

func signalDescendants(sig syscall.Signal) {
	children := processChildren()
	for queue := children[os.Getpid()]; len(queue) > 0; {
		pid := queue[0]
		syscall.Kill(pid, sig)
		queue = append(queue[1:], children[pid]...)
		delete(children, pid)
	}
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

func hardLinked(info os.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Nlink > 1 }

// lockFile fails if another holds the lock, unless it is to wait. The lock ends
// with its process.
func lockFile(file *os.File, wait bool) error {
	how := syscall.LOCK_EX
	if !wait {
		how |= syscall.LOCK_NB
	}
	for {
		if err := syscall.Flock(int(file.Fd()), how); err != syscall.EINTR {
			return err
		}
	}
}

// closeLocked unlocks first, since a child that is just starting shares the lock.
func closeLocked(file *os.File) {
	syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
	file.Close()
}

func copyOwner(from, to string) error {
	info, err := os.Lstat(from)
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	return os.Lchown(to, int(owner.Uid), int(owner.Gid))
}

func isMine(info os.FileInfo) bool { return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() }
