// The audit log: one JSON line for each verdict.

package main

import (
	"errors"
	"os"
	"time"
)

const auditVersion = 1

// audit appends one line. It opens the file each time, so the log can be rotated.
func (g *guard) audit(run, layer, tool string, a action, v verdict) error {
	if g.cfg.auditLog == "" {
		return nil
	}
	outcome := "deny"
	if v.allowed {
		outcome = "allow"
	}
	file, err := g.cfg.openAuditLog()
	if err != nil {
		return err
	}
	_, err = file.Write(jsonLine(object{
		"version": auditVersion,
		"time":    time.Now().UTC().Format(time.RFC3339Nano),
		"run":     run,
		"layer":   layer,
		"tool":    clip(tool, 100),
		"target":  clip(a.target, 1000),
		"verdict": outcome,
		"rule":    v.rule,
	}))
	return errors.Join(err, file.Close())
}

func (c *config) openAuditLog() (*os.File, error) {
	return os.OpenFile(c.auditLog, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
}

func (c *config) checkAuditLog() error {
	if c.auditLog == "" {
		return nil
	}
	file, err := c.openAuditLog()
	if err != nil {
		return fail(codeBadConfig, "Point COPILOT_ACP_AUDIT_LOG at a writable file.",
			"The audit log cannot be written, so every tool call would be denied: %v.", err)
	}
	return file.Close()
}

func auditFailed(err error) verdict {
	return deny("audit_failed", "fix COPILOT_ACP_AUDIT_LOG",
		"The audit log cannot be written (%v), so nothing may run. Stop and say so.", err)
}
