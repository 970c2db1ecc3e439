//go:build linux

package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestSandboxShowsToolchains(t *testing.T) {
	for _, row := range []struct {
		name         string
		env          string // ~ is the home
		open, closed string // files in the home
		links        []string
	}{
		{name: "bin on PATH", env: "PATH=~/bin:~/.local/bin:~/project/bin",
			open:   "bin/x .local/bin/x project/bin/x .local/lib/node_modules/x",
			closed: "notes bin/server.pem .local/share/keyrings/x project/x project/pkg/tool/x.go"},
		{name: "the home on PATH", env: "PATH=~:~/..:~/.config:~/.local GOCACHE=~", closed: "notes .config/x .local/x"},
		{name: "Go", env: "PATH=~/sdk/go/bin GOPATH=~/gopath:~/other",
			open:   "sdk/go/bin/go sdk/go/pkg/tool/linux_amd64/vet gopath/pkg/mod/x .cache/go-build/x .config/go/env",
			closed: "sdk/x gopath/src/x gopath/pkg/mod/cache/vcs/x/config .cache/other/x"},
		{name: "Rust", open: ".cargo/bin/cargo .cargo/registry/x .cargo/config.toml .rustup/settings.toml",
			closed: ".cargo/credentials.toml .cargo/credentials .cargo/config .cargo/unknown"},
		{name: "Java", env: "JAVA_HOME=~/jdk",
			open:   "jdk/lib/jvm.cfg .m2/repository/x .gradle/caches/x .sdkman/candidates/x",
			closed: ".m2/settings.xml .m2/settings-security.xml .gradle/gradle.properties"},
		{name: "Node",
			open:   ".nvm/versions/node/v1/bin/node .npm/_cacache/x .local/share/pnpm/x .cache/node/corepack/x",
			closed: ".npmrc .nvm/.npmrc .nvm/versions/node/v1/etc/npmrc .npm/_logs/x"},
		{name: "Python", env: "CONDA_EXE=~/conda/bin/conda",
			open:   ".pyenv/versions/3/certifi/server.pem .local/share/uv/python/x conda/conda-meta/x conda/envs/e/x",
			closed: ".local/share/uv/credentials/x conda/.condarc .pypirc"},
		{name: "a project as a venv", env: "VIRTUAL_ENV=~/p", open: "p/pyvenv.cfg p/lib/x", closed: "p/main.py"},
		{name: "a linked program", env: "PATH=~/bin", open: "n/bin/node n/lib/node_modules/x", closed: "p/x",
			links: []string{"../home/bin/node", "-> ../n/bin/node", "../home/bin/x", "-> ../p/x"}},
		{name: "a linked cache", open: "disk/registry/x", closed: "disk/credentials.toml",
			links: []string{"../home/.cargo", "-> disk"}},
		{name: "a .venv", open: "py/bin/python3 py/lib/python3.12/os.py", closed: "p/bin/python p/lib/node_modules/x",
			links: []string{"api/.venv/bin/python", "-> ../../../../home/py/bin/python3",
				".venv/bin/python", "-> ../../../home/p/bin/python"}},
		{name: "a link in the workspace on PATH", env: "PATH=@/bin", closed: "p/x",
			links: []string{"bin", "-> ../home/p"}},
	} {
		t.Run(row.name, func(t *testing.T) {
			w := newBoxWorld(t)
			for setting := range strings.FieldsSeq(row.env) {
				w.set(strings.NewReplacer("~", w.view.home, "@", w.ws).Replace(setting))
			}
			w.env["PATH"] += ":/usr/bin:/bin"
			for name := range strings.FieldsSeq(row.closed) {
				w.write("../home/"+name, "token = "+marker)
			}
			for name := range strings.FieldsSeq(row.open) {
				w.write("../home/"+name, "open")
			}
			w.write(row.links...)
			before := tree(w.view.home)
			w.sh("cd; cat " + row.closed + "; grep -r s3cr3t /tmp")
			for name := range strings.FieldsSeq(row.open) {
				same(t, name+" "+w.sh("cd; cat "+name+"; printf warm > "+name).output, name+" open")
				same(t, name+" "+w.sh("cd; cat "+name).output, name+" warm")
			}
			same(t, tree(w.view.home), before)
		})
	}
}

func TestSandboxWithTheHomeAsWorkspace(t *testing.T) {
	w := newBoxWorld(t)
	w.view.home = w.ws
	w.write(".cache/go-build/x", "warm", ".cache/other", marker, "notes", "mine")
	w.view.secrets = func(string) ([]string, error) { return []string{w.path(".cache")}, nil }
	same(t, w.sh("cat notes .cache/*/x .cache/other; echo > .cache/go-build/y", "minewarm").changes, nil)
}

func TestSandboxBuildsAndTestsGo(t *testing.T) {
	w := newBoxWorld(t)
	goEnv := func(name string) string {
		cmd := exec.Command("go", "env", name)
		return strings.TrimSpace(string(must(cmd.Output())))
	}
	w.set("PATH=" + filepath.Join(goEnv("GOROOT"), "bin") + ":/usr/bin:/bin")
	w.set("GOCACHE=" + strings.TrimPrefix(goEnv("GOCACHE"), "off")) // as it is without a home
	w.set("GOFLAGS=-buildvcs=true", "CGO_ENABLED=0")
	w.commit("go.mod", "module m\n", "m.go", "package main\nfunc main(){}\n")
	r := w.sh("go build -o /tmp/m . && go version -m /tmp/m && gofmt -w .", "vcs.revision="+w.git("rev-parse", "HEAD"))
	same(t, r.changes, []string{"modified m.go"})
}
