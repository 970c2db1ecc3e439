// The ecosystems' test runners, linters and formatters. They run the project's
// code, so a call must ask for them. The flags that are left out would name
// another program to run, or another place to write.

package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// builtInTests stands for this file's tables in commands.testAllowlist.
const builtInTests = "(built in)"

type runnerKind int

const (
	checks   runnerKind = iota // its operands must be readable
	rewrites                   // it can change them, so they must be in the workspace
	runsGoal                   // they are among its goals
	launches                   // they are another runner
)

type codeRunner struct {
	starts string // the words that it begins with; alternatives apart by "|"
	kind   runnerKind
	flags  string // as for parseArguments
	goals  string // globs
}

const (
	goFlags = "(whole) -v -x -race -short -cover -failfast -json -benchmem -trimpath -run= -skip= -count= -timeout= " +
		"-bench= -benchtime= -tags= -p= -parallel= -shuffle= -cpu= -list= -covermode= -coverpkg= -mod= -buildvcs? " +
		"-o=/dev/null "
	pytestFlags = "-q -v -x -s -l -k= -m= -r= -n= -W= -p=no:* --quiet --verbose --exitfirst --lf --ff --sw " +
		"--last-failed --co --collect-only --no-header --no-summary --disable-warnings --showlocals --strict-markers " +
		"--maxfail= --tb= --capture= --color= --durations= --timeout= --import-mode= --log-level= --log-cli-level= " +
		"--ignore< --deselect= --ignore-glob= --cov? --no-cov --cov-report=term* --cov-branch --cov-fail-under= " +
		"--doctest-modules --version "
	jestFlags = "-t= -u --run --ci --silent --verbose --runInBand --coverage --no-coverage --bail? --passWithNoTests " +
		"--watch=false --watchAll=false --no-cache --no-color --forceExit --detectOpenHandles --testNamePattern= " +
		"--test-name-pattern= --testPathPattern= --testPathPatterns= --testTimeout= --maxWorkers= --grep= " +
		"--reporter= --project= --config< "
	lintFlags = "--fix --check --write --quiet --noEmit --max-warnings= "
	// scriptFlags are for a project's own script, which hands them to one of the others.
	scriptFlags  = "-- " + jestFlags + pytestFlags + lintFlags + "-race -short -run= -count= -timeout= -tags= "
	packageFlags = "--if-present -w= --workspace= --workspaces --filter= -F= --recursive "
	cargoFlags   = "-- -q -v --quiet --verbose --workspace --all --all-targets --all-features --no-default-features " +
		"--lib --bins --tests --examples --doc --release --locked --frozen --offline --no-fail-fast --no-run " +
		"--no-deps --nocapture --exact --ignored --include-ignored --test-threads= -p= --package= --test= " +
		"--bin= --features= --message-format= --manifest-path< -D= -W= -A= "
	taskGoals = "test* *-test *-tests check* lint* build* fmt* format* vet typecheck unit verify generate"
)

