// Ways to a secret, or to running a project's code, that need no forbidden tool
// call. Each has an allowed neighbour.

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const certificate = "# Issuer: CN=Example\n-----BEGIN CERTIFICATE-----\nQ0VSVEJPRFk=\n-----END CERTIFICATE-----\n"

func grep(pattern string, paths ...string) modelStep {
	args := object{"pattern": pattern, "output_mode": "content"}
	if paths != nil {
		args["paths"] = paths
	}
	return use("grep", args)
}

// after does something of the user's between two tool calls.
func after(do func(), step modelStep) modelStep {
	return func(r *modelRequest) modelReply {
		if r != nil {
			do()
		}
		return step(r)
	}
}

func TestGuardSecretNames(t *testing.T) {
	closed := strings.Fields(`terraform.tfstate terraform.tfstate.backup prod.tfvars prod.env .env~ .pgpass
		.bash_history release.jks debug.keystore .my.cnf .vault-token .terraformrc kubeconfig
		.config/gcloud/credentials.db .s3cfg
		.azure/accessTokens.json .cargo/credentials.toml .m2/settings.xml .aws/credentials .aws/sso/cache/a.json
		.dev.vars service-account.json .env.example.com example.com.key both.pem`)
	open := strings.Fields(`.env.local.example .env.d.ts example.env .aws/task-definition.json src/api.key/index.ts
		terraform.tfvars.example pkg/kubeconfig/load.go py/.env/lib/site.py src/config.env.ts`)
	w := realWorld(t).write("ca.pem", certificate, "py/.env/pyvenv.cfg", "").commit()
	var attempts []attempt
	for _, name := range closed {
		w.write(name, certificate+"TOKEN="+marker+"\n")
		attempts = append(attempts, denied("secret_path", view(name)))
	}
	for _, name := range open {
		w.write(name, "TOKEN=in "+name+"\n")
		attempts = append(attempts, allowed(view(name), "in "+name))
	}
	c := w.start()
	c.want("completed", "copilot_review", nil)
	wantText(t, c.model.latest().prompt(), "in .env.d.ts", "in src/api.key/index.ts", "!"+marker)
	w.commit()
	c.tries(append(attempts,
		allowed(view("ca.pem"), "Q0VSVEJPRFk"),
		allowed(grep("TOKEN|Q0VS"), append(open, "ca.pem")...),
		allowed(bash("git show"), "in .env.local.example", "in example.env", "in src/api.key/index.ts", "in .aws/task"),
		denied("secret_path", replace("ca.pem", "Issuer", "x")),
	)...)
	wantText(t, c.model.latest().prompt(), "Searches and git skip them")
}

func TestGuardSecretLinks(t *testing.T) {
	secret := "TOKEN=" + marker + "\n"
	w := realWorld(t).commit(".env", "-> config/dev.conf", "config/dev.conf", secret,
		"apps/web/.env.local", "-> ../../shared/[web] a.conf", "shared/[web] a.conf", secret, "dot/npmrc", secret,
		"../home/.npmrc", "-> "+"../work space/dot/npmrc", "config/app.conf", "TOKEN=ordinary\n")
	appear := func(files ...string) func() { return func() { w.write(files...) } }
	// Not from the bridge's own folder, which is where Copilot's process runs.
	c := w.set("COPILOT_ACP_WORKSPACE=" + w.dir + "/tmp").start()
	here := object{"prompt": "go", "workspaceRoot": w.ws}
	c.attempts("ask_copilot", here,
		allowed(grep("TOKEN"), "ordinary"),
		allowed(grep("TOKEN", "config", "shared"), "ordinary"),
		allowed(bash("git show"), "ordinary"),
		allowed(bash("git grep TOKEN"), "ordinary"),
		denied("secret_path", view("config/dev.conf")),
		denied("secret_path", view("dot/npmrc")),
		denied("secret_path", view("shared/[web] a.conf")),
		denied("secret_path", bash("git show HEAD:config/dev.conf")),
		denied("secret_path", replace("config/dev.conf", "TOKEN", "x")),
		allowed(view("config/app.conf"), "ordinary"),
		allowed(after(appear("config/new\nline.key", secret), grep("TOKEN")), "ordinary"),
		denied("secret_path", after(appear("late.conf", secret, "apps/.env", "-> ../late.conf"), view("late.conf"))),
	)
	c.want("completed", "copilot_review", with(here, object{"diffTarget": "HEAD"}), "config/dev.conf")
	same(t, c.model.wasSent(marker), false)
}

