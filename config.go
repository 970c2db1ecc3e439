// The settings. One table feeds the environment, the policy file, --help and
// the policy command. A wrong value is an error, never a default.

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

type config struct {
	env    []string
	loaded time.Time
	err    error // what is wrong with it

	copilotBin, authMethod string
	copilotArgs, argDirs   []string
	deniedTools            []string // Copilot's --deny-tool rules
	defaults               options
	modelSource            string
	sessionOptions         map[string]string
	sessionMode            string
	servers                map[string]copilotServer
	eager                  bool

	workspace               string
	startup, prompt, grace  time.Duration
	idle, testTimeout, wait time.Duration
	telemetry, usage        bool
	logLevel, transport     string
	http                    httpOptions
	policyFile, auditLog    string
	preferredOption         string
	allowRepoCode           bool
	policy                  policy
	sources                 map[string]string // by variable: where its value came from
	nested                  bool              // our own Copilot started us
	gitLinks                sync.Map          // a cache, by folder, of the submodules in git's index
}

// options are what a session is launched with.
type options struct{ model, effort, agent string }

var efforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

// defaultTools are the read tools of Copilot's GitHub server. They are listed by
// name, since others that only read show secret scanning's findings.
var defaultTools = prefixed("github-mcp-server-", `
	get_file_contents get_repository_tree get_commit list_commits list_branches get_tag list_tags get_me
	get_latest_release get_release_by_tag list_releases get_label list_label
	issue_read list_issues list_issue_types pull_request_read list_pull_requests
	get_discussion get_discussion_comments list_discussions list_discussion_categories
	search_code search_issues search_pull_requests search_repositories search_users search_orgs
	actions_get actions_list get_job_logs get_workflow_run get_workflow_run_logs list_workflows list_workflow_runs
	list_workflow_jobs list_workflow_run_artifacts get_copilot_space list_copilot_spaces`)

func prefixed(prefix, words string) []string {
	names := strings.Fields(words)
	for i := range names {
		names[i] = prefix + names[i]
	}
	return names
}

type setting struct {
	names string // the variable, then its synonyms, best first
	key   string // in the policy file
	def   string
	value settingValue
	help  string
}

func (s setting) name() string { return strings.Fields(s.names)[0] }

