// The keeper on Windows: it joins a job object that kills its members when the
// keeper's handle closes, and all that the program starts is born into that job.

package main

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
	"unsafe"
)

const errRefused = syscall.Errno(10061) // WSAECONNREFUSED

func selfPath() (string, error) { return os.Executable() }

func startKeeper(cmd *exec.Cmd) (letGo func(), err error) {
	const createNoWindow = 0x08000000
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP | createNoWindow}
	cmd.WaitDelay = time.Second
	return func() { cmd.Process.Kill() }, cmd.Start()
}

// jobLimits is JOBOBJECT_EXTENDED_LIMIT_INFORMATION on 64-bit systems.
type jobLimits struct {
	_     [2]int64
	flags uint32
	_     [124]byte
}

func keep(cmd *exec.Cmd) (int, error) {
	const extendedLimits, killOnClose = 9, 0x2000
	kernel := syscall.NewLazyDLL("kernel32.dll")
	job, _, err := kernel.NewProc("CreateJobObjectW").Call(0, 0)
	if job == 0 {
		return 0, fmt.Errorf("creating a job object: %w", err)
	}
	limits := jobLimits{flags: killOnClose}
	if ok, _, err := kernel.NewProc("SetInformationJobObject").
		Call(job, extendedLimits, uintptr(unsafe.Pointer(&limits)), unsafe.Sizeof(limits)); ok == 0 {
		return 0, fmt.Errorf("limiting the job object: %w", err)
	}
	self, _ := syscall.GetCurrentProcess()
	if ok, _, err := kernel.NewProc("AssignProcessToJobObject").Call(job, uintptr(self)); ok == 0 {
		return 0, fmt.Errorf("joining the job object: %w", err)
	}
	bridge, err := os.FindProcess(os.Getppid())
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go func() {
		bridge.Wait()
		cmd.Process.Kill()
	}()
	cmd.Wait()
	return cmd.ProcessState.ExitCode(), nil
}

// onStdoutClosed leaves a closed output to be noticed at the next write.
func onStdoutClosed(func()) {}

// hardLinked is not known from a stat here.
func hardLinked(os.FileInfo) bool { return false }

func changeTime(info os.FileInfo) time.Time { return info.ModTime() }

// lockFile fails if another holds the lock, unless it is to wait. It locks a
// byte far past the end, since Windows lets nobody read what is locked.
func lockFile(file *os.File, wait bool) error {
	const exclusive, failAtOnce = 2, 1
	flags := uintptr(exclusive)
	if !wait {
		flags |= failAtOnce
	}
	at := &syscall.Overlapped{OffsetHigh: 1 << 30}
	lock := syscall.NewLazyDLL("kernel32.dll").NewProc("LockFileEx")
	if ok, _, err := lock.Call(file.Fd(), flags, 0, 1, 0, uintptr(unsafe.Pointer(at))); ok == 0 {
		return err
	}
	return nil
}

func closeLocked(file *os.File) { file.Close() }

func copyOwner(_, _ string) error { return nil }

// hasAttributes stands for the file's access list, which a new file would lack.
func hasAttributes(string) bool { return true }

// isMine holds for all in the temp folder, which is the user's own here.
func isMine(os.FileInfo) bool { return true }
