// What the end-to-end tests share: the built program, the pinned Copilot CLI,
// a scratch world, and an MCP client that does not use the program's codec.

package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	pinnedCopilot = "1.0.102"
	// patience only turns a hang into a failure. No test waits it out.
	patience = 2 * time.Minute
	marker   = "s3cr3t-marker"
)

var buildDir string

func TestMain(m *testing.M) {
	if code, ok := sandboxRole(os.Args); ok {
		os.Exit(code)
	}
	if role := roles[filepath.Base(os.Args[0])]; role != nil {
		role()
		return
	}
	// The soak runs the bridge inside the test, which makes this its hook and keeper.
	if len(os.Args) > 1 && strings.HasPrefix(os.Args[1], "internal-") {
		main()
	}
	var err error
	buildDir, err = os.MkdirTemp("", "bridge-build-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	m.Run()
}

func build(name string, race bool) (string, error) {
	path := filepath.Join(buildDir, name, programName)
	cmd := exec.Command("go", "build", "-race="+strconv.FormatBool(race), "-o", path, ".")
	if !race {
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %v\n%s", err, out)
	}
	return path, nil
}

var (
	plainBinary = sync.OnceValues(func() (string, error) { return build("plain", false) })
	// testBinary has the race detector on if the tests have.
	testBinary = sync.OnceValues(func() (string, error) {
		info, _ := debug.ReadBuildInfo()
		if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			return build("race", true)
		}
		return plainBinary()
	})
)

func cacheDir() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		dir = os.TempDir()
	}
	return filepath.Join(dir, programName+"-test")
}

// npmInstall returns a cached folder with the packages in its node_modules.
func npmInstall(name string, packages ...string) (string, error) {
	dir := filepath.Join(cacheDir(), name)
	if exists(dir) {
		return dir, nil
	}
	os.MkdirAll(cacheDir(), 0o755)
	temp, err := os.MkdirTemp(cacheDir(), "installing-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(temp)
	args := append([]string{"install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", temp}, packages...)
	if out, err := exec.Command("npm", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("cannot install %s into %s: %v\n%s\n"+
			"These tests need npm and its registry once; `go test -short ./...` needs neither", packages, dir, err, out)
	}
	if err := os.Rename(temp, dir); err != nil && !exists(dir) {
		return "", err
	}
	return dir, nil
}

func copilotVersion() string { return cmp.Or(os.Getenv("BRIDGE_TEST_COPILOT_VERSION"), pinnedCopilot) }

// realCopilot returns npm's launcher, as a user has it on PATH.
var realCopilot = sync.OnceValues(func() (string, error) {
	dir, err := npmInstall("copilot-"+copilotVersion(), "@github/copilot@"+copilotVersion())
	if err != nil {
		return "", err
	}
	launcher := filepath.Join(dir, "node_modules/.bin/copilot")
	// Its first start unpacks files, which parallel tests should not race to do.
	cmd := exec.Command(resolveShim(launcher), "--help")
	cmd.Env = []string{
		"HOME=" + buildDir, "XDG_CACHE_HOME=" + cacheDir(), "COPILOT_OFFLINE=true", "COPILOT_AUTO_UPDATE=false",
	}
	return launcher, cmd.Run()
})

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// world is a scratch home, temp folder and workspace, and the environment for them.
type world struct {
	t       testing.TB
	dir, ws string
	env     map[string]string
	binary  string
	model   *model
}

func newWorld(t testing.TB) *world {
	t.Helper()
	// Not t.TempDir, whose path can be too long for a socket.
	dir := must(filepath.EvalSymlinks(must(os.MkdirTemp("", "bt"))))
	t.Cleanup(func() { os.RemoveAll(dir) })
	w := &world{t: t, dir: dir, ws: filepath.Join(dir, "work space")}
	for _, name := range []string{"work space", "home/.copilot", "tmp"} {
		check(t, os.MkdirAll(filepath.Join(dir, name), 0o755))
	}
	path := os.Getenv("PATH")
	if other := os.Getenv("BRIDGE_TEST_GIT"); other != "" { // its folder may hold more programs
		w.write(dir+"/git/git", "-> "+other+"/git")
		path = dir + "/git:" + path
	}
	w.env = map[string]string{
		"PATH":                path,
		"HOME":                dir + "/home",
		"TMPDIR":              dir + "/tmp",
		"COPILOT_BIN":         dir + "/no-copilot",
		"COPILOT_ACP_SANDBOX": "off", // so that a test means the same on any machine; see sandboxed
		"GIT_CONFIG_NOSYSTEM": "1",
		"GORACE":              "atexit_sleep_ms=0 log_path=" + dir + "/race",
	}
	t.Cleanup(func() {
		for _, report := range must(filepath.Glob(dir + "/race.*")) {
			t.Errorf("%s", must(os.ReadFile(report)))
		}
	})
	return w
}

// realWorld has the real Copilot CLI, offline, with a scripted model.
func realWorld(t testing.TB) *world {
	t.Helper()
	if testing.Short() {
		t.Skip("needs the Copilot CLI")
	}
	if t, ok := t.(*testing.T); ok && !strings.Contains(t.Name(), "Serial") {
		t.Parallel()
	}
	return newWorld(t).withCopilot()
}

func (w *world) withCopilot() *world {
	copilot, err := realCopilot()
	check(w.t, err)
	w.model = newModel(w.t)
	maps.Copy(w.env, map[string]string{
		"COPILOT_BIN":               copilot,
		"COPILOT_OFFLINE":           "true",
		"COPILOT_AUTO_UPDATE":       "false",
		"XDG_CACHE_HOME":            cacheDir(),
		"COPILOT_PROVIDER_BASE_URL": w.model.url,
		"COPILOT_MODEL":             "scripted",
	})
	return w
}

// set takes NAME=value.
func (w *world) set(settings ...string) *world {
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		w.env[name] = value
	}
	return w
}

