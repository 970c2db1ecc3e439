// The answer of a turn, put together from the model calls that it took.

package main

// acpAnswer belongs to a turn.
type acpAnswer struct {
	text      []byte
	settled   int    // how much of it came before the model call that is under way
	messageID string // of the last words
	finish    string // why the last whole model call ended
}

// add sets messages apart, unless one goes on where the token limit cut the last.
func (a *acpAnswer) add(messageID, text string) {
	if messageID != "" && messageID != a.messageID {
		if len(a.text) > 0 && a.messageID != "" && a.finish != "length" {
			a.text = append(a.text, "\n\n"...)
		}
		a.messageID = messageID
	}
	a.text = append(a.text, text...)
}

// follow takes the events of the main agent.
func (a *acpAnswer) follow(e acpEvent) {
	switch {
	case e.Type == "assistant.turn_start":
		a.settled = len(a.text)
	case e.Type == "model.call_failure" && e.Data.isConversation(), e.Data.InfoType == "model_retry":
		a.text = a.text[:a.settled]
	case e.Type == "assistant.usage" && e.Data.isConversation():
		a.finish = e.Data.FinishReason
	}
}

// stopReason corrects Copilot's, which is end_turn also for an answer that is cut off.
func (a *acpAnswer) stopReason(reported string) string {
	switch {
	case reported == "end_turn" && a.finish == "length":
		return "max_tokens"
	case reported == "end_turn" && a.finish == "content_filter":
		return "refusal"
	}
	return reported
}