var runners = []codeRunner{
	{"go test|go vet|go build|go list|go doc|go mod verify", checks, goFlags + "-m -deps -all", ""},
	{"go generate|go fmt|go fix", rewrites, "(whole) -v -x -n -run= -tags=", ""},
	{"gofmt|goimports|gofumpt", rewrites, "(whole) -l -w -d -s -e", ""},
	{"golangci-lint run|golangci-lint fmt|staticcheck", rewrites, "-v --fix --new --new-from-rev= --timeout= -E= -D= " +
		"--enable= --disable= --enable-only= --build-tags= -c< --config<", ""},

	{"uv run", launches, "-q --quiet --frozen --locked --offline --isolated --no-sync --active --dev --no-dev " +
		"--all-extras --all-groups --all-packages --extra= --group= --only-group= --package= --python=3*", ""},
	{"poetry run|pipenv run|pdm run|hatch run|bundle exec|pnpm exec|yarn exec|python -m|python3 -m", launches, "", ""},
	{"coverage run", launches, "-m -a -p --branch --source= --include= --omit=", ""},
	{"npx", launches, "--no-install --no", ""},
	{"timeout", launches, "", ""},

	{"pytest", checks, pytestFlags, ""},
	{"unittest", checks, "-v -q -f -b -k= -p= -s< -t<", ""},
	{"py_compile|compileall", rewrites, "-q", ""},
	{"coverage report", checks, "-m --show-missing --include= --omit= --fail-under=", ""},
	{"tox", checks, "-e= -a --listenvs --recreate " + scriptFlags, ""},
	{"nox", checks, "-s= --session= --list " + scriptFlags, ""},
	{"ruff check|ruff format|black|isort", rewrites, "-q -v -l= --quiet --check --check-only --diff --fix --no-fix " +
		"--fix-only --unsafe-fixes --show-fixes --statistics --preview --no-cache --select= --extend-select= " +
		"--ignore= --exclude= --line-length= --target-version= --output-format= --profile= --config<", ""},
	{"mypy|pyright|ty check|flake8|pylint|codespell", checks, "-p= -m= --strict --pretty --ignore-missing-imports " +
		"--no-error-summary --show-error-codes --check-untyped-defs --explicit-package-bases --follow-imports= " +
		"--python-version= --exclude= --select= --ignore= --max-line-length= --disable= --enable= --config-file<", ""},

	{"npm test|npm run|pnpm run|yarn run|bun run|bun test", checks, packageFlags + scriptFlags, ""},
	{"jest|vitest|mocha|playwright test|node --test", checks, jestFlags, ""},
	{"tsc|vue-tsc", checks, "(whole) -b --build --noEmit --pretty? --skipLibCheck --strict -p< --project<", ""},
	{"eslint|prettier|biome check|biome lint|biome format|stylelint", rewrites,
		lintFlags + "-c -l -w --list-different --cache --ext= --format= --config<", ""},

	{"cargo test|cargo check|cargo clippy|cargo build|cargo nextest run", checks, cargoFlags, ""},
	{"cargo fmt|dotnet format", rewrites, "-- -q --all --check --package= --no-restore --verify-no-changes", ""},
	{"mvn|./mvnw", runsGoal, "-q -B -o -e -am -ntp -pl= -P= --quiet --batch-mode --offline --no-transfer-progress " +
		"-Dtest= -Dit.test= -DskipTests? -DskipITs? -DfailIfNoTests= -Dsurefire.failIfNoSpecifiedTests=",
		"clean compile test-compile test package verify spotless:check spotless:apply checkstyle:check"},
	{"gradle|./gradlew", runsGoal, "-q -i -x= --quiet --info --offline --continue --stacktrace --no-daemon " +
		"--rerun-tasks --console= --tests=", "clean assemble classes compile* *Test *Check spotlessApply " +
		"detekt " + taskGoals},
	{"dotnet test|dotnet build", checks, "(whole) --no-build --no-restore --nologo " +
		"--filter= -c= --configuration= -f= --framework= -v= --verbosity=", ""},
	{"rspec|rubocop", rewrites, "-a -A -e= -f= --format= --fail-fast", ""},
	{"swift test|swift build|mix test|dart test|dart analyze|flutter test|flutter analyze|deno test|phpunit|shellcheck",
		checks, "--filter=", ""},
	{"make|rake|task", runsGoal, "-s -k -j?", taskGoals},
	{"mise run|just", checks, scriptFlags, ""},
	{"pnpm|yarn", launches, "", ""}, // last, for `yarn jest`
}

// versionChecks leave out yarn, pnpm, cargo and mvn, which run a repository's
// code just to tell their version. A version manager may do so for these too,
// so the strict mode counts them as tests.
const versionChecks = "node --version|node -v|node --help|npm --version|npm -v|npm --help|go version|git --version|" +
	"java -version|java --version|python --version|python -V|python --help|python3 --version|python3 -V|" +
	"python3 --help|pip --version|pip3 --version|ruby --version|gcc --version|make --version"

// plainVariables may have any value. Another may only be a switch or a number,
// since many name a program to run or carry flags.
const plainVariables = "PYTHONPATH MYPYPATH PYTHONWARNINGS DJANGO_SETTINGS_MODULE GOOS GOARCH GOEXPERIMENT NODE_ENV " +
	"RAILS_ENV MIX_ENV RUST_LOG RUST_BACKTRACE DEBUG LOG_LEVEL TZ LANG LC_ALL TERM"

