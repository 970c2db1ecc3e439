// What the owner of a session does with it: bringing it up in a process, the
// checks before a prompt, and the prompt.

package main

import (
	"cmp"
	"context"
	"strings"
	"time"
)

// conversation belongs to its session's goroutine, and needs no lock.
type conversation struct {
	sessions *sessions
	session  *session
	sessionFacts
	earlier bool // it comes from before this bridge

	// Of the item that is being worked on.
	sessionTerms
	process *process

	// Where it is open, and how.
	on        *process
	onOptions options
	info      *acpSession
	report    string // its answer to /env, once it is set up
	sandbox   copilotSandbox
	hooked    bool
	hooks     []otherHook
}

// folder returns the session's folder, which Copilot knows of an earlier one.
func (c *conversation) folder(ctx context.Context) (string, error) {
	if c.root != "" {
		return c.root, nil
	}
	if err := c.connect(ctx); err != nil {
		return "", err
	}
	folder, err := c.process.agent.folderOf(ctx, c.id)
	if err != nil {
		return "", err
	}
	c.root, err = resolve(folder)
	c.publish()
	return c.root, err
}

// connect makes sure of a working process.
func (c *conversation) connect(ctx context.Context) (err error) {
	cfg := c.sessions.cfg
	path := cfg.policy.searchPathFor(cmp.Or(c.root, cfg.workspace))
	if c.process != nil && c.process.usable() && c.process.path == path {
		return nil
	}
	c.release()
	c.process, err = c.sessions.pool.acquire(ctx, c.launch, path)
	return err
}

// release lets the process go idle. The session stays open in it.
func (c *conversation) release() {
	if c.process != nil {
		c.sessions.pool.release(c.process)
		c.process = nil
	}
}

// open brings the session up in a process: as it is, loaded back, or new.
func (c *conversation) open(ctx context.Context) error {
	if err := c.connect(ctx); err != nil {
		return err
	}
	if c.on == c.process && c.onOptions == c.launch {
		return nil
	}
	c.close()
	id, agent := c.id, c.process.agent
	if c.prompts == 0 && !c.earlier {
		id = "" // Copilot stores no session that was never used
	}
	info, err := agent.open(ctx, id, c.root)
	if id != "" && c.persistent && failedWith(err, codeCopilotError) {
		c.notices = append(c.notices,
			"The earlier context is lost, and this call ran in a new session. "+asFailure(err).Message)
		info, err = agent.open(ctx, "", c.root)
	}
	if err != nil {
		return err
	}
	c.on, c.onOptions, c.info, c.report, c.sandbox = c.process, c.launch, info, "", ""
	if c.id != info.ID {
		c.id, c.opened, c.prompts = info.ID, time.Now(), 0
	}
	c.agentInfo = &agent.info
	model, offers := info.models()
	c.model, c.models = model, modelIDs(offers)
	c.sessions.noteModels(offers)
	c.publish()
	return nil
}

// close takes the session out of its process. Copilot keeps it on disk.
func (c *conversation) close() {
	if c.on != nil {
		c.on.agent.closeSession(c.id)
	}
	c.on = nil
}

// prepare opens the session, checks what it has loaded, and completes the scope
// with that. origin is the folder whose trust counts.
func (c *conversation) prepare(ctx context.Context, s *scope, origin string) error {
	cfg := c.sessions.cfg
	dir, err := c.sessions.guard.private()
	if err == nil {
		err = c.open(ctx)
	}
	if err != nil {
		return err
	}
	err = c.check(ctx, s, origin, dir)
	if err == nil && !c.hooked && (cfg.policy.needsHook(s) || cfg.skipsRequests()) {
		err = fail(codeGuardFailed,
			"Remove disableAllHooks from .github/copilot/settings.json or .claude/settings.json, "+
				"or ask who manages Copilot about allowManagedHooksOnly. "+
				"COPILOT_ACP_DENY_SECRET_PATHS=false runs without the hook, and lets Copilot read secret files.",
			"Copilot has not loaded the bridge's hook, without which this call's policy cannot hold. "+
				"No prompt was sent.")
	}
	if err == nil {
		err = c.tune(ctx) // after the agent, which may bring a model
	}
	if err != nil {
		c.close() // it keeps what it loaded, even once the user has mended the cause
	}
	return err
}

