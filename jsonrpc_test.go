package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// pipedConn serves a connection over unbuffered pipes, on which a reader that
// writes would block.
func pipedConn(t *testing.T, handle rpcHandler) (conn *rpcConn, toConn *io.PipeWriter, fromConn *io.PipeReader) {
	in, toConn := io.Pipe()
	fromConn, out := io.Pipe()
	conn = newConn(out)
	go conn.serve(in, 100, handle, nil)
	t.Cleanup(func() {
		toConn.Close()
		fromConn.Close()
	})
	return conn, toConn, fromConn
}

func TestUpdatesComeBeforeTheResponseAndItBeforeTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []string
		conn, to, from := pipedConn(t, func(m *rpcMessage) (rpcWork, error) {
			order = append(order, *m.Method)
			return nil, nil
		})
		go io.Copy(io.Discard, from)
		answered := must(conn.send(t.Context(), conn.write, "ask", nil, func() { order = append(order, "answered") }))
		stranded := must(conn.send(t.Context(), conn.write, "ask", nil, func() {}))
		io.WriteString(to,
			`{"jsonrpc":"2.0","method":"one"}`+"\n"+`{"jsonrpc":"2.0","id":1,"result":7}`+"\r\n"+
				`{"jsonrpc":"2.0","method":"late"}`)
		to.Close()
		synctest.Wait()
		var got int
		check(t, answered.await(t.Context(), &got))
		same(t, got, 7)
		same(t, order, []string{"one", "answered", "late"})
		if stranded.await(t.Context(), nil) != errConnClosed ||
			conn.call(t.Context(), "ask", nil, nil) != errConnClosed {
			t.Error("calls must fail once the connection has ended")
		}
	})
}

func TestPeerThatDoesNotRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, to, from := pipedConn(t, func(*rpcMessage) (rpcWork, error) { return rpcReady(true), nil })
		// The reader goes on, though no reply can be written.
		io.WriteString(to, "junk\n")
		io.WriteString(to, strings.Repeat("x", 200)+"\n")
		io.WriteString(to, `{"jsonrpc":"2.0","id":1,"method":"m"}`+"\n")
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		synctest.Wait()
		if err := conn.call(ctx, "ask", nil, nil); !errors.Is(err, context.DeadlineExceeded) || len(conn.pending) > 0 {
			t.Errorf("got %v, with %d calls pending", err, len(conn.pending))
		}
		lines := bufio.NewReader(from)
		wantText(t, must(lines.ReadString('\n'))+must(lines.ReadString('\n'))+must(lines.ReadString('\n')), "-32700",
			"-32600", `"result":true`)

		from.Close()
		conn.notify(t.Context(), "m", nil)
		<-conn.broken
		same(t, conn.notify(t.Context(), "m", nil) == errConnClosed, true)
	})
}

func FuzzCodec(f *testing.F) {
	for _, exchange := range mcpTranscripts() {
		for _, line := range exchange {
			f.Add([]byte(line[2:]))
		}
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		var asked json.RawMessage
		owed := acceptLine(line, func(m *rpcMessage) (rpcWork, error) {
			asked = m.ID
			return rpcReady(object{"params": m.Params}), nil
		})
		out := owed.run()
		if out == nil {
			return
		}
		if !json.Valid(out) || bytes.IndexByte(out, '\n') != len(out)-1 {
			t.Fatalf("the reply is not one line of JSON: %q", out)
		}
		var reply rpcMessage
		json.Unmarshal(out, &reply)
		if asked != nil && !owed.batch && !bytes.Equal(reply.ID, asked) {
			t.Errorf("the id %s came back as %s", asked, reply.ID)
		}
	})
}
