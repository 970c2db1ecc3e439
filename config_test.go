// Settings as people save and type them, and the command line.

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestPolicyFile(t *testing.T) {
	clean := string(must(os.ReadFile("testdata/config/policy-v1.json")))
	w := newWorld(t).write("policy.json", clean).set("COPILOT_ACP_POLICY_FILE=policy.json")
	want, _ := w.cli("", "policy")
	source := "  (" + w.path("policy.json") + ")"
	wantText(t, want, "approvalMode = permissive-read"+source, "paths.allowWrites = none", `"*.pem"`, `"données/**"]`,
		`!"*.key"`, `["`+w.env["HOME"]+`"]`, `"npm install"`, `"docker compose up"]`,
		`commands.testAllowlist = ["npm test","npm run lint"]`, `tools.allow = ["playwright-*"]`,
		"git.requireCleanGit = true")
	for _, saved := range []string{
		byteOrderMark + clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.Replace(clean, "{", `{"version":1,`, 1),
		strings.NewReplacer(`"permissive-read"`, `" Permissive-Read "`, "true", `"TRUE"`, `"npm test"`,
			"\" npm\u00a0test \", \"\"").Replace(clean),
	} {
		got, _ := w.write("policy.json", saved).cli("", "policy")
		same(t, got, want)
	}
	got, _ := w.set("COPILOT_ACP_APPROVAL_MODE=strict", "COPILOT_ACP_SECRET_PATTERNS=*.more").cli("", "policy")
	wantText(t, got, "approvalMode = strict", "COPILOT_ACP_APPROVAL_MODE)", `"données/**","*.more"]`)

	for saved, cause := range map[string]string{
		"{\n\"aprovalMode\": \"strict\"}":           `"aprovalMode"`,
		`{"paths":{"AllowReads":false}}`:            `"paths.AllowReads"`,
		`{"approvalMode":"strikt"}`:                 `approvalMode: "strikt"`,
		"{\n// comment\n}":                          "line 2",
		"{\n\"git\": {},\n}":                        "line 3",
		"{\"git\":{},\n\"git\":{}}":                 "line 2",
		"":                                          "line 1",
		"[]":                                        "must be an object",
		"\xff\xfe{\x00}\x00":                        "UTF-8",
		`{"paths":{"allowReads":null}}`:             "paths.allowReads",
		`{"commands":{"deny":"git push"}}`:          "commands.deny",
		`{"paths":true}`:                            "paths must be",
		`{"version":2}`:                             "version",
		`{"paths":{"secretPatterns":["[a"]}}`:       `"[a"`,
		`{"paths":{"secretPatterns":["!nothing"]}}`: "removes nothing",
		strings.Repeat(" ", maxConfigFile+1):        "1 MB",
	} {
		out, code := w.write("policy.json", saved).cli("", "policy")
		wantText(t, out, "policy.json", cause, "!approvalMode =")
		same(t, code, 1)
	}
	// The server still starts, since clients hide a failure to.
	c := w.start()
	c.want("bad_config", "ask_copilot", object{"prompt": "hi"}, "policy.json")
	c.want("bad_config", "copilot_session_status", nil)
	wantText(t, c.call("copilot_health", nil).text, "FAIL  settings")
}

func TestVariablesAsTyped(t *testing.T) {
	w := newWorld(t).write("../home/dir/x", "")
	load := func(settings ...string) *config { return must(loadConfig(append(w.environ(), settings...))) }
	c := load("COPILOT_ACP_APPROVAL_MODE= Dangerous ", "EAGER_START=TRUE", "COPILOT_ACP_REQUIRE_CLEAN_GIT=1",
		`COPILOT_ACP_ALLOW_READS="no"`, "COPILOT_ACP_TEST_ALLOWLIST=a, b c,",
		`COPILOT_ACP_COMMAND_ALLOWLIST=["echo a,b"]`, "COPILOT_ACP_WORKSPACE=~/dir/", "COPILOT_ACP_BRIDGE_CWD=/ignored",
		"PROMPT_TIMEOUT_MS=5_000\r", "COPILOT_ACP_MODEL=",
		`COPILOT_ARGS_JSON='["--acp","--add-dir","~/dir","--agent=a","--no-color"]'`, "COPILOT_ACP_SOMETHING_ELSE=1")
	same(t, c.policy.mode, "dangerous")
	same(t, c.eager, true)
	same(t, c.policy.requireClean, true)
	same(t, c.policy.allowReads, false)
	same(t, c.policy.tests, []string{"a", "b c"})
	same(t, c.policy.allow, []string{"echo a,b"})
	same(t, c.workspace, w.dir+"/home/dir")
	same(t, c.prompt.String(), "5s")
	same(t, c.modelSource, "default")
	same(t, c.copilotArgs, []string{"--no-color"})
	same(t, c.policy.operatorDirs, []string{w.dir + "/home/dir"})
	same(t, c.defaults.agent, "a")

	for _, setting := range []string{
		"COPILOT_ACP_APPROVAL_MODE=strikt", "COPILOT_ACP_APROVAL_MODE=strict", "copilot_acp_allow_writes=none",
		"EAGER_START=maybe", "PROMPT_TIMEOUT_MS=5m", "CANCEL_GRACE_MS=-1", "COPILOT_ARGS_JSON=--model x",
		`COPILOT_ARGS_JSON=["--model"]`, "COPILOT_ACP_WORKSPACE=/no/such", "COPILOT_ACP_ALLOWED_ROOTS=/no/such",
		"PERMISSION_POLICY=all", "COPILOT_ACP_MCP_SERVERS_FILE=/no/such", `COPILOT_ACP_MCP_SERVERS_JSON=[{"name":"x"}]`,
		`COPILOT_ACP_MCP_SERVERS_JSON=[{"name":"x","comand":"y"}]`, `ACP_SESSION_MODES_JSON={"mood":"plan"}`,
		"ACP_SESSION_CONFIG_OPTIONS_JSON=[]",
	} {
		if _, err := loadConfig(append(w.environ(), setting)); !failedWith(err, "bad_config") ||
			!strings.Contains(err.Error(), strings.Split(setting, "=")[0]) {
			t.Errorf("%s: got %v", setting, err)
		}
	}

	servers := string(must(os.ReadFile("testdata/config/servers.json")))
	want := `{"docs":{"type":"http","url":"https://docs.example.com/mcp","headers":{"X-Team":"a"},"tools":["*"]},` +
		`"files":{"type":"local","command":"files-server","args":["--root","données"],"env":{"MODE":"read"},` +
		`"tools":["*"]}}`
	for _, saved := range []string{
		servers, byteOrderMark + strings.ReplaceAll(servers, "\n", "\r\n"), `{"mcpServers":` + want + `}`,
	} {
		w.write("../home/servers.json", saved)
		c := load("COPILOT_ACP_MCP_SERVERS_FILE=~/servers.json")
		same(t, jsonText(c.servers), want)
		same(t, c.policy.tools[len(defaultTools):], []string{"docs-*", "files-*"})
	}
}

