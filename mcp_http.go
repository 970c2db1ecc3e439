// Streamable HTTP at /mcp, in front of the same handler as stdio.

package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	httpHeaderTimeout = 10 * time.Second
	httpBodyTimeout   = 30 * time.Second
	httpWriteTimeout  = 30 * time.Second
	httpKeepAlive     = 15 * time.Second
	maxHTTPSessions   = 1000
)

type httpOptions struct {
	host, token     string
	port            int
	noAuth          bool
	hosts           []string // further names that clients may use for this server
	tlsCert, tlsKey string
}

type httpServer struct {
	mcp *mcpServer
	ctx context.Context
	httpOptions

	mu       sync.Mutex
	sessions map[string]*httpSession
}

// httpSession keeps apart the request ids of clients that open with initialize.
type httpSession struct {
	mcpPeer
	conn *rpcConn // holds our requests; it has no stream of its own
	used time.Time
}

// serveHTTP serves until ctx ends. It prints its address to announce, with the
// token if it had to make one up.
func (s *mcpServer) serveHTTP(ctx context.Context, o httpOptions, announce io.Writer, log *slog.Logger) error {
	listener, err := net.Listen("tcp", net.JoinHostPort(o.host, fmt.Sprint(o.port)))
	if err != nil {
		return fmt.Errorf("%w; set COPILOT_ACP_HTTP_HOST and COPILOT_ACP_HTTP_PORT to a free address of this machine",
			err)
	}
	defer listener.Close()
	if o.noAuth && !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		return fmt.Errorf("COPILOT_ACP_ALLOW_NO_AUTH works on loopback only, and %q is not: "+
			"remove it and set COPILOT_ACP_AUTH_TOKEN", o.host)
	}
	scheme := "http"
	if o.tlsCert != "" || o.tlsKey != "" {
		cert, err := tls.LoadX509KeyPair(o.tlsCert, o.tlsKey)
		if err != nil {
			return fmt.Errorf(
				"COPILOT_ACP_TLS_CERT and COPILOT_ACP_TLS_KEY must name a PEM certificate and its key: %w", err)
		}
		scheme, listener = "https", tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{cert}})
		o.hosts = append(o.hosts, cert.Leaf.DNSNames...)
	}
	if o.token == "" && !o.noAuth {
		o.token = rand.Text()
		fmt.Fprintf(announce, "Bearer token (set COPILOT_ACP_AUTH_TOKEN to choose one): %s\n", o.token)
	}
	fmt.Fprintf(announce, "Listening on %s://%s/mcp\n", scheme, listener.Addr())
	server := &http.Server{
		Handler:           &httpServer{mcp: s, ctx: ctx, httpOptions: o, sessions: map[string]*httpSession{}},
		ReadHeaderTimeout: httpHeaderTimeout,
		ReadTimeout:       httpBodyTimeout,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

func (h *httpServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	media, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	id := r.Header.Get("Mcp-Session-Id")
	if r.Method == http.MethodPost && r.Header.Get("MCP-Protocol-Version") == mcpStateless {
		id = "" // that revision has no sessions
	}
	switch {
	case !h.knownHost(r.Host):
		httpRefuse(w, http.StatusForbidden, "unknown Host: add the name to COPILOT_ACP_ALLOWED_HOSTS")
	case !sameOrigin(r):
		httpRefuse(w, http.StatusForbidden, "requests from another Origin are refused")
	case r.URL.Path != "/mcp":
		httpRefuse(w, http.StatusNotFound, "the endpoint is /mcp")
	case !h.authorized(r):
		w.Header().Set("WWW-Authenticate", "Bearer")
		httpRefuse(w, http.StatusUnauthorized, `send the header "Authorization: Bearer <COPILOT_ACP_AUTH_TOKEN>"`)
	case r.Method != http.MethodPost && (r.Method != http.MethodDelete || id == ""):
		w.Header().Set("Allow", "POST, DELETE")
		httpRefuse(w, http.StatusMethodNotAllowed, "use POST")
	case r.Method == http.MethodPost && media != "application/json":
		httpRefuse(w, http.StatusUnsupportedMediaType, "send Content-Type: application/json")
	default:
		if session := h.session(id, r.Method == http.MethodDelete); session == nil {
			httpRefuse(w, http.StatusNotFound, "unknown Mcp-Session-Id: send initialize again")
		} else if r.Method == http.MethodPost {
			h.post(w, r, session)
		}
	}
}

// knownHost stops DNS rebinding, which needs a name that the attacker owns. An
// address is no such name.
func (h *httpServer) knownHost(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	if ip := net.ParseIP(host); ip != nil && (ip.IsLoopback() || net.ParseIP(h.host).IsUnspecified()) {
		return true
	}
	return slices.ContainsFunc(append([]string{"localhost", h.host}, h.hosts...), func(name string) bool {
		return strings.EqualFold(name, host)
	})
}

func sameOrigin(r *http.Request) bool {
	origin, err := url.Parse(r.Header.Get("Origin"))
	return r.Header["Origin"] == nil || err == nil && strings.EqualFold(origin.Host, r.Host)
}

func (h *httpServer) authorized(r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return h.token == "" ||
		strings.EqualFold(scheme, "Bearer") &&
			subtle.ConstantTimeCompare([]byte(strings.TrimSpace(token)), []byte(h.token)) == 1
}

// session returns nil for an unknown id. A request without one stands alone.
func (h *httpServer) session(id string, end bool) *httpSession {
	if id == "" {
		return &httpSession{conn: newConn(nil)}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	session := h.sessions[id]
	if end {
		delete(h.sessions, id)
	} else if session != nil {
		session.used = time.Now()
	}
	return session
}

// keep gives session an id, and forgets the least recently used one if need be.
func (h *httpServer) keep(session *httpSession) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.sessions) >= maxHTTPSessions {
		oldest := ""
		for id, s := range h.sessions {
			if oldest == "" || s.used.Before(h.sessions[oldest].used) {
				oldest = id
			}
		}
		delete(h.sessions, oldest)
	}
	id := rand.Text()
	h.sessions[id], session.used = session, time.Now()
	return id
}

