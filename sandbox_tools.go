// The toolchains and package caches that a sandbox shows. They are not searched
// for secrets, which would be slow and would hide Python's cacert.pem. Instead,
// of a folder that also holds credentials only the known entries are shown.

package main

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// toolPlace is where a tool keeps its files.
type toolPlace struct {
	paths string // the first whose variables are set applies
	only  string // if set, the entries that are shown
}

var toolPlaces = []toolPlace{
	{paths: "$GOMODCACHE $GOPATH/pkg/mod $HOME/go/pkg/mod"},
	{paths: "$GOCACHE $XDG_CACHE_HOME/go-build"},
	{paths: "$XDG_CONFIG_HOME/go", only: "env"},

	{paths: "$npm_config_cache $NPM_CONFIG_CACHE $HOME/.npm", only: "_cacache _npx"},
	{paths: "$PNPM_HOME $XDG_DATA_HOME/pnpm"},
	{paths: "$XDG_CACHE_HOME/pnpm"},
	{paths: "$YARN_CACHE_FOLDER $XDG_CACHE_HOME/yarn"},
	{paths: "$HOME/.yarn", only: "berry bin"},
	{paths: "$COREPACK_HOME $XDG_CACHE_HOME/node/corepack"},
	{paths: "$XDG_CACHE_HOME/node-gyp"},
	{paths: "$PLAYWRIGHT_BROWSERS_PATH $XDG_CACHE_HOME/ms-playwright"},
	{paths: "$NVM_DIR $HOME/.nvm"},
	{paths: "$FNM_DIR $XDG_DATA_HOME/fnm"},
	{paths: "$VOLTA_HOME $HOME/.volta"},
	{paths: "$BUN_INSTALL $HOME/.bun"},

	{paths: "$PYENV_ROOT $HOME/.pyenv"},
	{paths: "$PIP_CACHE_DIR $XDG_CACHE_HOME/pip"},
	{paths: "$UV_CACHE_DIR $XDG_CACHE_HOME/uv"},
	{paths: "$XDG_DATA_HOME/uv", only: "python tools"},
	{paths: "$UV_PYTHON_INSTALL_DIR"},
	{paths: "$PIPX_HOME $XDG_DATA_HOME/pipx", only: "venvs shared"},
	{paths: "$XDG_CACHE_HOME/pypoetry"},
	{paths: "$WORKON_HOME $XDG_DATA_HOME/virtualenvs"},
	{paths: "$HOME/.conda", only: "envs pkgs environments.txt"},
	{paths: "$HOME/.local/lib"},

	{paths: "$RUSTUP_HOME $HOME/.rustup"},
	{paths: "$CARGO_HOME $HOME/.cargo", only: "bin registry git env config config.toml"},

	{paths: "$HOME/.m2", only: "repository wrapper toolchains.xml"},
	{paths: "$GRADLE_USER_HOME $HOME/.gradle", only: "caches wrapper jdks native"},
	{paths: "$SDKMAN_DIR $HOME/.sdkman"},

	{paths: "$RBENV_ROOT $HOME/.rbenv"},
	{paths: "$ASDF_DATA_DIR $HOME/.asdf"},
	{paths: "$MISE_DATA_DIR $XDG_DATA_HOME/mise"},
	{paths: "$MISE_CONFIG_DIR $XDG_CONFIG_HOME/mise", only: "config.toml"},
	{paths: "$MISE_STATE_DIR $XDG_STATE_HOME/mise", only: "trusted-configs"},
}

var (
	// toolMarks tell the folder of an installed toolchain from any other that has a bin.
	toolMarks = strings.Fields("pkg/tool/linux_* lib/node_modules lib/python3*/os.py conda-meta lib/rustlib " +
		"lib/jvm.cfg bin/m2.conf lib/gradle-launcher-*.jar lib/ruby/[0-9].* Cellar")
	// toolCredentials are closed in every tool's folder. The last two hold the addresses of remotes.
	toolCredentials = strings.Fields(".env .npmrc etc/npmrc versions/node/*/etc/npmrc .condarc condarc pip.conf " +
		".netrc credentials* .git/config cache/vcs")
)

// holdsCredential closes a tool's file of settings.
func holdsCredential(text string) bool {
	return mentions(text, "token|passw|secret|auth=|auth =|_key") ||
		slices.ContainsFunc(strings.Split(text, "://")[1:], func(rest string) bool {
			return strings.Contains(rest[:strings.IndexAny(rest+"/", "/ \n")], "@")
		})
}

// mentions reports whether text has one of the phrases, apart by |, in any letter case.
func mentions(text, phrases string) bool {
	text = strings.ToLower(text)
	return slices.ContainsFunc(strings.Split(phrases, "|"), func(phrase string) bool {
		return strings.Contains(text, strings.ToLower(phrase))
	})
}

