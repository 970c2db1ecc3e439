// Which process a call's model and effort need, and the list of models.

package main

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// surveyLimit keeps a stuck MCP server of Copilot's from holding up a status.
const surveyLimit = 5 * time.Second

// processFlags returns what of o only a process can be given. That is nothing
// for a signed-in Copilot. With one's own provider, a session has no option for
// the effort, and Copilot does not start without a model.
func (c *config) processFlags(o options) options {
	switch {
	case c.getenv("COPILOT_PROVIDER_BASE_URL") == "":
		return options{}
	case o.effort != "":
		return options{model: o.model, effort: o.effort}
	case c.getenv("COPILOT_MODEL") == "":
		return options{model: cmp.Or(c.defaults.model, o.model)}
	}
	return options{}
}

// tune gives the session the call's model and effort. It asks nothing of Copilot
// if the session has them.
func (c *conversation) tune(ctx context.Context) error {
	agent := c.process.agent
	if err := agent.setModel(ctx, c.info, c.launch.model); err != nil {
		return err
	}
	if c.launch.model != "" {
		c.model = c.launch.model
	}
	if c.process.flags.effort != "" {
		return nil
	}
	err := agent.setEffort(ctx, c.info, c.launch.effort)
	if failedWith(err, codeUnknownEffort) && !c.ownEffort { // a default cannot suit every model
		c.notices = append(c.notices, "This call ran without the default effort. "+asFailure(err).Message)
		return nil
	}
	return err
}

// noteModels keeps what is known of the efforts, unless the list has changed.
func (ss *sessions) noteModels(offers []modelOffer) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if !slices.EqualFunc(ss.offers, offers, func(a, b modelOffer) bool { return a.ID == b.ID && a.Cost == b.Cost }) {
		ss.offers = offers
	}
}

// models returns what the latest session offered, so nothing before the first.
// If the efforts cannot be looked up, it goes without them.
func (ss *sessions) models(ctx context.Context) []modelOffer {
	ss.mu.Lock()
	offers := ss.offers
	ss.mu.Unlock()
	if offers == nil || slices.ContainsFunc(offers, func(o modelOffer) bool { return o.Efforts != nil }) {
		return offers
	}
	dir, err := ss.guard.private() // a workspace would bring its instructions and MCP servers
	if err != nil {
		return offers
	}
	ctx, stop := context.WithTimeout(ctx, surveyLimit)
	defer stop()
	ss.use(ctx, sessionRequest{root: dir.path, fresh: true}, func(c *conversation) error {
		if err := c.open(ctx); err != nil {
			return err
		}
		// Our time limit must not pass for Copilot's, which would end the process.
		surveyed, err := c.process.agent.survey(context.WithoutCancel(ctx), c.info)
		if err == nil {
			ss.mu.Lock()
			defer ss.mu.Unlock()
			ss.offers, offers = surveyed, surveyed
		}
		return err
	})
	return offers
}
