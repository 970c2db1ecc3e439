// Why Copilot's service said no, as far as Copilot lets that be known.

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	loginHint   = "Run `copilot login` in a terminal, or give the bridge COPILOT_GITHUB_TOKEN, then call again."
	networkHint = "Check the network and githubstatus.com, and that the bridge has HTTPS_PROXY and " +
		"NODE_EXTRA_CA_CERTS if your terminal does. Then call again."
	policyHint = "Check that the account has a Copilot plan, " +
		"and ask your organisation to enable the Copilot CLI and the model."
)

// signInFailure explains "Authentication required", which Copilot says for any
// failure to sign in. Only its log tells them apart.
func (a *acpAgent) signInFailure() *failure {
	for line := range strings.Lines(a.startLog()) {
		has := func(text string) bool { return strings.Contains(line, text) }
		switch {
		case !has("[ERROR]"):
		case has("Classic PATs"):
			return fail(codeAuthRequired, "Unset the variable that holds it, or use a fine-grained token. "+loginHint,
				"Copilot does not take a classic token (ghp_…), "+
					"which COPILOT_GITHUB_TOKEN, GH_TOKEN or GITHUB_TOKEN holds.")
		case !has("user login"):
		case has("(401)"):
			return fail(codeAuthRequired,
				"A token in COPILOT_GITHUB_TOKEN, GH_TOKEN or GITHUB_TOKEN wins over a login. "+loginHint,
				"GitHub refused Copilot's token: it has expired, or is wrong.")
		case has("(403)"):
			return fail(codeAccessDenied, policyHint+" A token needs the Copilot Requests permission.",
				"GitHub does not let this account or token use Copilot.")
		case has("network fetch failed"):
			return fail(codeServiceUnreachable, networkHint, "Copilot could not reach GitHub to sign in.")
		case has("login (5"):
			return fail(codeServiceUnreachable, networkHint, "GitHub answered Copilot's sign-in with a server error.")
		}
	}
	return fail(codeAuthRequired, loginHint,
		"Copilot is not signed in. If it is in your terminal, the bridge may lack the "+
			"network, a proxy's variables, or DBUS_SESSION_BUS_ADDRESS for the keychain.")
}

// startLog returns the log of this process. We do not know its id, so it is found
// by the time in its name.
func (a *acpAgent) startLog() string {
	var text strings.Builder
	entries, _ := os.ReadDir(a.logDir)
	for _, entry := range entries {
		var ms int64
		fmt.Sscanf(entry.Name(), "process-%d-", &ms)
		if at := time.UnixMilli(ms); at.After(a.started) && at.Before(a.greeted) {
			data, _ := readLimited(filepath.Join(a.logDir, entry.Name()), 1<<20)
			text.Write(data)
		}
	}
	return text.String()
}

// refusalFailure explains the error with which Copilot answered a request.
func (a *acpAgent) refusalFailure(method string, refusal *rpcError) *failure {
	const signedOut = -32000
	var data struct {
		Category string
		Status   int
	}
	json.Unmarshal(jsonLine(refusal.Data), &data)
	message := strings.TrimSuffix(refusal.Message, ".")
	switch {
	case refusal.Code == signedOut:
		return a.signInFailure()
	case data.Status == 401:
		return fail(codeAuthRequired, loginHint, "Copilot's service refused its token: %s.", message)
	case data.Status == 403:
		return fail(codeAccessDenied, policyHint, "Copilot is signed in, but its service refuses this account: %s.",
			message)
	case data.Status == 402 || data.Status == 429:
		return fail(codeQuota, "Wait for the limit to reset.", "Copilot's service refused %s: %s.", method, message)
	case data.Category == "connection":
		return fail(codeServiceUnreachable, networkHint, "Copilot's service did not serve %s: %s.", method, message)
	}
	return fail(codeCopilotError, "Check the call's options and the bridge's variables.", "Copilot refused %s: %s.",
		method, message)
}

// providerFailure explains a session.error event.
func providerFailure(e acpEventData, text string) *failure {
	message := "Copilot's request to the model failed: " +
		cmp.Or(e.Message, strings.TrimPrefix(text, "Error: "), "no reason given")
	about := strings.ToLower(e.ErrorType + " " + e.Message)
	const ownKey = " With your own provider, check its key."
	code, hint := codeProviderError,
		"Check the model's name and the prompt's size; copilot_reset_session clears both. "+
			"The bridge did not retry."
	switch {
	case e.StatusCode == 402 || e.StatusCode == 429 || strings.Contains(about, "quota") ||
		strings.Contains(about, "rate_limit"):
		code, hint = codeQuota, "Wait for the limit to reset, or pass another model. The bridge did not retry."
	case e.ErrorType == "policy":
		code, hint = codeAccessDenied, policyHint
	case e.StatusCode == 403: // Copilot has one wording for it and for 401
		code, hint = codeAccessDenied,
			policyHint+" If that is so, the token may be at fault: run `copilot login`."+ownKey
	case e.StatusCode == 401 || strings.HasPrefix(about, "auth"):
		code, hint = codeAuthRequired, loginHint+ownKey
	case e.StatusCode >= 500:
		hint = "The service has a fault. Call again later, or pass another model."
	}
	return fail(code, hint, "%s", message)
}
