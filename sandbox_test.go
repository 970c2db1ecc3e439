//go:build linux

// What the sandbox's tests share, and the tests of what a command can see, reach and leave.

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// sandboxStage tells a test that runs again in a process of its own which part it has.
const sandboxStage = "BRIDGE_TEST_SANDBOX_STAGE"

var sandboxWorks = sync.OnceValue(func() error { return checkSandbox(os.TempDir()) })

// boxWorld is a world with a sandbox, whose callbacks are simple stand-ins.
type boxWorld struct {
	*world
	view sandboxView
	box  *sandbox
	keep func(name string) bool // by the path from the workspace
	land bool
}

// boxRun is a command's outcome. Its changes read like "created a.txt".
type boxRun struct {
	output  string
	code    int
	err     error
	changes []string
}

func newBoxWorld(t testing.TB) *boxWorld {
	t.Helper()
	if sandboxWorks() != nil {
		t.Skip(sandboxWorks())
	}
	w := &boxWorld{world: newWorld(t), land: true}
	t.Cleanup(func() { check(t, removeTree(w.dir)) })
	w.set("PATH=/usr/bin:/bin")
	w.view = sandboxView{top: w.ws, home: w.dir + "/home", temp: w.dir + "/tmp", secrets: walkForSecrets}
	w.view.git = func(ctx context.Context, dir string, args []string, stdout, stderr io.Writer) int {
		cmd := exec.CommandContext(ctx, "git", args...)
		cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, w.environ(), stdout, stderr
		cmd.Run()
		return cmd.ProcessState.ExitCode()
	}
	return w
}

func walkForSecrets(dir string) (found []string, err error) {
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !slices.Contains([]string{".env", ".ssh", ".git", "server.pem"}, entry.Name()) {
			return nil
		}
		found = append(found, path)
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	return found, err
}

func (w *boxWorld) sandbox() *sandbox {
	w.t.Helper()
	if w.box == nil {
		w.view.env = w.environ()
		box, err := newSandbox(w.dir, w.view)
		check(w.t, err)
		w.t.Cleanup(func() { check(w.t, box.close()) })
		w.box = box
	}
	return w.box
}

// settle lands what is neither refused nor kept.
func (w *boxWorld) settle(r *boxRun) settleFunc {
	keep := func(path string) bool { return w.keep != nil && w.keep(strings.TrimPrefix(path, w.ws+"/")) }
	return func(changes []layerChange) func(string) bool {
		for _, c := range changes {
			name := strings.TrimPrefix(c.path, w.ws+"/")
			if c.mode.IsDir() {
				name += "/"
			}
			r.changes = append(r.changes, strings.TrimSpace(fmt.Sprint(c.kind, " ", name, " ", c.refusal)))
			if w.land && c.refusal == "" && !keep(c.path) {
				check(w.t, applyLayerChange(c))
			}
		}
		return keep
	}
}

func applyLayerChange(c layerChange) error {
	if c.kind != layerCreated {
		err := os.Remove(c.path)
		if err != nil || c.kind == layerDeleted {
			return err
		}
	}
	switch c.mode.Type() {
	case fs.ModeDir:
		return makeFolder(c.path, c.mode)
	case fs.ModeSymlink:
		return os.Symlink(c.link, c.path)
	}
	data, err := os.ReadFile(c.source)
	return errors.Join(err, os.WriteFile(c.path, data, 0o600), os.Chmod(c.path, c.mode))
}

func (w *boxWorld) try(script string) (r boxRun) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var output strings.Builder
	r.code, r.err = w.sandbox().run(ctx, w.ws, script, &output, w.settle(&r))
	r.output = output.String()
	return r
}

// sh requires that the command has run, has printed texts as for wantText, and no secret.
func (w *boxWorld) sh(script string, texts ...string) boxRun {
	w.t.Helper()
	r := w.try(script)
	check(w.t, r.err)
	wantText(w.t, r.output, append(texts, "!"+marker)...)
	return r
}

