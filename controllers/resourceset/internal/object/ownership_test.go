package object

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestReassign(t *testing.T) {
	const (
		configMap = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"
		complete  = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {selector: {}, template: {spec: {containers: [{name: a, image: a}]}}}}"
		noImage   = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {selector: {}, template: {spec: {containers: [{name: a}]}}}}"
		injected  = "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: a}, spec: {caBundle: Cg==}}"
		service   = "{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {selector: {a: b}, ports: [{port: 1}]}}"
		onePort   = "{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {ports: [{port: 1}]}}"
		webhooks  = "{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: a}, webhooks: [{name: a, sideEffects: None}]}"

		ports          = `f:ports: {.: {}, 'k:{"port":2}': {.: {}, f:port: {}}}`
		createdService = "f:spec: {f:selector: {}, f:type: {}, " + ports + "}"
		patchedWebhook = `f:webhooks: {'k:{"name":"a"}': {f:failurePolicy: {}}}`

		keyA      = "f:data: {f:a: {}}"
		keysAB    = "f:data: {.: {}, f:a: {}, f:b: {}}"
		created   = "{f:metadata: {f:labels: {f:a: {}}}, f:spec: {f:selector: {}, f:replicas: {}, f:strategy: {}}}"
		declared  = "f:spec: {f:selector: {}, f:strategy: {}}"
		undecided = "{f:metadata: {f:labels: {f:a: {}}}, f:spec: {f:replicas: {}}}"
	)
	for _, test := range []struct {
		name, manifest string
		options        ApplyOptions
		// applied is what tether's apply owns, and updated what the manager owns by create or update.
		applied, manager, updated, subresource string
		updatedLater, hasOwner                 bool
		wantApplied, wantUpdated               string
		// onlyShared is set if the change leaves nothing for another apply to remove.
		onlyShared bool
	}{
		{
			name: "what tether created", manifest: configMap, manager: "tether", updated: keysAB,
			wantApplied: keysAB,
		},
		{
			name: "what an ApplyOnce set still ships", manifest: configMap, options: ApplyOptions{KeepCreated: true},
			applied: keyA, manager: "tether", updated: keysAB,
			wantApplied: keyA, wantUpdated: keysAB,
		},
		{
			name: "an update in place of an apply", manifest: configMap, options: ApplyOptions{KeepCreated: true},
			manager: updateFieldManager, updated: keysAB,
			wantApplied: keysAB,
		},
		{
			name: "another program's", manifest: configMap, options: ApplyOptions{WrittenByStock: true, First: true},
			applied: keyA, manager: "kubectl", updated: keysAB,
			wantApplied: keyA, wantUpdated: keysAB,
		},
		{
			name: "what stock recorded", manifest: configMap, options: ApplyOptions{WrittenByStock: true}, manager: "manager", updated: keysAB,
			wantApplied: keysAB,
		},
		{
			name: "a subresource", manifest: configMap, options: ApplyOptions{WrittenByStock: true}, manager: "manager", updated: keysAB, subresource: "status",
			wantUpdated: keysAB,
		},
		{
			name: "without a record, only what is shared", manifest: configMap, options: ApplyOptions{First: true},
			applied: keyA, manager: "manager", updated: keysAB,
			wantApplied: "f:data: {.: {}, f:a: {}}", wantUpdated: "f:data: {f:b: {}}", onlyShared: true,
		},
		{
			name: "what is shared with the object's controller", manifest: configMap, options: ApplyOptions{First: true},
			applied: keyA, manager: "manager", updated: keysAB, hasOwner: true,
			wantApplied: keyA, wantUpdated: keysAB,
		},
		{
			name: "a workload at first", manifest: complete, options: ApplyOptions{First: true}, manager: "manager", updated: created, updatedLater: true,
			wantApplied: declared, wantUpdated: undecided,
		},
		{
			name: "a workload that its creator has left alone", manifest: complete, manager: "manager", updated: created,
			wantApplied: declared, wantUpdated: undecided,
		},
		{
			name: "a workload that its creator still writes to", manifest: complete, manager: "manager", updated: created, updatedLater: true,
			wantUpdated: created,
		},
		{
			name: "a workload with an owner", manifest: complete, options: ApplyOptions{First: true}, manager: "manager", updated: created, hasOwner: true,
			wantUpdated: created,
		},
		{
			name: "a workload that the manifest only patches", manifest: noImage, options: ApplyOptions{First: true},
			applied: declared, manager: "manager", updated: created,
			wantApplied: declared, wantUpdated: created,
		},
		{
			name: "a workload that another program created", manifest: complete, options: ApplyOptions{First: true},
			manager: "manager", updated: "f:spec: {f:strategy: {}}",
			wantUpdated: "f:spec: {f:strategy: {}}",
		},
		{
			name: "a Service's ports", manifest: service, manager: "manager", updated: createdService,
			wantApplied: "f:spec: {" + ports + "}", wantUpdated: "f:spec: {f:selector: {}, f:type: {}}",
		},
		{
			name: "a Service that the manifest only patches", manifest: onePort, manager: "manager", updated: createdService,
			wantUpdated: createdService,
		},
		{
			name: "webhooks without their CA bundles", manifest: webhooks, manager: "manager",
			updated:     `f:webhooks: {.: {}, 'k:{"name":"b"}': {.: {}, f:clientConfig: {f:url: {}, f:caBundle: {}}}}`,
			wantApplied: `f:webhooks: {.: {}, 'k:{"name":"b"}': {.: {}, f:clientConfig: {f:url: {}}}}`,
			wantUpdated: `f:webhooks: {'k:{"name":"b"}': {f:clientConfig: {f:caBundle: {}}}}`,
		},
		{
			name: "webhooks that a controller only patches", manifest: webhooks, manager: "manager", updated: patchedWebhook,
			wantUpdated: patchedWebhook,
		},
		{
			name: "an injected field", manifest: injected, options: ApplyOptions{WrittenByStock: true},
			manager: "manager", updated: "f:spec: {f:caBundle: {}, f:group: {}}",
			wantApplied: "f:spec: {f:group: {}}", wantUpdated: "f:spec: {f:caBundle: {}}",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			live := &metav1.ObjectMeta{CreationTimestamp: metav1.Unix(1000, 0)}
			updated := entryOf(t, test.manager, metav1.ManagedFieldsOperationUpdate, test.updated)
			updated.Subresource = test.subresource
			updated.Time = new(live.CreationTimestamp)
			if test.updatedLater {
				updated.Time.Time = updated.Time.Add(time.Second)
			}
			live.ManagedFields = append(live.ManagedFields, updated)
			if test.applied != "" {
				live.ManagedFields = append(live.ManagedFields, entryOf(t, "tether", metav1.ManagedFieldsOperationApply, test.applied))
			}
			if test.hasOwner {
				live.OwnerReferences = []metav1.OwnerReference{{Name: "operator"}}
			}

			a := newApplier(Client{object: parse(t, test.manifest)}, test.options)
			result, err := a.reassign(live)
			if err != nil {
				t.Fatal(err)
			}
			got, err := ownersIn(result.entries)
			if err != nil {
				t.Fatal(err)
			}
			if !got.ours.below.Equals(toFields(t, test.wantApplied)) || !got.theirs.below.Equals(toFields(t, test.wantUpdated)) {
				t.Errorf("tether's apply owns\n%v\nand %s owns\n%v", got.ours.below, test.manager, got.theirs.below)
			}
			if result.changed != (test.wantUpdated != test.updated) || result.gained != (test.wantApplied != test.applied && !test.onlyShared) {
				t.Errorf("changed is %t, and gained is %t", result.changed, result.gained)
			}

			live.ManagedFields = result.entries
			if again, err := a.reassign(live); err != nil || again.changed {
				t.Errorf("a second time gives %+v, %v", again, err)
			}
		})
	}
}
