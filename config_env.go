// The environment that Copilot and commands get.

package main

import (
	"slices"
	"strings"
)

// nestedVariable tells a bridge that its own Copilot has started it.
const nestedVariable = "COPILOT_ACP_INTERNAL_PARENT"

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
