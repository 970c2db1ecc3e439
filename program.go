// What every file may use: the program's name and version, and its exit statuses.

package main

import (
	"maps"
	"runtime/debug"
	"slices"
)

const (
	programName = "copilot-acp-mcp-bridge"
	release     = "0.1.0"

	exitOK     = 0
	exitFailed = 1
	exitUsage  = 2
)

// version adds the commit where the build knows it.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				return release + "+" + setting.Value[:min(len(setting.Value), 12)]
			}
		}
	}
	return release
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