func (c *conversation) check(ctx context.Context, s *scope, origin string, dir *privateDir) (err error) {
	agent, cfg := c.process.agent, c.sessions.cfg
	// The list stands while the files do, so a later prompt needs only the walk.
	report := c.report
	if report == "" {
		report, err = agent.command(ctx, c.id, "/env")
	}
	if err != nil {
		return err
	}
	managed, err := cfg.managedRules() // Copilot has fetched them by now
	if err != nil {
		return err
	}
	confined, err := c.checkSandbox(ctx, managed.sandbox, dir)
	if err != nil {
		return err
	}
	managed.sandbox = managed.sandbox || confined
	cfg.policy.limit(s, s.host, managed)
	check := newSessionCheck(cfg, s, origin)
	err = check.run(report, dir.plugin)
	first, _ := c.process.stamps.LoadOrStore(c.root, check.stamp.String())
	c.hooked, s.loaded, s.imports = check.hooked, check.loaded, check.imports
	c.hooks = check.hooks
	if err != nil {
		return err
	}
	if first != check.stamp.String() || confined && !c.process.hasCopy {
		// Copilot reads our hook and a folder's instructions once, and would give
		// every later session the old ones. So this takes a new process.
		agent.unfit.Store(true)
		if err := c.open(ctx); err != nil {
			return err
		}
		return c.check(ctx, s, origin, dir)
	}
	if check.missing != nil || c.report != "" {
		return check.missing
	}
	c.report = report
	return c.configure(ctx) // only now, since choosing an agent can start its MCP servers
}

// checkSandbox reports whether Copilot's own sandbox is on, and readies the guard for it.
func (c *conversation) checkSandbox(ctx context.Context, required bool, dir *privateDir) (bool, error) {
	// Only an organisation can turn it on, so one session's "off" holds for the process.
	if required || c.report == "" && !c.process.unconfined.Load() {
		text, err := c.process.agent.command(ctx, c.id, "/sandbox policy")
		if err != nil {
			return false, err
		}
		c.sandbox = copilotSandbox(text)
		c.process.unconfined.Store(!c.sandbox.isOn(required))
	}
	if !c.sandbox.isOn(required) {
		return false, nil
	}
	if err := c.sandbox.check(binIn(dir.path)); err != nil {
		return true, err
	}
	return true, c.sessions.guard.useCopy()
}

// configure sets what Copilot ignores in session/new and on its command line.
func (c *conversation) configure(ctx context.Context) error {
	cfg, agent := c.sessions.cfg, c.process.agent
	for _, id := range sortedKeys(cfg.sessionOptions) {
		if err := agent.setOption(ctx, c.info, id, cfg.sessionOptions[id]); err != nil {
			return err
		}
	}
	if cfg.sessionMode != "" {
		if err := agent.setMode(ctx, c.info, cfg.sessionMode); err != nil {
			return err
		}
	}
	return agent.selectAgent(ctx, c.info, c.launch.agent)
}

// skipsRequests reports whether the operator may have told Copilot not to ask.
func (c *config) skipsRequests() bool {
	args := strings.Join(c.copilotArgs, " ")
	return strings.Contains(args, "--allow") || strings.Contains(args, "--yolo") ||
		strings.Contains(args+c.sessionMode, "autopilot") || len(c.sessionOptions) > 0
}

// prompt runs one turn on the prepared session.
func (c *conversation) prompt(ctx context.Context, text string, watcher acpWatcher) (*acpTurn, error) {
	c.prompts, c.prompting = c.prompts+1, true
	c.publish()
	turn, err := c.process.agent.prompt(ctx, c.id, text, watcher)
	c.prompting, c.model = false, cmp.Or(turn.model, c.model)
	c.publish()
	return turn, err
}
