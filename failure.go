// The error that callers see, and the bounds on the text that goes into it.

package main

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"
)

// failure names a cause and the next step. docs/troubleshooting.md lists the codes.
type failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Hint    string `json:"hint"`
}

func (f *failure) Error() string { return f.Message + " " + f.Hint }

func fail(code, hint, format string, args ...any) *failure {
	return &failure{Code: code, Message: clip(fmt.Sprintf(format, args...), 2000), Hint: hint}
}

func asFailure(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	if errors.Is(err, errCancelled) {
		return fail("cancelled", "Call again to start over.", "The run was cancelled.")
	}
	return fail("system_error", "Fix the cause, then call again.", "%v.", err)
}

// clip shortens s to about limit bytes without splitting a character.
func clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	for limit > 0 && !utf8.RuneStart(s[limit]) {
		limit--
	}
	return s[:limit] + "…"
}

// excerpt keeps the start and the end of a program's output.
type excerpt struct {
	headSize, tailSize int

	mu         sync.Mutex
	head, tail []byte
	total      int
}

func (e *excerpt) Write(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.total += len(p)
	n := min(len(p), e.headSize-len(e.head))
	e.head = append(e.head, p[:n]...)
	e.tail = append(e.tail, p[max(n, len(p)-e.tailSize):]...)
	e.tail = e.tail[max(0, len(e.tail)-e.tailSize):]
	return len(p), nil
}

func (e *excerpt) String() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	gap := ""
	if left := e.total - len(e.head) - len(e.tail); left > 0 {
		gap = fmt.Sprintf("\n[%d bytes left out]\n", left)
	}
	return strings.ToValidUTF8(string(e.head)+gap+string(e.tail), "\ufffd")
}

// errCancelled is the cause of a context that the client cancelled on purpose.
var errCancelled = errors.New("cancelled by the client")

func failedWith(err error, code string) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.Code == code
}
