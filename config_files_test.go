package main

import "testing"

func TestServerFileOfVSCode(t *testing.T) {
	w := realWorld(t)
	server := object{"type": "stdio", "command": w.role("fake-mcp"), "env": object{"GREETING": "FROM-SERVER"},
		"disabled": false}
	w.write("../mcp.json", jsonText(object{"$schema": "schema.json", "inputs": []object{},
		"servers": object{"on": server, "off": with(server, object{"disabled": true})}}))
	w.set("COPILOT_ACP_MCP_SERVERS_FILE=" + w.dir +
		"/mcp.json").start().tries(allowed(use("on-hello", object{}), "FROM-SERVER"))
	same(t, w.model.wasSent("off-hello"), false)

	w.write("../mcp.json", jsonText(object{"servers": object{"on": with(server,
		object{"args": []string{"${input:key}"}})}}))
	w.start().want("bad_config", "ask_copilot", object{"prompt": "hi"}, "only VS Code")
}
