package compat

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// An editCase makes one edit to a fixture, and lists the incompatible changes that a check must find.
type editCase struct {
	name     string
	old, new string
	want     []string
}

// runEdits compares the fixture, as the release, with each edit of it.
func runEdits[T any](t *testing.T, fixture string, read func(*testing.T, string) T, compare func(released, current T) []string, cases []editCase) {
	released := read(t, fixture)
	for _, test := range cases {
		t.Run(test.name, func(t *testing.T) {
			if !strings.Contains(fixture, test.old) {
				t.Fatalf("the fixture does not contain %q", test.old)
			}
			current := read(t, strings.ReplaceAll(fixture, test.old, test.new))
			if got := compare(released, current); !slices.Equal(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

// loadFixture makes a module of files that each start with a line "== PATH".
func loadFixture(t *testing.T, files string) *Module {
	t.Helper()
	dir := t.TempDir()
	files += "\n== go.mod\nmodule example.com/m\ngo 1.26\n"
	for _, file := range strings.Split(files, "\n== ")[1:] {
		name, content, _ := strings.Cut(file, "\n")
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	module, err := LoadModule(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	return module
}

func TestCompareGoAPI(t *testing.T) {
	const fixture = `
== queue/queue.go
package queue
type Config struct{ Workers int }
func Run(name string) {}
== internal/secret/secret.go
package secret
func Hidden() {}
== cmd/tool/main.go
package main
func Helper() {}
func main() {}
`
	runEdits(t, fixture, loadFixture, CompareGoAPI, []editCase{
		{name: "a field is added", old: "Workers int", new: "Workers, Burst int"},
		{name: "an internal function is renamed", old: "Hidden", new: "Other"},
		{name: "a command's function is renamed", old: "Helper", new: "Other"},
		{name: "a field is renamed", old: "Workers", new: "Size", want: []string{"./queue.Config.Workers: removed"}},
		{name: "a signature changes", old: "name string", new: "name int", want: []string{"./queue.Run: changed from func(string) to func(int)"}},
		{name: "a package moves", old: "== queue/", new: "== internal/queue/", want: []string{"package example.com/m/queue: removed"}},
	})
}

func TestCompareJSON(t *testing.T) {
	const fixture = `
== main.go
package main
import ("encoding/json"; "os"; "time")
type common struct{ Kind string }
type set struct {
	common
	Name    string    "json:\"name\""
	Failed  int       "json:\"failed\""
	Since   time.Time "json:\"since,omitzero\""
	Members []*set    "json:\"members\""
	Scratch string    "json:\"-\""
}
func printJSON[T any](value T) { json.NewEncoder(os.Stdout).Encode(value) }
func main() {
	printJSON(struct{ Sets []set "json:\"sets\"" }{})
	printJSON(struct{ Name string "json:\"name\"" }{})
}
`
	read := func(t *testing.T, files string) []JSONDocument { return loadFixture(t, files).JSONDocuments() }
	runEdits(t, fixture, read, CompareJSON, []editCase{
		{name: "a field is added", old: "Kind string", new: "Kind, Group string"},
		{name: "a Go field is renamed", old: "Failed ", new: "Broken "},
		{name: "a field that is not printed changes", old: "Scratch string", new: "Notes int"},
		{name: "the printer is renamed", old: "printJSON", new: "write"},
		{name: "the printer takes an interface", old: "[T any](value T)", new: "(value any)"},
		{name: "a key is renamed", old: "failed", new: "broken", want: []string{"JSON field .sets[].failed: removed"}},
		{name: "an embedded field is renamed", old: "Kind", new: "Type", want: []string{"JSON field .sets[].Kind: removed"}},
		{name: "a type changes", old: "Failed  int", new: "Failed bool", want: []string{"JSON field .sets[].failed: type changed from number to boolean"}},
		{name: "a timestamp changes", old: "time.Time", new: "time.Duration", want: []string{"JSON field .sets[].since: type changed from time.Time to number"}},
		{name: "a field becomes optional", old: "failed", new: "failed,omitempty", want: []string{"JSON field .sets[].failed: now left out when empty"}},
		{name: "a document is no longer printed", old: "printJSON(struct{ Name", new: "_ = (struct{ Name", want: []string{"JSON field .name: removed"}},
	})
}

func TestCompareCommands(t *testing.T) {
	// The fixture is a script that prints help as cobra does.
	const fixture = `#!/bin/sh
if [ "$1" = --help ]; then cat <<EOF
Usage:
  tether [command]

Available Commands:
  run         Run the controllers

Flags:
  -h, --help   help for tether
EOF
else cat <<EOF
Run the controllers.

Usage:
  tether run [flags]

Aliases:
  run, start

Flags:
      --burst int             burst of requests (default 200)
      --controllers strings   controllers to run (default [a,b])
      --leader-elect          hold a Lease
  -o, --output format         output format (default text)
      --qps float32           requests per second (default no limit)

Global Flags:
  -n, --namespace string      namespace to watch (default "fleet a")
EOF
fi
`
	read := func(t *testing.T, script string) Commands {
		binary := filepath.Join(t.TempDir(), "tether")
		if err := os.WriteFile(binary, []byte(script), 0o700); err != nil {
			t.Fatal(err)
		}
		commands, err := ReadCommands(t.Context(), binary)
		if err != nil {
			t.Fatal(err)
		}
		return commands
	}
	runEdits(t, fixture, read, CompareCommands, []editCase{
		{name: "a description is reworded", old: "(default no limit)", new: "(by default there is no limit)"},
		{name: "a value is renamed", old: "--output format", new: "--output style"},
		{name: "a shorthand is added", old: "    --burst", new: "-b, --burst"},
		{name: "a command is renamed", old: "run         Run", new: "serve       Run", want: []string{"tether run: removed"}},
		{name: "an alias is removed", old: "run, start", new: "run, serve", want: []string{"tether run: alias start removed"}},
		{name: "a flag is renamed", old: "--burst", new: "--peak", want: []string{"tether run --burst: removed"}},
		{name: "an inherited shorthand is removed", old: "-n, ", new: "    ", want: []string{"tether run --namespace: shorthand -n removed"}},
		{name: "a list becomes one value", old: "strings ", new: "string ", want: []string{"tether run --controllers: type changed from strings to string"}},
		{name: "a switch needs a value", old: "--leader-elect ", new: "--leader-elect mode", want: []string{"tether run --leader-elect: type changed from bool to value"}},
		{name: "a switch is on by default", old: "a Lease", new: "a Lease (default true)", want: []string{`tether run --leader-elect: default changed from "" to "true"`}},
		{name: "a default list grows", old: "[a,b]", new: "[a,b,c]", want: []string{`tether run --controllers: default changed from "[a,b]" to "[a,b,c]"`}},
		{name: "a default string changes", old: "fleet a", new: "fleet b", want: []string{`tether run --namespace: default changed from "fleet a" to "fleet b"`}},
	})
}

func TestCompareMetrics(t *testing.T) {
	const fixture = `# TYPE tether_leader gauge
tether_leader 1
# TYPE tether_requests_total counter
tether_requests_total{code="409",server="workload"} 3
`
	read := func(t *testing.T, page string) Metrics {
		metrics, err := ParseMetrics(page)
		if err != nil {
			t.Fatal(err)
		}
		return metrics
	}
	runEdits(t, fixture, read, CompareMetrics, []editCase{
		{name: "a label is added", old: "{", new: `{shard="a",`},
		{name: "other status codes come up", old: "409", new: "200"},
		{name: "a metric is renamed", old: "tether_leader", new: "tether_leading", want: []string{"tether_leader: removed"}},
		{name: "a type changes", old: "counter", new: "gauge", want: []string{"tether_requests_total: type changed from counter to gauge"}},
		{name: "a label is renamed", old: "code=", new: "status=", want: []string{"tether_requests_total: label code removed"}},
		{name: "a label's value is renamed", old: "workload", new: "remote", want: []string{`tether_requests_total: no series has server="workload"`}},
	})
}

func TestMetricNames(t *testing.T) {
	module := loadFixture(t, `
== m.go
package m
var names = []string{"tether_syncs_total", "tether", "tether_leader", "tether_leader", "the tether_leader metric"}
`)
	want := []string{"tether_leader", "tether_syncs_total"}
	if got := module.MetricNames(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
