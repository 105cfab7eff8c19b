package object

import (
	"bytes"
	"encoding/base64"
	"testing"
)

func TestWithoutInjectedFields(t *testing.T) {
	const (
		role     = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: a}\n"
		webhooks = "apiVersion: admissionregistration.k8s.io/v1\nkind: MutatingWebhookConfiguration\nmetadata: {name: a}\n"
		service  = "apiVersion: apiregistration.k8s.io/v1\nkind: APIService\nmetadata: {name: a, annotations: {text: \"\\x85 \\x7f <&>\"}}\n"
		crd      = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: a}\n"
	)
	pem := base64.StdEncoding.EncodeToString([]byte("-----BEGIN CERTIFICATE-----\n"))
	for _, test := range []struct {
		name, manifest string
		// want is empty if the manifest stays as it is.
		want, wantPaths string
	}{
		{name: "an ordinary role", manifest: role + "rules: []\naggregationRule: null"},
		{name: "an aggregated role", manifest: role + "rules: []\naggregationRule: {}", want: role + "aggregationRule: {}", wantPaths: "f:rules: {}"},
		{name: "an aggregated role without rules", manifest: role + "aggregationRule: {}", wantPaths: "f:rules: {}"},
		{
			name:      "one webhook of two",
			manifest:  webhooks + "webhooks: [{name: a, clientConfig: {caBundle: " + pem + "}}, {name: b, clientConfig: {caBundle: Cg==}}]",
			want:      webhooks + "webhooks: [{name: a, clientConfig: {caBundle: " + pem + "}}, {name: b, clientConfig: {}}]",
			wantPaths: `f:webhooks: {'k:{"name":"b"}': {f:clientConfig: {f:caBundle: {}}}}`,
		},
		{name: "an empty bundle", manifest: service + "spec: {caBundle: ''}", want: service + "spec: {}", wantPaths: "f:spec: {f:caBundle: {}}"},
		{name: "a null bundle", manifest: service + "spec: {caBundle: null}", want: service + "spec: {}", wantPaths: "f:spec: {f:caBundle: {}}"},
		{name: "a word in base64", manifest: service + "spec: {caBundle: VE9ETw==}", want: service + "spec: {}", wantPaths: "f:spec: {f:caBundle: {}}"},
		{name: "not base64", manifest: service + "spec: {caBundle: $CA}"},
		{name: "a default in a schema", manifest: crd + "spec: {versions: [{schema: {default: {caBundle: Cg==}}}]}"},
		{name: "another kind", manifest: "{apiVersion: example.com/v1, kind: APIService, metadata: {name: a}, spec: {caBundle: Cg==}}"},
		{name: "webhooks of the wrong type", manifest: webhooks + "webhooks: [7, {name: a, clientConfig: [{caBundle: Cg==}]}]"},
	} {
		t.Run(test.name, func(t *testing.T) {
			object := parse(t, test.manifest)
			want := object.JSON
			if test.want != "" {
				want = parse(t, test.want).JSON
			}
			got, paths := withoutInjectedFields(object)
			if !bytes.Equal(got, want) {
				t.Errorf("got  %s\nwant %s", got, want)
			}
			if (paths == nil) != (test.wantPaths == "") || paths != nil && !paths.Equals(toFields(t, test.wantPaths)) {
				t.Errorf("the paths are %v", paths)
			}
		})
	}
}