// begin starts a command, and returns once it has printed a line.
func (w *boxWorld) begin(ctx context.Context, script string) <-chan boxRun {
	w.t.Helper()
	box := w.sandbox()
	from, to := io.Pipe()
	done := make(chan boxRun, 1)
	go func() {
		var r boxRun
		defer func() { done <- r }()
		defer to.Close()
		r.code, r.err = box.run(ctx, w.ws, script, to, w.settle(&r))
	}()
	_, err := bufio.NewReader(from).ReadString('\n')
	check(w.t, err)
	go io.Copy(io.Discard, from)
	return done
}

// again returns this test as a process of its own, in the given stage.
func again(t *testing.T, stage string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), sandboxStage+"="+stage)
	return cmd
}

func wantPass(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Fatalf("%v:\n%s", err, out)
	}
}

// inOwnNamespace runs the test again as root of new namespaces, where it may mount. There it returns true.
func inOwnNamespace(t *testing.T) bool {
	if os.Getenv(sandboxStage) == "namespace" {
		return true
	}
	newBoxWorld(t)
	cmd := again(t, "namespace")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER, Unshareflags: syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	wantPass(t, cmd)
	return false
}

func (w *boxWorld) mount(kind, at, options string) {
	w.t.Helper()
	check(w.t, os.MkdirAll(at, 0o755))
	check(w.t, syscall.Mount(kind, at, kind, 0, options))
	w.t.Cleanup(func() { syscall.Unmount(at, syscall.MNT_DETACH) })
}

func needProgram(t *testing.T, name string) {
	if !isFile("/usr/bin/" + name) {
		t.Fatalf("this test needs /usr/bin/%s", name)
	}
}

func TestSandboxAsAnOrdinaryUser(t *testing.T) {
	w := newBoxWorld(t)
	if os.Geteuid() != 0 {
		return // as which the others have run
	}
	const nobody = 65534
	program := w.dir + "/tests"
	check(t, exec.Command("cp", must(selfPath()), program).Run())
	// A file of root's in a folder of the user's.
	w.write("theirs.txt", "")
	check(t, errors.Join(os.Chmod(w.dir, 0o755), os.Chown(w.ws, nobody, nobody), os.Chmod(w.path("theirs.txt"), 0o666)))
	cmd := exec.Command(program, "-test.v", "-test.short", "-test.run=^TestSandbox")
	cmd.Dir, cmd.Env = "/", []string{"PATH=" + os.Getenv("PATH"), "BRIDGE_TEST_SANDBOX_FOREIGN=" + w.ws}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	wantPass(t, cmd)
}

func TestSandboxFilesOfOtherUsers(t *testing.T) {
	w := newBoxWorld(t)
	foreign := os.Getenv("BRIDGE_TEST_SANDBOX_FOREIGN")
	switch {
	case os.Geteuid() == 0:
		check(t, os.Chown(w.write("theirs.txt", "").path("theirs.txt"), 1234, 1234))
		same(t, w.sh("echo x > theirs.txt && tar cf /tmp/t theirs.txt && tar xf /tmp/t -C /tmp").code, 0)
		same(t, w.read("theirs.txt"), "x\n")
	case foreign != "":
		w.ws, w.view.top, w.land = foreign, foreign, false
		wantText(t, w.sandbox().hint(w.sh("echo x > theirs.txt").output), "another user")
	}
}

func TestSandboxRunsCommands(t *testing.T) {
	w := newBoxWorld(t)
	w.set("GREETING=hello").write("a.txt", "one\n")
	for _, row := range []struct {
		name, script, output string
		code                 int
	}{
		{"pipes and both streams", "cat a.txt | tr a-z A-Z; echo two >&2; echo 3 > /dev/stderr", "ONE\ntwo\n3\n", 0},
		{"exit code", "exit 42", "", 42},
		{"signal", "kill -TERM $$", "", 143},
		{"a signal to its group", "trap '' TERM; kill 0; echo alive", "alive\n", 0},
		{"a forged exit code", "{ echo 1 >&3; echo 1 > /proc/1/fd/3; } 2> /dev/null; exit 7", "", 7},
		{"own path", `echo "$PWD" $HOME $GREETING`, w.ws + " " + w.view.home + " hello\n", 0},
		{"own user", "id -u", fmt.Sprintln(os.Geteuid()), 0},
		{"no input", "cat; cat <(echo substituted)", "substituted\n", 0},
		{"a terminal of its own", "exec 3<> /dev/ptmx; ls /dev/pts", "0\nptmx\n", 0},
		{"devices", "head -c 3 /dev/urandom | wc -c; echo > /dev/null; echo > /dev/shm/x", "3\n", 0},
	} {
		r := w.sh(row.script)
		if r.output != row.output || r.code != row.code || r.changes != nil {
			t.Errorf("%s: got the output %q, exit code %d and changes %q; want %q, %d and none",
				row.name, r.output, r.code, r.changes, row.output, row.code)
		}
	}
}

