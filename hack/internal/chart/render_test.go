package chart

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/tether/tether/hack/internal/toolchain"
)

const defaultNamespace = "tether-system"

var root, helmPath, kubectlPath string

func TestMain(m *testing.M) {
	if err := findPrograms(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

func findPrograms(ctx context.Context) error {
	tools, err := toolchain.New(os.Stderr)
	if err != nil {
		return err
	}
	kubernetes, err := tools.Kubernetes(ctx)
	if err != nil {
		return err
	}
	root = tools.Root()
	kubectlPath = kubernetes.Kubectl
	helmPath, err = tools.Helm(ctx)
	return err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run keeps the program away from the developer's cluster and Helm plugins.
func run(t *testing.T, stdin, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = root
	cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH")}
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", filepath.Base(program), err, stdout, &stderr)
	}
	return string(stdout), nil
}

func helmTemplate(t *testing.T, namespace, values string) (string, error) {
	// The release is not named tether, to show that no object's name depends on it.
	return run(t, values, helmPath, "template", "some-release", "charts/tether", "--namespace="+namespace, "--values=-")
}

func render(t *testing.T, namespace, values string) manifests {
	t.Helper()
	text, err := helmTemplate(t, namespace, values)
	must(t, err)
	return parse(t, text)
}

// kustomize builds directories of the checkout together, as docs/install.md has users do.
func kustomize(t *testing.T, resources, components []string) string {
	t.Helper()
	// Kustomize takes only relative paths, and resolves them after symbolic links.
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	toRoot, err := filepath.Rel(dir, root)
	must(t, err)
	var file strings.Builder
	for field, dirs := range map[string][]string{"resources": resources, "components": components} {
		fmt.Fprintf(&file, "%s:\n", field)
		for _, name := range dirs {
			fmt.Fprintf(&file, "- %q\n", filepath.Join(toRoot, name))
		}
	}
	must(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(file.String()), 0o600))
	text, err := run(t, "", kubectlPath, "kustomize", dir)
	must(t, err)
	return text
}

// manifests maps "Kind/namespace/name" or "Kind/name" to YAML with sorted keys.
// Comparing that text covers every field, even of kinds that have no Go type here.
type manifests map[string]string

func parse(t *testing.T, text string) manifests {
	t.Helper()
	result := manifests{}
	reader := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return result
		}
		must(t, err)
		asJSON, err := yaml.YAMLToJSONStrict(document)
		must(t, err)
		if string(asJSON) == "null" {
			continue
		}
		var object metav1.PartialObjectMetadata
		must(t, yaml.Unmarshal(asJSON, &object))
		key := path.Join(object.Kind, object.Namespace, object.Name)
		if _, repeated := result[key]; repeated {
			t.Fatalf("%s appears twice", key)
		}
		sorted, err := yaml.JSONToYAML(asJSON)
		must(t, err)
		result[key] = string(sorted)
	}
}

func (m manifests) keys() []string { return slices.Sorted(maps.Keys(m)) }

func (m manifests) decode(t *testing.T, key string, into runtime.Object) {
	t.Helper()
	text, found := m[key]
	if !found {
		t.Fatalf("%s is not among %q", key, m.keys())
	}
	must(t, yaml.Unmarshal([]byte(text), into))
}
