package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"strings"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/process"
)

// command runs tether to its end, and requires an exit code.
func (w *world) command(exitCode int, args ...string) lab.Result {
	w.Helper()
	result, err := w.tether.Run(w.ctx, args...)
	w.must(err)
	if result.ExitCode != exitCode {
		w.Fatalf("tether %v exited with %d, want %d:\n%s%s", args, result.ExitCode, exitCode, result.Stdout, result.Stderr)
	}
	return result
}

// kubectl runs as the administrator. $NS in the input is the world's namespace.
func (w *world) kubectl(input string, args ...string) string {
	w.Helper()
	output, err := w.Kubectl(w.ctx, strings.ReplaceAll(input, "$NS", w.namespace), args...)
	w.must(err)
	return output
}

// handOver runs take or release in the world's namespace, and requires a result for each name.
func (w *world) handOver(exitCode int, want map[string]string, args ...string) (reasons string) {
	w.Helper()
	var output struct {
		Items []struct{ Name, Result, Reason string }
	}
	w.must(json.Unmarshal([]byte(w.command(exitCode, append(args, "-n", w.namespace, "-o", "json")...).Stdout), &output))
	got := map[string]string{}
	for _, item := range output.Items {
		got[item.Name] = item.Result
		reasons += item.Reason + "\n"
	}
	if !maps.Equal(got, want) {
		w.Errorf("tether %v gave %v, want %v\n%s", args, got, want, reasons)
	}
	return reasons
}

// findings reads "Kind/name Fault repairable", one to a line.
func (w *world) findings(args ...string) (lines string) {
	w.Helper()
	result, err := w.tether.Run(w.ctx, append([]string{"check", "-n", w.namespace, "-o", "json"}, args...)...)
	w.must(err)
	var output struct {
		Findings []struct {
			Kind, Name, Fault, Harm string
			Repairable              bool
		}
	}
	if err := json.Unmarshal([]byte(result.Stdout), &output); err != nil || result.ExitCode != min(len(output.Findings), 1) {
		w.Fatalf("tether check gave %+v", result)
	}
	for _, f := range output.Findings {
		lines += fmt.Sprintf("%s/%s %s %t\n", f.Kind, f.Name, f.Fault, f.Repairable)
	}
	return lines
}

func (w *world) awaitNoFindings() {
	w.Helper()
	w.eventually(func() error {
		if found := w.findings(); found != "" {
			return fmt.Errorf("tether check finds:\n%s", found)
		}
		return nil
	})
}

// repairAll answers the question as a person would.
func (w *world) repairAll() {
	w.Helper()
	ctx, cancel := process.WithCommandTimeout(w.ctx)
	defer cancel()
	repair := exec.CommandContext(ctx, binary, "repair", "-n", w.namespace, "--include-paused", "--kubeconfig", w.tether.Kubeconfig)
	repair.Stdin = strings.NewReader("Yes\r\n")
	output, err := repair.CombinedOutput()
	if err != nil || mentions(string(output), "[y/N]", "[##############################]") != nil {
		w.Fatalf("tether repair: %v\n%s", err, output)
	}
}

// collapseSpaces makes a table's columns one space apart.
func collapseSpaces(text string) string { return regexp.MustCompile(` +`).ReplaceAllString(text, " ") }
