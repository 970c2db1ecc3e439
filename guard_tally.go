// Matching each tool that ends with the verdict that it had. The hook's input has
// no call id, so the two meet by their arguments.

package main

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"sync"
)

// tally belongs to a watch.
type tally struct {
	mu      sync.Mutex // guards all below; never held while waiting, since the reader takes it
	grants  []grant
	running map[argumentsKey]int // announced, and not ended
	ended   []endedWrite         // whose files are yet to be read
}

type argumentsKey [sha256.Size]byte

type grant struct {
	key     argumentsKey
	allowed bool
	touches touch
	writes  []*write
}

// touch says what an allowed tool acts on, for the few things that must not
// happen between its verdict and its end.
type touch int

const (
	touchesFiles touch = 1 << iota
	touchesTemp
	touchesSandbox
	touchesByWriting
	touchesByLayout // which files it changes depends on what is there, as with `cp a b`
)

// rivals are the touches that must not be pending beside t.
func (t touch) rivals() (rivals touch) {
	if t&touchesByWriting != 0 {
		rivals |= touchesByLayout
	}
	if t&touchesByLayout != 0 {
		rivals |= touchesByWriting
	}
	return rivals
}

func followsLayout(st step) bool {
	return among("cp mv rm", st.words[0]) || st.words[0] == "chmod" && hasLetter(st.words, "R")
}

func touchOf(use toolUse, verdicts []verdict) (t touch) {
	for i, v := range verdicts {
		kind := use.actions[i].kind
		switch {
		case !v.allowed:
		case v.sandboxed:
			t |= touchesSandbox
		case v.temp:
			t |= touchesFiles | touchesTemp
		case slices.ContainsFunc(v.steps, followsLayout):
			t |= touchesFiles | touchesByWriting | touchesByLayout
		case kind == actWrite || v.writes != nil || v.mayWrite:
			t |= touchesFiles | touchesByWriting
		case kind != actInternal:
			t |= touchesFiles
		}
	}
	return t
}

// pending reports whether such a tool has been allowed, and has not ended.
func (t *tally) pending(touches touch) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.grants, func(g grant) bool { return g.touches&touches != 0 })
}

type endedWrite struct {
	write   *write
	failed  bool
	message string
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

// grant notes the hook's verdict. write may be nil.
func (t *tally) grant(arguments json.RawMessage, allowed bool, touches touch, write *write) {
	g := grant{key: keyOf(arguments), allowed: allowed, touches: touches}
	if write != nil {
		g.writes = append(g.writes, write)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.grants = append(t.grants, g)
}

// add joins what a permission request allowed to its tool's grant. If there is
// none, counts says whether the request stands for the hook's verdict.
func (t *tally) add(arguments json.RawMessage, write *write, counts bool) {
	key := keyOf(arguments)
	t.mu.Lock()
	defer t.mu.Unlock()
	at := t.findLocked(key, true)
	if at < 0 {
		at, t.grants = len(t.grants), append(t.grants, grant{key: key, allowed: counts})
	}
	if write != nil {
		t.grants[at].writes = append(t.grants[at].writes, write)
	}
}

// writeOf returns the write that was begun for a tool, or nil.
func (t *tally) writeOf(arguments json.RawMessage) *write {
	key := keyOf(arguments)
	t.mu.Lock()
	defer t.mu.Unlock()
	if at := t.findLocked(key, true); at >= 0 && t.grants[at].writes != nil {
		return t.grants[at].writes[0]
	}
	return nil
}

func (t *tally) findLocked(key argumentsKey, allowed bool) int {
	for _, fits := range []func(grant) bool{
		func(g grant) bool { return g.key == key && g.allowed == allowed },
		func(g grant) bool { return g.key == key && !allowed },
		// A hook of the user's may have changed the arguments before ours saw them.
		func(g grant) bool { return t.running[g.key] == 0 && (g.allowed || !allowed) },
	} {
		if at := slices.IndexFunc(t.grants, fits); at >= 0 {
			return at
		}
	}
	return -1
}

// settle uses up the verdict on a tool that has ended. A tool that failed uses
// its own up too, so it leaves none to spare.
func (t *tally) settle(call acpToolCall) (judged, wrote bool) {
	key, completed := keyOf(call.Input), call.Status == "completed"
	t.mu.Lock()
	defer t.mu.Unlock()
	at := t.findLocked(key, completed)
	t.running[key]--
	if t.running[key] <= 0 {
		delete(t.running, key)
	}
	if at < 0 {
		return false, false
	}
	writes := t.grants[at].writes
	for _, write := range writes {
		t.ended = append(t.ended, endedWrite{write, !completed, call.Output.Message})
	}
	t.grants = slices.Delete(t.grants, at, at+1)
	return true, writes != nil
}

func (t *tally) endAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, g := range t.grants {
		for _, write := range g.writes {
			t.ended = append(t.ended, endedWrite{write: write})
		}
	}
	t.grants = nil
}

func (t *tally) takeEnded() []endedWrite {
	t.mu.Lock()
	defer t.mu.Unlock()
	ended := t.ended
	t.ended = nil
	return ended
}