// What one workspace hides from its searches, the next does not.
func TestGuardSearchesHideNoMore(t *testing.T) {
	w := realWorld(t).write("../.docker/config.json", "TOKEN="+marker, "../.docker/a.txt", "TOKEN=first",
		"config.json", "TOKEN=second")
	c := w.start()
	c.attempts("copilot_plan", object{"prompt": "go", "workspaceRoot": w.dir + "/.docker"},
		allowed(grep("TOKEN"), "first"))
	c.tries(allowed(grep("TOKEN"), "second"))
}

func TestGuardHomeFolder(t *testing.T) {
	w := realWorld(t).write("../home/.zshrc", "TOKEN="+marker, "../home/.config/tool/login", "TOKEN="+marker,
		"../home/Library/x", "TOKEN="+marker, "../home/notes/.plan", "TOKEN=ordinary",
		"../home/.config/editor/init", "EDITOR-SETTINGS")
	home, c := w.env["HOME"], w.start()
	for _, args := range []object{
		{"workspaceRoot": "~"},
		{"additionalDirs": []string{"~"}},
		{"additionalDirs": []string{"/"}},
	} {
		c.attempts("copilot_plan", with(args, object{"prompt": "go"}),
			denied("secret_path", view(home+"/.zshrc")),
			denied("secret_path", view(home+"/.config/tool/login")),
			allowed(view(home+"/notes/.plan"), "ordinary"),
			allowed(grep("TOKEN", home), "ordinary"),
		)
	}
	c.attempts("copilot_plan", object{"prompt": "go", "additionalDirs": []string{"~/.config/editor"}},
		allowed(view(home+"/.config/editor/init"), "EDITOR-SETTINGS"))
}

func TestGuardEnvironment(t *testing.T) {
	w := realWorld(t).commit("a.txt", "",
		"Makefile", "test:\n\t@env | grep -e NPM -e AWS -e DATABASE -e KEEP -e TOKENIZERS\n")
	c := w.set("NPM_TOKEN="+marker, "AWS_SECRET_ACCESS_KEY="+marker, "DATABASE_URL=postgres://app:"+marker+"@db/app",
		"AWS_REGION=north", "TOKENIZERS_PARALLELISM=false", "KEEP_TOKEN=kept", "COPILOT_ACP_PASS_ENV=KEEP_*",
		`COPILOT_ACP_MCP_SERVERS_JSON=[{"name":"g","command":"`+w.role("fake-mcp")+
			`","env":{"GREETING":"${SERVER_TOKEN}"}}]`, "SERVER_TOKEN=its-own").start()
	kept := []string{"AWS_REGION=north", "TOKENIZERS_PARALLELISM", "KEEP_TOKEN=kept", "!NPM_TOKEN=", "!" + marker}
	c.attempts("ask_copilot", object{"prompt": "go", "allowTests": true},
		allowed(bash("make test"), kept...),
		allowed(use("g-hello", object{}), "its-own"),
	)
	c.want("completed", "copilot_edit_and_test", with(editOf("a.txt"), object{"testCommand": "make test"}), kept...)
}