func (h *httpServer) post(w http.ResponseWriter, r *http.Request, session *httpSession) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxClientLine))
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		httpRefuse(w, http.StatusRequestEntityTooLarge,
			fmt.Sprintf("the body is over %d MB: put large input in a file and name the file", maxClientLine>>20))
		return
	} else if err != nil {
		httpRefuse(w, http.StatusRequestTimeout, "the body did not arrive in time")
		return
	}
	stream := &httpStream{w: w}
	http.NewResponseController(w).SetReadDeadline(time.Time{}) // or its expiry would end a long call

	// Only the stateless revision cancels a call by closing its stream.
	header := r.Header.Get("MCP-Protocol-Version")
	stateless := header == mcpStateless
	known := header == "" || slices.Contains(mcpVersions(), header)
	ctx, cancel := context.WithCancelCause(h.ctx)
	defer cancel(nil)
	if stateless {
		defer context.AfterFunc(r.Context(), func() { cancel(errCancelled) })()
	}
	x := mcpExchange{ctx: ctx, peer: &session.mcpPeer, send: stream.event, refused: !known}
	x.check = func(m *rpcMessage, p *mcpParams, version string) error {
		if !known && version == "" {
			return unsupportedVersion(header)
		}
		if version != "" || stateless {
			return checkStatelessHeaders(r.Header, m, p, version)
		}
		if *m.Method == "initialize" {
			w.Header().Set("Mcp-Session-Id", h.keep(session))
		}
		return nil
	}
	streams := strings.Contains(r.Header.Get("Accept"), "text/event-stream")
	if streams {
		x.ask = func(ctx context.Context, method string, params, result any) error {
			return session.conn.callVia(ctx, stream.event, method, params, result)
		}
	}
	owed := acceptLine(body, session.conn.route(h.mcp.handler(x)))
	switch {
	case len(owed.jobs) == 0 && !known:
		httpReply(w, http.StatusBadRequest, rpcRefusal(unsupportedVersion(header)).run())
	case len(owed.jobs) == 0:
		w.WriteHeader(http.StatusAccepted)
	case !owed.batch && owed.jobs[0].err != nil:
		httpReply(w, errorStatus(owed.jobs[0].err, stateless), owed.run())
	case streams:
		stream.serve(owed)
	default:
		httpReply(w, http.StatusOK, owed.run())
	}
}

