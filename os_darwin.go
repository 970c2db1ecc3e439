package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

func selfPath() (string, error) { return os.Executable() }

// adoptOrphans cannot on macOS: an orphan is found only by its process group.
func adoptOrphans() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// processChildren maps each process to its children.
func processChildren() map[int][]int {
	children := map[int][]int{}
	table, _ := exec.Command("/bin/ps", "-axo", "pid=,ppid=").Output()
	for line := range strings.Lines(string(table)) {
		var pid, parent int
		if _, err := fmt.Sscan(line, &pid, &parent); err == nil {
			children[parent] = append(children[parent], pid)
		}
	}
	return children
}

// onStdoutClosed leaves a closed output to be noticed at the next write.
func onStdoutClosed(func()) {}

// changeTime cannot be set back, as tar and rsync do with the modification time.
func changeTime(info os.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctimespec.Unix())
}

// hasAttributes cannot tell here, and most files have some.
func hasAttributes(string) bool { return true }
