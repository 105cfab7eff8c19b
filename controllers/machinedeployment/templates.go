package machinedeployment

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

type reference = clusterv1.ContractVersionedObjectReference

// templateRefs returns md's references to its bootstrap and infrastructure templates.
func templateRefs(md *deployment) []reference {
	machine := &md.Spec.Template.Spec
	var refs []reference
	for _, ref := range []reference{machine.Bootstrap.ConfigRef, machine.InfrastructureRef} {
		if strings.HasSuffix(ref.Kind, clusterv1.TemplateSuffix) {
			refs = append(refs, ref)
		}
	}
	return refs
}

// templateKey is the key of the index deploymentsByTemplate.
func templateKey(kind schema.GroupKind, name string) string { return kind.String() + "/" + name }

// reconcileTemplates makes the Cluster an owner of each template, and adds those
// that cannot be used to the status. It tries them all, and returns the first error.
func (r *reconciler) reconcileTemplates(ctx context.Context, hasSets bool) error {
	var firstErr error
	for _, ref := range templateRefs(r.md()) {
		err := r.reconcileTemplate(ctx, ref, hasSets)
		if firstErr == nil {
			firstErr = err
		}
	}
	return firstErr
}

func (r *reconciler) reconcileTemplate(ctx context.Context, ref reference, hasSets bool) error {
	templates, err := r.stores.templates.Kind(ctx, ref.GroupKind())
	if err != nil {
		if ctx.Err() != nil {
			return err
		}
		// No retry is needed: templateKindChanged is called when this can change.
		r.status.addTemplateProblem(templateKindProblem(ref, err))
		return nil
	}
	template, err := templates.Latest(ctx, kube.Key{Namespace: r.md().Namespace, Name: ref.Name})
	if err != nil {
		return err
	}
	if template == nil {
		r.status.addTemplateProblem(problem{
			reason:  reasonTemplateMissing,
			message: fmt.Sprintf("%s %s does not exist. Create it, or correct the reference in spec.template.spec", ref.Kind, ref.Name),
		})
		return nil
	}
	if handover.IsMoving(template) {
		return nil
	}
	owned := kube.Copy(template)
	if err := r.clusterOwner.Own(ctx, owned, hasSets); err != nil {
		return err
	}
	_, err = templates.Patch(ctx, template, owned)
	return err
}

// templateKindProblem explains why no template of ref's kind can be read.
func templateKindProblem(ref reference, err error) problem {
	switch {
	case errors.Is(err, kube.ErrNotInstalled):
		return problem{
			reason: reasonTemplateMissing,
			message: fmt.Sprintf("%s %s does not exist, because its CRD is not installed. Install the provider of %s, or correct the reference in spec.template.spec",
				ref.Kind, ref.Name, ref.GroupKind()),
		}
	case apierrors.IsForbidden(err):
		return problem{
			reason: reasonTemplateForbidden,
			message: fmt.Sprintf("tether is not allowed to read %s, so it cannot use the template %s. Grant tether's ServiceAccount get, list, watch and patch on that kind",
				ref.GroupKind(), ref.Name),
		}
	}
	return problem{reason: reasonTemplateUnreadable, message: fmt.Sprintf("tether cannot use the template %s: %v. Check the provider's installation", ref.Name, err)}
}
