// The MCP server: every protocol revision, on stdio here and on HTTP in
// mcp_http.go. It knows nothing of Copilot.

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"slices"
	"sync"
)

const (
	maxClientLine = 32 << 20

	// mcpStateless is the revision without a handshake: each request names it.
	mcpStateless = "2026-07-28"

	metaVersion      = "io.modelcontextprotocol/protocolVersion"
	metaCapabilities = "io.modelcontextprotocol/clientCapabilities"
	metaClientInfo   = "io.modelcontextprotocol/clientInfo"
	metaServerInfo   = "io.modelcontextprotocol/serverInfo"

	codeHeaderMismatch = -32020
	codeBadVersion     = -32022
)

// mcpHandshakeVersions are the revisions that open with initialize, newest first.
var mcpHandshakeVersions = []string{"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}

var errMetaFields = &rpcError{
	Code:    codeInvalidParams,
	Message: "_meta needs " + metaVersion + " and " + metaCapabilities,
}

type mcpServer struct {
	name, version, instructions string

	tools func() []mcpTool
	// call admits a tool call. Like an rpcHandler it runs in arrival order and
	// must not wait.
	call func(mcpCall) (mcpWork, error)
	// wantsRoots says whether a call of that tool needs the client's roots.
	wantsRoots   func(tool string) bool
	experimental object
}

type mcpTool struct {
	Name        string         `json:"name"`
	Description string         `json:"description"`
	InputSchema mcpSchema      `json:"inputSchema"`
	Annotations mcpAnnotations `json:"annotations"`
}

type mcpSchema struct {
	Type        string               `json:"type"`
	Description string               `json:"description,omitempty"`
	Enum        []string             `json:"enum,omitempty"`
	Items       *mcpSchema           `json:"items,omitempty"`
	Properties  map[string]mcpSchema `json:"properties,omitzero"`
	Required    []string             `json:"required,omitempty"`
	Additional  *bool                `json:"additionalProperties,omitempty"`
}

type mcpAnnotations struct {
	ReadOnly    bool  `json:"readOnlyHint"`
	Destructive *bool `json:"destructiveHint,omitempty"`
	OpenWorld   *bool `json:"openWorldHint,omitempty"`
}

type mcpCall struct {
	Name      string                     `json:"name"`
	Arguments json.RawMessage            `json:"arguments"`
	Meta      map[string]json.RawMessage `json:"_meta"`
	client    string
	roots     []string // URIs
}

// mcpWork finishes a call. Only its own goroutine may report progress, which
// keeps progress ahead of the reply.
type mcpWork func(ctx context.Context, progress func(message string)) mcpResult

type mcpResult struct {
	text       string
	structured any
	isError    bool
}

// mcpParams holds the parameters of every method that we serve.
type mcpParams struct {
	mcpCall
	ProtocolVersion string                     `json:"protocolVersion"`
	ClientInfo      mcpClientInfo              `json:"clientInfo"`
	RequestID       json.RawMessage            `json:"requestId"`
	Capabilities    mcpCapabilities            `json:"capabilities"`
	InputResponses  map[string]json.RawMessage `json:"inputResponses"`
}

type mcpClientInfo struct {
	Name string `json:"name"`
}

// mcpPeer is one client. Request ids mean something only within it.
type mcpPeer struct {
	mu       sync.Mutex
	name     string
	hasRoots bool
	admitted chan struct{} // closed when the last call that asked for roots is admitted
	calls    map[string]context.CancelCauseFunc
}

// mcpExchange is where a message came from and where its progress goes.
type mcpExchange struct {
	ctx  context.Context
	peer *mcpPeer
	send func(ctx context.Context, line []byte) error
	// ask makes a request of the client. It is nil where that cannot be done.
	ask func(ctx context.Context, method string, params, result any) error
	// refused says that the transport will refuse a notification, which must then do nothing.
	refused bool
	// check lets the transport refuse a message. version is that of its _meta.
	check func(m *rpcMessage, p *mcpParams, version string) error
}

// serveStdio returns once the input has ended and the waiting calls are
// answered, or at once when ctx ends or the output breaks.
func (s *mcpServer) serveStdio(ctx context.Context, in io.Reader, out io.Writer) {
	conn := newConn(out)
	done := make(chan struct{})
	go func() {
		conn.serve(in, maxClientLine,
			s.handler(mcpExchange{ctx: ctx, peer: &mcpPeer{}, send: conn.write, ask: conn.call}), nil)
		conn.drain()
		close(done)
	}()
	select {
	case <-done:
	case <-conn.broken:
	case <-ctx.Done():
	}
}

func (s *mcpServer) handler(x mcpExchange) rpcHandler {
	return func(m *rpcMessage) (rpcWork, error) {
		var p mcpParams
		if m.Params != nil && json.Unmarshal(m.Params, &p) != nil {
			return nil, rpcErrorf(codeInvalidParams, "the params of %s are not an object of the expected shape",
				clip(*m.Method, 100))
		}
		if m.ID == nil {
			if *m.Method == "notifications/cancelled" && !x.refused {
				x.peer.cancel(p.RequestID)
			}
			return nil, nil
		}
		var version string
		json.Unmarshal(p.Meta[metaVersion], &version)
		if x.check != nil {
			if err := x.check(m, &p, version); err != nil {
				return nil, err
			}
		}
		if p.Meta[metaVersion] != nil || *m.Method == "server/discover" {
			return s.stateless(x, m, &p, version)
		}
		switch *m.Method {
		case "initialize":
			x.peer.introduce(p.ClientInfo.Name, p.Capabilities.Roots != nil)
			if !slices.Contains(mcpHandshakeVersions, p.ProtocolVersion) {
				p.ProtocolVersion = mcpHandshakeVersions[0]
			}
			return rpcReady(s.describe(object{"protocolVersion": p.ProtocolVersion, "serverInfo": s.info()})), nil
		case "ping":
			return rpcReady(object{}), nil
		case "tools/list":
			return rpcReady(object{"tools": s.tools()}), nil
		case "tools/call":
			return s.callTool(x, m.ID, p.mcpCall, object{}, s.admitWithRoots)
		}
		return nil, nil
	}
}

// stateless serves a request under the rules of mcpStateless.
func (s *mcpServer) stateless(x mcpExchange, m *rpcMessage, p *mcpParams, version string) (rpcWork, error) {
	if version != "" && version != mcpStateless {
		return nil, unsupportedVersion(version)
	}
	if capabilities := p.Meta[metaCapabilities]; version == "" || capabilities == nil || capabilities[0] != '{' {
		return nil, errMetaFields
	}
	result := object{"resultType": "complete", "_meta": object{metaServerInfo: s.info()}}
	switch *m.Method {
	case "server/discover":
		s.describe(result)["supportedVersions"] = mcpVersions()
	case "tools/list":
		result["tools"] = s.tools()
	case "tools/call":
		var info mcpClientInfo
		json.Unmarshal(p.Meta[metaClientInfo], &info)
		p.client = info.Name
		if s.needsRootsInput(p) {
			result["resultType"] = "input_required"
			result["inputRequests"] = object{rootsInput: object{"method": "roots/list", "params": object{}}}
			return rpcReady(result), nil
		}
		p.roots = rootURIs(p.InputResponses[rootsInput])
		return s.callTool(x, m.ID, p.mcpCall, result, s.admit)
	default:
		return nil, nil
	}
	result["ttlMs"], result["cacheScope"] = 0, "private"
	return rpcReady(result), nil
}

func mcpVersions() []string { return append([]string{mcpStateless}, mcpHandshakeVersions...) }

func unsupportedVersion(version string) error {
	version = clip(version, 100)
	err := rpcErrorf(codeBadVersion, "unsupported protocol version %q", version)
	// A revision with a handshake is refused in _meta, and must not be offered in its own place.
	others := slices.DeleteFunc(mcpVersions(), func(v string) bool { return v == version })
	err.Data = object{"supported": others, "requested": version}
	return err
}

func (s *mcpServer) info() object { return object{"name": s.name, "version": s.version} }

func (s *mcpServer) describe(result object) object {
	result["capabilities"] = object{"tools": object{}, "experimental": s.experimental}
	result["instructions"] = s.instructions
	return result
}

// callTool adds the tool's outcome to result.
func (s *mcpServer) callTool(x mcpExchange, id json.RawMessage, call mcpCall, result object,
	admit func(mcpExchange, mcpCall) (admission, error)) (rpcWork, error) {
	ctx, cancel := context.WithCancelCause(x.ctx)
	client, ok := x.peer.begin(id, cancel)
	if !ok {
		cancel(nil)
		return nil, rpcErrorf(codeInvalidRequest, "request id %s is in use by a call that is still running",
			clip(string(id), 100))
	}
	call.client = cmp.Or(call.client, client)
	admitted, err := admit(x, call)
	if err != nil {
		x.peer.end(id)
		return nil, err
	}
	token, count := call.Meta["progressToken"], 0
	progress := func(message string) {
		if isStringOrNumber(token) {
			count++
			x.send(ctx,
				notificationLine("notifications/progress",
					object{"progressToken": token, "progress": count, "message": message}))
		}
	}
	return func() (any, error) {
		defer x.peer.end(id)
		work, err := admitted(ctx)
		if err != nil {
			return nil, err
		}
		out := work(ctx, progress)
		if ctx.Err() != nil {
			return nil, errNoReply
		}
		result["content"], result["isError"] = []object{{"type": "text", "text": out.text}}, out.isError
		if out.structured != nil {
			result["structuredContent"] = out.structured
		}
		return result, nil
	}, nil
}

func (p *mcpPeer) introduce(name string, hasRoots bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.name, p.hasRoots = clip(name, 100), hasRoots
}

// begin registers a call, unless its id is taken, and names the client.
func (p *mcpPeer) begin(id json.RawMessage, cancel context.CancelCauseFunc) (client string, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.calls[string(id)] != nil {
		return "", false
	}
	if p.calls == nil {
		p.calls = map[string]context.CancelCauseFunc{}
	}
	p.calls[string(id)] = cancel
	return p.name, true
}

func (p *mcpPeer) cancel(id json.RawMessage) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if cancel := p.calls[string(id)]; cancel != nil {
		cancel(errCancelled)
	}
}

func (p *mcpPeer) end(id json.RawMessage) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls[string(id)](nil)
	delete(p.calls, string(id))
}
