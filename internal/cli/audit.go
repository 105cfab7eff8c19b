package cli

import (
	"context"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tether/tether/controllers/ownership"
	"github.com/tether/tether/kube"
)

// This file has what check, repair and tree share.

var namespaceResource = kube.ResourceOf(corev1.SchemeGroupVersion.WithKind("Namespace"), "namespaces", &metav1.PartialObjectMetadata{})

// auditOwnership reads every Cluster API object in the scope, and checks its owner
// references. It also returns the namespace, which is empty for all.
func auditOwnership(ctx context.Context, scope *scopeFlags, droppedVersions []schema.GroupVersion) (*ownership.Survey, string, error) {
	api, namespace, err := scope.connect(ctx, kube.Definitions.Kind)
	if err != nil {
		return nil, "", err
	}
	// A mistyped namespace is empty, and would otherwise be reported as clean.
	if namespaceIsMissing(ctx, api, namespace) {
		return nil, "", fmt.Errorf("there is no namespace %s; choose another with -n", namespace)
	}
	survey, err := ownership.Take(ctx, api, namespace, droppedVersions)
	return survey, namespace, err
}

// namespaceIsMissing is false if the user may not read Namespaces.
func namespaceIsMissing(ctx context.Context, api *kube.API, namespace string) bool {
	if namespace == metav1.NamespaceAll {
		return false
	}
	found, err := kube.NewClient(api, namespaceResource).Get(ctx, kube.Key{Name: namespace})
	return found == nil && err == nil
}

func summarizeFindings(survey *ownership.Survey, namespace string) string {
	where := describeScope(namespace)
	if len(survey.Findings) == 0 {
		return fmt.Sprintf("No findings on %d objects in %s.", survey.Objects(), where)
	}
	repairable := 0
	for _, finding := range survey.Findings {
		if finding.Repairable {
			repairable++
		}
	}
	return fmt.Sprintf("%d findings on %d objects in %s. 'tether repair' can fix %d.", len(survey.Findings), survey.Objects(), where, repairable)
}

func printFindings(out io.Writer, findings []ownership.Finding) error {
	if len(findings) == 0 {
		return nil
	}
	table := newTable(out)
	printRow(table, "NAMESPACE", "OBJECT", "FAULT", "REPAIRABLE", "DETAIL")
	for _, finding := range findings {
		printRow(table, finding.Namespace, finding.Kind+"/"+finding.Name, string(finding.Fault), describeRepairable(finding), finding.Detail+": "+finding.Harm)
	}
	return table.Flush()
}

func describeRepairable(finding ownership.Finding) string {
	switch {
	case !finding.Repairable:
		return "no"
	case finding.Paused:
		return "yes (paused)"
	}
	return "yes"
}
