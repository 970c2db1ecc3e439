// The error that callers see, and the bounds on the text that goes into it.

package main

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"
)

// An errorCode is explained in docs/troubleshooting.md.
type errorCode string

const (
	codeAccessDenied        errorCode = "access_denied"
	codeAuthRequired        errorCode = "auth_required"
	codeBadConfig           errorCode = "bad_config"
	codeBadCursor           errorCode = "bad_cursor"
	codeBadDiffTarget       errorCode = "bad_diff_target"
	codeBadPath             errorCode = "bad_path"
	codeBlocked             errorCode = "blocked"
	codeBusy                errorCode = "busy"
	codeCancelled           errorCode = "cancelled"
	codeConflict            errorCode = "conflict"
	codeCopilotError        errorCode = "copilot_error"
	codeCopilotExited       errorCode = "copilot_exited"
	codeCopilotNotFound     errorCode = "copilot_not_found"
	codeCopilotTooOld       errorCode = "copilot_too_old"
	codeDamagedRun          errorCode = "damaged_run"
	codeDirtyWorktree       errorCode = "dirty_worktree"
	codeGitFailed           errorCode = "git_failed"
	codeGitRequired         errorCode = "git_required"
	codeGuardFailed         errorCode = "guard_failed"
	codeInterrupted         errorCode = "interrupted"
	codeNothingToApply      errorCode = "nothing_to_apply"
	codeOutputLimit         errorCode = "output_limit"
	codeProviderError       errorCode = "provider_error"
	codeQuota               errorCode = "quota"
	codeSandboxRequired     errorCode = "sandbox_required"
	codeServiceUnreachable  errorCode = "service_unreachable"
	codeStartupTimeout      errorCode = "startup_timeout"
	codeStillRunning        errorCode = "still_running"
	codeStoppedEarly        errorCode = "stopped_early"
	codeSystemError         errorCode = "system_error"
	codeTestNotFound        errorCode = "test_not_found"
	codeTestsFailed         errorCode = "tests_failed"
	codeTimedOut            errorCode = "timed_out"
	codeUnknownAgent        errorCode = "unknown_agent"
	codeUnknownEffort       errorCode = "unknown_effort"
	codeUnknownModel        errorCode = "unknown_model"
	codeUnknownRun          errorCode = "unknown_run"
	codeUnknownSession      errorCode = "unknown_session"
	codeUnsafeInstructions  errorCode = "unsafe_instructions"
	codeUntrustedRepository errorCode = "untrusted_repository"
	codeWriteFailed         errorCode = "write_failed"
)

// failure names a cause and the next step.
type failure struct {
	Code    errorCode `json:"code"`
	Message string    `json:"message"`
	Hint    string    `json:"hint"`
	cause   error
}

// Error keeps the hint apart from a message that ends in a list, or in another program's words.
func (f *failure) Error() string {
	switch {
	case strings.Contains(f.Message, "\n"):
		return f.Message + "\n" + f.Hint
	case strings.HasSuffix(f.Message, "."):
		return f.Message + " " + f.Hint
	}
	return f.Message + ". " + f.Hint
}

func (f *failure) Unwrap() error { return f.cause }

// fail formats its message as fmt.Errorf does, so %w keeps a cause.
func fail(code errorCode, hint, format string, args ...any) *failure {
	err := fmt.Errorf(format, args...)
	return &failure{Code: code, Message: clip(err.Error(), 2000), Hint: hint, cause: errors.Unwrap(err)}
}

func asFailure(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	if errors.Is(err, errCancelled) {
		return fail(codeCancelled, "Call again to start over.", "The run was cancelled.")
	}
	return fail(codeSystemError, "Fix the cause, then call again.", "%w.", err)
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

func failedWith(err error, code errorCode) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.Code == code
}
