// Running an allowed command: in Copilot's shell, or for a testCommand in ours.

package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const (
	toolTest     = "testCommand"
	relayPattern = `(?:'[^']*'|\S+) ` + relayCommand + ` (?:'[^']*'|\S+) \w+ `
)

var (
	relayedScript = lazyPattern(`(?s)^` + relayPattern + `<<'(\w+)'\n(.*)`)
	relayedStep   = lazyPattern(relayPattern + `git\b`)
)

// judgeAction makes the run's sandbox at its first command. If that is barred, as for
// a workspace with a mount inside, the command and all later ones are plain.
func (w *watch) judgeAction(a action) verdict {
	cfg := w.guard.cfg
	v := cfg.policy.judge(w.scope, a)
	if !v.sandboxed {
		return v
	}
	err := w.box.open(cfg, w.scope)
	if err == nil {
		return v
	}
	w.notice("Commands ran without the sandbox, under stricter rules, because %v.", err)
	w.scope.sandboxFault = func() error { return err }
	return cfg.policy.judge(w.scope, a)
}

// spellLocked writes an allowed command for a shell. Copilot puts that in place of
// the model's own words in its history, so what is relayed keeps them, as data.
func (w *watch) spellLocked(tool string, a action, v verdict) string {
	cfg, powershell, text := w.guard.cfg, a.kind == actPowerShell, a.target
	if w.sandboxed == nil || *w.sandboxed {
		w.sandboxed = new(v.sandboxed)
	}
	if v.sandboxed {
		w.box.expect()
		words := w.guard.relay(w.ctx, w.sandboxJob(tool, text))
		// The ticket ends the here-document, since the text was written before it was drawn.
		return fmt.Sprintf("%s <<'%s'\n%s\n%[2]s", joinCommand([]step{{words: words}}, false), words[len(words)-1],
			text)
	}
	if v.steps != nil {
		steps := slices.Clone(v.steps)
		for i, st := range steps {
			if st.git != nil {
				relay := w.guard.relay(w.ctx, func(stdout, stderr io.Writer) int {
					return relayGit(w.ctx, cfg, w.scope, st.git, stdout, stderr)
				})
				steps[i].words = append(relay, st.words...)
			}
		}
		text = joinForShell(steps, powershell)
	}
	if v.mayWrite {
		text = unsetCommand(cfg.withheld(), powershell) + text
	}
	return text
}

// unwrap undoes spellLocked, for a model that imitates its history.
func (g *guard) unwrap(a action) action {
	if a.kind != actShell && a.kind != actPowerShell {
		return a
	}
	powershell := a.kind == actPowerShell
	a.target = strings.TrimPrefix(a.target, unsetCommand(g.cfg.withheld(), powershell))
	if parts := relayedScript().FindStringSubmatch(a.target); parts != nil {
		a.target = strings.TrimSuffix(strings.TrimRight(parts[2], "\n"), "\n"+parts[1])
	} else {
		a.target = relayedStep().ReplaceAllString(a.target, "git")
	}
	return a
}

func (w *watch) sandboxJob(tool, script string) job {
	return func(output, _ io.Writer) int {
		// A file tool that was allowed into /tmp must find there what was judged.
		for w.tally.pending(touchesTemp) && w.ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		return w.box.run(w, tool, script, tool == toolTest, output)
	}
}

// runTest does for the bridge's own command what the hook and Copilot do for the
// model's. It ends the command when the watch's context ends.
func (w *watch) runTest(a action, v verdict, output io.Writer) (exitCode int, err error) {
	cfg := w.guard.cfg
	write, err := w.beginWrite(toolUse{actions: []action{a}}, []verdict{v}, nil)
	if err != nil {
		return 0, err
	}
	if write != nil {
		defer func() { err = cmp.Or(err, write.end(context.WithoutCancel(w.ctx), writeDone)) }()
	}
	defer w.end()
	w.mu.Lock()
	text := w.spellLocked(toolTest, a, v)
	w.mu.Unlock()
	shell, flags := "bash", []string{"--norc", "--noprofile", "-c"}
	if a.kind == actPowerShell {
		shell, flags = "powershell", []string{"-NoProfile", "-NonInteractive", "-Command"}
		text += "; if (-not $?) { exit [Math]::Max(1, [int]$LASTEXITCODE) }" // or every failure would be 1
	}
	cmd := exec.Command(cmp.Or(cfg.policy.findProgram(w.scope.root, shell), shell), append(flags, text)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = w.scope.root, cfg.commandEnv(), output, output
	child, err := startChild(cmd)
	if err != nil {
		return 0, err
	}
	select {
	case <-child.done:
	case <-w.ctx.Done():
	}
	child.stop()
	return child.exitCode, nil
}
