// ask_copilot and copilot_plan.

package main

import "context"

func askFlow(ctx context.Context, r *run) error {
	text := r.args.Prompt
	if r.args.Context != "" {
		text = "Context:\n" + r.args.Context + "\n\nRequest:\n" + text
	}
	_, err := r.prompt(ctx, r.turn(text))
	return err
}

func planFlow(ctx context.Context, r *run) error {
	text := "Study the code and answer the request below with a plan or an explanation. Name the files, the steps and the risks. Implement nothing."
	targets, err := r.targets()
	if err != nil {
		return err
	}
	if targets != nil {
		names, err := r.targetNames(ctx, targets)
		if err != nil {
			return err
		}
		text += "\n\nFocus on:\n" + names
	}
	_, err = r.prompt(ctx, r.turn(text+"\n\nRequest:\n"+r.args.Prompt))
	return err
}
