// The JSON that users write: the policy file and the list of MCP servers.

package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxConfigFile = 1 << 20
	// policyVersion is the policy file's format. A file without one has this.
	policyVersion = "1"
)

func readJSONFile(path string) ([]byte, error) {
	data, err := readLimited(path, maxConfigFile)
	if err != nil {
		return nil, err
	}
	data = bytes.TrimPrefix(data, []byte(byteOrderMark))
	return data, checkJSON(data)
}

// checkJSON names the line of a mistake. A repeated key is one: the decoder
// would keep the last value, and drop a rule without a word.
func checkJSON(data []byte) error {
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return errors.New("it is not UTF-8 text; save it as UTF-8")
	}
	line := func(offset int64) int { return 1 + bytes.Count(data[:max(offset-1, 0)], []byte("\n")) }
	if bad, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
		return fmt.Errorf("line %d: %v (JSON has no comments or trailing commas, and uses plain double quotes)",
			line(bad.Offset), bad)
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	var walk func() error
	walk = func() error {
		open, _ := dec.Token()
		if open != json.Delim('{') && open != json.Delim('[') {
			return nil
		}
		for seen := map[json.Token]bool{}; dec.More(); {
			if open == json.Delim('{') {
				key, _ := dec.Token()
				if seen[key] {
					return fmt.Errorf("line %d: the key %q stands twice; merge the two", line(dec.InputOffset()), key)
				}
				seen[key] = true
			}
			if err := walk(); err != nil {
				return err
			}
		}
		_, err := dec.Token()
		return err
	}
	return walk()
}

func (c *config) applyPolicyFile(table []setting) error {
	data, err := readJSONFile(c.policyFile)
	if err == nil {
		err = c.applyPolicyObject(table, "", data)
	}
	if err != nil {
		return fmt.Errorf("the policy file %s: %w", c.policyFile, err)
	}
	return nil
}

// applyPolicyObject applies the object at prefix, such as "paths.".
func (c *config) applyPolicyObject(table []setting, prefix string, data []byte) error {
	var known []string
	for _, s := range table {
		if rest, ok := strings.CutPrefix(s.key, prefix); ok && s.key != "" {
			known = append(known, strings.Split(rest, ".")[0])
		}
	}
	known = slices.Compact(known)
	var fields map[string]json.RawMessage
	if json.Unmarshal(data, &fields) != nil || fields == nil {
		return fmt.Errorf("%s must be an object with keys among %s", cmp.Or(strings.TrimSuffix(prefix, "."), "it"),
			strings.Join(known, ", "))
	}
	if version, ok := fields["version"]; ok && prefix == "" {
		if strings.Trim(string(version), `"`) != policyVersion {
			return fmt.Errorf("version is %s, and this bridge reads version %s", version, policyVersion)
		}
		delete(fields, "version")
	}
	for _, key := range sortedKeys(fields) {
		if !slices.Contains(known, key) {
			return fmt.Errorf("unknown key %q; the keys here are %s", prefix+key, strings.Join(known, ", "))
		}
		at := slices.IndexFunc(table, func(s setting) bool { return s.key == prefix+key })
		if at < 0 {
			if err := c.applyPolicyObject(table, prefix+key+".", fields[key]); err != nil {
				return err
			}
			continue
		}
		if err := table[at].value.setJSON(fields[key]); err != nil {
			return fmt.Errorf("%s: %w", prefix+key, err)
		}
		c.sources[table[at].name()] = c.policyFile
	}
	return nil
}

func (v settingValue) setJSON(raw json.RawMessage) error {
	if v.setList != nil {
		var items []string
		if json.Unmarshal(raw, &items) != nil || items == nil {
			return errors.New("want a list of strings")
		}
		return v.setList(items)
	}
	text := string(raw)
	if raw[0] == '"' {
		json.Unmarshal(raw, &text)
	}
	return v.set(strings.TrimSpace(text))
}

// copilotServer is an MCP server as Copilot's --additional-mcp-config takes it.
type copilotServer struct {
	Name    string   `json:"name,omitempty"`
	Type    string   `json:"type"`
	Command string   `json:"command,omitempty"`
	Args    []string `json:"args,omitzero"`
	Env     pairs    `json:"env,omitempty"`
	Cwd     string   `json:"cwd,omitempty"`
	URL     string   `json:"url,omitempty"`
	Headers pairs    `json:"headers,omitempty"`
	Tools   []string `json:"tools"`
	Timeout int      `json:"timeout,omitempty"`

	Disabled bool `json:"disabled,omitempty"`
}

// pairs reads ACP's [{"name":…,"value":…}], and the object that all other
// configurations use.
type pairs map[string]string

func (p *pairs) UnmarshalJSON(data []byte) error {
	var items []struct{ Name, Value string }
	if json.Unmarshal(data, &items) != nil {
		return json.Unmarshal(data, (*map[string]string)(p))
	}
	*p = pairs{}
	for _, item := range items {
		(*p)[item.Name] = item.Value
	}
	return nil
}

// addServers takes ACP's array of servers, the usual {"mcpServers":{…}}, or VS Code's {"servers":{…}}.
func (c *config) addServers(data []byte) error {
	var servers []copilotServer
	var file struct {
		Servers map[string]copilotServer `json:"mcpServers"`
		VSCode  map[string]copilotServer `json:"servers"`
		Schema  string                   `json:"$schema"`
		Inputs  json.RawMessage          `json:"inputs"`
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	var err error
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")) {
		err = dec.Decode(&servers)
	} else {
		err = dec.Decode(&file)
	}
	if err != nil && err != io.EOF {
		return fmt.Errorf(`want [{"name":…,"command":…,"args":[…]}] or {"mcpServers":{…}}: %w`, err)
	}
	for _, named := range []map[string]copilotServer{file.VSCode, file.Servers} {
		for name, server := range named {
			server.Name = name
			servers = append(servers, server)
		}
	}
	for i, server := range servers {
		if server.Disabled {
			continue
		}
		name := strings.TrimSpace(server.Name)
		server.Command, server.URL = strings.TrimSpace(server.Command), strings.TrimSpace(server.URL)
		if name == "" || len(name) > 50 || strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' }) {
			return fmt.Errorf("server number %d needs a name of 1 to 50 ASCII characters, not %q", i+1, name)
		}
		if (server.Command == "") == (server.URL == "") {
			return fmt.Errorf("the server %s needs either a command or a url", name)
		}
		if strings.Contains(jsonText(server), "${input:") {
			return fmt.Errorf("the server %s has an ${input:…}, which only VS Code can ask for; write ${VARIABLE}",
				name)
		}
		server.Name, server.Type = "", cmp.Or(strings.ToLower(strings.TrimSpace(server.Type)), "http")
		if server.Command != "" {
			server.Type, server.Command = "local", c.policy.expandHome(server.Command)
			server.Args = append([]string{}, server.Args...)
		} else if server.Type != "http" && server.Type != "sse" {
			return fmt.Errorf("the server %s has the type %q; with a url it is http or sse", name, server.Type)
		}
		if server.Tools == nil {
			server.Tools = []string{"*"}
		}
		c.servers[name] = server
	}
	return nil
}

// toolPrefix is how Copilot begins the names of a server's tools.
func toolPrefix(server string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || r == '_' {
			return r
		}
		return '-'
	}, server) + "-"
}
