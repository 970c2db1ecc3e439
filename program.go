// What every file may use: the program's name and version, its exit statuses, and small tools.

package main

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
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

// growStack gives a new goroutine its stack in one step. To grow it from deep inside the
// standard library, the runtime would page in half a megabyte of its tables at the start.
//
//go:noinline
func growStack() {
	var frame [10 << 10]byte
	runtime.KeepAlive(&frame)
}

// orNull makes the zero value a JSON null.
func orNull[T comparable](v T) *T {
	if v == *new(T) {
		return nil
	}
	return &v
}

// lazyPattern compiles at first use, since the hook starts this program for each tool call.
func lazyPattern(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// among reports whether word is one of the list's, which stand apart by spaces.
func among(list, word string) bool { return slices.Contains(strings.Fields(list), word) }

// inParallel runs f for 0 to n-1, at most workers at once. After a failure it
// starts no more, and returns the error with the lowest number.
func inParallel(ctx context.Context, n, workers int, f func(i int) error) error {
	var group sync.WaitGroup
	var next atomic.Int64
	errs := make([]error, n+1)
	for range min(n, workers) {
		group.Go(func() {
			for ctx.Err() == nil {
				i := int(next.Add(1)) - 1
				if i >= n {
					return
				}
				errs[i] = f(i)
				if errs[i] != nil {
					next.Store(int64(n))
				}
			}
		})
	}
	group.Wait()
	errs[n] = context.Cause(ctx)
	return cmp.Or(errs...)
}
