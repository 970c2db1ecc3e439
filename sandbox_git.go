// git inside the sandbox is this binary. In a repository whose objects are
// masked it asks the bridge, and anywhere else it becomes the real git.
//
// A request is the folder and the arguments, joined by NULs.

package main

import (
	"context"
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
	serveJob(conn, func(stdout, stderr io.Writer) int {
		code := s.view.git(ctx, filepath.Clean(words[0]), words[1:], stdout, stderr)
		if (slices.Contains(words, "status") || slices.Contains(words, "diff")) && written() {
			fmt.Fprintln(stderr, "note: git does not see what this command has written. Ask again in the next one.")
		}
		return code
	})
}

// gitStandIn is the side within the sandbox. Nothing rests on its choice: the
// real git finds no masked object, and the bridge judges every request.
func gitStandIn(args []string) int {
	dir, rest, relayed := aimOfGit(args)
	code, err := gitFatal, error(nil)
	if relayed {
		request := strings.NewReader(strings.Join(append([]string{dir}, rest...), "\x00"))
		code, err = askForJob(sandboxGitSocket, request, os.Stdout, os.Stderr)
	} else {
		err = becomeRealGit(args)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "fatal: git in the sandbox:", err)
		return gitFatal
	}
	return code
}

// aimOfGit returns the folder in which git would work, and args without -C.
func aimOfGit(args []string) (dir string, rest []string, relayed bool) {
	dir = realPath("/proc/self/cwd")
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
			dir = realPathFrom(dir, value)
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
		top = realPathFrom(dir, gitDir)
	}
	repos := strings.Split(smallFile(sandboxGitRepos), "\x00")
	for ; top != filepath.Dir(top) && !slices.Contains(repos, top); top = filepath.Dir(top) {
		if exists(top+"/.git") || exists(top+"/HEAD") && exists(top+"/objects") {
			break
		}
	}
	return dir, append(rest, args...), slices.Contains(repos, top)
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

// ownProgram returns a file with this very program, to be mounted as git.
func (s *sandbox) ownProgram() (string, error) {
	self, err := selfPath()
	if err != nil {
		return "", err
	}
	path, _ := os.Readlink(self)
	if sameFile(self, path) {
		return path, nil
	}
	// An upgrade has replaced it, and a deleted file cannot be mounted.
	path = filepath.Join(s.dir, "program")
	if exists(path) {
		return path, nil
	}
	return path, copyFile(self, path, 0o700)
}