func (c *config) settings() []setting {
	p := &c.policy
	return []setting{
		{"COPILOT_BIN COPILOT_CLI_PATH", "", "", c.program(&c.copilotBin),
			"Copilot's executable; by default found on PATH and in the usual places"},
		{"COPILOT_ARGS_JSON", "", "", jsonValue(c.setArgs), "More arguments for Copilot, as a JSON array"},
		{"COPILOT_ACP_WORKSPACE COPILOT_ACP_BRIDGE_CWD CHAIRMAN_CWD", "", ".", c.path(&c.workspace, isFolder),
			"The workspace of calls without workspaceRoot; by default the client's"},
		{"COPILOT_ACP_MODEL", "", "", name(&c.defaults.model), "The model of calls that name none"},
		{"COPILOT_ACP_AGENT", "", "", name(&c.defaults.agent), "The custom agent of calls that name none"},
		{"COPILOT_ACP_REASONING_EFFORT", "", "", choice(&c.defaults.effort, efforts...),
			"The reasoning effort of calls that name none"},
		{"COPILOT_ACP_ADDITIONAL_DIRS", "", "", c.folders(&p.operatorDirs), "Folders that every call may read"},
		{"COPILOT_ACP_MCP_SERVERS_FILE", "", "", c.jsonFile(c.addServers), "A JSON file of MCP servers for Copilot"},
		{"COPILOT_ACP_MCP_SERVERS_JSON", "", "", jsonValue(c.addServers), "MCP servers for Copilot, as JSON"},
		{"ACP_SESSION_CONFIG_OPTIONS_JSON", "", "", jsonValue(c.setSessionOptions),
			`Options set on each session, as {"id":"value"}`},
		{"ACP_SESSION_MODES_JSON", "", "", jsonValue(c.setSessionMode),
			`The mode set on each session, as {"currentModeId":"plan"}`},
		{"AUTO_AUTH_METHOD_ID", "", "", text(&c.authMethod),
			"The ACP sign-in method to try when Copilot is signed out"},
		{"EAGER_START", "", "false", boolean(&c.eager), "Start Copilot with the bridge, not at the first call"},

		{"STARTUP_TIMEOUT_MS", "", "60000", millis(&c.startup),
			"Time limit for each step of starting Copilot or a session"},
		{"PROMPT_TIMEOUT_MS", "", "1800000", millis(&c.prompt), "Time limit for one prompt"},
		{"CANCEL_GRACE_MS", "", "10000", millis(&c.grace), "How long Copilot may take to obey a cancellation"},
		{"COPILOT_ACP_TEST_TIMEOUT_MS", "", "600000", millis(&c.testTimeout),
			"Time limit for one run of a testCommand"},
		{"COPILOT_ACP_IDLE_MS", "", "900000", millis(&c.idle), "How long an idle Copilot is kept"},
		{"COPILOT_ACP_WAIT_MS", "", "", millis(&c.wait),
			"How long a call waits before it returns running; by default the client's own"},

		{"INCLUDE_TELEMETRY_IN_OUTPUT", "", "true", boolean(&c.telemetry),
			"Put tool calls, plan, usage and models in results"},
		{"INCLUDE_USAGE_IN_OUTPUT", "", "true", boolean(&c.usage), "Put token usage in that telemetry"},
		{"LOG_LEVEL", "", "info", choice(&c.logLevel, "error", "warn", "info", "debug"),
			"What is logged to standard error, by doctor and call only if it is set"},
		{"COPILOT_ACP_STATE_DIR", "", "", c.path(&p.stateDir, nil),
			"Where runs are kept; by default in the user's state folder"},
		{"COPILOT_ACP_AUDIT_LOG", "", "", c.path(&c.auditLog, nil), "A file that gets one JSON line per verdict"},

		{"COPILOT_ACP_TRANSPORT", "", "", choice(&c.transport, "stdio", "http"),
			"How to serve; by default http if a port is set, else stdio"},
		{"COPILOT_ACP_HTTP_HOST", "", "127.0.0.1", text(&c.http.host), "The address to listen on"},
		{"COPILOT_ACP_HTTP_PORT", "", "8787", port(&c.http.port), "The port to listen on; 0 picks a free one"},
		{"COPILOT_ACP_AUTH_TOKEN", "", "", text(&c.http.token),
			"The bearer token; by default one is made up and printed"},
		{"COPILOT_ACP_ALLOW_NO_AUTH", "", "false", boolean(&c.http.noAuth), "Serve without a token, on loopback only"},
		{"COPILOT_ACP_ALLOWED_HOSTS", "", "", list(&c.http.hosts, nil),
			"Further host names that clients may use for this server"},
		{"COPILOT_ACP_TLS_CERT", "", "", c.path(&c.http.tlsCert, nil), "A PEM certificate, which turns on TLS"},
		{"COPILOT_ACP_TLS_KEY", "", "", c.path(&c.http.tlsKey, nil), "That certificate's key"},

		{"COPILOT_ACP_POLICY_FILE", "", "", c.path(&c.policyFile, nil),
			"A JSON policy file; the variables override it"},
		{"PERMISSION_POLICY", "", "", choice(&p.permission, "first", "prefer-allow", "cancel"),
			"Run ask_copilot as dangerous, or with cancel deny all that needs permission"},
		{"PREFERRED_PERMISSION_OPTION_ID", "", "", text(&c.preferredOption),
			"The permission option to choose, where the verdict permits it"},
		{"COPILOT_ACP_ALLOW_REPO_HOOKS", "", "false", boolean(&c.allowRepoCode),
			"Let an untrusted repository's hooks and agents run their programs"},
		{"COPILOT_ACP_APPROVAL_MODE", "approvalMode", modeStrict,
			choice(&p.mode, modeDeny, modeStrict, modeRead, modeDangerous),
			"The approval mode"},
		{"COPILOT_ACP_ALLOW_READS", "paths.allowReads", "true", boolean(&p.allowReads), "Whether files may be read"},
		{"COPILOT_ACP_ALLOW_WRITES", "paths.allowWrites", "primary-workspace",
			choice(&p.allowWrites, "none", "primary-workspace", "workspace-and-additional", "anywhere"),
			"Where a writing call may write"},
		{"COPILOT_ACP_ADDITIONAL_DIRS_MODE", "paths.additionalDirsMode", "read-only",
			choice(&p.extraMode, "read-only", "none"),
			"Whether additional folders are readable"},
		{"COPILOT_ACP_DENY_SECRET_PATHS", "paths.denySecretPaths", "true", boolean(&p.denySecrets),
			"Whether secret files are closed"},
		{"COPILOT_ACP_SECRET_PATTERNS", "paths.secretPatterns", "", additions(&p.secrets, c.secretEntry),
			"Globs added to the secret patterns; !entry removes one"},
		{"COPILOT_ACP_ALLOWED_ROOTS", "paths.allowedRoots", "", c.folders(&p.allowedRoots),
			"The folders within which callers may name workspaces and additional folders"},
		{"COPILOT_ACP_ALLOW_READONLY_GIT", "commands.allowReadOnlyGit", "true", boolean(&p.allowGit),
			"Whether read-only git may run"},
		{"COPILOT_ACP_READONLY_GIT_PREFIXES", "commands.readOnlyGitPrefixes", "",
			allowList(&p.gitPrefixes, commandEntry),
			"The read-only git commands, in place of the built-in ones; +entry adds one"},
		{"COPILOT_ACP_TEST_ALLOWLIST", "commands.testAllowlist", "", allowList(&p.tests, commandEntry),
			"Test commands, in place of the built-in ones; +entry adds one"},
		{"COPILOT_ACP_COMMAND_ALLOWLIST", "commands.allow", "", allowList(&p.allow, commandEntry),
			"Commands that may always run; a last word * stands for any arguments"},
		{"COPILOT_ACP_COMMAND_DENYLIST", "commands.deny", "", additions(&p.deny, deniedEntry),
			"Beginnings added to the denied commands; !entry removes one"},
		{"COPILOT_ACP_DENY_SHELL_METACHARS", "commands.denyShellMetacharacters", "",
			eitherWay(&p.denyChains, &p.anySyntax),
			"true refuses chains, pipes and globs; false gives the dangerous mode any syntax"},
		{"COPILOT_ACP_PASS_ENV", "commands.passEnv", "", allowList(&p.passEnv, expandGlob),
			"Variables that commands keep although their names look secret"},
		{"COPILOT_ACP_SANDBOX", "sandbox.mode", sandboxAuto,
			choice(&p.sandbox, sandboxAuto, sandboxRequired, sandboxOff),
			"Whether commands run in the sandbox; required runs no tests without it"},
		{"COPILOT_ACP_SANDBOX_NETWORK", "sandbox.network", "false", boolean(&p.sandboxNetwork),
			"Give the sandbox the host's network, unless the calling Codex has none"},
		{"COPILOT_ACP_SANDBOX_READ_PATHS", "sandbox.readPaths", "", c.folders(&p.sandboxPaths),
			"More folders that commands in the sandbox may read"},
		{"COPILOT_ACP_TOOL_ALLOWLIST", "tools.allow", "", allowList(&p.tools, expandGlob),
			"Names and globs of outside tools, in place of GitHub's read tools; +entry adds one"},
		{"COPILOT_ACP_REQUIRE_CLEAN_GIT", "git.requireCleanGit", "false", boolean(&p.requireClean),
			"The default of requireCleanGit"},
	}
}