func screenVariables(env []string) verdict {
	for _, setting := range env {
		name, value, _ := strings.Cut(setting, "=")
		isSwitch := isNumber(value) || among("true false on off", strings.ToLower(value))
		if !among(plainVariables, name) && (!isSwitch || strings.HasPrefix(name, "GIT_") || name == "PATH") {
			return deny("command_syntax", "",
				"The variable %s is not known to be safe. Send the command without it.", name)
		}
	}
	return allow("")
}

// testBan allows if the call may run the project's code.
func (c *chain) testBan() verdict {
	switch s, mode := c.s, c.p.modeOf(c.s); {
	case c.p.unrestricted(s):
	case s.readOnly != nil:
		return deny(s.readOnly.rule, s.readOnly.remedy,
			"Tests run the project's code, and this request is read-only. Say which tests should be run.")
	case s.host.access(s.root) != accessWrite && !s.confined:
		return denyByHost(s.root)
	case mode == modeRead:
		return denyByMode(mode, "Tests")
	case !s.tests:
		return deny("tests_off", "allowTests: true on ask_copilot, or a testCommand",
			"Tests run the project's code, which this request did not ask for (allowTests). "+
				"Say which tests should be run.")
	}
	return allow("")
}

func (c *chain) judgeRunner(st *step) (v verdict, known bool) {
	start, rest := startsWith(st.words, versionChecks)
	isVersion := start != "" && len(rest) == 0
	if isVersion && c.p.modeOf(c.s) != modeStrict && c.env == nil {
		return c.pinProgram(st, "diagnostic"), true
	}
	env, isSetup := c.setup(st.words)
	v, known = allow(""), true
	switch {
	case c.p.unrestricted(c.s) && !isSetup, !slices.Contains(c.p.tests, builtInTests) && !c.p.unrestricted(c.s):
		return v, false
	case isSetup && st.words[0] == "export":
		v = screenVariables(env)
	case isSetup:
		v = c.judgePath(st.words[1])
	case !isVersion:
		v, known = c.judgeRunnerWords(st.words)
	}
	if ban := c.testBan(); !ban.allowed {
		return ban, known
	}
	if v.allowed {
		v = screenVariables(st.env)
	}
	switch {
	case v.rule == "command_flag":
		v.remedy = addEntry("COPILOT_ACP_TEST_ALLOWLIST", *st)
	case !v.allowed:
	case isSetup:
		c.env, st.words = append(c.env, env...), []string{"true"}
	default:
		st.env = slices.Concat(c.env, st.env)
		v = verdict{allowed: true, rule: "test_command", mayWrite: true}
	}
	return v, known
}

// setup returns the variables that export, or a Python environment's activate,
// would set. Only the runners get them, so the other programs stay what they are.
func (c *chain) setup(words []string) (env []string, ok bool) {
	if c.powershell || len(words) < 2 {
		return nil, false
	}
	if words[0] == "export" {
		noAssignment := func(word string) bool { return !assignmentStart().MatchString(word) }
		return words[1:], !slices.ContainsFunc(words[1:], noAssignment)
	}
	if len(words) > 2 || !among("source .", words[0]) || !strings.HasSuffix(words[1], "/bin/activate") {
		return nil, false
	}
	bin := filepath.Dir(c.absolute(words[1]))
	return []string{"VIRTUAL_ENV=" + filepath.Dir(bin), "PATH=" + bin + ":" + c.p.searchPathFor(c.s.root)}, true
}

var (
	// A tool of the project's, as in .venv/bin/ruff or node_modules/.bin/jest.
	toolFolder    = lazyPattern(`(^|[/\\])(\.?bin|Scripts)[/\\][^/\\]+$`)
	pythonVersion = lazyPattern(`^python3\.\d+$`)
)

func (c *chain) judgeRunnerWords(words []string) (v verdict, known bool) {
	if len(words) == 0 {
		return v, false
	}
	words = withoutFilter(words)
	if toolFolder().MatchString(words[0]) && c.p.inProject(c.s.root, c.absolute(words[0])) {
		words[0] = programOf(words[0])
	}
	if among("pnpm yarn", words[0]) && len(words) > 1 && isGoal(taskGoals, words[1]) {
		words = slices.Insert(words, 1, "run")
	}
	words[0] = pythonVersion().ReplaceAllString(words[0], "python3")
	if v := c.screenWords(words); !v.allowed {
		return v, true
	}
	for _, r := range runners {
		start, rest := startsWith(words, r.starts)
		if start != "" && r.kind == launches {
			return c.judgeLauncher(r, start, rest)
		} else if start != "" {
			return c.judgeRunnerArguments(r, start, rest)
		}
	}
	return v, false
}

