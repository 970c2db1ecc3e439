// The newline-delimited JSON-RPC codec, shared by MCP and ACP. It knows neither.
//
// One goroutine reads, and it never writes: two peers that both block on a full
// pipe never resume.

package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
)

const (
	codeParse          = -32700
	codeInvalidRequest = -32600
	codeNoMethod       = -32601
	codeInvalidParams  = -32602
	codeInternal       = -32603

	// maxInFlight bounds the replies owed to a peer that sends without reading.
	maxInFlight = 1024

	byteOrderMark = "\ufeff"
)

var (
	errConnClosed  = errors.New("connection closed")
	errLineTooLong = errors.New("line too long")
	// errNoReply is what work returns when its request must stay unanswered.
	errNoReply = errors.New("no reply")
)

// rpcMessage is a request, a notification or a response. The id stays raw so
// that it is echoed exactly.
type rpcMessage struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id,omitempty"`
	Method  *string         `json:"method,omitempty"`
	Params  json.RawMessage `json:"params,omitempty"`
	Result  json.RawMessage `json:"result,omitempty"`
	Error   *rpcError       `json:"error,omitempty"`
}

// rpcOutgoing is rpcMessage with payloads that are still Go values.
type rpcOutgoing struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id,omitempty"`
	Method  string          `json:"method,omitempty"`
	Params  any             `json:"params,omitempty"`
	Result  any             `json:"result,omitempty"`
	Error   *rpcError       `json:"error,omitempty"`
}

// object is a JSON object on its way out.
type object = map[string]any

type rpcError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	Data    any    `json:"data,omitempty"`
}

func (e *rpcError) Error() string { return e.Message }

func rpcErrorf(code int, format string, args ...any) *rpcError {
	return &rpcError{Code: code, Message: fmt.Sprintf(format, args...)}
}

// An rpcHandler runs on the reader, so it sees messages in wire order. It must
// not write, call or wait: a request's slow part goes into the work it returns.
type rpcHandler func(*rpcMessage) (rpcWork, error)

type rpcWork func() (any, error)

// rpcReady is the work of a request whose result is known already.
func rpcReady(result any) rpcWork {
	return func() (any, error) { return result, nil }
}

// rpcJob is a reply that is owed: the outcome of work, or else err.
type rpcJob struct {
	id   json.RawMessage
	work rpcWork
	err  error
}

// rpcJobs are the replies owed for one line.
type rpcJobs struct {
	jobs  []rpcJob
	batch bool
}

func rpcRefusal(err error) rpcJobs { return rpcJobs{jobs: []rpcJob{{err: err}}} }

// acceptLine passes each message of a line, responses included, to handle.
func acceptLine(line []byte, handle rpcHandler) rpcJobs {
	line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte(byteOrderMark)))
	if !bytes.HasPrefix(line, []byte("[")) {
		return rpcJobs{jobs: acceptMessage(line, handle)}
	}
	if bytes.Count(line, []byte(",")) > 64*maxInFlight {
		return rpcRefusal(rpcErrorf(codeInvalidRequest, "the batch is too large: send its messages one by one"))
	}
	var items []json.RawMessage
	if err := json.Unmarshal(line, &items); err != nil {
		return rpcRefusal(rpcErrorf(codeParse, "invalid JSON: %v", err))
	}
	if len(items) == 0 || len(items) > maxInFlight {
		return rpcRefusal(rpcErrorf(codeInvalidRequest, "a batch must hold 1 to %d messages", maxInFlight))
	}
	owed := rpcJobs{batch: true}
	for _, item := range items {
		owed.jobs = append(owed.jobs, acceptMessage(item, handle)...)
	}
	return owed
}

