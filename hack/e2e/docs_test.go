package e2e

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/process"
)

// TestTheExamplesInTheDocsRun saves each YAML block that begins with a file's name, runs each
// command in a console block, and looks in its output for what the page shows.
func TestTheExamplesInTheDocsRun(t *testing.T) {
	t.Parallel()
	for _, page := range []string{"add-on-behaviours", "per-cluster-values", "rollouts", "many-namespaces", "uninstalling", "helm-charts", "applyonce-to-reconcile"} {
		t.Run(page, func(t *testing.T) {
			w := besideStock(t)
			tenant := w.addTenant("a")
			// prod-1 is the real cluster.
			prod := lab.Cluster{Namespace: w.namespace, Name: "prod-1", Labels: data{"env": "prod"}, Kubeconfig: w.workload().Kubeconfig(plane.Tether)}
			switch page {
			case "rollouts":
				w.addClusterIn("dev", "dev-1")
			case "many-namespaces":
				prod.Namespace = tenant.namespace
			}
			w.done(w.client.CreateCluster(w.ctx, prod))
			w.start(append(w.asFleetOf(tenant), quickUninstall)...)
			w.runExamples(page, strings.NewReplacer("team-a", tenant.namespace, "platform", w.namespace, "=tenant", "="+w.namespace))
		})
	}
}

var (
	exampleBlock = regexp.MustCompile("(?s)```(yaml|console)\n(?:# (\\S+)\n)?(.*?)```")
	exampleAge   = regexp.MustCompile(` \d+s `)
)

// runExamples has names put the test's own namespaces in place of the page's.
func (w *world) runExamples(page string, names *strings.Replacer) {
	text, err := os.ReadFile(filepath.Join(tools.Root(), "docs", page+".md"))
	w.must(err)
	dir := w.TempDir()
	normalized := func(text string) string { return exampleAge.ReplaceAllString(collapseSpaces(text), " AGE ") }
	shell := w.shellIn(dir)

	ran := 0
	for _, block := range exampleBlock.FindAllStringSubmatch(names.Replace(string(text)), -1) {
		language, file, content := block[1], block[2], block[3]
		if language == "yaml" {
			if file != "" {
				w.must(os.WriteFile(filepath.Join(dir, file), []byte(content), 0o600))
			}
			continue
		}
		for _, step := range strings.Split("\n"+content, "\n$ ")[1:] {
			line, want, _ := strings.Cut(step, "\n")
			output, exitCode := shell(line)
			if mayFail := strings.HasSuffix(line, "# exits with 1"); exitCode > 1 || (exitCode == 1) != mayFail {
				w.Fatalf("%s exited with %d:\n%s", line, exitCode, output)
			}
			if want = strings.ReplaceAll(want, "\ndefault ", "\n"+w.namespace+" "); !strings.Contains(normalized(output), normalized(want)) {
				w.Fatalf("%s printed:\n%s\nThe page has:\n%s", line, output, want)
			}
			ran++
		}
	}
	if ran == 0 {
		w.Error("the page has no commands")
	}
}

// shellIn runs lines as an administrator whose context is in the world's namespace.
func (w *world) shellIn(dir string) func(line string) (output string, exitCode int) {
	programs, err := tools.Kubernetes(w.ctx)
	w.must(err)
	bin := w.TempDir()
	w.must(errors.Join(os.Symlink(binary, filepath.Join(bin, "tether")), os.Symlink(programs.Kubectl, filepath.Join(bin, "kubectl"))))
	config, err := clientcmd.Load(w.Kubeconfig(plane.Admin))
	w.must(err)
	config.Contexts[config.CurrentContext].Namespace = w.namespace
	kubeconfig := filepath.Join(bin, "kubeconfig")
	w.must(clientcmd.WriteToFile(*config, kubeconfig))

	return func(line string) (string, int) {
		ctx, cancel := process.WithCommandTimeout(w.ctx)
		defer cancel()
		cmd := exec.CommandContext(ctx, "sh", "-c", line)
		cmd.Dir, cmd.Env = dir, []string{"KUBECONFIG=" + kubeconfig, "HOME=" + dir, "PATH=" + bin + ":" + os.Getenv("PATH")}
		cmd.WaitDelay = time.Second // A command may outlive the shell that is killed.
		output, err := cmd.CombinedOutput()
		if exit, failed := errors.AsType[*exec.ExitError](err); err != nil && (!failed || !exit.Exited()) {
			w.Fatalf("%s: %v\n%s", line, errors.Join(err, context.Cause(ctx)), output)
		}
		return string(output), cmd.ProcessState.ExitCode()
	}
}
