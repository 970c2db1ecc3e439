// The kinds of value that a setting can have, read as people type them.

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// settingValue parses into one field of the config.
type settingValue struct {
	set     func(text string) error
	setList func(items []string) error // nil unless it is a list
	show    func() string              // nil unless the policy command needs it
	choices []string
}

// unquote drops the spaces and quotes that shells and editors leave around a value.
func unquote(s string) string {
	s = strings.TrimSpace(s)
	if n := len(s); n > 1 && (s[0] == '"' || s[0] == '\'') && strings.IndexByte(s[1:], s[0]) == n-2 {
		return strings.TrimSpace(s[1 : n-1])
	}
	return s
}

func scalar[T any](field *T, parse func(string) (T, error)) settingValue {
	return settingValue{
		set: func(s string) error {
			value, err := parse(s)
			if err == nil {
				*field = value
			}
			return err
		},
		show: func() string { return fmt.Sprint(*field) },
	}
}

func text(field *string) settingValue {
	return scalar(field, func(s string) (string, error) { return s, nil })
}

// name is a value that ends up among Copilot's arguments.
func name(field *string) settingValue {
	return scalar(field, func(s string) (string, error) { return s, checkName(s) })
}

func checkName(s string) error {
	if strings.HasPrefix(s, "-") || len(s) > 200 || strings.ContainsFunc(s, unicode.IsControl) {
		return fmt.Errorf("%q is not a name: it starts with a dash, is too long or holds a control character",
			clip(s, 100))
	}
	return nil
}

func choice(field *string, choices ...string) settingValue {
	v := scalar(field, func(s string) (string, error) {
		if lower := strings.ToLower(s); slices.Contains(choices, lower) {
			return lower, nil
		}
		return "", fmt.Errorf("%q is not one of %s", s, strings.Join(choices, ", "))
	})
	v.choices = choices
	return v
}

func boolean(field *bool) settingValue {
	return scalar(field, func(s string) (bool, error) {
		switch strings.ToLower(s) {
		case "true", "1", "yes", "on":
			return true, nil
		case "false", "0", "no", "off":
			return false, nil
		}
		return false, fmt.Errorf("%q is neither true nor false", s)
	})
}

// eitherWay is a boolean for which being unset is a third value.
func eitherWay(yes, no *bool) settingValue {
	return settingValue{
		set: func(s string) error {
			err := boolean(yes).set(s)
			*no = err == nil && !*yes
			return err
		},
		show: func() string {
			if *yes == *no {
				return ""
			}
			return fmt.Sprint(*yes)
		},
	}
}

func millis(field *time.Duration) settingValue {
	return scalar(field, func(s string) (time.Duration, error) {
		n, err := strconv.ParseUint(strings.ReplaceAll(s, "_", ""), 10, 40)
		if err != nil || n == 0 {
			return 0, fmt.Errorf("%q is not a whole number of milliseconds above 0, such as 60000", s)
		}
		return time.Duration(n) * time.Millisecond, nil
	})
}

func port(field *int) settingValue {
	return scalar(field, func(s string) (int, error) {
		n, err := strconv.ParseUint(s, 10, 16)
		if err != nil {
			return 0, fmt.Errorf("%q is not a port from 0 to 65535", s)
		}
		return int(n), nil
	})
}

// realPath makes a path absolute and resolves its links. No shell has expanded
// the ~ of a value in a client's configuration.
func (c *config) realPath(path string) (string, error) {
	path, err := filepath.Abs(c.policy.expandHome(path))
	if err != nil {
		return "", err
	}
	return resolve(path)
}

func (c *config) path(field *string, check func(string) error) settingValue {
	return scalar(field, func(s string) (string, error) {
		real, err := c.realPath(s)
		if err == nil && check != nil {
			err = check(real)
		}
		return real, err
	})
}

// program is a path, or a bare name to look for.
func (c *config) program(field *string) settingValue {
	return scalar(field, func(s string) (string, error) {
		if len(pathNames(s)) == 1 && !filepath.IsAbs(s) {
			return s, nil
		}
		return filepath.Abs(c.policy.expandHome(s))
	})
}

// list replaces its field. entry, if given, checks an item and may expand it.
func list(field *[]string, entry func(string) ([]string, error)) settingValue {
	return listValue(field, entry, func(items []string) error {
		*field = items
		return nil
	})
}

