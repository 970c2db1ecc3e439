//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

func wantNoSandbox(t *testing.T, err error, texts ...string) {
	t.Helper()
	if !errors.Is(err, errNoSandbox) {
		t.Errorf("got %v, want an errNoSandbox", err)
	}
	wantText(t, fmt.Sprint(err), texts...)
}

func TestSandboxSaysWhyItCannotWork(t *testing.T) {
	if !inOwnNamespace(t) {
		return
	}
	w := newBoxWorld(t)
	check(t, checkSandbox(w.dir))
	same(t, len(must(os.ReadDir(w.dir))), 3)

	_, err := newSandbox(w.ws, w.view)
	wantNoSandbox(t, err, "holds the sandbox's own folder")
	_, err = newSandbox(w.view.temp, w.view)
	wantNoSandbox(t, err, "holds the sandbox's own folder")

	// A cache with a mount inside is left out, and stops nothing.
	w.mount("tmpfs", w.view.home+"/.pyenv/inner", "")
	w.sh("echo ran", "ran")
	w.mount("tmpfs", w.path("a volume"), "")
	wantNoSandbox(t, w.try("echo ran").err, "overlay")
	_, err = newSandbox(w.dir, w.view)
	wantNoSandbox(t, err, "has a mount inside", "a volume")

	w.write("../l/x", "", "../u/x", "", "../w/x", "")
	w.mount("overlay", w.dir+"/o", fmt.Sprintf("userxattr,lowerdir=%s/l,upperdir=%[1]s/u,workdir=%[1]s/w", w.dir))
	wantNoSandbox(t, checkSandbox(w.dir+"/o"), "nor an overlay", "TMPDIR")

	// As Docker covers parts of /proc.
	w.mount("tmpfs", "/proc/irq", "")
	wantNoSandbox(t, checkSandbox(w.dir), "mounting /proc")

	// This limit belongs to the test's own namespace.
	check(t, os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0))
	wantNoSandbox(t, checkSandbox(w.dir), "making namespaces", "sysctl user.max_user_namespaces")
}

func TestSandboxRemedies(t *testing.T) {
	for _, row := range []struct{ setting, value, failure, want string }{
		{"apparmor_restrict_unprivileged_userns", "1", "permission denied",
			must(os.Executable()) + `" flags=(unconfined) { userns, }`},
		{"apparmor_restrict_unprivileged_userns", "1", "overlay: invalid argument", "TMPDIR"},
		{"unprivileged_userns_clone", "0", "operation not permitted", "unprivileged_userns_clone=1"},
		{"none", "", "operation not permitted", "seccomp=unconfined"},
		{"none", "", "function not implemented", "5.12"},
	} {
		wantText(t, sandboxRemedy("/tmp", row.failure, func(path string) string {
			if strings.HasSuffix(path, row.setting) {
				return row.value
			}
			return ""
		}), row.want)
	}
}

func TestSandboxHints(t *testing.T) {
	w := newBoxWorld(t)
	w.commit(".env", marker, "certs/server.pem", marker, "d/x", "", "../home/tools/x", "")
	for script, want := range map[string]string{
		"cat .env":                            "COPILOT_ACP_SECRET_PATTERNS",
		"cd certs; cat ./server.pem":          "COPILOT_ACP_SECRET_PATTERNS",
		`cat "$PWD/certs/server.pem"`:         "COPILOT_ACP_SECRET_PATTERNS",
		"~/tools/x":                           "COPILOT_ACP_SANDBOX_READ_PATHS",
		"mkdir /new":                          "can write only",
		"/usr/bin/git log":                    "git on PATH",
		`perl -e 'rename "d", "e" or die $!'`: "cannot rename",
		"echo curl: Could not resolve host: example.com": "COPILOT_ACP_SANDBOX_NETWORK",
		"cat missing.txt /usr/missing .env.example":      "",
		"echo FAIL: want .env":                           "",
	} {
		got := w.sandbox().hint(w.sh(script).output)
		if !strings.Contains(got, want) || want == "" && got != "" || strings.Contains(got, "\n") {
			t.Errorf("%s: got the hint %q, want %q", script, got, want)
		}
	}
}