func (w *world) environ() (env []string) {
	for name, value := range w.env {
		env = append(env, name+"="+value)
	}
	return env
}

func (w *world) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(w.ws, name)
}

// write takes names and contents in turn. A content of "-> x" makes a link.
func (w *world) write(files ...string) *world {
	w.t.Helper()
	for pair := range slices.Chunk(files, 2) {
		path := w.path(pair[0])
		check(w.t, os.MkdirAll(filepath.Dir(path), 0o755))
		if to, link := strings.CutPrefix(pair[1], "-> "); link {
			check(w.t, os.Symlink(to, path))
		} else if strings.HasPrefix(pair[1], "#!") {
			// Through a process of its own, or a fork elsewhere could keep it open for writing.
			cmd := exec.Command("sh", "-c", `cat > "$0" && chmod 755 "$0"`, path)
			cmd.Stdin = strings.NewReader(pair[1])
			check(w.t, cmd.Run())
		} else {
			check(w.t, os.WriteFile(path, []byte(pair[1]), 0o644))
		}
	}
	return w
}

// read returns "<none>" for a missing file.
func (w *world) read(name string) string {
	data, err := os.ReadFile(w.path(name))
	if err != nil {
		return "<none>"
	}
	return string(data)
}

func (w *world) git(args ...string) string {
	w.t.Helper()
	cmd := exec.Command("git",
		append([]string{
			"-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "gc.auto=0", "--no-optional-locks",
		}, args...)...)
	cmd.Dir, cmd.Env = w.ws, w.environ()
	out, err := cmd.CombinedOutput()
	if err != nil {
		w.t.Fatalf("git %s: %v\n%s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

// commit writes the files and commits all there is.
func (w *world) commit(files ...string) *world {
	w.t.Helper()
	w.write(files...)
	if !exists(w.path(".git")) {
		w.git("init", "-q")
		w.git("symbolic-ref", "HEAD", "refs/heads/main")
	}
	w.git("add", "-A")
	w.git("commit", "-q", "--allow-empty", "-m", "work")
	return w
}

// gitApply applies a result's diff to the workspace.
func (w *world) gitApply(diff string, flags ...string) {
	w.t.Helper()
	w.write(w.dir+"/result.diff", diff).git(slices.Concat([]string{"apply", "--whitespace=nowarn"}, flags,
		[]string{w.dir + "/result.diff"})...)
}

// tree maps each file and folder below dir to its mode and content.
func tree(dir string) map[string]string {
	files := map[string]string{}
	filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error {
		if err != nil {
			return err
		}
		data, _ := os.ReadFile(path)
		if to, err := os.Readlink(path); err == nil {
			data = []byte(to)
		}
		files[relative(dir, path)] = fmt.Sprint(must(entry.Info()).Mode(), " ", string(data))
		return nil
	})
	return files
}

// processes returns the command lines of those that work inside the world.
func (w *world) processes() map[int]string {
	found := map[int]string{}
	for _, proc := range must(filepath.Glob("/proc/[0-9]*")) {
		if cwd, _ := os.Readlink(proc + "/cwd"); within(w.dir, cwd) {
			words, _ := os.ReadFile(proc + "/cmdline")
			found[must(strconv.Atoi(filepath.Base(proc)))] = strings.ReplaceAll(string(words), "\x00", " ")
		}
	}
	return found
}

// running returns the ids of the world's processes whose command holds text.
func (w *world) running(text string) (pids []int) {
	for pid, command := range w.processes() {
		if strings.Contains(command, text) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (w *world) signal(text string, sig os.Signal) {
	for _, pid := range w.running(text) {
		must(os.FindProcess(pid)).Signal(sig)
	}
}

// eventually is for what gives no event to wait on, such as a stranger's exit.
func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for limit := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

func receive[T any](t testing.TB, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(patience):
		t.Fatal("nothing arrived")
	}
	return v
}

func (w *world) command(args ...string) *exec.Cmd {
	if w.binary == "" {
		w.binary = must(testBinary())
	}
	cmd := exec.Command(w.binary, args...)
	cmd.Dir, cmd.Env = w.ws, w.environ()
	return cmd
}

// cli runs the program to its end.
func (w *world) cli(stdin string, args ...string) (output string, exitCode int) {
	cmd := w.command(args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

// reply is a JSON-RPC response, with a tool's result taken apart.
type reply struct {
	raw   string
	Error *struct {
		Code    int
		Message string
		Data    map[string]any
	}
	Result struct {
		Content           []struct{ Text string }
		IsError           bool
		StructuredContent json.RawMessage
	}
	text string
	res  result
}

func parseReply(line []byte) (r reply) {
	r.raw = string(line)
	json.Unmarshal(line, &r)
	json.Unmarshal(r.Result.StructuredContent, &r.res)
	if len(r.Result.Content) > 0 {
		r.text = r.Result.Content[0].Text
	}
	return r
}

// code is the status of a result, or the code of its error.
func (r reply) code() string {
	switch {
	case r.Error != nil:
		return strconv.Itoa(r.Error.Code)
	case r.res.Error != nil:
		return string(r.res.Error.Code)
	}
	return r.res.Status
}

type client struct {
	*world
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout io.ReadCloser
	stderr *excerpt
	exited chan struct{}
	meta   object

	writing  sync.Mutex
	mu       sync.Mutex
	lastID   int
	waiting  map[string]chan reply
	progress []string
	roots    object   // the reply to roots/list
	strays   []string // replies that nothing waited for
}

func (w *world) start() *client { return w.connect(w.command()) }

func (w *world) connect(cmd *exec.Cmd) *client {
	w.t.Helper()
	c := &client{
		world:   w,
		cmd:     cmd,
		stderr:  &excerpt{tailSize: 4000},
		exited:  make(chan struct{}),
		waiting: map[string]chan reply{},
	}
	c.stdin, c.stdout = must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	if cmd.Stderr == nil {
		cmd.Stderr = c.stderr
	}
	cmd.WaitDelay = time.Second
	check(w.t, cmd.Start())
	go func() {
		c.readReplies(c.stdout)
		cmd.Wait()
		close(c.exited)
	}()
	w.t.Cleanup(func() {
		c.stop()
		if w.t.Failed() {
			w.t.Logf("the bridge's log:\n%s", c.stderr)
		}
	})
	return c
}

func (c *client) readReplies(from io.Reader) {
	for lines := bufio.NewReaderSize(from, 1<<16); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		c.route(line)
	}
}

func (c *client) route(line []byte) {
	var m struct {
		ID     json.RawMessage
		Method string
		Params struct{ Message string }
	}
	if json.Unmarshal(line, &m) != nil {
		c.t.Errorf("not protocol on standard output: %.200q", line)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if m.Method == "roots/list" {
		go c.writeLine(with(c.roots, object{"id": m.ID}))
	} else if to := c.waiting[string(m.ID)]; m.Method != "" {
		c.progress = append(c.progress, m.Params.Message)
	} else if to != nil {
		delete(c.waiting, string(m.ID))
		to <- parseReply(line)
	} else {
		c.strays = append(c.strays, string(line))
	}
}

func (c *client) stop() {
	c.cmd.Process.Signal(os.Interrupt)
	receive(c.t, c.exited)
}

func (c *client) writeLine(message object) {
	message["jsonrpc"] = "2.0"
	c.writing.Lock()
	defer c.writing.Unlock()
	c.stdin.Write(append(must(json.Marshal(message)), '\n'))
}

func (c *client) expect(id string) chan reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting[id] = make(chan reply, 1)
	return c.waiting[id]
}

func (c *client) send(method string, params object) (id int, answer chan reply) {
	c.mu.Lock()
	c.lastID++
	id = c.lastID
	c.mu.Unlock()
	answer = c.expect(strconv.Itoa(id))
	c.writeLine(object{"id": id, "method": method, "params": params})
	return id, answer
}

func (c *client) request(method string, params object) reply {
	c.t.Helper()
	_, answer := c.send(method, params)
	return receive(c.t, answer)
}

func (c *client) introduce(name string) *client {
	c.request("initialize", object{
		"protocolVersion": "2025-06-18",
		"capabilities":    object{},
		"clientInfo":      object{"name": name, "version": "1"},
	})
	return c
}

func (c *client) begin(tool string, args object) (int, chan reply) {
	return c.send("tools/call", object{"name": tool, "arguments": args, "_meta": c.meta})
}

func (c *client) cancel(id int) {
	c.writeLine(object{"method": "notifications/cancelled", "params": object{"requestId": id}})
}

func (c *client) call(tool string, args object) reply {
	c.t.Helper()
	_, answer := c.begin(tool, args)
	return receive(c.t, answer)
}

// want makes a call and requires a status or an error code of it.
func (c *client) want(code, tool string, args object, texts ...string) reply {
	c.t.Helper()
	return wantReply(c.t, c.call(tool, args), code, texts...)
}

func wantReply(t testing.TB, r reply, code string, texts ...string) reply {
	t.Helper()
	if r.code() != code {
		t.Fatalf("got %q, want %q:\n%.3000s", r.code(), code, cmp.Or(r.text, r.raw))
	}
	if failed := r.res.Error != nil; r.Error == nil &&
		(r.Result.IsError != failed || failed && !strings.HasPrefix(r.text, "Error: ")) {
		t.Errorf("a failure must have isError and start with Error:\n%.1000s", r.raw)
	}
	wantText(t, cmp.Or(r.text, r.raw), texts...)
	return r
}

// wantText requires each of texts in got, and the absence of those that start with !.
func wantText(t testing.TB, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if bare, absent := strings.CutPrefix(text, "!"); strings.Contains(got, bare) == absent {
			t.Errorf("want %q in:\n%.3000s", text, got)
		}
	}
}

// ask has the model take steps, and requires the call to complete.
func (c *client) ask(steps ...modelStep) reply {
	c.t.Helper()
	c.model.script(steps...)
	return c.want("completed", "ask_copilot", object{"prompt": "go"})
}

// whole reads the rest of a result's pages and joins them.
func (c *client) whole(r reply) result {
	c.t.Helper()
	pages := []result{r.res}
	for r.res.NextCursor != "" {
		r = c.call("copilot_result", object{"runId": r.res.RunID, "cursor": r.res.NextCursor})
		pages = append(pages, r.res)
	}
	return joinPages(pages)
}

func joinPages(pages []result) result {
	all := pages[0]
	var answer, diff, output bytes.Buffer
	for i, p := range pages {
		answer.WriteString(p.Answer)
		diff.WriteString(p.Diff)
		if p.Test != nil {
			output.WriteString(p.Test.Output)
		}
		if i > 0 {
			all.ChangedFiles, all.OtherChanges = append(all.ChangedFiles, p.ChangedFiles...), append(all.OtherChanges,
				p.OtherChanges...)
			all.Omitted, all.Findings = append(all.Omitted, p.Omitted...), append(all.Findings, p.Findings...)
			all.Chunks, all.Remaining = append(all.Chunks, p.Chunks...), append(all.Remaining, p.Remaining...)
			all.Skipped = append(all.Skipped, p.Skipped...)
			all.Denials, all.Notices = append(all.Denials, p.Denials...), append(all.Notices, p.Notices...)
			all.ToolCalls, all.Plan = append(all.ToolCalls, p.ToolCalls...), append(all.Plan, p.Plan...)
		}
	}
	if all.Test != nil {
		all.Test = new(*all.Test)
		all.Test.Output = output.String()
	}
	all.Answer, all.Diff, all.NextCursor, all.Next = answer.String(), diff.String(), "", ""
	return all
}