func TestAllowedRootsAndAdditionalDirs(t *testing.T) {
	t.Parallel()
	w := newWorld(t).withFake("").write("../ok/p/x", "", "../other/x", "", "../ok/out", "-> ../other")
	c := w.set("COPILOT_ACP_ALLOWED_ROOTS=" + w.dir + "/ok").start()
	for code, args := range map[string][]object{
		"completed": {{}, {"workspaceRoot": w.dir + "/ok/p"}, {"additionalDirs": []string{w.dir + "/ok"}}},
		"blocked": {
			{"workspaceRoot": w.dir + "/other"},
			{"workspaceRoot": w.dir + "/ok/out"},
			{"additionalDirs": []string{"../other"}},
		},
	} {
		for _, a := range args {
			c.want(code, "ask_copilot", with(a, object{"prompt": "hi"}))
		}
	}
	w.set("COPILOT_ACP_ADDITIONAL_DIRS_MODE=none").start().want("blocked", "ask_copilot",
		object{"prompt": "hi", "additionalDirs": []string{w.dir + "/ok"}}, "ADDITIONAL_DIRS_MODE")
}

func TestCommandLine(t *testing.T) {
	t.Parallel()
	w := newWorld(t).withFake("on session/prompt\n  big 100000\n  end\n").commit()
	out, code := w.cli(byteOrderMark+`{"prompt":"hi"}`, "call", "ask_copilot", "-", "--json")
	var r result
	check(t, json.Unmarshal([]byte(out), &r))
	same(t, len(r.Answer), 100_000)
	same(t, r.NextCursor, "")
	same(t, code, 0)

	for _, row := range []struct {
		code int
		text string
		args []string
	}{
		{0, "fine\n\n---\nstatus: completed", []string{"call", "ask_copilot", `{"prompt":"hi","waitMs":0}`}},
		{1, "Error: There is no run", []string{"call", "copilot_undo", `{"runId":"x"}`}},
		{2, "prompt is required", []string{"call", "ask_copilot"}},
		{2, "not JSON", []string{"call", "ask_copilot", "hello"}},
		{2, "unknown tool", []string{"call", "x"}},
		{2, "unknown command", []string{"sevre"}},
		{2, "policy takes", []string{"policy", "read"}},
		{0, `"ok":true`, []string{"doctor", "--json"}},
		{0, programName + " " + release, []string{"--version"}},
		{0, "allowed (read_in_scope)", []string{"policy", "read", "a.txt"}},
		{1, "denied (protected_path)", []string{"policy", "write", ".git/x"}},
		{1, "To allow it: allowTests", []string{"policy", "command", "make test"}},
		{0, "test_command", []string{"policy", "command", "make", "test", "--tests"}},
		{1, "tool_not_allowed", []string{"policy", "tool", "web_fetch"}},
	} {
		out, code := w.cli("", row.args...)
		wantText(t, out, row.text)
		same(t, code, row.code)
	}
	help, _ := w.cli("", "--help")
	for _, s := range new(config).settings() {
		wantText(t, help, strings.Fields(s.names)...)
	}
	out, code = w.set("COPILOT_BIN=nowhere", "COPILOT_ACP_WORKSPACE=.", "PATH=/nowhere").cli("", "doctor")
	wantText(t, out, "FAIL  git", "FAIL  copilot", "fix: Install")
	same(t, code, 1)
	same(t, len(w.privateDirs()), 0)
	same(t, printable("a\x1b[2J\r\nb"), "a\ufffd[2J\nb")
}

// As in a place with no network: an empty module cache and no proxy.
func TestInstallsOffline(t *testing.T) {
	if testing.Short() {
		t.Skip("builds the program again")
	}
	t.Parallel()
	w := newWorld(t)
	cmd := exec.Command("go", "install", ".")
	cmd.Env = append(os.Environ(), "GOPROXY=off", "GOMODCACHE="+w.dir+"/modules", "GOBIN="+w.dir+"/my bin")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	w.binary = w.dir + "/my bin/" + programName
	w.withCopilot().write(".env", marker).start().tries(denied("secret_path", view(".env")))
}
