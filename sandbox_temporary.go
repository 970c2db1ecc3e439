// Stands in for a call at the start of main.

package main

import "os"

func init() {
	code, ok := sandboxRole(os.Args)
	if ok {
		os.Exit(code)
	}
}

// Stands in for the callers.
var _ = []any{checkSandbox, packageCaches, (*sandbox).runFresh, (*sandbox).hint, (*sandbox).close}
