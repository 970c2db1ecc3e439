//go:build linux

// The guard under the sandbox that an organisation can require of Copilot.

package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// confinedWorld skips the test on a machine on which Copilot cannot make its sandbox.
func confinedWorld(t *testing.T, settings object) *world {
	for _, program := range []string{"bwrap", "slirp4netns", "iptables"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("Copilot's own sandbox needs %s", program)
		}
	}
	if tun, err := os.OpenFile("/dev/net/tun", os.O_RDWR, 0); errors.Join(err, tun.Close(), sandboxWorks()) != nil {
		t.Skip("Copilot's own sandbox needs /dev/net/tun and user namespaces")
	}
	w := secretWorld(t).set("COPILOT_ACP_SANDBOX=auto")
	if service := w.signedIn(); settings != nil {
		service.manage(object{"sandbox": with(settings, object{"enabled": true})})
	}
	// The sandbox hides Copilot's own ripgrep, unless its folder is on PATH.
	ripgrep := must(filepath.Glob(cacheDir() + "/copilot/pkg/*/" + copilotVersion() + "/ripgrep/bin/*"))
	return w.set("PATH="+w.env["PATH"]+":"+ripgrep[0], "USE_BUILTIN_RIPGREP=false")
}

func TestManagedSandboxKeepsTheGuard(t *testing.T) {
	w := confinedWorld(t, object{})
	for range 2 { // the second bridge knows of the sandbox before it starts Copilot
		c := w.start()
		c.tries(allowed(grep("TOKEN"), "ordinary3"), denied("secret_path", view(".env")),
			allowed(bash("git diff"), "+TOKEN=ordinary3"))
		c.model.script(replace("src/app.txt", "TOKEN", "NAME"))
		run := c.want("completed", "copilot_edit", with(editOf("src/app.txt"), object{"requireCleanGit": false}),
			"+NAME").res.RunID
		c.want("completed", "copilot_undo", object{"runId": run})
		wantText(t, c.call("copilot_health", nil).text, "!FAIL", "in Copilot's own sandbox")
		c.stop()
	}
	same(t, w.model.wasSent("/sandbox policy"), false)
}

func TestManagedSandboxThatHidesTheGuard(t *testing.T) {
	for name, settings := range map[string]object{
		"no tools": {"allowDevToolAccess": false},
		"denied":   {"userPolicy": object{"filesystem": object{"deniedPaths": []string{os.TempDir()}}}},
	} {
		t.Run(name, func(t *testing.T) {
			w := confinedWorld(t, settings)
			c := w.start()
			c.want("guard_failed", "ask_copilot", object{"prompt": "go"}, "own sandbox", "No prompt was sent")
			wantText(t, c.call("copilot_health", nil).text, "FAIL  guard", "own sandbox")
			same(t, len(w.model.seen()), 0)
		})
	}
}

func TestManagedSandboxPolicyIsRead(t *testing.T) {
	const granted = "Effective sandbox policy for /ws\n\nDev tools:\n  Read-only paths (1):\n    /t/own/bin\n"
	for text, works := range map[copilotSandbox]bool{
		granted: true,
		granted + "  Denied paths (1):\n    /t/other\n":     true,
		granted + "  Denied paths (1):\n    /t\n":           false,
		granted + "  Denied paths (1):\n    /t/own/bin/x\n": false,
		granted + "  Denied paths (1):\n    /t/*/bin\n":     false,
		"Effective sandbox policy for /ws\n":                false,
		"Words of a later release":                          false,
	} {
		if !text.isOn(true) || (text.check("/t/own/bin") == nil) != works {
			t.Errorf("want %v for %q", works, text)
		}
	}
	same(t, copilotSandbox("Command sandboxing is disabled, so no policy is in force").isOn(true), false)
}

// Copilot's own sandbox makes commands plain, and a plain testCommand runs as the user.
func TestRepositoryCannotAskForCopilotsSandbox(t *testing.T) {
	w := confinedWorld(t, nil)
	const settings = `{"sandbox":{"enabled":true}}`
	w.write(".github/copilot/settings.json", settings, ".github/copilot/settings.local.json", settings).trusted()
	r := w.start().want("completed", "copilot_edit_and_test", with(editOf("src"), object{"testCommand": "make test"}))
	same(t, r.res.Sandbox, new(true))
}
