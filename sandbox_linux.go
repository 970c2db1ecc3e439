// The bridge's side of what the sandbox needs from Linux.

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const opaqueAttribute = "user.overlay.opaque"

// initProcess is an init in new namespaces, which waits for its plan.
type initProcess struct {
	cmd            *exec.Cmd
	lifeline       io.WriteCloser // stays open after the plan, and the kernel closes it if we die
	output, report *os.File
}

func startInit(network bool) (*initProcess, error) {
	output, theirOutput, errOutput := os.Pipe()
	defer theirOutput.Close()
	report, theirReport, errReport := os.Pipe()
	defer theirReport.Close()
	// Not selfPath: from a new user namespace, only a process's own link can be followed.
	cmd := exec.Command("/proc/self/exe")
	cmd.Args, cmd.Dir, cmd.ExtraFiles = []string{sandboxInitName}, "/", []*os.File{theirReport}
	cmd.Env = []string{"GOMAXPROCS=1", "GORACE=atexit_sleep_ms=0"}
	cmd.Stdout, cmd.Stderr = theirOutput, theirOutput
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid:      true,
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC,
		UidMappings: identityMap("/proc/self/uid_map", os.Geteuid()),
		GidMappings: identityMap("/proc/self/gid_map", os.Getegid()),
		AmbientCaps: []uintptr{capSysAdmin, capNetAdmin, capSetPCap, capDACOverride},
	}
	if !network {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWNET
	}
	p := &initProcess{cmd: cmd, output: output, report: report}
	err := cmp.Or(errOutput, errReport)
	if err == nil {
		p.lifeline, err = cmd.StdinPipe()
	}
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		output.Close()
		report.Close()
		return nil, fmt.Errorf("making namespaces: %w", err)
	}
	return p, nil
}

// run has the init carry out the plan, and returns when no process of the command is
// left. The caller must then discard p. An error means that nothing has run.
func (p *initProcess) run(ctx context.Context, plan *sandboxPlan, output io.Writer) (int, error) {
	defer context.AfterFunc(ctx, func() { p.cmd.Process.Kill() })()
	var copying sync.WaitGroup
	copying.Go(func() {
		io.Copy(output, p.output)
		p.output.Close() // if nobody listens, the command must not wait
	})
	defer copying.Wait()
	p.lifeline.Write(jsonLine(plan))
	report, _ := io.ReadAll(p.report)
	// The pipe stays open if the command has sent it away through a socket.
	p.output.SetReadDeadline(time.Now().Add(10 * time.Second))
	if len(report) == 0 { // the init was killed, and the kernel ends all else before Wait returns
		p.cmd.Wait()
		return exitCode(p.cmd.ProcessState.Sys().(syscall.WaitStatus)), nil
	}
	code, err := strconv.Atoi(string(report))
	if err != nil {
		return -1, errors.New(string(report))
	}
	return code, nil
}

// discard returns when the init and its mounts are gone.
func (p *initProcess) discard() {
	p.cmd.Process.Kill()
	p.cmd.Wait()
	p.output.Close()
	p.report.Close()
}

// identityMap maps a user to themselves. Root maps everyone, and so can change
// the files of others as it can outside.
func identityMap(file string, own int) (ids []syscall.SysProcIDMap) {
	if os.Geteuid() != 0 || !mayMapOthers() {
		return []syscall.SysProcIDMap{{ContainerID: own, HostID: own, Size: 1}}
	}
	for line := range strings.Lines(smallFile(file)) {
		var first, outer, size int
		fmt.Sscan(line, &first, &outer, &size)
		ids = append(ids, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: size})
	}
	return ids
}

// mayMapOthers is false for a root that has given up CAP_SETUID or CAP_SETGID.
func mayMapOthers() bool {
	_, rest, _ := strings.Cut(smallFile("/proc/self/status"), "CapEff:")
	var caps uint64
	fmt.Sscanf(rest, "%x", &caps)
	return caps&(1<<capSetGID) != 0 && caps&(1<<capSetUID) != 0
}

func mountPoints() (paths []string, err error) {
	table, err := os.ReadFile("/proc/self/mounts")
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(table)) {
		paths = append(paths, unescape.Replace(strings.Split(line, " ")[1]))
	}
	return paths, err
}

func replaceProcess(program string, args []string) error {
	return syscall.Exec(program, append([]string{program}, args...), os.Environ())
}

// makeWhiteout makes the device 0/0, which any user may, unless it is there.
func makeWhiteout(path string) error {
	err := syscall.Mknod(path, syscall.S_IFCHR, 0)
	if err != nil && err != syscall.EEXIST {
		return fmt.Errorf("making a whiteout for the overlay at %q: %w", path, err)
	}
	return nil
}

func isOpaque(dir string) bool {
	var value [1]byte
	syscall.Getxattr(dir, opaqueAttribute, value[:])
	return value[0] == 'y'
}

func setOpaque(dir string, opaque bool) error {
	switch {
	case opaque == isOpaque(dir):
		return nil
	case opaque:
		return syscall.Setxattr(dir, opaqueAttribute, []byte("y"), 0)
	}
	return syscall.Removexattr(dir, opaqueAttribute)
}

func freeRoom(dir string) diskRoom {
	var disk syscall.Statfs_t
	syscall.Statfs(dir, &disk)
	return diskRoom{bytes: int64(disk.Bavail) * int64(disk.Bsize), files: int64(disk.Ffree)}
}
