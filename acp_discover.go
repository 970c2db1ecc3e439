// Finding the Copilot CLI's real executable.

package main

import (
	"cmp"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

const installHint = "Install the Copilot CLI (npm install -g @github/copilot), or set COPILOT_BIN to its path."

// findCopilot returns the executables to try, best first. There may be several,
// since AWS ships another program of this name. A configured one stands alone.
func findCopilot(configured string, getenv func(string) string) ([]string, error) {
	var paths []string
	if filepath.IsAbs(configured) {
		paths = []string{configured}
	} else {
		name := cmp.Or(configured, "copilot")
		for _, dir := range installDirs(getenv) {
			paths = append(paths, filepath.Join(dir, name), filepath.Join(dir, name+".exe"),
				filepath.Join(dir, name+".cmd"))
		}
	}
	var found []string
	for _, path := range paths {
		if real := resolveShim(path); real != "" && !slices.Contains(found, real) {
			found = append(found, real)
		}
	}
	switch {
	case len(found) > 0:
		return found, nil
	case configured != "":
		return nil, fail(codeCopilotNotFound, installHint,
			"COPILOT_BIN or COPILOT_CLI_PATH names %q, which is neither a program nor an npm shim with its package.",
			configured)
	}
	return nil, fail(codeCopilotNotFound, installHint, "No copilot program is on PATH or in the usual install places.")
}

// installDirs leaves out relative entries of PATH, which a repository could fill.
func installDirs(getenv func(string) string) []string {
	home := homeIn(getenv)
	dirs := append(filepath.SplitList(getenv("PATH")), "/usr/local/bin", "/opt/homebrew/bin",
		"/home/linuxbrew/.linuxbrew/bin")
	const launcher = "Code/User/globalStorage/github.copilot-chat/copilotCli"
	for _, place := range [][2]string{
		{home, ".local/bin"},
		{home, ".npm-global/bin"},
		{getenv("NPM_CONFIG_PREFIX"), "bin"},
		{getenv("APPDATA"), "npm"},
		{getenv("LOCALAPPDATA"), "Microsoft/WinGet/Packages/GitHub.Copilot_*"},
		{home, ".local/share/gh/copilot"},
		{getenv("LOCALAPPDATA"), "GitHub CLI/copilot"},
		{home, ".config/" + launcher},
		{home, "Library/Application Support/" + launcher},
		{getenv("APPDATA"), launcher},
	} {
		if place[0] != "" {
			matches, _ := filepath.Glob(filepath.Join(place[0], place[1]))
			dirs = append(dirs, matches...)
		}
	}
	// VS Code's launcher may stop to ask a question, so it goes last even from PATH.
	var first, last []string
	for _, dir := range dirs {
		if filepath.Base(dir) == "copilotCli" {
			last = append(last, dir)
		} else if filepath.IsAbs(dir) {
			first = append(first, dir)
		}
	}
	return append(first, last...)
}

// resolveShim returns the native program behind path, or "" if there is none.
// That saves npm's Node process, and keeps our arguments away from cmd.exe.
func resolveShim(path string) string {
	real, err := filepath.EvalSymlinks(path)
	if err != nil || !isFile(real) {
		return ""
	}
	script := slices.Contains([]string{".cmd", ".bat", ".ps1"}, strings.ToLower(filepath.Ext(real))) ||
		isFile(real+".cmd")
	if !script && filepath.Base(real) != "npm-loader.js" {
		return path
	}
	platform := npmPlatform()
	for _, scope := range []string{
		"node_modules/@github", "..", "node_modules/@github/copilot/node_modules/@github", "../@github",
	} {
		for _, name := range []string{
			platform + "/copilot", platform + "/copilot.exe", strings.Replace(platform, "-", "musl-", 1) + "/copilot",
		} {
			if native := filepath.Join(filepath.Dir(real), scope, "copilot-"+name); isFile(native) {
				return native
			}
		}
	}
	if script {
		return ""
	}
	return path
}

func npmPlatform() string {
	return strings.NewReplacer("windows", "win32", "amd64", "x64").Replace(runtime.GOOS + "-" + runtime.GOARCH)
}
