// What the init gives up before it starts the command, and the ways out that namespaces leave open.

package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"runtime"
	"syscall"
	"unsafe"
)

const (
	capChown       = 0
	capDACOverride = 1
	capFOwner      = 3
	capSetGID      = 6
	capSetUID      = 7
	capSetPCap     = 8
	capNetAdmin    = 12
	capSysAdmin    = 21
)

// confine acts on the calling thread, and so on all that it starts.
func confine(network bool) error {
	const closeOnExec, setNoNewPrivs = 4, 38
	var errNetwork error
	if !network {
		errNetwork = raiseLoopback()
	}
	// The bridge may have inherited descriptors, and passed them on.
	_, errFiles := linuxCall(sysCloseRange, 3, math.MaxUint32, closeOnExec)
	// Our other threads keep their rights, so the command must not trace us.
	_, errTrace := linuxCall(syscall.SYS_PRCTL, syscall.PR_SET_DUMPABLE, 0)
	_, errGain := linuxCall(syscall.SYS_PRCTL, setNoNewPrivs, 1)
	closeAbstractSockets()
	return cmp.Or(
		during("raising the loopback", errNetwork),
		during("giving up rights", cmp.Or(errFiles, errTrace, errGain, dropCapabilities())),
		during("filtering system calls", filterCalls()),
	)
}

func raiseLoopback() error {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(socket)
	request := &struct {
		name  [syscall.IFNAMSIZ]byte
		flags [12]uint16
	}{[syscall.IFNAMSIZ]byte{'l', 'o'}, [12]uint16{syscall.IFF_UP}}
	_, err = linuxCall(syscall.SYS_IOCTL, uintptr(socket), syscall.SIOCSIFFLAGS, uintptr(unsafe.Pointer(request)))
	return err
}

// dropCapabilities leaves root only its rights over the files that it sees,
// without which tar fails, as does a write to a checkout of another user's.
func dropCapabilities() error {
	const version3 = 0x20080522
	var kept uint32
	if os.Geteuid() == 0 {
		kept = 1<<capChown | 1<<capDACOverride | 1<<capFOwner
	}
	for capability := range uintptr(64) {
		if kept>>capability&1 == 1 {
			continue
		}
		_, err := linuxCall(syscall.SYS_PRCTL, syscall.PR_CAPBSET_DROP, capability)
		if err != nil && err != syscall.EINVAL { // which means that there is no such capability
			return err
		}
	}
	// Effective, permitted and inheritable. With none inheritable, none stays ambient.
	header, sets := &[2]uint32{version3}, &[6]uint32{kept, kept}
	_, err := linuxCall(syscall.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(sets)))
	return err
}

// closeAbstractSockets keeps X11 and D-Bus out of reach when the host's network
// is shared. It takes Landlock from Linux 6.12, and does nothing without it.
func closeAbstractSockets() {
	const createRuleset, restrictSelf, scopeAbstractSockets = 444, 446, 1
	rules := &[3]uint64{2: scopeAbstractSockets}
	ruleset, err := linuxCall(createRuleset, uintptr(unsafe.Pointer(rules)), unsafe.Sizeof(*rules))
	if err == nil {
		linuxCall(restrictSelf, ruleset)
		syscall.Close(int(ruleset))
	}
}

// filterCalls refuses what no namespace covers: the user's keyrings, sockets to
// a virtual machine's host, and io_uring and 32-bit calls, which would pass the filter.
func filterCalls() error {
	const (
		load    = syscall.BPF_LD | syscall.BPF_W | syscall.BPF_ABS
		equal   = syscall.BPF_JMP | syscall.BPF_JEQ | syscall.BPF_K
		atLeast = syscall.BPF_JMP | syscall.BPF_JGE | syscall.BPF_K
		answer  = syscall.BPF_RET | syscall.BPF_K

		number, architecture, firstArgument = 0, 4, 16
		allow, refuse                       = 0x7fff0000, 0x50000 | uint32(syscall.ENOSYS)

		firstX32Call, ioUringSetup, vsock, modeFilter = 0x40000000, 425, 40, 2
	)
	native, known := map[string]struct{ architecture, socketCall uint32 }{
		"amd64": {0xc000003e, 41},
		"arm64": {0xc00000b7, 198},
	}[runtime.GOARCH]
	if !known {
		return fmt.Errorf("there is no filter for %s", runtime.GOARCH)
	}
	// A jump skips that many lines.
	filter := []syscall.SockFilter{
		{Code: load, K: architecture},
		{Code: equal, K: native.architecture, Jf: 10},
		{Code: load, K: number},
		{Code: atLeast, K: firstX32Call, Jt: 8},
		{Code: equal, K: syscall.SYS_KEYCTL, Jt: 7},
		{Code: equal, K: syscall.SYS_ADD_KEY, Jt: 6},
		{Code: equal, K: syscall.SYS_REQUEST_KEY, Jt: 5},
		{Code: equal, K: ioUringSetup, Jt: 4},
		{Code: equal, K: native.socketCall, Jf: 2},
		{Code: load, K: firstArgument},
		{Code: equal, K: vsock, Jt: 1},
		{Code: answer, K: allow},
		{Code: answer, K: refuse},
	}
	program := &syscall.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, err := linuxCall(syscall.SYS_PRCTL, syscall.PR_SET_SECCOMP, modeFilter, uintptr(unsafe.Pointer(program)))
	return err
}
