// Models and efforts on the real CLI, signed in and with one's own provider.

package main

import "testing"

// signedWorld is a realWorld with an account.
func signedWorld(t testing.TB) (*world, *service) {
	w := realWorld(t)
	return w, w.signedIn()
}

func freshWith(model, effort string) object {
	args := object{"prompt": "hi", "freshSession": true, "model": model}
	if effort != "" {
		args["reasoningEffort"] = effort
	}
	return args
}

// runsWith requires that the model was asked by that name, with that effort.
func (c *client) runsWith(args object, model, effort string, texts ...string) reply {
	c.t.Helper()
	r := c.want("completed", "ask_copilot", args, texts...)
	same(c.t, []string{c.model.latest().Model, c.model.latest().Effort, r.res.EffectiveModel},
		[]string{model, effort, model})
	return r
}

func TestOneProcessServesEveryModel(t *testing.T) {
	w, _ := signedWorld(t)
	c, hi := w.start(), object{"prompt": "hi"}
	c.runsWith(with(hi, object{"model": "gpt-5.5", "reasoningEffort": "xhigh"}), "gpt-5.5", "xhigh")
	c.runsWith(freshWith("claude-haiku-4.5", ""), "claude-haiku-4.5", "")
	c.runsWith(freshWith("gpt-5.5", "none"), "gpt-5.5", "") // which Copilot sends as no effort
	c.runsWith(freshWith(defaultServiceModel, "max"), defaultServiceModel, "max")
	c.runsWith(object{"prompt": "hi", "freshSession": true}, defaultServiceModel, "medium")
	c.runsWith(hi, "gpt-5.5", "xhigh")
	c.want("-32602", "ask_copilot", with(hi, object{"model": "grok-4.7"}), "persistent_model_conflict")
	same(t, len(w.running("--acp")), 1)

	w.write("AGENTS.md", "New instructions take a new process.")
	c.runsWith(hi, "gpt-5.5", "xhigh", "session: persistent")
	wantText(t, w.model.latest().raw, "take a new process")
}

func TestOwnProviderNeedsAProcessOnlyForAnEffort(t *testing.T) {
	w := realWorld(t)
	c := w.start()
	c.runsWith(freshWith("one", ""), "one", "")
	c.runsWith(freshWith("two", ""), "two", "")
	c.runsWith(object{"prompt": "hi"}, "scripted", "")
	same(t, len(w.running("--acp")), 1)
	c.runsWith(freshWith("gpt-5.4", "high"), "gpt-5.4", "high")
	same(t, len(w.running("--acp")), 2)

	delete(w.env, "COPILOT_MODEL")
	w.start().runsWith(freshWith("three", ""), "three", "")
}

func TestUnknownModelAndEffort(t *testing.T) {
	w, _ := signedWorld(t)
	c := w.start()
	c.want("unknown_model", "ask_copilot", object{"prompt": "hi", "model": "gpt-55"}, `"gpt-55"`,
		"gpt-5.5, gemini-3.8-flash")
	c.want("unknown_effort", "ask_copilot", freshWith("gpt-5.5", "max"), "none, low, medium, high, xhigh")
	c.want("unknown_effort", "ask_copilot", freshWith("claude-haiku-4.5", "low"), "takes no reasoning effort")
	wantText(t, w.set("COPILOT_ACP_MODEL=gpt-55").start().call("copilot_health", nil).text, "FAIL", "unknown_model")
	same(t, len(w.model.seen()), 0)
	c.runsWith(object{"prompt": "hi", "model": "gpt-5.5"}, "gpt-5.5", "medium", "session: persistent")
}

func TestDefaultEffortYieldsToTheModel(t *testing.T) {
	w, _ := signedWorld(t)
	c, notice := w.set("COPILOT_ACP_REASONING_EFFORT=max").start(), "without the default effort"
	c.runsWith(freshWith(defaultServiceModel, ""), defaultServiceModel, "max", "!"+notice)
	c.runsWith(freshWith("claude-haiku-4.5", ""), "claude-haiku-4.5", "", notice)
	c.runsWith(freshWith("gpt-5.5", ""), "gpt-5.5", "medium", notice, "xhigh")
}

func TestStatusListsModelsAndUsageHasTheBill(t *testing.T) {
	w, _ := signedWorld(t)
	c := w.start()
	same(t, c.ask(view("."), view("."), say("three calls")).res.Usage.AICredits, 0.3)
	same(t, c.status().Models[:4], []modelOffer{
		{"auto", "", []string{}},
		{defaultServiceModel, "1x", []string{"low", "medium", "high", "max"}},
		{"claude-haiku-4.5", "1x", []string{}},
		{"gpt-5.5", "1x", []string{"none", "low", "medium", "high", "xhigh"}},
	})
	c.runsWith(object{"prompt": "hi"}, defaultServiceModel, "medium")
	same(t, len(w.running("--acp")), 1)
}
