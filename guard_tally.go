// Matching each tool that ends with the verdict that it had. The hook's input has
// no call id, so the two meet by their arguments.

package main

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"sync"
)

type tally struct {
	mu      sync.Mutex // guards both; never held while waiting
	grants  []grant
	running map[argumentsKey]int // announced, and not ended
}

type argumentsKey [sha256.Size]byte

type grant struct {
	key     argumentsKey
	allowed bool
}

// keyOf is the same for any spelling of the same JSON.
func keyOf(arguments json.RawMessage) argumentsKey {
	var value any
	json.Unmarshal(arguments, &value)
	return sha256.Sum256(jsonLine(value))
}

func (t *tally) announce(arguments json.RawMessage) {
	key := keyOf(arguments)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running == nil {
		t.running = map[argumentsKey]int{}
	}
	t.running[key]++
}

func (t *tally) grant(arguments json.RawMessage, allowed bool) {
	key := keyOf(arguments)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.grants = append(t.grants, grant{key, allowed})
}

// settle uses up the verdict on a tool that has ended, and reports whether there
// was one. A tool that failed uses its own up too, so it leaves none to spare.
func (t *tally) settle(arguments json.RawMessage, completed bool) bool {
	key := keyOf(arguments)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running[key]--
	if t.running[key] <= 0 {
		delete(t.running, key)
	}
	for _, fits := range []func(grant) bool{
		func(g grant) bool { return g.key == key && g.allowed == completed },
		func(g grant) bool { return g.key == key && !completed },
		// A hook of the user's may have changed the arguments before ours saw them.
		func(g grant) bool { return t.running[g.key] == 0 && (g.allowed || !completed) },
	} {
		if at := slices.IndexFunc(t.grants, fits); at >= 0 {
			t.grants = slices.Delete(t.grants, at, at+1)
			return true
		}
	}
	return false
}
