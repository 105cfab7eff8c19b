package e2e

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/hack/internal/fleet"
	"github.com/tether/tether/hack/internal/lab"
	"github.com/tether/tether/hack/internal/plane"
	"github.com/tether/tether/hack/internal/poll"
	"github.com/tether/tether/hack/internal/proxy"
)

const (
	// patience is far beyond what any step takes, even on a small and busy machine.
	patience = 90 * time.Second
	// resyncOften is for tests that call awaitResyncs. The others keep the default
	// of 10 minutes, so that a resync cannot hide a missed event.
	resyncOften = "--sync-period=1s"
)

var namespaces atomic.Int32

var lackedPermission = regexp.MustCompile(`.*is forbidden: (User ."system:serviceaccount:tether-system:tether."|cannot set).*`)

// A world is one test's namespace on a management cluster.
type world struct {
	*testing.T
	server
	ctx       context.Context
	namespace string
	fleet     *fleet.Fleet
	tether    lab.Tether
	// manager is the "tether run" that was started last.
	manager *lab.Manager
	// These are set by withProvider.
	census       *lab.Census
	stopProvider func()
	// restarted excuses refusals: a new API server refuses all until it has read its roles.
	restarted atomic.Bool
}

func besideStock(t *testing.T) *world {
	t.Parallel()
	return newWorld(t, withStock)
}

func besideRemainder(t *testing.T) *world {
	t.Parallel()
	return newWorld(t, withRemainder)
}

func withoutStock(t *testing.T) *world {
	t.Parallel()
	return newWorld(t, bare)
}

func newWorld(t *testing.T, s server) *world {
	return newWorldIn(t, s, fmt.Sprint("test-", namespaces.Add(1)))
}

func newWorldIn(t *testing.T, s server, namespace string) *world {
	w := &world{T: t, server: s, ctx: t.Context(), tether: lab.NewTether(binary, s.Plane), namespace: namespace}
	w.tether.RunKubeconfig = s.KubeconfigFile(plane.Deployed)
	w.must(s.client.CreateNamespace(w.ctx, w.namespace))
	var err error
	w.fleet, err = fleet.New()
	w.must(err)
	t.Cleanup(w.fleet.Close)
	return w
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// done is must for a call whose result is of no interest.
func (w *world) done(_ metav1.Object, err error) {
	w.Helper()
	w.must(err)
}

func (w *world) eventually(check func() error) {
	w.Helper()
	w.must(poll.Until(w.ctx, patience, func(context.Context) error { return check() }))
}

// start runs tether on the world's namespace until stop, or the end of the test.
func (w *world) start(args ...string) {
	w.Helper()
	manager, err := w.tether.Start(w.ctx, append([]string{"--namespace", w.namespace, "-v=2"}, args...)...)
	w.must(err)
	w.manager = manager
	w.Cleanup(func() { w.dismiss(manager) })
}

// dismiss ends a manager, and fails the test on what its log gives away.
func (w *world) dismiss(manager *lab.Manager) {
	manager.Kill()
	if log, err := manager.Log(); err != nil || strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic:") {
		w.Errorf("tether raced or panicked (%v):\n%s", err, log)
	} else if refusal := lackedPermission.FindString(log); refusal != "" && !w.restarted.Load() {
		w.Errorf("deploy/ lacks a permission: %s", refusal)
	} else if w.Failed() {
		w.Logf("%s ends with:\n%s", manager.LogPath(), manager.Tail())
	}
}

// throughProxy has every later tether reach the management cluster through a proxy.
func (w *world) throughProxy() *proxy.Proxy {
	w.Helper()
	link, err := proxy.Start(w.Config(plane.Tether))
	w.must(err)
	w.Cleanup(link.Close)
	w.tether.Kubeconfig = w.writeFile(link.Kubeconfig(w.Config(plane.Tether).BearerToken))
	w.tether.RunKubeconfig = w.writeFile(link.Kubeconfig(w.Config(plane.Deployed).BearerToken))
	return link
}

func (w *world) stop() {
	w.Helper()
	w.must(w.manager.Stop())
}

func (w *world) log() string {
	w.Helper()
	log, err := w.manager.Log()
	w.must(err)
	return log
}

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

// metric adds up the series that start with prefix.
func (w *world) metric(prefix string) float64 {
	w.Helper()
	sum, err := w.manager.Metric(w.ctx, prefix)
	w.must(err)
	return sum
}

// awaitSyncs returns when a queue has ended so many more syncs. It is how a test
// knows that tether has had its chance to do what it must not.
func (w *world) awaitSyncs(queue string, count int) {
	w.Helper()
	w.must(w.manager.AwaitSyncs(w.ctx, patience, queue, count))
}

// writesSince lists tether's writes in the world's namespace on a server, after
// the first few.
func (w *world) writesSince(s server, skip int) []plane.Request {
	w.Helper()
	requests, err := s.Requests()
	w.must(err)
	return slices.DeleteFunc(slices.Clone(requests), func(r plane.Request) bool {
		return r.User != plane.Tether && r.User != plane.Deployed || !r.IsWrite() || r.Namespace != w.namespace
	})[skip:]
}

func (w *world) events() []corev1.Event {
	w.Helper()
	events, err := w.client.CoreV1().Events(w.namespace).List(w.ctx, metav1.ListOptions{})
	w.must(err)
	return events.Items
}

func (w *world) awaitEvent(eventType, reason string, parts ...string) {
	w.Helper()
	w.eventually(func() error {
		var seen []string
		for _, event := range w.events() {
			if event.Type == eventType && event.Reason == reason && mentions(event.Message, parts...) == nil {
				return nil
			}
			seen = append(seen, event.Reason+": "+event.Message)
		}
		return fmt.Errorf("no %s Event %s with %q among %q", eventType, reason, parts, seen)
	})
}

func mentions(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q does not mention %q", text, part)
		}
	}
	return nil
}

// gone takes the results of a Get.
func gone(obj metav1.Object, err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.New(obj.GetName() + " still exists")
}

// exists takes the results of a Get.
func exists(_ metav1.Object, err error) error { return err }

func hasFinalizer(obj metav1.Object, finalizer string) error {
	if !slices.Contains(obj.GetFinalizers(), finalizer) {
		return fmt.Errorf("%s has the finalizers %v, without %s", obj.GetName(), obj.GetFinalizers(), finalizer)
	}
	return nil
}
