// The user's own hooks, on the real CLI.

package main

import "testing"

func hookWorld(t *testing.T, event, script string) *world {
	hooks := object{"version": 1, "hooks": object{event: []object{{"type": "command", "bash": script}}}}
	return realWorld(t).commit("a.txt", "old\n", "log.txt", "").write("../home/.copilot/hooks/mine.json",
		jsonText(hooks))
}

func TestUsersHookDenies(t *testing.T) {
	c := hookWorld(t, "preToolUse",
		`case $(cat) in *BAD*) echo '{"permissionDecision":"deny","permissionDecisionReason":"house style"}';;`+
			` *log.txt*) exit 1;; esac`).start()
	c.model.script(replace("a.txt", "old", "BAD"))
	r := c.want("blocked", "copilot_edit", editOf("a.txt"), "mine.json said: house style")
	same(t, []string{r.res.Denials[0].Rule, r.res.Denials[0].Target, c.read("a.txt")},
		[]string{"user_hook", "a.txt", "old\n"})

	c.model.script(view("log.txt"))
	c.want("blocked", "ask_copilot", object{"prompt": "go"}, "mine.json failed")

	c.model.script(replace("a.txt", "old", "BAD"), replace("a.txt", "old", "good"))
	c.want("completed", "copilot_edit", editOf("a.txt"), "user_hook", "+good")
	wantText(t, c.tries(denied("secret_path", view(".env"))).text, "!user_hook")
}

func TestUsersHookChangesFiles(t *testing.T) {
	c := hookWorld(t, "postToolUse", "echo ran >> log.txt; touch made.txt").start()
	c.model.script(replace("a.txt", "old", "new"))
	r := c.want("completed", "copilot_edit", editOf("a.txt")).res
	same(t, r.ChangedFiles, []changedFile{{"a.txt", "modified"}})
	same(t, r.OtherChanges, []changedFile{{"log.txt", "modified"}, {"made.txt", "created"}})
	c.want("completed", "copilot_undo", object{"runId": r.RunID})
	same(t, []string{c.read("a.txt"), c.read("log.txt")}, []string{"old\n", "ran\n"})
}

func TestUsersHookFormatsTheEdit(t *testing.T) {
	c := hookWorld(t, "postToolUse", "echo formatted >> a.txt").start()
	c.model.script(replace("a.txt", "old", "new"))
	r := c.want("completed", "copilot_edit", editOf("a.txt"), "+new", "!+formatted").res
	same(t, r.OtherChanges, []changedFile{{"a.txt", "modified"}})
}
