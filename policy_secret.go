// Which files are secret: by name, and in a few cases by what they hold.

package main

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const maxCertificateFile = 4 << 20

var defaultSecrets = strings.Fields(`
	.env .env.* .env-* .env_* ?*.env ?*.env.local ?*.env.bak *.env~ .envrc .dev.vars .dev.vars.*
	*.secret .secrets .streamlit/secrets.toml local.settings.json .htpasswd

	*.pem *.pem~ *.pem.bak *.key *.key~ *.key.bak *.p8 *.p12 *.pfx *.ppk *.jks *.keystore *.keytab *.kdbx *.ovpn
	id_rsa id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk ?*_rsa.bak key.properties keystore.properties
	.ssh/** .gnupg/** .password-store/** sops/age/keys.txt

	.aws/** .boto .s3cfg .config/gcloud/** application_default_credentials.json credentials.json client_secret*.json
	service-account*.json service_account*.json serviceAccountKey.json *-adminsdk-*.json
	.azure/accessTokens.json .azure/msal_token_cache.* .azure/service_principal_entries.* .oci/config
	.aliyun/config.json doctl/config.yaml hcloud/cli.toml .fly/config.yml .wrangler/config/** rclone.conf
	com.vercel.cli/auth.json .config/netlify/config.json configstore/firebase-tools.json .sentryclirc

	*.tfstate *.tfstate.*backup *.tfvars *.tfvars.json .terraformrc terraform.rc credentials.tfrc.json
	.pulumi/credentials.json .vault-token .vault_pass* .vault-pass* .kube/config kubeconfig *.kubeconfig
	.docker/config.json .dockercfg containers/auth.json

	.pgpass pgpass.conf .pg_service.conf .my.cnf .mylogin.cnf .dbt/profiles.yml .databrickscfg .snowsql/config
	.snowflake/*.toml .*_history .histfile .dbshell fish_history ConsoleHost_history.txt

	.npmrc .pypirc .netrc _netrc .cargo/credentials* .gem/credentials .m2/settings*.xml .gradle/gradle.properties
	.composer/auth.json .config/composer/auth.json pypoetry/auth.toml .nuget/NuGet/NuGet.Config

	.git-credentials .git/config .git/modules/**/config .config/git/credentials .config/gh/hosts.yml .config/hub
	glab-cli/config.yml .config/github-copilot/** .copilot/*config.json .copilot/session-state/** .codex/auth.json
	.claude/.credentials.json .claude.json .gemini/oauth_creds.json proc/**/environ etc/shadow
`)

var (
	// templated are the patterns whose * may stand for the mark of a template.
	templated     = []string{".env.*", ".env-*", ".env_*", "?*.env", ".dev.vars.*", "*.tfvars"}
	templateMarks = []string{"example", "sample", "template", "tmpl", "dist", "schema", "d.ts"}
)

// secretRule is one pattern, ready to match. Without a trailing **, it names
// the entry itself; all below a secret folder is secret too.
type secretRule struct {
	pattern string   // as its author wrote it
	remedy  string   // the setting that would lift it, if there is one
	names   []string // folded; they end a path, at any depth
	// head and tail are the plain ends of the last name. They rule out nearly
	// every file without a glob match.
	head, tail string
	builtIn    bool
}

// secretSet is a list of rules, and what it has learnt of folders.
type secretSet struct {
	rules []secretRule

	mu      sync.Mutex // guards folders
	folders map[string]*folderListing
}