func checkStatelessHeaders(header http.Header, m *rpcMessage, p *mcpParams, version string) error {
	if version == "" {
		return errMetaFields
	}
	want := [][2]string{{"MCP-Protocol-Version", version}, {"Mcp-Method", *m.Method}}
	if *m.Method == "tools/call" {
		want = append(want, [2]string{"Mcp-Name", p.Name})
	}
	for _, pair := range want {
		got := header.Get(pair[0])
		if coded, ok := strings.CutPrefix(got, "=?base64?"); ok && strings.HasSuffix(coded, "?=") {
			plain, err := base64.StdEncoding.DecodeString(strings.TrimSuffix(coded, "?="))
			if err == nil {
				got = string(plain)
			}
		}
		if got != pair[1] {
			return rpcErrorf(codeHeaderMismatch, "the %s header must match the body's %q", pair[0], clip(pair[1], 100))
		}
	}
	return nil
}

// errorStatus leaves an error that a model can act on at 200, since clients take
// any other status for a broken transport.
func errorStatus(err error, stateless bool) int {
	refusal, ok := errors.AsType[*rpcError](err)
	switch {
	case !ok:
		return http.StatusOK
	case refusal.Code == codeNoMethod && stateless:
		return http.StatusNotFound
	case slices.Contains([]int{codeParse, codeInvalidRequest, codeHeaderMismatch, codeBadVersion}, refusal.Code),
		refusal == errMetaFields:
		return http.StatusBadRequest
	}
	return http.StatusOK
}

func httpRefuse(w http.ResponseWriter, status int, message string) {
	httpReply(w, status, rpcRefusal(rpcErrorf(codeInvalidRequest, "%s", message)).run())
}

func httpReply(w http.ResponseWriter, status int, body []byte) {
	http.NewResponseController(w).SetWriteDeadline(time.Now().Add(httpWriteTimeout))
	w.Header().Set("Content-Type", "application/json")
	if body == nil {
		status = http.StatusAccepted // the call was cancelled
	}
	w.WriteHeader(status)
	w.Write(body)
}

// httpStream is one request's server-sent events. Until serve opens it, events
// are dropped: a client that accepts only JSON gets no progress.
type httpStream struct {
	w    http.ResponseWriter
	open bool
	mu   sync.Mutex
}

func (s *httpStream) serve(owed rpcJobs) {
	s.w.Header().Set("Content-Type", "text/event-stream")
	s.w.Header().Set("Cache-Control", "no-cache")
	s.w.Header().Set("X-Accel-Buffering", "no")
	s.open = true
	s.write("") // Claude Code gives up on a reply that has no headers after 60 s
	reply := make(chan []byte)
	go func() { reply <- owed.run() }()
	for tick := time.Tick(httpKeepAlive); ; {
		select {
		case <-tick:
			s.write(": keep-alive\n\n")
		case line := <-reply:
			if line != nil {
				s.event(context.Background(), line)
			}
			return
		}
	}
}

func (s *httpStream) event(ctx context.Context, line []byte) error {
	if !s.open || ctx.Err() != nil {
		return nil
	}
	return s.write("event: message\ndata: " + string(line) + "\n")
}

func (s *httpStream) write(text string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	control := http.NewResponseController(s.w)
	control.SetWriteDeadline(time.Now().Add(httpWriteTimeout))
	_, err := io.WriteString(s.w, text)
	return cmp.Or(err, control.Flush())
}