// loadConfig reads all that it can, also when it returns an error: a bridge
// that was told to serve HTTP must not turn to stdio.
func loadConfig(env []string) (*config, error) {
	c := &config{env: env, loaded: time.Now(), sources: map[string]string{},
		servers: map[string]copilotServer{}, modelSource: "default"}
	p := &c.policy
	p.secrets, p.deny, p.gitPrefixes, p.tools = defaultSecrets, defaultDenied, defaultGitPrefixes, defaultTools
	p.tests = []string{builtInTests}
	if home := homeIn(c.getenv); filepath.IsAbs(home) {
		p.home, _ = resolve(home)
	}
	p.searchPath = filepath.SplitList(c.getenv("PATH"))
	c.nested = c.getenv(nestedVariable) != ""
	table := c.settings()
	var errs []error
	for _, s := range table {
		if s.def != "" {
			errs = append(errs, s.value.set(s.def))
		}
	}
	for _, s := range table {
		errs = append(errs, c.applyVariable(s))
		if s.name() == "COPILOT_ACP_POLICY_FILE" && c.policyFile != "" {
			errs = append(errs, c.applyPolicyFile(table)) // ahead of the variables that override it
		}
	}
	errs = append(errs, c.checkSpelling(table))
	c.derive()
	if err := cmp.Or(errs...); err != nil {
		return c, fail(codeBadConfig,
			"Fix the setting and restart the bridge. `"+programName+" --help` lists the settings.", "%v.", err)
	}
	return c, nil
}

func (c *config) getenv(name string) string {
	for _, entry := range slices.Backward(c.env) {
		if key, value, _ := strings.Cut(entry, "="); sameVariable(key, name) {
			return value
		}
	}
	return ""
}

// sameVariable ignores case on Windows, where PATH is spelt Path.
func sameVariable(a, b string) bool {
	return a == b || os.PathSeparator == '\\' && strings.EqualFold(a, b)
}

func (c *config) applyVariable(s setting) error {
	for name := range strings.FieldsSeq(s.names) {
		if value := unquote(c.getenv(name)); value != "" {
			c.sources[s.name()] = strings.TrimPrefix(c.sources[s.name()]+", "+name, ", ")
			if err := s.value.set(value); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			break
		}
	}
	return nil
}

