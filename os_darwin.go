package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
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