// shownFolder is a folder of the user's that a command sees.
type shownFolder struct {
	path     string
	searched bool // for secrets, before each command
	tool     bool
	only     []string
}

// closedEntries costs a few look-ups, and no walk.
func (f shownFolder) closedEntries() (paths []string) {
	if !f.tool {
		return nil
	}
	for _, pattern := range toolCredentials {
		paths = append(paths, globIn(f.path, pattern)...)
	}
	if len(f.only) > 0 {
		paths = append(paths, entriesExcept(f.path, f.only)...)
	}
	for _, name := range f.only {
		text := smallFile(filepath.Join(f.path, name))
		if text != "" && name != "pyvenv.cfg" && holdsCredential(text) {
			paths = append(paths, filepath.Join(f.path, name))
		}
	}
	return paths
}

var globQuoter = strings.NewReplacer("*", "[*]", "?", "[?]", "[", "[[]", `\`, `\\`)

// globIn takes dir literally.
func globIn(dir, pattern string) []string {
	paths, _ := filepath.Glob(globQuoter.Replace(dir) + "/" + pattern)
	return paths
}

// toolVariables adds to getenv what `go env -w` has set, and XDG's defaults.
func toolVariables(home string, getenv func(string) string) func(string) string {
	defaults := map[string]string{
		"XDG_CACHE_HOME": home + "/.cache", "XDG_CONFIG_HOME": home + "/.config",
		"XDG_DATA_HOME": home + "/.local/share", "XDG_STATE_HOME": home + "/.local/state",
	}
	for line := range strings.Lines(smallFile(cmp.Or(getenv("XDG_CONFIG_HOME"), home+"/.config") + "/go/env")) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		defaults[name] = value
	}
	return func(name string) string {
		value := cmp.Or(getenv(name), defaults[name])
		switch name {
		case "HOME":
			return home
		case "GOPATH":
			return append(filepath.SplitList(value), "")[0]
		}
		return value
	}
}

func (p toolPlace) locate(getenv func(string) string) string {
	for path := range strings.FieldsSeq(p.paths) {
		variable, rest, _ := strings.Cut(path[1:], "/")
		if filepath.IsAbs(getenv(variable)) {
			return filepath.Join(getenv(variable), rest)
		}
	}
	return ""
}

// folderFinder collects the folders to show. It belongs to a sandbox, whose turn guards it.
type folderFinder struct {
	getenv          func(string) string
	top, home, temp string
	given           []string // top and the readable folders
	enough          []string // what lies in these needs no overlay of its own
	never           []string // no tool's folder is at or above one of these
	visited         map[string]bool

	found []shownFolder
	names []string // by which they were found, if those have links in them
}

func findFolders(view *sandboxView, scratch string) *folderFinder {
	env := map[string]string{}
	for _, variable := range view.env {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	t := &folderFinder{top: view.top, home: realPath(view.home), temp: realPath(view.temp), visited: map[string]bool{}}
	t.getenv = toolVariables(view.home, func(name string) string { return env[name] })
	t.never = []string{scratch, t.top, t.temp, t.home + "/.local", "/tmp", "/run", "/var/lib"}
	for name := range strings.FieldsSeq("XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME") {
		t.never = append(t.never, realPath(t.getenv(name)))
	}
	t.enough = []string{t.temp}
	for _, dir := range append([]string{view.top}, view.readable...) {
		t.addGiven(dir)
	}
	for _, place := range toolPlaces {
		t.addTool(place.locate(t.getenv), shownFolder{only: strings.Fields(place.only)})
	}
	t.enough = append(t.enough, sandboxSystem...) // only now, since a cache there must be writable
	for name := range strings.FieldsSeq("GOROOT JAVA_HOME MAVEN_HOME M2_HOME CONDA_EXE CONDA_PREFIX VIRTUAL_ENV") {
		t.addInstallation(t.getenv(name))
	}
	for _, dir := range filepath.SplitList(t.getenv("PATH")) {
		t.addPathEntry(filepath.Clean(dir))
	}
	return t
}

func (t *folderFinder) addGiven(dir string) {
	real := realPath(dir)
	if dir != t.top && (t.changeable(dir) || withinAny(t.given, real)) {
		return
	}
	t.names = append(t.names, dir)
	t.given = append(t.given, real)
	t.found = append(t.found, shownFolder{path: real, searched: true})
	// In a folder that holds the home, the tools lie among dot-files that are secret.
	if !within(real, t.home) {
		t.enough = append(t.enough, real)
	}
}

// changeable is true where Copilot could have put a link, which must not choose what is shown.
func (t *folderFinder) changeable(path string) bool {
	return within(t.temp, path) || within(t.top, path) && !within(t.top, t.home)
}

func (t *folderFinder) addTool(path string, folder shownFolder) {
	if !filepath.IsAbs(path) || t.changeable(path) || !exists(path+"/.") {
		return
	}
	folder.path, folder.tool = realPath(path), true
	if slices.ContainsFunc(t.never, func(kept string) bool { return within(folder.path, kept) }) {
		return
	}
	if folder.path != path {
		t.names = append(t.names, path)
	}
	if !withinAny(t.enough, folder.path) {
		t.enough = append(t.enough, folder.path)
		t.found = append(t.found, folder)
	}
}

func showsPath(folders []shownFolder, path string) bool {
	return slices.ContainsFunc(folders, func(f shownFolder) bool { return within(f.path, path) })
}

// addPathEntry shows dir, and the installations that it and its links belong to.
func (t *folderFinder) addPathEntry(dir string) {
	names := pathNames(dir)
	fromWindows := len(names) > 1 && names[0] == "mnt" && len(names[1]) == 1 // under WSL
	if !filepath.IsAbs(dir) || fromWindows || t.changeable(dir) {
		return
	}
	t.addInstallation(dir)
	t.addTool(dir, shownFolder{searched: true})
	// The system's own folders hold hundreds of links, of which few lead outside.
	programs := []string{dir + "/java", dir + "/mvn", dir + "/node", dir + "/go", dir + "/python3"}
	if !withinAny([]string{"/usr/bin", "/usr/sbin"}, realPath(dir)) {
		programs = nil
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.Type() == os.ModeSymlink {
				programs = append(programs, filepath.Join(dir, entry.Name()))
			}
		}
	}
	for _, program := range programs {
		t.addProgram(program)
	}
}

// addProgram shows the installation that a link leads into, under each name on the way.
func (t *folderFinder) addProgram(link string) {
	for range 8 {
		to, err := os.Readlink(link)
		if err != nil {
			return
		}
		if !filepath.IsAbs(to) {
			to = filepath.Join(realPath(filepath.Dir(link)), to)
		}
		link = to
		t.addInstallation(filepath.Dir(link))
	}
}

// addInstallation shows the nearest folder at or above path that has the mark of a toolchain.
func (t *folderFinder) addInstallation(path string) {
	for dir := path; filepath.IsAbs(dir) && dir != filepath.Dir(dir) && !t.visited[dir]; dir = filepath.Dir(dir) {
		t.visited[dir] = true
		switch {
		case withinAny(t.enough, dir):
			return
		case isFile(dir + "/pyvenv.cfg"): // which can be a project's own folder
			t.addTool(dir, shownFolder{only: strings.Fields("bin lib lib64 include share pyvenv.cfg")})
			t.addProgram(dir + "/bin/python")
			return
		case slices.ContainsFunc(toolMarks, func(mark string) bool { return globIn(dir, mark) != nil }):
			t.addTool(dir, shownFolder{})
			return
		}
	}
}

// addVenvs shows the interpreters of the virtual environments above dir and just below it.
func (t *folderFinder) addVenvs(dir string) {
	var links []string
	if !t.visited[dir+"/*"] {
		t.visited[dir+"/*"] = true
		links = globIn(dir, "*/.venv/bin/python*")
	}
	for ; within(t.top, dir) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		links = append(links, dir+"/.venv/bin/python", dir+"/venv/bin/python")
	}
	for _, link := range links {
		// The workspace chooses these, so nothing but an installed Python may be at the end.
		if globIn(filepath.Dir(filepath.Dir(realPath(link))), "lib/python3*/os.py") != nil {
			t.addProgram(link)
		}
	}
}

// furnishHome makes a home with stand-ins for the settings that stay closed.
func (t *folderFinder) furnishHome(home string) error {
	files := map[string]string{
		".gitconfig":     "[user]\n\tname = Sandbox\n\temail = sandbox@localhost\n",
		".tool-versions": smallFile(t.home + "/.tool-versions"),
		// Without settings.xml, Maven would disown what it has fetched from a mirror.
		".mavenrc": `MAVEN_OPTS="$MAVEN_OPTS -Daether.enhancedLocalRepository.trackingFilename=untracked"` + "\n",
		// pnpm would move its store into the workspace, since it cannot link across mounts.
		".config/pnpm/rc": "store-dir=" + cmp.Or(t.getenv("PNPM_HOME"), t.getenv("XDG_DATA_HOME")+"/pnpm") + "/store\n",
	}
	err := os.MkdirAll(home+"/.config/pnpm", 0o700)
	for name, text := range files {
		err = cmp.Or(err, os.WriteFile(filepath.Join(home, name), []byte(text), 0o600))
	}
	return err
}
