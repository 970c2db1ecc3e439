// The ways in which signing in fails, on the real CLI.

package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestSignInFailuresAreToldApart(t *testing.T) {
	answers := func(path string, status int) func(*world, *service) {
		return func(_ *world, s *service) {
			s.route(path, func(w http.ResponseWriter, _ *http.Request) {
				http.Error(w, `{"message":"scripted"}`, status)
			})
		}
	}
	for _, row := range []struct {
		name, code, says string
		setUp            func(*world, *service)
	}{
		{"no login", "auth_required", "not signed in",
			func(w *world, _ *service) { delete(w.env, "COPILOT_GITHUB_TOKEN") }},
		{"classic token", "auth_required", "classic token",
			func(w *world, _ *service) { w.set("COPILOT_GITHUB_TOKEN=ghp_madeup") }},
		{"refused token", "auth_required", "refused Copilot's token", answers("/user", 401)},
		{"no access", "access_denied", "does not let this account", answers("/user", 403)},
		{"broken proxy", "service_unreachable", "could not reach GitHub", func(w *world, _ *service) {
			proxy := httptest.NewServer(http.NotFoundHandler())
			w.t.Cleanup(proxy.Close)
			w.set("HTTPS_PROXY=" + proxy.URL)
		}},
		{"GitHub is down", "service_unreachable", "server error", answers("/user", 503)},
		{"the service is down", "service_unreachable", "503", answers("/models", 503)},
		{"policy", "access_denied", "ask your organisation", answers("/models", 403)},
	} {
		t.Run(row.name, func(t *testing.T) {
			w, s := signedWorld(t)
			row.setUp(w, s)
			c := w.start()
			c.want(row.code, "ask_copilot", object{"prompt": "hi"}, row.says)
			wantText(t, c.call("copilot_health", nil).text, "FAIL  sign-in", row.code)
		})
	}
}

func TestModelThatTheServiceRefuses(t *testing.T) {
	w, _ := signedWorld(t)
	w.model.respond(refuse(403))
	w.start().want("access_denied", "ask_copilot", object{"prompt": "hi"}, "organisation", "copilot login")
}