func TestSandboxReads(t *testing.T) {
	w := newBoxWorld(t)
	extra := w.dir + "/extra, with: signs"
	w.write("a.txt", "open", ".env", marker, "deep/er/server.pem", marker, "deep/er/b.txt", "beside",
		"bad\xff/.env", marker, ".ssh/key", marker, "to-env", "-> .env",
		"to-home", "-> ../home/notes", w.dir+"/home/notes", marker,
		w.dir+"/sibling/file", marker, extra+"/doc.txt", "extra doc", extra+"/.env", marker,
		w.dir+"/alias", "-> "+extra, w.dir+"/.ssh/key", marker)
	check(t, os.Chmod(w.path("deep"), 0o751))
	w.view.readable = []string{w.dir + "/alias", w.dir + "/missing", w.dir + "/.ssh"}
	w.sh("cat a.txt deep/er/b.txt ../extra*/doc.txt; stat -c %a deep", "open", "beside", "extra doc", "751")
	w.sh("cat ../alias/doc.txt", "extra doc")
	for _, path := range []string{
		".env", "deep/er/server.pem", ".ssh/key", "bad*/.env", "to-env", "to-home", "~/notes", "../sibling/file",
		"../extra*/.env", "../.ssh/key", "/proc/1/root/$HOME/notes", "/proc/1/cwd/$HOME/notes",
	} {
		w.sh("cat "+path+" || echo refused", "refused")
	}
	w.sh("grep -r s3cr3t /tmp /run /var; ln .env hard; cat hard; mv deep moved; cat moved/er/*", "beside")
	w.sh("ls /var /run", "!lib", "!user", "!lock")

	w.write("new/.env", marker, "new/c.txt", "later")
	w.sh("cat new/.env new/c.txt", "later")
}

func TestSandboxFailsClosed(t *testing.T) {
	for name, arrange := range map[string]func(w *boxWorld){
		"search failed": func(w *boxWorld) {
			w.view.secrets = func(string) ([]string, error) { return nil, errors.New("search failed") }
		},
		"ignores letter case": func(w *boxWorld) { check(t, os.Link(w.path(".env"), w.path(".ENV"))) },
		"starting bash":       func(w *boxWorld) { w.ws += "/missing" },
	} {
		w := newBoxWorld(t)
		w.write(".env", marker)
		arrange(w)
		r := w.try("echo ran")
		if !errors.Is(r.err, errNoSandbox) || !strings.Contains(r.err.Error(), name) || r.output != "" {
			t.Errorf("%s: got %v and %q", name, r.err, r.output)
		}
	}
}

func TestSandboxClosesPrivateSettings(t *testing.T) {
	if !inOwnNamespace(t) {
		return
	}
	w := newBoxWorld(t)
	w.mount("tmpfs", "/usr/local", "mode=755")
	const etc = "/usr/local/etc"
	w.write(etc+"/open.conf", "open", etc+"/shadow", marker, etc+"/private/key", marker, etc+"/npmrc", marker)
	check(t, errors.Join(os.Chmod(etc+"/shadow", 0o640), os.Chmod(etc+"/private", 0o700)))
	// The objects of a linked worktree can lie in a system folder.
	w.write("/usr/local/main/HEAD", "", "/usr/local/main/objects/x", marker, ".git", "gitdir: /usr/local/main\n")
	w.sh("grep -r '' /usr/local", "open")
}

