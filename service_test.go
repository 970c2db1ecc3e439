// A loopback mock of Copilot's service, so that the real CLI runs signed in.
// It is a proxy that answers CONNECT itself and forwards nothing. Its replies
// are made up, so a real account may differ.

package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

const defaultServiceModel = "claude-sonnet-5"

type service struct {
	login string
	model *model
	tools []string // of GitHub's server; set before Copilot starts

	mu      sync.Mutex
	routes  []serviceRoute
	managed bool
}

type serviceRoute struct {
	part    string
	handler http.HandlerFunc
}

// signedIn switches a realWorld from offline to an account of its own.
func (w *world) signedIn() *service {
	w.t.Helper()
	s := &service{login: "user" + strings.ToLower(rand.Text()[:8]), model: w.model,
		tools: strings.Fields("get_file_contents search_code web_search issue_read pull_request_read get_job_logs")}
	authority, certificate := serviceCertificates()
	authorityFile, cache := w.dir+"/authority.pem", w.dir+"/cache"
	// Copilot caches managed settings beside its unpacked program. Share only the program.
	w.write(authorityFile, authority, cache+"/copilot/pkg", "-> "+cacheDir()+"/copilot/pkg")
	for _, name := range []string{"COPILOT_OFFLINE", "COPILOT_PROVIDER_BASE_URL", "COPILOT_MODEL"} {
		delete(w.env, name)
	}
	maps.Copy(w.env, map[string]string{
		"COPILOT_GITHUB_TOKEN": "gho_madeup" + rand.Text(),
		"HTTPS_PROXY":          serveAsProxy(w.t, s, certificate),
		"NODE_EXTRA_CA_CERTS":  authorityFile,
		"SSL_CERT_FILE":        authorityFile,
		"XDG_CACHE_HOME":       cache,
	})
	return s
}

// manage makes the account an organisation's, with these managed settings.
func (s *service) manage(settings object) {
	s.route("managed_settings", func(w http.ResponseWriter, _ *http.Request) { serveJSON(w, settings) })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.managed = true
}

// route replaces the reply for paths that contain part. The newest route wins.
func (s *service) route(part string, handler http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.routes = append(s.routes, serviceRoute{part, handler})
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	routes, managed := s.routes, s.managed
	s.mu.Unlock()
	path := r.URL.Path
	for _, route := range slices.Backward(routes) {
		if strings.Contains(path, route.part) {
			route.handler(w, r)
			return
		}
	}
	switch {
	case path == "/user":
		serveJSON(w, object{"login": s.login, "id": 1, "type": "User"})
	case path == "/copilot_internal/user":
		serveJSON(w, serviceAccount(s.login, managed))
	case path == "/models":
		serveJSON(w, object{"object": "list", "data": serviceModels()})
	case path == "/models/session":
		serveJSON(w, object{
			"available_models": []string{defaultServiceModel, "gpt-5.5"}, "selected_model": defaultServiceModel,
			"session_token": "madeup", "expires_at": time.Now().Add(time.Hour).Unix(),
		})
	case strings.HasSuffix(path, "/chat/completions"):
		s.model.ServeHTTP(w, r)
	case strings.HasPrefix(path, "/mcp"):
		s.serveGitHubTools(w, r)
	case strings.Contains(r.Host, "telemetry"):
		serveJSON(w, object{})
	default:
		http.Error(w, `{"message":"Not Found"}`, http.StatusNotFound)
	}
}

func serveJSON(w http.ResponseWriter, body any) {
	w.Header().Set("Content-Type", "application/json")
	io.WriteString(w, jsonText(body))
}

func serviceAccount(login string, managed bool) object {
	account := object{
		"login": login, "analytics_tracking_id": "x",
		"copilot_plan": "individual_pro", "access_type_sku": "plus_monthly_subscriber_quota",
		"chat_enabled": true, "cli_enabled": true, "is_mcp_enabled": true,
		"organization_list": []object{}, "organization_login_list": []string{},
		"endpoints": object{
			"api":       "https://api.individual.githubcopilot.com",
			"telemetry": "https://telemetry.individual.githubcopilot.com",
		},
		"quota_snapshots": object{"premium_interactions": object{
			"entitlement": 300, "remaining": 270, "quota_remaining": 270, "percent_remaining": 90,
			"overage_count": 0, "overage_permitted": false, "unlimited": false,
		}},
	}
	if managed {
		maps.Copy(account, object{
			"copilot_plan": "business", "access_type_sku": "copilot_for_business_seat_quota",
			"organization_list": []object{{"login": "lab", "name": "lab"}}, "organization_login_list": []string{"lab"},
		})
	}
	return account
}

