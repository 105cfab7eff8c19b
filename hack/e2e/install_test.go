package e2e

import (
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/release"
)

func TestEachShardServesItsOwnNamespace(t *testing.T) {
	t.Parallel()
	shards := map[string]*world{"tether-a": newWorldIn(t, bare, "fleet-a"), "tether-b": newWorldIn(t, bare, "fleet-b")}
	shards["tether-a"].kubectl("", "apply", "--warnings-as-errors", "-k", "deploy/shards")
	for name, w := range shards {
		deployment, err := w.client.AppsV1().Deployments(plane.TetherNamespace).Get(w.ctx, name, metav1.GetOptions{})
		w.must(err)
		pod := deployment.Spec.Template.Spec
		// The namespace enforces the restricted profile.
		w.done(w.client.CoreV1().Pods(plane.TetherNamespace).Create(w.ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: pod}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}))
		token, err := w.AccountToken(w.ctx, pod.ServiceAccountName)
		w.must(err)
		w.tether.Kubeconfig, w.tether.RunKubeconfig = w.writeFile(w.KubeconfigWith(token)), ""
		w.start(slices.Concat(pod.Containers[0].Args[1:], election)...)
		w.awaitLeading()
		w.writeSource("set", setting("a", name))
		w.addSetWith("set")
		w.awaitSetting(w.addCluster("a"), "a", name)
		w.must(mentions(w.command(2, "status", "-n", "default").Stderr, "forbidden"))
	}
}

func TestTheOptionalManifestsBuild(t *testing.T) {
	w := withoutStock(t)
	w.must(mentions(w.kubectl("", "kustomize", "deploy/monitoring"), "kind: ServiceMonitor", "TetherHasNoLeader"))
	dir := t.TempDir()
	w.must(os.CopyFS(filepath.Join(dir, "deploy"), os.DirFS(filepath.Join(tools.Root(), "deploy"))))
	w.must(os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte("resources: [deploy]\ncomponents: [deploy/manage-all]\n"), 0o600))
	w.must(mentions(w.kubectl("", "kustomize", dir), "- --leader-elect\n        - --manage=all", "tether-stock-lease"))
}

// untar unpacks outside the checkout.
func (w *world) untar(archive string) (dir string) {
	w.Helper()
	dir = w.TempDir()
	if output, err := exec.CommandContext(w.ctx, "tar", "-xf", archive, "-C", dir).CombinedOutput(); err != nil {
		w.Fatalf("tar: %v\n%s", err, output)
	}
	return dir
}

// expectToDeliver runs the main job with a released binary.
func (w *world) expectToDeliver(binary, value string) {
	w.Helper()
	w.tether.Binary = binary
	w.must(mentions(w.command(0, "version").Stdout, "tether v0.0.0-test "))
	w.start()
	w.writeSource("set", realConfigMap("a", "from: "+value))
	w.awaitRealData("a", data{"from": value})
	w.stop()
}

func TestWhatIsReleasedRuns(t *testing.T) {
	w := withoutStock(t)
	w.addRealCluster()
	w.addSetWith("set")
	host := release.Platform{OS: runtime.GOOS, Arch: runtime.GOARCH}
	r, dist := release.Release{Root: tools.Root(), Version: "v0.0.0-test", Platforms: []release.Platform{host}, Progress: io.Discard}, t.TempDir()

	w.must(r.Dist(w.ctx, release.Tether, dist))
	w.must(release.WriteChecksums(dist))
	folder := fmt.Sprintf("tether_%s_%s_%s", r.Version, host.OS, host.Arch)
	archive, err := os.ReadFile(filepath.Join(dist, folder+".tar.gz"))
	w.must(err)
	sums, err := os.ReadFile(filepath.Join(dist, "SHA256SUMS"))
	w.must(err)
	w.must(mentions(string(sums), fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256(archive), folder)))
	unpacked := filepath.Join(w.untar(filepath.Join(dist, folder+".tar.gz")), folder)
	w.kubectl("", "kustomize", filepath.Join(unpacked, "deploy"))
	w.expectToDeliver(filepath.Join(unpacked, "tether"), "archive")

	built, err := r.Image(w.ctx, release.Tether)
	w.must(err)
	w.must(r.Save(release.Tether, built, filepath.Join(dist, "image.tar")))
	store, err := layout.ImageIndexFromPath(w.untar(filepath.Join(dist, "image.tar")))
	w.must(err)
	digest, err := built.Digest()
	w.must(err)
	saved, err := store.ImageIndex(digest)
	w.must(err)

	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	tag, err := name.NewTag(strings.TrimPrefix(server.URL, "http://") + "/tether:test")
	w.must(err)
	w.must(release.Push(w.ctx, saved, tag))
	image, err := remote.Image(tag, remote.WithContext(w.ctx), remote.WithPlatform(v1.Platform{OS: host.OS, Architecture: host.Arch}))
	w.must(err)
	config, err := image.ConfigFile()
	w.must(err)
	if config.Config.User != "65532:65532" {
		t.Errorf("the image runs as %q", config.Config.User)
	}
	root, err := io.ReadAll(mutate.Extract(image))
	w.must(err)
	entrypoint := filepath.Join(w.untar(w.writeFile(root)), config.Config.Entrypoint[0])
	if program, err := elf.Open(entrypoint); err == nil {
		defer program.Close()
		if program.Section(".interp") != nil {
			t.Error("the binary needs a dynamic linker, which the image lacks")
		}
	}
	w.expectToDeliver(entrypoint, "image")
}
