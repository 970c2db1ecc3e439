// Child processes that leave nothing behind.
//
// Copilot and test commands run under a keeper: this binary again, in the role
// of their parent. When the program exits, when the bridge lets go, and when
// the bridge dies, even by SIGKILL, the keeper ends every descendant. A process
// group would not do, because Copilot starts each command in a session of its own.

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
)

const (
	keeperCommand = "internal-keeper"
	// keeperVariable carries the program's words, so that a process list shows
	// them once and a kill by name reaches the program alone.
	keeperVariable = "COPILOT_ACP_INTERNAL_PROGRAM"
)

// child is a program under a keeper.
type child struct {
	done     chan struct{} // closed when the program and its descendants are gone
	exitCode int           // valid after done
	letGo    func()
}

// startChild starts cmd.Args with cmd's folder, environment and streams.
func startChild(cmd *exec.Cmd) (*child, error) {
	if cmd.Err != nil {
		return nil, cmd.Err
	}
	self, err := selfPath()
	if err != nil {
		return nil, err
	}
	cmd.Env = append(slices.Clip(cmd.Env), keeperVariable+"="+jsonText(append([]string{cmd.Path}, cmd.Args[1:]...)))
	cmd.Path, cmd.Args = self, []string{programName, keeperCommand}
	letGo, err := startKeeper(cmd)
	if err != nil {
		return nil, err
	}
	c := &child{done: make(chan struct{}), letGo: sync.OnceFunc(letGo)}
	go func() {
		cmd.Wait()
		c.exitCode = cmd.ProcessState.ExitCode()
		c.letGo()
		close(c.done)
	}()
	return c, nil
}

// stop ends the program and its descendants, and waits for that.
func (c *child) stop() {
	c.letGo()
	<-c.done
}

// keeperMain is the keeper's side. It exits as the program did.
func keeperMain() int {
	var words []string
	if json.Unmarshal([]byte(os.Getenv(keeperVariable)), &words) != nil || len(words) == 0 {
		fmt.Fprintln(os.Stderr, keeperCommand, "is for the bridge's own use")
		return exitUsage
	}
	os.Unsetenv(keeperVariable)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	code, err := keep(cmd)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 127
	}
	return code
}
