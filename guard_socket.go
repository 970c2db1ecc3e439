// The guard's socket, and the two small programs that call it: the hook, and the
// stand-in for a command that the bridge runs itself. A caller writes one line
// that says what it wants, then its input, half-closes, and reads.

package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"
)

const (
	hookCommand  = "internal-hook"
	relayCommand = "internal-relay"
	// A hook that times out counts as an approval, so ours gives up, and
	// denies, long before Copilot would.
	hookPatience     = 20 * time.Second
	hookLimitSeconds = 120
)

// hookReply is what a preToolUse hook prints. It never says allow, which would
// skip the permission request.
type hookReply struct {
	Decision string `json:"permissionDecision,omitempty"`
	Reason   string `json:"permissionDecisionReason,omitempty"`
	Args     any    `json:"modifiedArgs,omitempty"`
}

func hookDenial(v verdict) hookReply {
	return hookReply{Decision: "deny", Reason: fmt.Sprintf("Denied by policy (%s): %s", v.rule, v.reason)}
}

// hookMain is the hook's side: it relays Copilot's question to the bridge.
func hookMain(socket string, in io.Reader, out io.Writer) int {
	var reply []byte
	conn, err := callSocket(socket, io.MultiReader(strings.NewReader(hookCommand+"\n"), in),
		time.Now().Add(hookPatience))
	if err == nil {
		defer conn.Close()
		reply, err = io.ReadAll(conn)
	}
	if err == nil && !bytes.HasSuffix(reply, []byte("}\n")) { // Copilot takes invalid output for an approval
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		reply = jsonLine(hookDenial(deny("guard_unreachable", "",
			"The policy could not be asked (%v). Stop and say so.", err)))
	}
	if _, err := out.Write(reply); err != nil {
		return exitFailed
	}
	return exitOK
}

// relayMain stands in for the command that the hook gave this ticket.
func relayMain(socket, ticket string, stdout, stderr io.Writer) int {
	code, err := askForJob(socket, strings.NewReader(ticket), stdout, stderr)
	if err != nil {
		fmt.Fprintf(stderr, "%s: the command was cut off: %v\n", programName, err)
		return exitFailed
	}
	return code
}

// serve answers until the listener is closed.
func (g *guard) serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of files; the hook waits in the backlog
			continue
		}
		go g.answer(conn)
	}
}

func (g *guard) answer(conn net.Conn) {
	defer conn.Close()
	request, err := io.ReadAll(io.LimitReader(conn, maxAgentLine))
	what, input, _ := bytes.Cut(request, []byte("\n"))
	if err != nil {
		return
	}
	if string(what) == hookCommand {
		conn.Write(jsonLine(g.answerHook(input)))
	} else if job := g.redeem(string(what)); job != nil {
		serveJob(conn, job)
	}
}