func acceptMessage(data []byte, handle rpcHandler) []rpcJob {
	var m rpcMessage
	err := json.Unmarshal(data, &m)
	if _, bad := errors.AsType[*json.SyntaxError](err); bad {
		return []rpcJob{{err: rpcErrorf(codeParse, "invalid JSON: %v; send one JSON-RPC message a line", err)}}
	}
	response := m.Method == nil && (m.Result != nil || m.Error != nil)
	if m.ID != nil && !isStringOrNumber(m.ID) && !response {
		return []rpcJob{{err: rpcErrorf(codeInvalidRequest, "id must be a string or a number")}}
	}
	if !response && (err != nil || m.Version != "2.0" || m.Method == nil) {
		err := rpcErrorf(codeInvalidRequest, `a request is an object with "jsonrpc":"2.0" and a string "method"`)
		return []rpcJob{{id: m.ID, err: err}}
	}
	work, err := handle(&m)
	if response || m.ID == nil {
		return nil
	}
	if work == nil && err == nil {
		err = rpcErrorf(codeNoMethod, "unknown method %q", clip(*m.Method, 100))
	}
	return []rpcJob{{id: m.ID, work: work, err: err}}
}

func isStringOrNumber(raw json.RawMessage) bool {
	return len(raw) > 0 && (raw[0] == '"' || raw[0] == '-' || '0' <= raw[0] && raw[0] <= '9')
}

// run does the work and returns the reply line, or nil if none is due.
func (owed rpcJobs) run() []byte {
	var replies []rpcOutgoing
	for _, job := range owed.jobs {
		reply, err := rpcOutgoing{Version: "2.0", ID: job.id}, job.err
		if reply.ID == nil {
			reply.ID = json.RawMessage("null")
		}
		if err == nil {
			reply.Result, err = job.work()
		}
		if errors.Is(err, errNoReply) {
			continue
		}
		if err != nil {
			reply.Result = nil
			if !errors.As(err, &reply.Error) {
				reply.Error = rpcErrorf(codeInternal, "%v", err)
			}
		}
		replies = append(replies, reply)
	}
	switch {
	case len(replies) == 0:
		return nil
	case owed.batch:
		return jsonLine(replies)
	}
	return jsonLine(replies[0])
}

// jsonLine encodes v on one line, with its newline and without HTML escapes.
func jsonLine(v any) []byte {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		panic(err) // we encode only our own types and JSON that has been parsed
	}
	return buf.Bytes()
}

func jsonText(v any) string {
	line := jsonLine(v)
	return string(line[:len(line)-1])
}

func notificationLine(method string, params any) []byte {
	return jsonLine(rpcOutgoing{Version: "2.0", Method: method, Params: params})
}

// rpcConn is one side of a connection. Both sides may call.
type rpcConn struct {
	w       io.Writer
	writing chan struct{} // a lock whose waiters can give up
	broken  chan struct{} // closed at the first failed write
	owed    sync.WaitGroup

	mu      sync.Mutex
	lastID  int
	pending map[string]func(*rpcMessage) // given nil when the connection ends
	closed  bool
}

func newConn(w io.Writer) *rpcConn {
	return &rpcConn{
		w:       w,
		writing: make(chan struct{}, 1),
		broken:  make(chan struct{}),
		pending: map[string]func(*rpcMessage){},
	}
}

// serve reads until r ends, then fails the pending calls. Replies may still be
// owed when it returns.
//
// Lines that are not JSON-RPC get an error reply. With a junk function they go
// there instead, and an oversized line ends the connection, because it may have
// been the response that a call is waiting for.
func (c *rpcConn) serve(r io.Reader, limit int, handle rpcHandler, junk func([]byte)) error {
	growStack()
	defer c.failPending()
	slots := make(chan struct{}, maxInFlight)
	lines := bufio.NewReaderSize(r, 64<<10)
	route := c.route(handle)
	for {
		line, err := readLine(lines, limit)
		var owed rpcJobs
		switch {
		case err == errLineTooLong && junk == nil:
			owed = rpcRefusal(rpcErrorf(codeInvalidRequest,
				"the message is over %d MB: put large input in a file and name the file", limit>>20))
		case err != nil:
			return err
		case len(bytes.TrimSpace(line)) > 0:
			owed = acceptLine(line, route)
		}
		if len(owed.jobs) == 0 {
			continue
		}
		if junk != nil && owed.jobs[0].id == nil {
			junk(line)
			continue
		}
		// Stop reading while too many replies wait to be written. Calls still at work
		// take no slot, since the next line may be the one that ends them.
		slots <- struct{}{}
		<-slots
		c.owed.Go(func() {
			growStack()
			if reply := owed.run(); reply != nil {
				slots <- struct{}{}
				c.write(context.Background(), reply)
				<-slots
			}
		})
	}
}