// allowList replaces its field too, unless each entry starts with +. Then it adds
// to what came before. So one more +entry never opens a list that was narrowed.
func allowList(field *[]string, entry func(string) ([]string, error)) settingValue {
	return listValue(field, signed("+", entry), func(items []string) error {
		replaces := len(items) == 0
		for i, item := range items {
			bare, adds := strings.CutPrefix(item, "+")
			items[i], replaces = bare, replaces || !adds
		}
		if !replaces {
			items = slices.Concat(*field, items)
		}
		*field = items
		return nil
	})
}

// signed lets an entry start with sign, and puts that back on each item it expands to.
func signed(sign string, entry func(string) ([]string, error)) func(string) ([]string, error) {
	return func(s string) ([]string, error) {
		bare, found := strings.CutPrefix(s, sign)
		items, err := entry(strings.TrimSpace(bare))
		for i := range items {
			if found {
				items[i] = sign + items[i]
			}
		}
		return items, err
	}
}

func (c *config) folders(field *[]string) settingValue {
	return list(field, func(s string) ([]string, error) {
		err := c.path(&s, isFolder).set(s)
		return []string{s}, err
	})
}

// additions adds to its field, so that one more entry cannot lift the others.
func additions(field *[]string, entry func(string) ([]string, error)) settingValue {
	return listValue(field, signed("!", entry), func(items []string) error {
		for _, item := range items {
			bare, negated := strings.CutPrefix(item, "!")
			at := slices.Index(*field, bare)
			switch {
			case negated && at < 0:
				return fmt.Errorf("%q removes nothing; `%s policy` shows the entries", item, programName)
			case negated:
				*field = slices.Delete(slices.Clone(*field), at, at+1)
			case at < 0:
				*field = append(slices.Clip(*field), item)
			}
		}
		return nil
	})
}

func listValue(field *[]string, entry func(string) ([]string, error), store func([]string) error) settingValue {
	setList := func(raw []string) error {
		items := []string{}
		for _, item := range raw {
			item = unquote(item)
			if item == "" {
				continue
			}
			expanded := []string{item}
			if entry != nil {
				var err error
				expanded, err = entry(item)
				if err != nil {
					return fmt.Errorf("the entry %q: %w", item, err)
				}
			}
			items = append(items, expanded...)
		}
		return store(items)
	}
	return settingValue{
		set:     func(s string) error { return setList(splitList(s)) },
		setList: setList,
		show: func() string {
			if *field == nil {
				return "(not set)"
			}
			return jsonText(*field)
		},
	}
}

// splitList takes a JSON array, or splits at line ends and at commas outside {}.
func splitList(s string) (items []string) {
	if json.Unmarshal([]byte(s), &items) == nil {
		return items
	}
	depth := 0
	return strings.Split(strings.Map(func(r rune) rune {
		switch {
		case r == '{':
			depth++
		case r == '}':
			depth--
		case r == ',' && depth <= 0:
			return '\n'
		}
		return r
	}, s), "\n")
}

// secretEntry brings a pattern into the form that matches at any depth.
func (c *config) secretEntry(pattern string) ([]string, error) {
	pattern = strings.ReplaceAll(c.policy.expandHome(pattern), `\`, "/")
	names := slices.DeleteFunc(pathNames(pattern), func(name string) bool { return name == "." })
	for len(names) > 1 && names[0] == "**" {
		names = names[1:]
	}
	if len(names) == 0 || slices.Contains(names, "..") || strings.ContainsFunc(pattern, unicode.IsControl) {
		return nil, errors.New("want a glob such as *.secret or config/prod/**")
	}
	return expandGlob(strings.Join(names, "/"))
}

// commandEntry mends the no-break spaces of a command copied from a web page.
func commandEntry(command string) ([]string, error) {
	if command == "" || command == "*" {
		return nil, errors.New("want a command, such as `uv run pytest *`")
	}
	return []string{strings.ReplaceAll(command, "\u00a0", " ")}, nil
}

func deniedEntry(command string) ([]string, error) {
	if command == "" {
		return nil, errors.New("want the first words of a command")
	}
	return []string{strings.Join(strings.Fields(command), " ")}, nil
}

func jsonValue(use func([]byte) error) settingValue {
	return settingValue{set: func(s string) error {
		if err := checkJSON([]byte(s)); err != nil {
			return err
		}
		return use([]byte(s))
	}}
}

func (c *config) jsonFile(use func([]byte) error) settingValue {
	return settingValue{set: func(s string) error {
		data, err := readJSONFile(c.policy.expandHome(s))
		if err == nil {
			err = use(data)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s, err)
		}
		return nil
	}}
}
