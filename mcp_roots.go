// The client's roots, asked anew for each call: Claude Code changes them when it
// enters a worktree.

package main

import (
	"context"
	"encoding/json"
	"time"
)

const (
	rootsInput = "roots"
	// rootsPatience is for a client that declares roots and never answers.
	rootsPatience = 5 * time.Second
)

type mcpCapabilities struct {
	Roots *struct{} `json:"roots"`
}

// An admission gives a call's work, once the server has taken the call.
type admission func(context.Context) (mcpWork, error)

func (s *mcpServer) admit(_ mcpExchange, call mcpCall) (admission, error) {
	work, err := s.call(call)
	return func(context.Context) (mcpWork, error) { return work, nil }, err
}

// admitWithRoots is for the revisions in which the server makes a request. The
// calls that wait for their roots are still admitted in order of arrival.
func (s *mcpServer) admitWithRoots(x mcpExchange, call mcpCall) (admission, error) {
	p := x.peer
	p.mu.Lock()
	hasRoots := p.hasRoots
	p.mu.Unlock()
	if !hasRoots || x.ask == nil || !s.wantsRoots(call.Name) {
		return s.admit(x, call)
	}
	done := make(chan struct{})
	p.mu.Lock()
	before := p.admitted
	p.admitted = done
	p.mu.Unlock()
	return func(ctx context.Context) (mcpWork, error) {
		defer close(done)
		asking, stop := context.WithTimeout(ctx, rootsPatience)
		defer stop()
		var reply json.RawMessage
		x.ask(asking, "roots/list", object{}, &reply) // Cursor declares roots, and refuses this
		if before != nil {
			<-before
		}
		if ctx.Err() != nil {
			return nil, errNoReply
		}
		call.roots = rootURIs(reply)
		return s.call(call)
	}, nil
}

// needsRootsInput is for the stateless revision, in which the client repeats its
// call with what a result asks for.
func (s *mcpServer) needsRootsInput(p *mcpParams) bool {
	var capabilities mcpCapabilities
	json.Unmarshal(p.Meta[metaCapabilities], &capabilities)
	return capabilities.Roots != nil && p.InputResponses == nil && s.wantsRoots(p.Name)
}

func rootURIs(reply json.RawMessage) []string {
	var list struct{ Roots []struct{ URI string } }
	json.Unmarshal(reply, &list)
	var uris []string
	for _, root := range list.Roots {
		uris = append(uris, root.URI)
	}
	return uris
}
