// Where the other programs on this machine keep things, and the environment
// that children get.

package main

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
)

const (
	// nestedVariable tells a bridge that its own Copilot has started it.
	nestedVariable       = "COPILOT_ACP_INTERNAL_PARENT"
	compileCacheVariable = "NODE_COMPILE_CACHE"
)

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

// readCopilotJSON reads one of Copilot's files, which start with comment lines.
func readCopilotJSON(path string, into any) error {
	data, err := readLimited(path, 16<<20)
	if err != nil {
		return err
	}
	var text strings.Builder
	for line := range strings.Lines(strings.TrimPrefix(string(data), byteOrderMark)) {
		if !strings.HasPrefix(strings.TrimSpace(line), "//") {
			text.WriteString(line)
		}
	}
	return json.Unmarshal([]byte(text.String()), into)
}

// copilotTrusts reports whether the user has told Copilot to trust dir, or the
// repository that dir is a linked work tree of.
func (c *config) copilotTrusts(dir string) bool {
	var settings struct{ TrustedFolders []string }
	readCopilotJSON(filepath.Join(c.copilotHome(), "config.json"), &settings)
	return slices.ContainsFunc(settings.TrustedFolders, func(folder string) bool {
		real, err := resolve(folder)
		return err == nil && filepath.IsAbs(folder) && (within(real, dir) || within(real, mainWorkTree(repoTop(dir))))
	})
}

type managedSettings struct {
	Permissions struct{ Deny, Ask, Allow []string }
	Sandbox     struct{ Enabled bool }
}

// managedRules reads what Copilot has fetched before its handshake, and the
// machine's own file. Nothing tells which account is in use, so the rules of
// every account that Copilot would still apply are joined.
func (c *config) managedRules() (managedRules, error) {
	const lifetime = 24 * time.Hour
	rules := managedRules{closed: parseManagedRules(c.deniedTools)}
	add := func(s managedSettings) (asks bool) {
		p := s.Permissions
		rules.closed = append(rules.closed, parseManagedRules(slices.Concat(p.Deny, p.Ask))...)
		if p.Allow != nil {
			rules.allowed = append(rules.allowed, parseManagedRules(p.Allow))
		}
		rules.sandbox = rules.sandbox || s.Sandbox.Enabled
		return p.Deny != nil || p.Ask != nil || p.Allow != nil
	}
	unreadable := func(path string, err error) error {
		return fail(codeGuardFailed, "Mend or remove that file; Copilot fetches its cache again.",
			"Cannot read the organisation's rules in %s: %v.", path, err)
	}
	cache := filepath.Join(cmp.Or(c.getenv("COPILOT_CACHE_HOME"), filepath.Join(c.cacheHome(), "copilot")),
		"managed-settings")
	entries, _ := os.ReadDir(cache)
	asking, others := 0, 0
	for _, entry := range entries {
		var cached struct {
			RetrievedAtMs int64
			Response      managedSettings
		}
		path := filepath.Join(cache, entry.Name())
		if filepath.Ext(path) != ".json" {
			continue
		}
		if err := readCopilotJSON(path, &cached); err != nil {
			return rules, unreadable(path, err)
		}
		switch {
		case time.Since(time.UnixMilli(cached.RetrievedAtMs)) > lifetime+time.Since(c.loaded):
		case add(cached.Response):
			asking++
		default:
			others++
		}
	}
	rules.asks = asking > 0 && others == 0
	if path := c.systemManagedFile(); exists(path) {
		var settings managedSettings
		if err := readCopilotJSON(path, &settings); err != nil {
			return rules, unreadable(path, err)
		}
		rules.asks = add(settings) || rules.asks
	}
	return rules, nil
}

func (c *config) systemManagedFile() string {
	switch runtime.GOOS {
	case "darwin":
		return "/Library/Application Support/GitHubCopilot/managed-settings.json"
	case "windows":
		return filepath.Join(c.getenv("ProgramFiles"), "GitHubCopilot", "managed-settings.json")
	}
	return "/etc/github-copilot/managed-settings.json"
}

// copilotTokens sign Copilot in. The commands that it runs never get them.
var copilotTokens = []string{"COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"}

// childEnv is the environment less what no child may have, and less more. An
// entry that ends in _ is a prefix.
func (c *config) childEnv(more ...string) []string {
	denied := append([]string{
		// The bridge's own, what skips permission requests, and what would keep the managed rules from us.
		"COPILOT_ACP_", "COPILOT_ALLOW_ALL", "COPILOT_ASSISTED_APPROVAL", "COPILOT_MANAGED_SETTINGS_CACHE",
		// The host's keys and sockets.
		"ANTHROPIC_", "CLAUDE_", "CLAUDECODE", "OPENAI_API_KEY", "CODEX_", "AWS_BEARER_TOKEN_BEDROCK",
		// What would point git elsewhere, or defeat its excludes.
		"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_CONFIG", "GIT_EXTERNAL_DIFF",
		"GIT_DIFF_OPTS", "GIT_LITERAL_PATHSPECS", "GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS",
	}, more...)
	return slices.DeleteFunc(slices.Clone(c.env), func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return slices.ContainsFunc(denied, func(d string) bool {
			return name == strings.ToUpper(d) || strings.HasSuffix(d, "_") && strings.HasPrefix(name, d)
		})
	})
}

// secretVariables names those that Copilot keeps, for itself and its MCP
// servers, and that commands do not get.
func (c *config) secretVariables() []string {
	var names []string
	for _, entry := range c.childEnv(copilotTokens...) {
		name, value, _ := strings.Cut(entry, "=")
		passed := slices.ContainsFunc(c.policy.passEnv, func(pattern string) bool { return matchName(pattern, name) })
		if secretVariable(name, value) && !passed {
			names = append(names, name)
		}
	}
	return names
}

// withheld names the variables of Copilot's that the project's code does not get.
func (c *config) withheld() []string {
	if c.compileCache() == "" {
		return c.secretVariables()
	}
	return append(c.secretVariables(), compileCacheVariable)
}

// commandEnv is the environment of a command that the bridge runs.
func (c *config) commandEnv() []string {
	return c.childEnv(slices.Concat(copilotTokens, c.secretVariables(), []string{"COPILOT_PROVIDER_"})...)
}
