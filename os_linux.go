package main

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"
)

// selfPath runs this very program, even after its file has been replaced.
func selfPath() (string, error) {
	pid, err := os.Readlink("/proc/self")
	running := "/proc/" + pid + "/exe"
	// Under an emulator that is the emulator, and only the link's text names us.
	name, _ := os.Readlink(running)
	named, errNamed := os.Stat(name)
	actual, errActual := os.Stat(running)
	if errNamed == nil && errActual == nil && !os.SameFile(named, actual) {
		return name, nil
	}
	return running, err
}

// adoptOrphans makes us the parent of every descendant that loses its own.
func adoptOrphans() *syscall.SysProcAttr {
	const setChildSubreaper = 36
	syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 1, 0)
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// processChildren maps each process to its children.
func processChildren() map[int][]int {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		var state string
		var parent int
		if _, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent); err == nil {
			children[parent] = append(children[parent], pid)
		}
	}
	return children
}

// onStdoutClosed calls f when the reader of our output is gone, which we would
// otherwise learn only at the next write.
func onStdoutClosed(f func()) {
	poll, err := syscall.EpollCreate1(syscall.EPOLL_CLOEXEC)
	if err != nil {
		return
	}
	// With no event asked for, only errors and hang-ups are reported.
	if syscall.EpollCtl(poll, syscall.EPOLL_CTL_ADD, syscall.Stdout, &syscall.EpollEvent{}) != nil {
		syscall.Close(poll)
		return
	}
	go func() {
		for {
			if n, err := syscall.EpollWait(poll, make([]syscall.EpollEvent, 1), -1); n > 0 {
				f()
				return
			} else if err != nil && err != syscall.EINTR {
				return
			}
		}
	}()
}

// changeTime cannot be set back, as tar and rsync do with the modification time.
func changeTime(info os.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix())
}

// hasAttributes reports whether a file has extended attributes, as an ACL is.
func hasAttributes(path string) bool {
	size, _ := syscall.Listxattr(path, nil)
	return size > 0
}
