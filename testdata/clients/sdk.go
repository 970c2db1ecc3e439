// Calls ask_copilot with the official Go SDK, over stdio or at a URL.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func main() {
	ctx := context.Background()
	var transport mcp.Transport = &mcp.CommandTransport{Command: exec.Command(os.Args[1])}
	if strings.HasPrefix(os.Args[1], "http") {
		transport = &mcp.StreamableClientTransport{Endpoint: os.Args[1]}
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "go-sdk", Version: "1"}, nil).Connect(ctx, transport, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()
	list, err := session.ListTools(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	call := &mcp.CallToolParams{Name: "ask_copilot", Arguments: map[string]any{"prompt": "hi"}}
	result, err := session.CallTool(ctx, call)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(list.Tools), "tools:", result.StructuredContent.(map[string]any)["answer"])
}
