// Copilot's own files: the folders that it trusts, and an organisation's rules.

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