// route gives responses to the calls that wait for them, and the rest to handle.
func (c *rpcConn) route(handle rpcHandler) rpcHandler {
	return func(m *rpcMessage) (rpcWork, error) {
		if m.Method == nil {
			c.deliver(m)
			return nil, nil
		}
		return handle(m)
	}
}

// readLine returns a copy of the next line. It reads past a line over the limit
// without keeping it.
func readLine(r *bufio.Reader, limit int) ([]byte, error) {
	var parts [][]byte
	for size := 0; ; {
		part, err := r.ReadSlice('\n')
		size += len(part)
		tooLong := size > limit+len("\r\n")
		switch {
		case err == bufio.ErrBufferFull && tooLong:
			parts = nil
		case err == bufio.ErrBufferFull:
			parts = append(parts, bytes.Clone(part))
		case size == 0:
			return nil, err
		case tooLong:
			return nil, errLineTooLong
		default:
			return bytes.Join(append(parts, part), nil), nil
		}
	}
}

// call sends a request and decodes its result into result, unless that is nil.
func (c *rpcConn) call(ctx context.Context, method string, params, result any) error {
	return c.callVia(ctx, c.write, method, params, result)
}

// An rpcWriter sends one line.
type rpcWriter func(ctx context.Context, line []byte) error

// callVia is call for a transport on which each request has a stream of its own.
func (c *rpcConn) callVia(ctx context.Context, write rpcWriter, method string, params, result any) error {
	pending, err := c.send(ctx, write, method, params, func() {})
	if err != nil {
		return err
	}
	defer pending.forget()
	return pending.await(ctx, result)
}

// rpcPending is a request on its way. Its sender must call forget.
type rpcPending struct {
	reply  chan *rpcMessage
	forget func()
}

// send runs answered on the reader, before any message that follows the response.
func (c *rpcConn) send(ctx context.Context, write rpcWriter, method string, params any,
	answered func()) (rpcPending, error) {
	c.mu.Lock()
	c.lastID++
	id, closed := strconv.Itoa(c.lastID), c.closed
	p := rpcPending{reply: make(chan *rpcMessage, 1), forget: func() { c.take(id) }}
	c.pending[id] = func(m *rpcMessage) {
		answered()
		p.reply <- m
	}
	c.mu.Unlock()
	err := errConnClosed
	if !closed {
		err = write(ctx, jsonLine(rpcOutgoing{Version: "2.0", ID: json.RawMessage(id), Method: method, Params: params}))
	}
	if err != nil {
		p.forget()
	}
	return p, err
}

// await may be called again after its context has ended.
func (p rpcPending) await(ctx context.Context, result any) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case m := <-p.reply:
		switch {
		case m == nil:
			return errConnClosed
		case m.Error != nil:
			return m.Error
		case result == nil:
			return nil
		}
		return json.Unmarshal(m.Result, result)
	}
}

func (c *rpcConn) notify(ctx context.Context, method string, params any) error {
	return c.write(ctx, notificationLine(method, params))
}

// write queues a line behind the one in progress. It returns before the bytes
// are out, since a write stuck in a pipe ignores contexts.
func (c *rpcConn) write(ctx context.Context, line []byte) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	select {
	case c.writing <- struct{}{}:
	case <-c.broken:
		return errConnClosed
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	go func() {
		if _, err := c.w.Write(line); err != nil {
			close(c.broken) // the lock stays taken, so this happens once
			return
		}
		<-c.writing
	}()
	return nil
}

// drain waits until every owed reply is out, or cannot get out. Call it after
// serve has returned.
func (c *rpcConn) drain() {
	c.owed.Wait()
	select {
	case c.writing <- struct{}{}:
		<-c.writing
	case <-c.broken:
	}
}

func (c *rpcConn) take(id string) func(*rpcMessage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	reply := c.pending[id]
	delete(c.pending, id)
	return reply
}

func (c *rpcConn) deliver(m *rpcMessage) {
	if reply := c.take(string(m.ID)); reply != nil {
		reply(m)
	}
}

func (c *rpcConn) failPending() {
	c.mu.Lock()
	pending := c.pending
	c.pending, c.closed = map[string]func(*rpcMessage){}, true
	c.mu.Unlock()
	for _, reply := range pending {
		reply(nil)
	}
}