func TestSandboxWrites(t *testing.T) {
	w := newBoxWorld(t)
	w.land = false
	w.write("a.txt", "old", w.dir+"/extra/doc.txt", "doc")
	w.view.readable = []string{w.dir + "/extra"}
	w.sh("echo new | tee a.txt ../extra/doc.txt ~/mine ../beside /tmp/kept /var/tmp/too", "!tee:")
	same(t, []string{w.read("a.txt"), w.read("../extra/doc.txt"), w.read("../home/mine"), w.read("../beside")},
		[]string{"old", "doc", "<none>", "<none>"})
	same(t, w.read("../tmp/kept"), "new\n")

	w.write("../tmp/given", "from a tool")
	w.sh(`cat a.txt /tmp/given `+w.view.temp+`/kept`, "oldfrom a toolnew")
	for _, path := range strings.Fields("/usr /etc / /dev /dev/null /run/sandbox/bin/git /proc/sys/kernel") {
		w.sh("touch -c -r "+path+" "+path, "Read-only")
	}
	w.sh("touch -c -r /dev/null /proc/self/fd/0", "Read-only")
}

// A command owns /tmp and the home, in which the next command's mounts are made.
func TestSandboxIgnoresPlantedLinks(t *testing.T) {
	w := newBoxWorld(t)
	w.write("../home/.cache/go-build/x", "", "../victim/output/x", marker, "../tmp/saved/output/x", "")
	w.view.readable = []string{w.view.temp + "/saved/output"}
	w.sh("mv /tmp/saved /tmp/was; ln -s " + w.dir + "/victim /tmp/saved")
	w.sh("cat /tmp/saved/output/x ../victim/output/x", "No such file")
	before := tree(w.dir + "/victim")
	w.sh("mv ~/.cache ~/was && ln -s "+w.dir+"/victim ~/.cache && echo planted", "planted")
	w.try("true")
	same(t, tree(w.dir+"/victim"), before)
}

func TestSandboxReachesNothing(t *testing.T) {
	needProgram(t, "perl")
	w := newBoxWorld(t)
	w.view.readable = []string{w.dir + "/extra"}
	w.write("../extra/x", "")
	server := must(net.Listen("tcp", "127.0.0.1:0"))
	defer server.Close()
	abstract := "@" + w.dir
	for _, path := range []string{w.path("s"), w.dir + "/extra/s", w.dir + "/home/s", abstract} {
		defer must(net.Listen("unix", path)).Close()
	}
	dialTCP := fmt.Sprintf("echo > /dev/tcp/127.0.0.1/%d && echo reached", server.Addr().(*net.TCPAddr).Port)
	dialUnix := func(path string) string {
		return `perl -MSocket -e '$_ = shift; s/^@/\0/; socket S, AF_UNIX, SOCK_STREAM, 0;
			print connect(S, pack_sockaddr_un $_) ? "reached" : "refused"' ` + path
	}
	wantText(t, w.sandbox().hint(w.sh(dialTCP, "!reached").output), "COPILOT_ACP_SANDBOX_NETWORK")
	for _, path := range []string{"s", "../extra/s", "~/s", abstract} {
		w.sh(dialUnix(path), "refused")
	}
	same(t, w.sh("tail -n +2 /proc/net/route").output, "")
	w.sh(`perl -MIO::Socket -e '$l = IO::Socket::INET->new(Listen => 1, LocalAddr => "127.0.0.1");
		print "own loopback" if IO::Socket::INET->new("127.0.0.1:" . $l->sockport)'`, "own loopback")

	// Inherited as from a careless parent, without close-on-exec.
	inherited := must(syscall.Open(w.write("../outside", marker).path("../outside"), syscall.O_RDONLY, 0))
	defer syscall.Close(inherited)
	same(t, w.sh("ls /proc/self/fd | tr '\\n' ' '").output, "0 1 2 3 ")
	w.sh(fmt.Sprintf("cat /proc/1/fd/%d /proc/1/task/*/fd/%[1]d; cat /proc/1/environ", inherited), "!GOMAXPROCS")
	w.sh(fmt.Sprintf("grep -l 'test[.]' /proc/[0-9]*/cmdline; kill -0 %d", os.Getpid()), "No such process")
	w.sh("echo > /dev/tty; ls /dev/pts; test -t 1 || echo piped", "No such device", "ptmx", "piped")
	w.sh("grep -e CapAmb -e NoNewPrivs /proc/self/status", "CapAmb:\t0000000000000000", "NoNewPrivs:\t1")
	w.sh("umount -l . || mount -t tmpfs x /tmp || echo refused; wc -c < /proc/keys", "refused\n0")
	// The id of the session's keyring, and a vsock that is never connected.
	w.sh(fmt.Sprintf("perl -e 'syscall %d, 0, -3, 0; print $!'", syscall.SYS_KEYCTL), "not implemented")
	w.sh("perl -e 'socket S, 40, 1, 0; print $!'", "not implemented")

	w.box, w.view.network = nil, true
	w.sh(dialTCP, "reached")
	w.sh(dialUnix("s"), "refused")
	const landlockVersion, withScopes = 444, 6
	abi, _ := linuxCall(landlockVersion, 0, 0, 1)
	if abi >= withScopes {
		w.sh(dialUnix(abstract), "refused")
	}
}