func serviceModels() []object {
	return []object{
		serviceModel(defaultServiceModel, "Anthropic", "low", "medium", "high", "max"),
		serviceModel("claude-haiku-4.5", "Anthropic"),
		serviceModel("gpt-5.5", "OpenAI", "none", "low", "medium", "high", "xhigh"),
		serviceModel("gemini-3.8-flash", "Google"),
		serviceModel("grok-4.7", "xAI"),
	}
}

func serviceModel(id, vendor string, efforts ...string) object {
	supports := object{"streaming": true, "tool_calls": true, "parallel_tool_calls": true, "vision": true}
	if len(efforts) > 0 {
		supports["reasoning_effort"] = efforts
	}
	limits := object{"max_context_window_tokens": 200_000, "max_prompt_tokens": 168_000, "max_output_tokens": 32_000}
	return object{
		"id": id, "name": id, "version": id, "vendor": vendor, "object": "model", "preview": false,
		"is_chat_default": id == defaultServiceModel, "supported_endpoints": []string{"/chat/completions"},
		"model_picker_enabled": true, "model_picker_category": "versatile",
		"policy":  object{"state": "enabled", "terms": ""},
		"billing": object{"is_premium": true, "multiplier": 1},
		"capabilities": object{
			"family": id, "type": "chat", "object": "model_capabilities", "tokenizer": "o200k_base",
			"limits": limits, "supports": supports,
		},
	}
}

// serveGitHubTools is GitHub's MCP server. Each tool answers GITHUB_RESULT and its name.
func (s *service) serveGitHubTools(w http.ResponseWriter, r *http.Request) {
	var message struct {
		ID     json.RawMessage
		Method string
		Params struct{ ProtocolVersion, Name string }
	}
	err := json.NewDecoder(r.Body).Decode(&message)
	if err != nil {
		w.WriteHeader(http.StatusMethodNotAllowed)
		return
	}
	if message.ID == nil {
		w.WriteHeader(http.StatusAccepted)
		return
	}
	answer := object{"jsonrpc": "2.0", "id": message.ID}
	switch message.Method {
	case "initialize":
		answer["result"] = object{
			"protocolVersion": message.Params.ProtocolVersion, "capabilities": object{"tools": object{}},
			"serverInfo": object{"name": "github-mcp-server", "version": "1"},
		}
	case "tools/list":
		var listed []object
		for _, name := range s.tools {
			listed = append(listed, object{
				"name": name, "description": name,
				"annotations": object{"readOnlyHint": true}, "inputSchema": object{"type": "object"},
			})
		}
		answer["result"] = object{"tools": listed}
	case "tools/call":
		answer["result"] = object{"content": []object{{"type": "text", "text": "GITHUB_RESULT " + message.Params.Name}}}
	default:
		answer["error"] = object{"code": -32601, "message": "no such method"}
	}
	serveJSON(w, answer)
}

// serviceCertificates returns a new authority as PEM, and its certificate for GitHub's hosts.
func serviceCertificates() (string, tls.Certificate) {
	now := time.Now()
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "scratch"}, NotBefore: now.Add(-time.Hour), NotAfter: now.Add(48 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	server := &x509.Certificate{
		Subject: pkix.Name{CommonName: "service"}, NotBefore: authority.NotBefore, NotAfter: authority.NotAfter,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames: []string{
			"github.com", "*.github.com", "*.mcp.github.com",
			"*.githubcopilot.com", "*.individual.githubcopilot.com", "*.business.githubcopilot.com",
		},
	}
	authorityKey := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	serverKey := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	root := must(x509.CreateCertificate(rand.Reader, authority, authority, authorityKey.Public(), authorityKey))
	leaf := must(x509.CreateCertificate(rand.Reader, server, authority, serverKey.Public(), authorityKey))
	rootPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root})
	return string(rootPEM), tls.Certificate{Certificate: [][]byte{leaf}, PrivateKey: serverKey}
}

// serveAsProxy returns the address of a proxy in which every tunnel ends at handler.
func serveAsProxy(t testing.TB, handler http.Handler, certificate tls.Certificate) string {
	inner := httptest.NewUnstartedServer(handler)
	inner.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	// Copilot may exit in the middle of a handshake.
	inner.Config.ErrorLog = log.New(io.Discard, "", 0)
	inner.StartTLS()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect {
			http.Error(w, "only CONNECT", http.StatusMethodNotAllowed)
			return
		}
		tunnel(w, inner.Listener.Addr().String())
	}))
	t.Cleanup(func() {
		proxy.Close()
		inner.CloseClientConnections()
		inner.Close()
	})
	return proxy.URL
}

// tunnel joins the caller to address until either hangs up.
func tunnel(w http.ResponseWriter, address string) {
	far, err := net.Dial("tcp", address)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer far.Close()
	near, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer near.Close()
	io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		io.Copy(far, buffered.Reader)
		far.Close()
	}()
	io.Copy(near, far)
}