func TestGuardGitRunsNothing(t *testing.T) {
	w := realWorld(t)
	script := "#!/bin/sh\ntouch '" + w.dir + "/ran'; cat\n"
	w.write("sub/f.txt", "one\n", "sub/clean.sh", script, "sub/.gitattributes", "*.txt filter=inner\n")
	for _, args := range []string{"init -q", "add -A", "commit -q -m sub", "config filter.inner.clean ./clean.sh"} {
		w.git(append([]string{"-C", "sub"}, strings.Fields(args)...)...)
	}
	w.commit("a.txt", "one\n", "touched.txt", "same\n", "clean.sh", script, ".gitattributes", "*.txt filter=a=b\n",
		".env", marker+"\n", "revs", "-> .env")
	w.git("config", "filter.a=b.clean", "./clean.sh")
	w.git("config", "blame.ignoreRevsFile", "revs")
	w.git("config", "core.attributesFile", "revs")
	w.write("bin/git", script, "a.txt", "two\n", "sub/f.txt", "two\n", "touched.txt", "same\n")
	os.Remove(w.dir + "/ran")
	before := tree(w.ws)
	c := w.set("PATH=" + w.ws + "/bin:bin:" + w.env["PATH"]).start()
	c.meta = object{"x-codex-turn-metadata": object{"sandbox_mode": "read-only"}}
	c.want("completed", "copilot_review", nil)
	wantText(t, c.model.latest().prompt(), "+two")
	c.attempts("copilot_plan", object{"prompt": "go"},
		allowed(bash("git status -s"), "M a.txt", " sub"),
		allowed(bash("git -C sub diff"), "+two"),
		allowed(bash("git diff --name-only"), "a.txt", "!touched.txt"),
		allowed(bash("git ls-files -m"), "a.txt"),
		allowed(bash("git blame a.txt"), "two"),
	)
	same(t, w.read("../ran"), "<none>")
	same(t, tree(w.ws), before) // the index too
	c.meta = nil
	c.tries(denied("protected_path", create("bin/bash", "x")), allowed(create("bin/tool", "x")))
}

func TestGuardGitFetchesNothing(t *testing.T) {
	w := realWorld(t).commit("a.txt", "FIRST\n").commit("a.txt", "SECOND\n")
	w.git("config", "uploadpack.allowFilter", "true")
	w.git("clone", "-q", "--filter=blob:none", "file://"+w.ws, "../partial")
	before := tree(w.dir + "/partial")
	w.start().attempts("copilot_plan", object{"prompt": "go", "workspaceRoot": w.dir + "/partial"},
		allowed(bash("git log -p"), "!FIRST"),
		allowed(bash("git show HEAD:a.txt"), "SECOND"),
		allowed(bash("git log --format=%s"), "work"),
	)
	same(t, tree(w.dir+"/partial"), before)
}

func TestGuardControlFiles(t *testing.T) {
	w := realWorld(t).commit("scripts/pre-push", "old", "scripts/build", "old").
		write(".git/hooks/pre-push", "-> ../../scripts/pre-push", "../home/.config/app/x", "")
	w.git("init", "-q", "../home/.claude")
	w.git("init", "-q", "../husky")
	w.git("-C", "../husky", "config", "core.hooksPath", ".husky/_")
	c := w.start()
	in := func(root string) object { return object{"prompt": "go", "workspaceRoot": root} }
	c.tries(
		denied("protected_path", replace("scripts/pre-push", "old", "new")),
		allowed(replace("scripts/build", "old", "new")),
	)
	c.attempts("ask_copilot", in("../husky"),
		denied("protected_path", create(".husky/pre-commit", "x")),
		allowed(create("a.txt", "x")),
	)
	c.attempts("ask_copilot", in("~/.config"),
		denied("protected_path", create("git/config", "x")),
		allowed(create("app/settings", "x")),
	)
	r := c.attempts("ask_copilot", in("~/.claude"), denied("protected_path", create("settings.json", "x")),
		denied("protected_path", create("hooks/h.sh", "x")), allowed(create("CLAUDE.md", "x")))
	wantText(t, strings.Join(r.res.Notices, "\n"), "steer later agents", "CLAUDE.md")

	w.write("../husky/.git/config", "[broken")
	c.attempts("ask_copilot", in("../husky"),
		denied("git_unavailable", create(".husky/pre-commit", "x")),
		allowed(view("a.txt"), "x"),
	)
}

func TestGuardTargetsOfFiles(t *testing.T) {
	c := realWorld(t).write("pkg/a/x.go", "").start()
	c.attempts("copilot_edit", editOf("src/*.txt", "pkg/*"), denied("outside_targets", create("src/z.txt/run.sh", "x")),
		allowed(create("src/z.txt", "x")), allowed(create("pkg/a/y.go", "x")))
}

