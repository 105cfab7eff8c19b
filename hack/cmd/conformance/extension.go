package main

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	hooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"

	"github.com/tether/tether/hack/internal/certs"
	"github.com/tether/tether/hack/internal/poll"
)

// patchedCommand is what the extension adds to the workers' bootstrap configuration.
const patchedCommand = "echo patched"

// An extension is a runtime extension with one patch, and a hook that holds a Cluster's deletion.
type extension struct {
	*httptest.Server
	deletionsHeld  atomic.Int32
	allowsDeletion atomic.Bool
}

// addExtension starts the extension, and has the ClusterClass use its patch.
func (s *suite) addExtension(ctx context.Context) error {
	serving, err := certs.NewServing()
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(serving.Cert, serving.Key)
	if err != nil {
		return err
	}
	s.extension = &extension{}
	hooks := http.NewServeMux()
	prefix := "POST /" + hooksv1.GroupVersion.String()
	hooks.Handle(prefix+"/discovery", serveHook(discover))
	hooks.Handle(prefix+"/generatepatches/patch", serveHook(generatePatches))
	hooks.Handle(prefix+"/beforeclusterdelete/hold", serveHook(s.extension.beforeClusterDelete))
	s.extension.Server = httptest.NewUnstartedServer(hooks)
	s.extension.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	s.extension.StartTLS()

	config := fmt.Sprintf("{apiVersion: runtime.cluster.x-k8s.io/v1beta2, kind: ExtensionConfig, metadata: {name: lab}, spec: {clientConfig: {url: %q, caBundle: %q}}}",
		s.extension.URL, base64.StdEncoding.EncodeToString(serving.CA))
	if _, err := s.management.Kubectl(ctx, config, "create", "--filename=-"); err != nil {
		return err
	}
	_, err = s.management.Kubectl(ctx, "", "patch", "clusterclass/in-memory", "--namespace", namespace, "--type=merge",
		"--patch", `{"spec": {"patches": [{"name": "lab", "external": {"generatePatchesExtension": "patch.lab"}}]}}`)
	return err
}

func serveHook[Request, Response any](answer func(*Request) Response) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(answer(&request)) // The caller notices a reply that is cut short.
	})
}

func discover(*hooksv1.DiscoveryRequest) (response hooksv1.DiscoveryResponse) {
	response.Status = hooksv1.ResponseStatusSuccess
	for name, hook := range map[string]string{"patch": "GeneratePatches", "hold": "BeforeClusterDelete"} {
		response.Handlers = append(response.Handlers, hooksv1.ExtensionHandler{
			Name: name, RequestHook: hooksv1.GroupVersionHook{APIVersion: hooksv1.GroupVersion.String(), Hook: hook},
		})
	}
	slices.SortFunc(response.Handlers, func(a, b hooksv1.ExtensionHandler) int { return strings.Compare(a.Name, b.Name) })
	return response
}

func generatePatches(request *hooksv1.GeneratePatchesRequest) (response hooksv1.GeneratePatchesResponse) {
	response.Status = hooksv1.ResponseStatusSuccess
	for _, item := range request.Items {
		var template metav1.TypeMeta
		if json.Unmarshal(item.Object.Raw, &template) == nil && template.Kind == "KubeadmConfigTemplate" {
			response.Items = append(response.Items, hooksv1.GeneratePatchesResponseItem{
				UID: item.UID, PatchType: hooksv1.JSONMergePatchType,
				Patch: fmt.Appendf(nil, `{"spec": {"template": {"spec": {"preKubeadmCommands": [%q]}}}}`, patchedCommand),
			})
		}
	}
	return response
}

func (e *extension) beforeClusterDelete(*hooksv1.BeforeClusterDeleteRequest) (response hooksv1.BeforeClusterDeleteResponse) {
	response.Status = hooksv1.ResponseStatusSuccess
	if !e.allowsDeletion.Load() {
		e.deletionsHeld.Add(1)
		response.RetryAfterSeconds = 1
	}
	return response
}

// checkPatch looks at the bootstrap configuration of a worker, which has come through tether's MachineSet.
func (s *suite) checkPatch(ctx context.Context) error {
	worker, err := s.anyWorker(ctx)
	if err != nil {
		return err
	}
	return s.expectField(ctx, "kubeadmconfig/"+worker.Spec.Bootstrap.ConfigRef.Name, "{.spec.preKubeadmCommands[0]}", patchedCommand)
}

// expectDeletionHeld takes a Cluster that has just been deleted, and lets it go once the hook has been asked several times.
func (s *suite) expectDeletionHeld(ctx context.Context) error {
	defer s.extension.allowsDeletion.Store(true)
	const asks = 3
	return s.await(ctx, func(ctx context.Context) error {
		held := s.extension.deletionsHeld.Load()
		worker, err := s.anyWorker(ctx)
		if err == nil && worker.DeletionTimestamp != nil {
			err = errors.New("a worker is being deleted")
		}
		if _, bindingErr := s.client.Bindings(namespace).Get(ctx, clusterName); err != nil || bindingErr != nil {
			return poll.Abort(fmt.Errorf("while BeforeClusterDelete holds the deletion: %w", errors.Join(err, bindingErr)))
		}
		if held < asks {
			return fmt.Errorf("BeforeClusterDelete was asked %d times, want %d", held, asks)
		}
		return nil
	})
}
