// ask_copilot and copilot_plan, which are no more than a prompt.

package main

import (
	"context"
	"strings"
)

func askFlow(ctx context.Context, k *task, a *toolArgs) error {
	text := a.Prompt
	if a.Context != "" {
		text = "Context:\n" + a.Context + "\n\nRequest:\n" + text
	}
	_, _, err := k.prompt(ctx, text)
	return err
}

func planFlow(ctx context.Context, k *task, a *toolArgs) error {
	text := "Study the code and answer the request below with a plan or an explanation. " +
		"Name the files, the steps and the risks. Implement nothing."
	targets, err := parseTargets(k, a)
	if err != nil {
		return err
	}
	if targets != nil {
		names, err := targetNames(ctx, k, targets)
		if err != nil {
			return err
		}
		text += "\n\nFocus on:\n" + names
	}
	_, _, err = k.prompt(ctx, text+"\n\nRequest:\n"+a.Prompt)
	return err
}

// fenced sets text apart in a prompt, with a fence that text cannot close.
func fenced(language, text string) string {
	longest := 2
	for ticks := range strings.FieldsFuncSeq(text, func(r rune) bool { return r != '`' }) {
		longest = max(longest, len(ticks))
	}
	fence := strings.Repeat("`", longest+1)
	return fence + language + "\n" + strings.TrimSuffix(text, "\n") + "\n" + fence
}