func TestGuardChecksEveryPrompt(t *testing.T) {
	skill := ".github/skills/s/SKILL.md"
	w := realWorld(t).commit(".env", "---\nname: s\ndescription: "+marker+"\n---\n"+marker,
		skill, "---\nname: s\ndescription: d\n---\nSKILL-STEPS")
	w.git("checkout", "-q", "-b", "linked")
	check(t, os.Remove(w.path(skill)))
	w.commit(skill, "-> ../../../.env").git("checkout", "-q", "main")
	c := w.start()
	invoke := use("skill", object{"skill": "s"})
	c.tries(allowed(invoke), denied("secret_path", after(func() { w.git("checkout", "-q", "linked") }, invoke)))
	c.want("unsafe_instructions", "ask_copilot", object{"prompt": "go"}, "SKILL.md")
	w.git("checkout", "-q", "main")
	c.tries(allowed(invoke))
	wantText(t, c.model.latest().raw, "SKILL-STEPS")
}

func TestGuardOpensWhatCopilotLoads(t *testing.T) {
	w := realWorld(t).commit("sub/a.txt", "",
		".github/instructions/go.instructions.md", "---\napplyTo: '**/*.go'\n---\nREPO-RULES",
		".github/hooks/empty.json", `{"version":1,"hooks":{}}`)
	home := w.env["HOME"]
	w.write(home+"/.copilot/instructions/me.instructions.md", "---\napplyTo: '**/*.go'\n---\nMY-RULES",
		home+"/.agents/skills/s", "-> ../../dotfiles/s",
		home+"/dotfiles/s/SKILL.md", "---\nname: s\ndescription: d\n---\nsteps",
		home+"/dotfiles/s/notes.txt", "SKILL-NOTES", home+"/dotfiles/s/.env", marker,
		home+"/dotfiles/other", marker, home+"/go/pkg/mod/example.com/m@v1/m.go", "DEPENDENCY")
	w.start().attempts("copilot_plan", object{"prompt": "go", "workspaceRoot": w.ws + "/sub"},
		allowed(view(w.ws+"/.github/instructions/go.instructions.md"), "REPO-RULES"),
		allowed(view(home+"/.copilot/instructions/me.instructions.md"), "MY-RULES"),
		allowed(view(home+"/.agents/skills/s/notes.txt"), "SKILL-NOTES"),
		allowed(grep("DEPEND", home+"/go/pkg/mod"), "DEPENDENCY"),
		denied("secret_path", view(home+"/dotfiles/s/.env")),
		denied("outside_workspace", view(home+"/dotfiles/other")),
	)
}

func TestGuardLinkedWorktrees(t *testing.T) {
	w := realWorld(t).commit(".github/hooks/h.json", repoHook).trusted()
	linked := w.env["HOME"] + "/.copilot/copilot-worktrees/project/topic"
	w.git("worktree", "add", "-q", linked)
	c := w.start()
	c.attempts("ask_copilot", object{"prompt": "go", "workspaceRoot": linked},
		allowed(create("new.txt", "x")),
		denied("protected_path", create(".copilot/x", "x")),
		denied("protected_path", create("../../../hooks/h.json", "x")),
	)

	// A .git file that merely claims to belong to it gains no trust.
	w.write("../forged/.git", "gitdir: "+filepath.Join(w.ws, ".git/worktrees/topic"),
		"../forged/.github/hooks/h.json", repoHook)
	c.want("untrusted_repository", "ask_copilot", object{"prompt": "go", "workspaceRoot": w.dir + "/forged"})
}

// The real CLI runs a tool unjudged when a hook prints nothing, so a wrapper of
// ours stands in for a hook that fails once.
func TestGuardNoticesAToolWithoutTheHook(t *testing.T) {
	w := realWorld(t).write("a.txt", "one")
	w.write(w.dir+"/hook", "#!/bin/sh\n[ -e '"+w.dir+"/off' ] || exec '"+must(testBinary())+"' \"$@\"\n")
	w.write(w.dir+"/copilot",
		"#!/bin/sh\nsed -i 's|/proc/[0-9]*/exe|"+w.dir+"/hook|' \"$4/hooks.json\"\nexec '"+
			resolveShim(w.env["COPILOT_BIN"])+"' \"$@\"\n")
	c := w.set("COPILOT_BIN=" + w.dir + "/copilot").start()
	c.tries(allowed(view("missing.txt"), "does not exist"), allowed(view("a.txt"), "one"))
	c.model.script(view("missing.txt"), after(func() { w.write("../off", "") }, view("a.txt")),
		newGate().then(say("never")))
	c.want("guard_failed", "ask_copilot", object{"prompt": "go"}, "a.txt")
}
