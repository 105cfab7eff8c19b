package machinedeployment

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/kube"
)

type reference = clusterv1.ContractVersionedObjectReference

func templatesOf(d *deployment) (refs []reference) {
	for _, ref := range []reference{d.Spec.Template.Spec.Bootstrap.ConfigRef, d.Spec.Template.Spec.InfrastructureRef} {
		if strings.HasSuffix(ref.Kind, clusterv1.TemplateSuffix) {
			refs = append(refs, ref)
		}
	}
	return refs
}

// ownTemplates makes the Cluster an owner of each template, and notes those that are missing.
func (p *pass) ownTemplates(ctx context.Context) (firstErr error) {
	for _, ref := range templatesOf(p.md) {
		templates, err := p.templates.Kind(ctx, ref.GroupKind())
		if err != nil {
			p.missing = append(p.missing, err.Error())
			continue
		}
		template, err := templates.Latest(ctx, kube.Key{Namespace: p.md.Namespace, Name: ref.Name})
		switch {
		case err != nil:
			return err
		case template == nil:
			p.missing = append(p.missing, fmt.Sprintf("%s %s does not exist", ref.Kind, ref.Name))
		case !handover.IsMoving(template):
			owned := kube.Copy(template)
			if err = p.clusterOwner.Own(ctx, owned, len(p.owned) > 0); err == nil {
				_, err = templates.Patch(ctx, template, owned)
			}
			firstErr = cmp.Or(firstErr, err)
		}
	}
	return firstErr
}
