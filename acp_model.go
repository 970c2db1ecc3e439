// A session's model and effort, and the models that it offers.

package main

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

const optionEffort = "reasoning_effort"

type modelOffer struct {
	ID      string   `json:"id"`
	Cost    string   `json:"cost,omitempty"`   // a multiplier, such as 1x
	Efforts []string `json:"efforts,omitzero"` // nil until they have been looked up
}

// models returns the session's model and those on offer. With one's own
// provider, Copilot tells neither.
func (s *acpSession) models() (current string, offers []modelOffer) {
	for _, model := range s.Models.Available {
		offers = append(offers, modelOffer{ID: model.ID, Cost: model.Meta.Cost})
	}
	current, _ = s.option("model")
	return cmp.Or(current, s.Models.Current), offers
}

func modelIDs(offers []modelOffer) []string {
	ids := []string{}
	for _, offer := range offers {
		ids = append(ids, offer.ID)
	}
	return ids
}

// setModel changes one session's model. Unlike --model, it refuses an unknown name.
func (a *acpAgent) setModel(ctx context.Context, s *acpSession, name string) error {
	current, offers := s.models()
	if name == "" || name == current {
		return nil
	}
	var err error
	if offers == nil {
		err = a.call(ctx, "session/set_model", object{"sessionId": s.ID, "modelId": name}, nil)
	} else {
		err = a.setOption(ctx, s, "model", name) // the same, but its reply has the model's efforts
	}
	if known := modelIDs(offers); failedWith(err, codeCopilotError) && offers != nil && !slices.Contains(known, name) {
		return fail(codeUnknownModel, "Pass one of these as model, or correct COPILOT_ACP_MODEL.",
			"Copilot offers this account no model %q. Its models: %s.", clip(name, 100), strings.Join(known, ", "))
	}
	if err == nil {
		s.Models.Current = name
	}
	return err
}

// setEffort is for the model that the session has by now.
func (a *acpAgent) setEffort(ctx context.Context, s *acpSession, effort string) error {
	current, known := s.option(optionEffort)
	if effort == "" || effort == current {
		return nil
	}
	if slices.Contains(known, effort) {
		return a.setOption(ctx, s, optionEffort, effort)
	}
	model, _ := s.models()
	if known == nil {
		return fail(codeUnknownEffort,
			"Leave out reasoningEffort, or pass a model that copilot_session_status lists with it.",
			"The model %q takes no reasoning effort.", model)
	}
	return fail(codeUnknownEffort, "Pass one of these as reasoningEffort, or leave it out.",
		"The model %q has no effort %q. Its efforts: %s.", model, effort, strings.Join(known, ", "))
}

// survey returns the models with their efforts. Copilot tells only those of the
// current model, so this tries each in turn, and s must be of no other use.
func (a *acpAgent) survey(ctx context.Context, s *acpSession) ([]modelOffer, error) {
	_, offers := s.models()
	for i, offer := range offers {
		err := a.setModel(ctx, s, offer.ID)
		if failedWith(err, codeCopilotError) {
			continue // it is listed, but not enabled
		} else if err != nil {
			return nil, err
		}
		_, known := s.option(optionEffort)
		offers[i].Efforts = append([]string{}, known...)
	}
	return offers, nil
}