// sleepers counts the processes that run `sleep id`.
func sleepers(id string) (n int) {
	for _, file := range must(filepath.Glob("/proc/[0-9]*/cmdline")) {
		words, _ := os.ReadFile(file)
		if string(words) == "sleep\x00"+id+"\x00" {
			n++
		}
	}
	return n
}

func TestSandboxLeavesNoProcess(t *testing.T) {
	w := newBoxWorld(t)
	id := fmt.Sprint("600.", os.Getpid())
	stubborn := "trap '' TERM HUP; setsid sleep $ID & (sleep $ID &); echo x > a.txt; echo started"
	if os.Getenv(sandboxStage) != "" {
		w.set("ID=" + os.Getenv(sandboxStage))
		receive(t, w.begin(t.Context(), stubborn+"; sleep $ID"))
		return
	}
	w.set("ID=" + id)
	w.sh(stubborn, "started")
	same(t, sleepers(id), 0)
	w.sh("(for i in {1..200}; do sleep $ID & done) & setsid sleep $ID & kill -STOP $!")
	same(t, sleepers(id), 0)
	w.try("setsid sleep $ID & kill -TERM 1; sleep $ID")
	same(t, sleepers(id), 0)

	ctx, cancel := context.WithCancelCause(t.Context())
	done := w.begin(ctx, "rm a.txt; echo y > b.txt;"+stubborn+"; sleep $ID")
	eventually(t, "three sleepers", func() bool { return sleepers(id) == 3 })
	cancel(errors.New("the cause"))
	r := receive(t, done)
	wantText(t, fmt.Sprint(r.err), "the cause")
	same(t, r.code, 137)
	same(t, r.changes, []string{"created b.txt"})
	same(t, sleepers(id), 0)

	bridge := again(t, id)
	bridge.Env = append(bridge.Env, "TMPDIR="+w.dir)
	check(t, bridge.Start())
	eventually(t, "three sleepers", func() bool { return sleepers(id) == 3 })
	bridge.Process.Kill()
	bridge.Wait()
	eventually(t, "no sleeper", func() bool { return sleepers(id) == 0 })
}

func TestSandboxCommandsTakeTurns(t *testing.T) {
	w := newBoxWorld(t)
	w.sandbox()
	var commands sync.WaitGroup
	for range 8 {
		commands.Go(func() { same(t, w.try("echo x >> count").err, nil) })
	}
	commands.Wait()
	same(t, w.read("count"), strings.Repeat("x\n", 8))

	ctx, cancel := context.WithCancel(t.Context())
	done := w.begin(ctx, "echo started; sleep 600")
	waiting, giveUp := context.WithTimeout(ctx, time.Millisecond)
	defer giveUp()
	_, err := w.box.run(waiting, w.ws, "true", io.Discard, nil)
	wantText(t, fmt.Sprint(err), "deadline")
	cancel()
	receive(t, done)
	check(t, w.box.close())
	wantText(t, fmt.Sprint(w.try("true").err), "closed")
	same(t, exists(w.box.dir), false)
}

func TestSandboxOutlivesItsBinary(t *testing.T) {
	w := newBoxWorld(t)
	if os.Getenv(sandboxStage) != "" {
		check(t, os.Remove(must(os.Executable())))
		w.commit("a.txt", "")
		w.sh("git log --format=%s", "work")
		return
	}
	cmd := again(t, "replaced")
	cmd.Path = w.dir + "/tests"
	check(t, exec.Command("cp", must(selfPath()), cmd.Path).Run())
	wantPass(t, cmd)
}
