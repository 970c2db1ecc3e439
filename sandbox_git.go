// git inside the sandbox is this binary. In a repository whose objects are
// masked it asks the bridge, and anywhere else it becomes the real git.
//
// A request is the folder and the arguments, joined by NULs, up to the end of
// the stream. The reply is frames: a kind, a number of four bytes, and for
// output that many bytes.

package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const (
	sandboxBin       = "/run/sandbox/bin"
	sandboxGitSocket = "/run/sandbox/git.sock"
	sandboxGitRepos  = "/run/sandbox/repositories"

	maxGitRequest = 2 << 20
	maxGitRelays  = 16 // at once
	gitFatal      = 128

	frameExit   = 0
	frameStdout = 1
	frameStderr = 2
)

// relayGit answers until stop, which waits for the calls of view.git.
func (s *sandbox) relayGit(ctx context.Context, written func() bool) (stop func(), err error) {
	dir, err := os.Open(s.dir)
	if err != nil {
		return nil, err
	}
	// By way of the descriptor, since a socket's path may have only 107 bytes.
	listener, err := net.Listen("unix", fmt.Sprintf("/proc/self/fd/%d/git.sock", dir.Fd()))
	if err != nil {
		dir.Close()
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var relays sync.WaitGroup
	slots := make(chan struct{}, maxGitRelays)
	relays.Go(func() {
		for {
			slots <- struct{}{}
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			relays.Go(func() {
				s.answerGit(ctx, conn, written)
				<-slots
			})
		}
	})
	return func() {
		cancel()
		listener.Close()
		relays.Wait()
		dir.Close()
	}, nil
}

func (s *sandbox) answerGit(ctx context.Context, conn net.Conn, written func() bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	request, err := io.ReadAll(io.LimitReader(conn, maxGitRequest))
	words := strings.Split(string(request), "\x00")
	if err != nil || len(request) == maxGitRequest || !filepath.IsAbs(words[0]) {
		return
	}
	stdout, stderr := frameWriter{conn, frameStdout, cancel}, frameWriter{conn, frameStderr, cancel}
	code := s.view.git(ctx, filepath.Clean(words[0]), words[1:], stdout, stderr)
	if (slices.Contains(words, "status") || slices.Contains(words, "diff")) && written() {
		fmt.Fprintln(stderr, "note: git does not see what this command has written. Ask again in the next one.")
	}
	conn.Write(binary.BigEndian.AppendUint32([]byte{frameExit}, uint32(code)))
}

// frameWriter needs no lock, since a connection writes each frame whole.
type frameWriter struct {
	conn net.Conn
	kind byte
	gone func() // called when the reader is, as after `git log | head`
}

func (w frameWriter) Write(p []byte) (int, error) {
	_, err := w.conn.Write(append(binary.BigEndian.AppendUint32([]byte{w.kind}, uint32(len(p))), p...))
	if err != nil {
		w.gone()
		return 0, err
	}
	return len(p), nil
}

// gitStandIn is the side within the sandbox. Nothing rests on its choice: the
// real git finds no masked object, and the bridge judges every request.
func gitStandIn(args []string) int {
	dir, rest, relayed := aimOfGit(args)
	code, err := gitFatal, error(nil)
	if relayed {
		code, err = askForGit(dir, rest)
	} else {
		err = becomeRealGit(args)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "fatal: git in the sandbox:", err)
	}
	return code
}

// aimOfGit returns the folder in which git would work, and args without -C.
func aimOfGit(args []string) (dir string, rest []string, relayed bool) {
	dir = realPath("/proc/self/cwd")
	from := func(path string) string {
		if filepath.IsAbs(path) {
			return realPath(path)
		}
		return realPath(dir + "/" + path)
	}
	gitDir := os.Getenv("GIT_DIR")
	for len(args) > 1 && strings.HasPrefix(args[0], "-") {
		option, value, joined := strings.Cut(args[0], "=")
		n := 1
		if !joined && slices.Contains([]string{"-C", "-c", "--git-dir", "--work-tree", "--namespace"}, option) {
			value, n = args[1], 2
		}
		if option == "--git-dir" {
			gitDir = value
		}
		if option == "-C" {
			dir = from(value)
		} else {
			rest = append(rest, args[:n]...)
		}
		args = args[n:]
	}
	needNoRepository := strings.Fields("init clone version help ls-remote --version --help --exec-path")
	if len(args) == 0 || slices.Contains(needNoRepository, args[0]) || slices.Contains(args, "--no-index") {
		return dir, nil, false
	}
	top := dir
	if gitDir != "" {
		top = from(gitDir)
	}
	repos := strings.Split(smallFile(sandboxGitRepos), "\x00")
	for ; top != filepath.Dir(top) && !slices.Contains(repos, top); top = filepath.Dir(top) {
		if exists(top+"/.git") || exists(top+"/HEAD") && exists(top+"/objects") {
			break
		}
	}
	return dir, append(rest, args...), slices.Contains(repos, top)
}

func askForGit(dir string, args []string) (int, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: sandboxGitSocket})
	if err != nil {
		return gitFatal, err
	}
	defer conn.Close()
	io.WriteString(conn, strings.Join(append([]string{dir}, args...), "\x00"))
	err = conn.CloseWrite()
	for err == nil {
		var head [5]byte
		_, err = io.ReadFull(conn, head[:])
		n := binary.BigEndian.Uint32(head[1:])
		switch {
		case err != nil:
		case head[0] == frameExit:
			return int(n), nil
		case head[0] == frameStdout:
			_, err = io.CopyN(struct{ io.Writer }{os.Stdout}, conn, int64(n))
		default:
			_, err = io.CopyN(struct{ io.Writer }{os.Stderr}, conn, int64(n))
		}
	}
	return gitFatal, err
}

// becomeRealGit returns only if it fails.
func becomeRealGit(args []string) error {
	for _, dir := range append(filepath.SplitList(os.Getenv("PATH")), "/usr/bin") {
		git := filepath.Join(dir, "git")
		if filepath.IsAbs(git) && isFile(git) && realPath(git) != sandboxBin+"/git" {
			return replaceProcess(git, args)
		}
	}
	return os.ErrNotExist
}