// withoutFilter returns a copy without the choice of a workspace, as in `pnpm --filter web test`.
func withoutFilter(words []string) []string {
	if words[0] == "yarn" && len(words) > 3 && words[1] == "workspace" && !strings.HasPrefix(words[2], "-") {
		return slices.Concat(words[:1], words[3:])
	}
	if among("npm pnpm", words[0]) {
		rest, err := afterFlags(words[1:], packageFlags+"-r -s --silent")
		if err == nil {
			return slices.Concat(words[:1], rest)
		}
	}
	return slices.Clone(words)
}

// afterFlags checks the flags before the first operand, and returns the words from there on.
func afterFlags(words []string, known string) (rest []string, err error) {
	for len(words) > 0 && strings.HasPrefix(words[0], "-") && err == nil {
		if words[0] == "--" {
			return words[1:], nil
		}
		words, err = new(arguments).takeFlags(words[0], words[1:], known)
	}
	return words, err
}

func (c *chain) judgeLauncher(r codeRunner, start string, words []string) (v verdict, known bool) {
	words, err := afterFlags(words, r.flags)
	switch {
	case err != nil:
		return denyFlag(err), r.flags != ""
	case len(words) == 0:
		return v, false
	case start == "timeout":
		words = words[1:]
	case start == "npx" && !c.isInstalled(words[0]):
		return deny("command_not_allowed", "install it in the project",
			"%s is not in node_modules, so npx would download it. Say that the user should install it.", words[0]), true
	}
	return c.judgeRunnerWords(words)
}

func (c *chain) isInstalled(tool string) bool {
	for dir := c.dir; c.p.inProject(c.s.root, dir); dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, "node_modules", ".bin", tool)) {
			return true
		}
	}
	return false
}

func (c *chain) judgeRunnerArguments(r codeRunner, start string, words []string) (v verdict, known bool) {
	args, err := parseArguments(words, r.flags)
	operands := slices.Concat(args.operands, args.paths)
	if err != nil {
		return denyFlag(err), true
	}
	if len(operands) == 0 && r.kind == runsGoal {
		return v, false // its default goal may be anything
	}
	paths := args.files
	for _, operand := range operands {
		goal := operand
		if strings.Contains(start, "gradle") {
			goal = operand[strings.LastIndex(operand, ":")+1:] // :module:test
		}
		holdsFlags := strings.IndexAny(operand, "@-") == 0 // @ names a file of them
		sets := strings.Contains(operand, "=") && (r.kind == runsGoal || start == "just")
		if r.kind == runsGoal && !isGoal(r.goals, goal) || sets || holdsFlags {
			return denyFlag(fmt.Errorf("`%s` does not take %q here", start, operand)), true
		}
		if r.kind != runsGoal {
			volume := filepath.VolumeName(operand)
			file, _, _ := strings.Cut(operand[len(volume):], ":") // file::test, or a script such as test:unit
			paths = append(paths, volume+file)
		}
	}
	for _, path := range paths {
		if v := c.judgePath(cmp.Or(path, ".")); !v.allowed {
			return v, true
		}
	}
	if r.kind == rewrites || args.hasAny("--write", "--fix", "-u") {
		return c.screenRewritten(operands), true
	}
	return allow(""), true
}

func isGoal(goals, word string) bool {
	return slices.ContainsFunc(strings.Fields(goals), func(glob string) bool { return matchName(glob, word) })
}

func (c *chain) screenRewritten(paths []string) verdict {
	if len(paths) == 0 {
		paths = []string{"."}
	}
	for _, path := range paths {
		at, _ := locate(c.dir, path)
		if !within(c.s.root, at.real) {
			return deny("outside_workspace", "another workspaceRoot",
				"%q is outside the workspace %q, and this tool can change it. Name files inside.", path, c.s.root)
		}
		if v := c.p.screenProtected(c.s, at); !v.allowed {
			return v
		}
	}
	return allow("")
}
