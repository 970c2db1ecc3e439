// The guard's socket, and the two small programs that call it: the hook, and the
// stand-in for a command that the bridge runs itself. A caller writes one line
// that says what it wants, then its input, half-closes, and reads.

package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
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
	Args     object `json:"modifiedArgs,omitempty"`
}

func hookDenial(v verdict) hookReply {
	return hookReply{Decision: "deny", Reason: fmt.Sprintf("Denied by policy (%s): %s", v.rule, v.reason)}
}

// callGuard sends a request. The caller reads the reply, and closes.
func callGuard(socket, what string, input io.Reader, deadline time.Time) (io.ReadCloser, error) {
	conn, err := (&net.Dialer{Deadline: deadline}).Dial("unix", socket)
	if err != nil {
		return nil, err
	}
	conn.SetDeadline(deadline)
	_, err = io.Copy(conn, io.MultiReader(strings.NewReader(what+"\n"), input))
	if err = cmp.Or(err, conn.(*net.UnixConn).CloseWrite()); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// hookMain is the hook's side: it relays Copilot's question to the bridge.
func hookMain(socket string, in io.Reader, out io.Writer) int {
	var reply []byte
	conn, err := callGuard(socket, hookCommand, in, time.Now().Add(hookPatience))
	if err == nil {
		defer conn.Close()
		reply, err = io.ReadAll(conn)
	}
	if err == nil && !bytes.HasSuffix(reply, []byte("}\n")) { // Copilot takes invalid output for an approval
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		reply = jsonLine(hookDenial(deny("guard_unreachable", "", "The policy could not be asked (%v). Stop and say so.", err)))
	}
	if _, err := out.Write(reply); err != nil {
		return exitFailed
	}
	return exitOK
}

// A relayed command's reply is frames: one of these bytes and a number, which is
// the length of the output that follows, or the exit code.
const (
	frameStdout = 'o'
	frameStderr = 'e'
	frameExit   = 'x'
)

type frameHead struct {
	Kind   byte
	Number int32
}

// frameWriter sends one stream. Each frame is one write, so two never mix.
type frameWriter struct {
	conn net.Conn
	kind byte
}

func (f frameWriter) Write(p []byte) (int, error) {
	head, _ := binary.Append(nil, binary.BigEndian, frameHead{f.kind, int32(len(p))})
	if _, err := f.conn.Write(append(head, p...)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// relayMain stands in for the command that the hook gave this ticket.
func relayMain(socket, ticket string, stdout, stderr io.Writer) int {
	conn, err := callGuard(socket, ticket, strings.NewReader(""), time.Time{})
	for err == nil {
		var head frameHead
		err = binary.Read(conn, binary.BigEndian, &head)
		switch {
		case err != nil:
		case head.Kind == frameExit:
			return int(head.Number)
		case head.Kind == frameStdout:
			_, err = io.CopyN(stdout, conn, int64(head.Number))
		default:
			_, err = io.CopyN(stderr, conn, int64(head.Number))
		}
	}
	fmt.Fprintf(stderr, "%s: the command was cut off: %v\n", programName, err)
	return exitFailed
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
		code := job(frameWriter{conn, frameStdout}, frameWriter{conn, frameStderr})
		binary.Write(conn, binary.BigEndian, frameHead{frameExit, int32(code)})
	}
}
