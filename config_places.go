// Where the other programs on this machine keep things.

package main

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

const compileCacheVariable = "NODE_COMPILE_CACHE"

// place is the folder that a variable names, or else the default below the home folder.
func (c *config) place(variable, fallback string) string {
	if value := c.getenv(variable); value != "" || c.policy.home == "" || fallback == "" {
		return value
	}
	return filepath.Join(c.policy.home, fallback)
}

func (c *config) copilotHome() string { return c.place("COPILOT_HOME", ".copilot") }

func (c *config) cacheHome() string {
	switch runtime.GOOS {
	case "darwin":
		return c.place("", "Library/Caches")
	case "windows":
		return c.place("LOCALAPPDATA", "AppData/Local")
	}
	return c.place("XDG_CACHE_HOME", ".cache")
}

// compileCache is where Copilot keeps its compiled code, which would else go with
// our TMPDIR. It is among ownFiles, and "" if the user has chosen one.
func (c *config) compileCache() string {
	if c.getenv(compileCacheVariable) != "" || !filepath.IsAbs(c.cacheHome()) {
		return ""
	}
	return filepath.Join(c.cacheHome(), programName, "node")
}

// defaultStateDir is "" for a user without a home folder.
func (c *config) defaultStateDir() string {
	base := c.place("XDG_STATE_HOME", ".local/state")
	if runtime.GOOS == "windows" {
		base = c.cacheHome()
	}
	if !filepath.IsAbs(base) {
		return ""
	}
	dir, _ := resolve(filepath.Join(base, programName))
	return dir
}

// realPaths leaves out what is not set.
func (c *config) realPaths(paths ...string) []string {
	var found []string
	for _, path := range paths {
		if real, err := c.realPath(path); err == nil && path != "" {
			found = append(found, real)
		}
	}
	return found
}

// below joins the names to dir, unless that is not set.
func below(dir string, names ...string) []string {
	var paths []string
	for _, name := range names {
		if dir != "" {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// ownFiles are protected by where they are, whether they exist or not.
func (c *config) ownFiles() []string {
	self, _ := os.Executable()
	var inHome []string
	for _, pattern := range protectedPatterns { // they may be links into a repository of dot-files
		inHome = append(inHome, strings.Replace(pattern, "*", "", 1))
	}
	return c.realPaths(slices.Concat(
		[]string{self, c.policyFile, c.auditLog, c.copilotBin, unquote(c.getenv("COPILOT_ACP_MCP_SERVERS_FILE"))},
		[]string{c.copilotHome(), c.getenv("CODEX_HOME"), c.getenv("GIT_CONFIG_GLOBAL"), c.getenv("GIT_CONFIG_SYSTEM")},
		below(c.policy.home, append(inHome, ".gitconfig", ".config/git", ".config/git/config", ".config/husky")...),
		below(c.getenv("XDG_CONFIG_HOME"), "git", "git/config", "husky"),
		below(c.getenv("CLAUDE_CONFIG_DIR"), "settings.json", "settings.local.json", "agents", "hooks", "plugins"),
		below(c.cacheHome(), "copilot", programName),
		[]string{"/etc/gitconfig"},
	)...)
}

// libraries are the sources of dependencies, and the user's own instructions and skills.
func (c *config) libraries() []string {
	goPath, _, _ := strings.Cut(c.place("GOPATH", "go"), string(filepath.ListSeparator))
	dirs := c.realPaths(slices.Concat(
		below(c.copilotHome(), "instructions", "copilot-instructions.md", "skills"),
		below(goPath, "pkg/mod"), []string{c.getenv("GOMODCACHE")},
		below(c.place("CARGO_HOME", ".cargo"), "registry/src", "git/checkouts"),
		below(c.place("RUSTUP_HOME", ".rustup"), "toolchains"),
		below(c.place("GRADLE_USER_HOME", ".gradle"), "caches/modules-2"),
		below(c.place("PUB_CACHE", ".pub-cache"), "hosted"),
		below(c.getenv("VIRTUAL_ENV"), "lib"), below(c.getenv("CONDA_PREFIX"), "lib"),
		below(c.getenv("GEM_HOME"), "gems"), below(c.policy.home, ".m2/repository"),
		[]string{c.place("NUGET_PACKAGES", ".nuget/packages")},
	)...)
	if program := c.policy.findProgram(c.workspace, "go"); program != "" {
		real, _ := resolve(program)
		if source := filepath.Join(real, "../../src"); isFile(filepath.Join(source, "builtin/builtin.go")) {
			dirs = append(dirs, c.realPaths(source)...)
		}
	}
	return slices.DeleteFunc(dirs, c.policy.isBroad)
}
