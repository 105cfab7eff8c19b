package ownership

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"

	"github.com/tether/tether/kube"
)

// versioned is a MachineDeployment, MachineSet or MachinePool of v1beta1, with
// only the fields that an upgrade moves. A patch of it can change no other.
type versioned struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Template struct {
			Spec struct {
				InfrastructureRef apiVersionOnly `json:"infrastructureRef"`
				Bootstrap         struct {
					ConfigRef apiVersionOnly `json:"configRef"`
				} `json:"bootstrap"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

type apiVersionOnly struct {
	APIVersion string `json:"apiVersion,omitempty"`
}

func (v *versioned) DeepCopyObject() runtime.Object {
	copied := *v
	v.DeepCopyInto(&copied.ObjectMeta)
	return &copied
}

// upgradeSpecReferences moves the references in obj's template to their providers' contract
// versions. Where v1beta2 is served, they store no version.
func (w *Worker) upgradeSpecReferences(ctx context.Context, g *graph, obj *object) error {
	if !w.versions.onlyV1Beta1() || obj.kind.Group != clusterKind.Group || g.isPaused(obj) {
		return nil
	}
	before := &versioned{ObjectMeta: metav1.ObjectMeta{Namespace: obj.Namespace, Name: obj.Name, ResourceVersion: obj.ResourceVersion}}
	after := kube.Copy(before)
	for _, reference := range obj.references {
		contract := w.versions.current(reference.to.kind)
		if contract.Name == "" || reference.version == contract.Kind.Version {
			continue
		}
		ref := &after.Spec.Template.Spec.InfrastructureRef
		if reference.referenceRole == bootstrap {
			ref = &after.Spec.Template.Spec.Bootstrap.ConfigRef
		}
		ref.APIVersion = contract.Kind.GroupVersion().String()
	}
	if after.Spec == before.Spec {
		return nil
	}
	own := w.versions.current(obj.kind)
	if _, err := kube.NewClient(w.config.API, kube.ResourceOf(own.Kind, own.Plural, &versioned{})).Patch(ctx, before, after); err != nil {
		return err
	}
	w.repairs.WithLabelValues(string(OldVersion)).Inc()
	klog.FromContext(ctx).Info("Moved a template's references to their providers' current versions", "object", obj.id().String())
	return nil
}
