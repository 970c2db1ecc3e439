// A command that one process runs for another, over a socket. The caller writes
// its request and half-closes. The reply is frames: a kind, a number of four
// bytes, and for output that many bytes.

package main

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"
)

const (
	frameExit   = 0
	frameStdout = 1
	frameStderr = 2
)

// A job is a command that is run for someone else. It returns the exit code.
type job func(stdout, stderr io.Writer) int

// callSocket sends a request. The caller reads the reply, and closes.
func callSocket(socket string, request io.Reader, deadline time.Time) (io.ReadCloser, error) {
	conn, err := (&net.Dialer{Deadline: deadline}).Dial("unix", socket)
	if err != nil {
		return nil, err
	}
	conn.SetDeadline(deadline)
	_, err = io.Copy(conn, request)
	err = cmp.Or(err, conn.(*net.UnixConn).CloseWrite())
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// askForJob is the caller's side.
func askForJob(socket string, request io.Reader, stdout, stderr io.Writer) (exitCode int, err error) {
	conn, err := callSocket(socket, request, time.Time{})
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	for err == nil {
		var head [5]byte
		_, err = io.ReadFull(conn, head[:])
		n := binary.BigEndian.Uint32(head[1:])
		switch {
		case err != nil:
		case head[0] == frameExit:
			return int(n), nil
		case head[0] == frameStdout: // the wrapping keeps a closed pipe's signal, which splice would swallow
			_, err = io.CopyN(struct{ io.Writer }{stdout}, conn, int64(n))
		default:
			_, err = io.CopyN(struct{ io.Writer }{stderr}, conn, int64(n))
		}
	}
	return 0, err
}

// serveJob is the other side.
func serveJob(conn net.Conn, run job) {
	code := run(frameWriter{conn, frameStdout}, frameWriter{conn, frameStderr})
	conn.Write(binary.BigEndian.AppendUint32([]byte{frameExit}, uint32(code)))
}

// frameWriter needs no lock, since a connection writes each frame whole.
type frameWriter struct {
	conn net.Conn
	kind byte
}

func (w frameWriter) Write(p []byte) (int, error) {
	_, err := w.conn.Write(append(binary.BigEndian.AppendUint32([]byte{w.kind}, uint32(len(p))), p...))
	if err != nil {
		return 0, err
	}
	return len(p), nil
}