// checkSpelling refuses a variable that is nearly one of ours, since a limit
// that its author relies on would be missing.
func (c *config) checkSpelling(table []setting) error {
	var known []string
	for _, s := range table {
		known = append(known, strings.Fields(s.names)...)
	}
	for _, entry := range c.env {
		name, _, _ := strings.Cut(entry, "=")
		upper := strings.ToUpper(name)
		isKnown := slices.ContainsFunc(known, func(k string) bool { return sameVariable(k, name) })
		if !strings.HasPrefix(upper, "COPILOT_ACP_") || isKnown {
			continue
		}
		if i := slices.IndexFunc(known, func(k string) bool { return nearlyEqual(k, upper, 2) }); i >= 0 {
			return fmt.Errorf("%s is not a setting, but %s is", name, known[i])
		}
	}
	return nil
}

// nearlyEqual reports whether at most edits changes of one letter turn a into b.
func nearlyEqual(a, b string, edits int) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if a == "" || b == "" {
		return len(a)+len(b) <= edits
	}
	return edits > 0 &&
		(nearlyEqual(a[1:], b, edits-1) || nearlyEqual(a, b[1:], edits-1) || nearlyEqual(a[1:], b[1:], edits-1))
}

// derive fills in what follows from several settings.
func (c *config) derive() {
	p := &c.policy
	p.askMode = p.mode
	p.stateDir = cmp.Or(p.stateDir, c.defaultStateDir())
	p.operatorDirs = append(p.operatorDirs, c.argDirs...)
	p.ownFiles, p.libraries, p.secretSets = sync.OnceValue(c.ownFiles), sync.OnceValue(c.libraries), &sync.Map{}
	if (p.permission == "first" || p.permission == "prefer-allow") && c.sources["COPILOT_ACP_APPROVAL_MODE"] == "" {
		p.askMode = modeDangerous
	}
	if c.transport == "" && c.sources["COPILOT_ACP_HTTP_PORT"] != "" {
		c.transport = "http"
	}
	if c.sources["COPILOT_ACP_MODEL"] != "" {
		c.modelSource = "env:copilot_acp_model"
	}
	for _, server := range sortedKeys(c.servers) {
		p.tools = append(slices.Clip(p.tools), toolPrefix(server)+"*")
	}
	denying := false
	for _, arg := range c.copilotArgs {
		flag, rule, _ := strings.Cut(arg, "=")
		if strings.HasPrefix(arg, "-") {
			denying = flag == "--deny-tool"
		} else {
			rule = arg
		}
		if denying && rule != "" {
			c.deniedTools = append(c.deniedTools, strings.Split(strings.ReplaceAll(rule, "),", ")\n"), "\n")...)
		}
	}
}

// setArgs takes out the arguments that Copilot ignores under ACP, or that a
// call can override, and keeps them as defaults.
func (c *config) setArgs(data []byte) error {
	var args []string
	if json.Unmarshal(data, &args) != nil {
		return errors.New(`want a JSON array of strings, such as ["--model","gpt-5.2"]`)
	}
	var dir string
	taken := map[string]*string{"--model": &c.defaults.model, "--effort": &c.defaults.effort,
		"--reasoning-effort": &c.defaults.effort, "--agent": &c.defaults.agent, "--add-dir": &dir}
	for i := 0; i < len(args); i++ {
		flag, value, attached := strings.Cut(args[i], "=")
		if taken[flag] == nil {
			if flag != "--acp" && flag != "--stdio" {
				c.copilotArgs = append(c.copilotArgs, args[i])
			}
			continue
		}
		if !attached {
			i++
			if i == len(args) {
				return fmt.Errorf("%s needs a value", flag)
			}
			value = args[i]
		}
		if err := name(taken[flag]).set(value); err != nil {
			return err
		}
		switch flag {
		case "--model":
			c.modelSource = "env:copilot_args_json"
		case "--add-dir":
			if err := c.path(&dir, isFolder).set(dir); err != nil {
				return err
			}
			c.argDirs = append(c.argDirs, dir)
		}
	}
	return nil
}

func (c *config) setSessionOptions(data []byte) error {
	if json.Unmarshal(data, &c.sessionOptions) != nil {
		return errors.New(`want a JSON object of strings, such as {"agent":"reviewer"}`)
	}
	return nil
}

func (c *config) setSessionMode(data []byte) error {
	var modes struct{ CurrentModeID, ModeID string }
	err := json.Unmarshal(data, &modes)
	c.sessionMode = cmp.Or(modes.CurrentModeID, modes.ModeID)
	if err != nil || c.sessionMode == "" && string(data) != "{}" {
		return errors.New(`want a JSON object such as {"currentModeId":"plan"}`)
	}
	return nil
}
