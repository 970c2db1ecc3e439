// Running an allowed command: in Copilot's shell, or for a testCommand in ours.

package main

import (
	"cmp"
	"context"
	"io"
	"os/exec"
	"slices"
)

// runCommand does for the bridge's own command what the hook and Copilot do
// for the model's. It ends the command when the watch's context ends.
func (w *watch) runCommand(a action, v verdict, output io.Writer) (exitCode int, err error) {
	cfg := w.guard.cfg
	write, err := w.beginWrite(toolUse{actions: []action{a}}, []verdict{v}, nil)
	if err != nil {
		return 0, err
	}
	if write != nil {
		defer func() { err = cmp.Or(err, write.end(context.WithoutCancel(w.ctx), writeDone)) }()
	}
	shell, flags := "bash", []string{"--norc", "--noprofile", "-c"}
	if a.kind == actPowerShell {
		shell, flags = "powershell", []string{"-NoProfile", "-NonInteractive", "-Command"}
	}
	cmd := exec.Command(cmp.Or(cfg.policy.findProgram(w.scope.root, shell), shell), append(flags, w.spell(a, v))...)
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

// spell writes an allowed command for a shell.
func (w *watch) spell(a action, v verdict) string {
	cfg, powershell, text := w.guard.cfg, a.kind == actPowerShell, a.target
	if v.steps != nil {
		steps := slices.Clone(v.steps)
		for i, st := range steps {
			if st.git != nil {
				steps[i].words = w.guard.relay(w.ctx, func(stdout, stderr io.Writer) int {
					return relayGit(w.ctx, cfg, w.scope, st.git, stdout, stderr)
				})
			}
		}
		text = joinCommand(steps, powershell)
	}
	if v.mayWrite {
		text = unsetCommand(cfg.secretVariables(), powershell) + text
	}
	return text
}