func newSecretRule(pattern, glob, remedy string) secretRule {
	names := foldedNames(glob)
	for len(names) > 1 && names[len(names)-1] == "**" {
		names = names[:len(names)-1]
	}
	last := names[len(names)-1]
	rule := secretRule{pattern: pattern, remedy: remedy, names: names, head: last, tail: last}
	if at := strings.IndexAny(last, `*?[\`); at >= 0 {
		rule.head, rule.tail = last[:at], last[strings.LastIndexAny(last, `*?]\`)+1:]
	}
	return rule
}

func (p *policy) secretRules() []secretRule {
	if !p.denySecrets {
		return nil
	}
	var rules []secretRule
	for _, pattern := range p.secrets {
		globs := []string{pattern}
		if pattern == ".aws/**" { // projects keep their deployment files in a folder of that name
			globs = []string{literalGlob(p.home) + "/.aws", ".aws/credentials*", ".aws/config", ".aws/*/cache"}
		}
		for _, glob := range globs {
			rule := newSecretRule(pattern, glob, "COPILOT_ACP_SECRET_PATTERNS=!"+pattern)
			rule.builtIn = slices.Contains(defaultSecrets, pattern)
			rules = append(rules, rule)
		}
	}
	return rules
}

// filesOnly keeps a built-in rule such as *.key off a folder of source.
func (r *secretRule) filesOnly() bool {
	return r.builtIn && !strings.HasPrefix(r.head, ".") && !strings.HasSuffix(r.pattern, "/**")
}

// endsAt reports whether the rule matches the last of the folded names.
func (r *secretRule) endsAt(names []string) bool {
	last := names[len(names)-1]
	if !strings.HasPrefix(last, r.head) || !strings.HasSuffix(last, r.tail) {
		return false
	}
	return matchWhole(append([]string{"**"}, r.names...), names)
}

// globsBelow returns what is left of the rule's pattern where its beginning matches the way to top.
func (r *secretRule) globsBelow(top string) []string {
	var globs []string
	for i := 1; i < len(r.names); i++ {
		if matchWhole(append([]string{"**"}, r.names[:i]...), foldedNames(top)) {
			from := i
			if r.names[i-1] == "**" {
				from--
			}
			globs = append(globs, strings.Join(r.names[from:], "/"))
		}
	}
	return globs
}

// wildPart returns what the * of a templated rule stands for in name.
func (r *secretRule) wildPart(name string) string {
	return strings.TrimSuffix(strings.TrimPrefix(name, r.head), r.tail)
}

func (r *secretRule) isTemplate(name string) bool {
	if !r.builtIn || !slices.Contains(templated, r.pattern) {
		return false
	}
	wild := "." + strings.NewReplacer("-", ".", "_", ".").Replace(r.wildPart(name))
	return slices.ContainsFunc(templateMarks, func(mark string) bool { return strings.HasSuffix(wild, "."+mark) })
}

// closes reports whether the rule closes the entry that names end in. onDisk is
// the entry's path if harmless content may exempt it. It is "" for a version in git
// or one about to be written, of which the file on disk says nothing.
func (r *secretRule) closes(names []string, folder bool, onDisk string) bool {
	switch {
	case !r.endsAt(names):
		return false
	case folder && r.filesOnly(), !folder && r.isTemplate(names[len(names)-1]):
		return false
	case !r.builtIn || onDisk == "":
		return true
	case r.pattern == "*.pem":
		return !holdsOnlyCertificates(onDisk)
	}
	return r.pattern != ".env" || !isFile(filepath.Join(onDisk, "pyvenv.cfg")) // Python's virtual environment
}

// match returns the rule that closes path or a folder above it, or nil.
func (ss *secretSet) match(path string, byContent bool) *secretRule {
	return ss.matchAs(path, isFolder(path) == nil, byContent)
}

func (ss *secretSet) matchAs(path string, folder, byContent bool) *secretRule {
	for names := foldedNames(path); len(names) > 0; names = names[:len(names)-1] {
		onDisk := ""
		if byContent {
			onDisk = path
		}
		for i := range ss.rules {
			if ss.rules[i].closes(names, folder, onDisk) {
				return &ss.rules[i]
			}
		}
		path, folder = filepath.Dir(path), true
	}
	return nil
}

// holdsOnlyCertificates accepts beside them only the comments and titles that
// bundles of authorities carry.
func holdsOnlyCertificates(path string) bool {
	data, err := readLimited(path, maxCertificateFile)
	if err != nil {
		return false
	}
	lines := strings.Split(strings.TrimPrefix(string(data), byteOrderMark)+"\n", "\n")
	inside, found := false, false
	for i, line := range lines {
		line = strings.TrimSpace(line)
		switch {
		case line == "-----BEGIN CERTIFICATE-----":
			inside, found = true, true
		case line == "-----END CERTIFICATE-----":
			inside = false
		case inside && strings.Trim(strings.TrimRight(line, "="), base64Digits) != "":
			return false
		case inside, strings.Trim(line, "=") == "", line[0] == '#', strings.HasPrefix(lines[i+1], "==="):
		case !strings.HasPrefix(line, "subject=") && !strings.HasPrefix(line, "issuer="):
			return false
		}
	}
	return found && !inside
}

const base64Digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

// secretOf returns the rule that closes one of the paths, by its name or as the
// end of a link that has a secret name.
func (p *policy) secretOf(s *scope, byContent bool, paths ...string) *secretRule {
	paths = slices.Compact(paths)
	for _, path := range paths {
		if rule := s.secrets.match(path, byContent); rule != nil {
			return rule
		}
	}
	real := paths[len(paths)-1]
	for _, link := range p.secretLinks(s, real) {
		if within(link.to, real) {
			return link.rule
		}
	}
	return nil
}

func denySecret(name string, rule *secretRule) verdict {
	return deny("secret_path", rule.remedy, "%q is a secret file (%s). Go on without its content.", name, rule.pattern)
}

// secretVariable reports whether a variable looks as if it held a secret.
func secretVariable(name, value string) bool {
	name = strings.ToUpper(name)
	if slices.Contains([]string{"PWD", "OLDPWD", "SSH_AUTH_SOCK", "XAUTHORITY"}, name) ||
		strings.HasPrefix(name, "GIT_CONFIG_KEY_") || strings.HasSuffix(name, "_PROXY") {
		return false
	}
	for word := range strings.FieldsFuncSeq(name, func(r rune) bool { return r < 'A' || r > 'Z' }) {
		if slices.Contains([]string{"KEY", "KEYS", "PASS", "PWD", "PAT", "AUTH", "DSN", "JWT", "CREDS"}, word) {
			return true
		}
		for end := range strings.FieldsSeq("TOKEN SECRET SECRETS PASSWORD PASSWD PASSPHRASE CREDENTIAL CREDENTIALS " +
			"APIKEY ACCESSKEY SECRETKEY PRIVATEKEY AUTHORIZATION COOKIE WEBHOOK") {
			if strings.HasSuffix(word, end) {
				return true
			}
		}
	}
	// An address with a password in it, as DATABASE_URL often is.
	_, rest, _ := strings.Cut(value, "://")
	user, _, hasUser := strings.Cut(strings.Split(rest, "/")[0], "@")
	return hasUser && strings.Contains(user, ":") || strings.Contains(strings.ToLower(value), ";password=")
}
