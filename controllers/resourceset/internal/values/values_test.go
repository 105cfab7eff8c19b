package values

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/tether/tether/internal/manifest"
	"github.com/tether/tether/kube"
)

var cluster = &clusterv1.Cluster{
	ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "prod", Labels: map[string]string{"example.com/zone": "1", "empty": ""}},
	Spec: clusterv1.ClusterSpec{
		ClusterNetwork:       clusterv1.ClusterNetwork{Pods: clusterv1.NetworkRanges{CIDRBlocks: []string{"10.0.0.0/16", "fd00::/48"}}},
		ControlPlaneEndpoint: clusterv1.APIEndpoint{Port: 6443},
		Topology: clusterv1.Topology{Variables: []clusterv1.ClusterVariable{
			{Name: "proxy", Value: apiextensionsv1.JSON{Raw: []byte(`{"url": "http://a", "port": 3128, "off": null, "tls": {"on": false}}`)}},
		}},
	},
}

func readFixture(ref addonsv1.ResourceRef) *Object {
	data, exists := map[string]map[string]string{
		"defaults":   {"region": "south", "size": "3"},
		"prod-cloud": {"region": "north"},
	}[ref.Name]
	if !exists {
		return &Object{Ref: ref, Err: errors.New("it does not exist")}
	}
	return &Object{Ref: ref, Data: data}
}

func TestLookup(t *testing.T) {
	const both = "configmap/defaults, Secret/${cluster.name}-cloud"
	type value = manifest.Value
	for name, test := range map[string]struct {
		reference, from string
		mask            bool
		want            value
		wantErr         string
	}{
		"the first CIDR":             {reference: "${cluster.podCIDR}", want: value{Text: "10.0.0.0/16"}},
		"all CIDRs":                  {reference: "${cluster.podCIDRs}", want: value{Text: "10.0.0.0/16,fd00::/48"}},
		"the port":                   {reference: "${cluster.endpoint.port}", want: value{Text: "6443", IsJSON: true}},
		"a label":                    {reference: "${cluster.labels.example.com/zone}", want: value{Text: "1"}},
		"an empty label":             {reference: "${cluster.labels.empty}"},
		"an empty label's default":   {reference: "${cluster.labels.empty:=2}", want: value{Text: "2"}},
		"a string variable":          {reference: "${cluster.variables.proxy.url}", want: value{Text: "http://a"}},
		"false is a value":           {reference: "${cluster.variables.proxy.tls.on:=true}", want: value{Text: "false", IsJSON: true}},
		"a variable's default":       {reference: "${cluster.variables.proxy.off:=2}", want: value{Text: "2", IsJSON: true}},
		"a default that is text":     {reference: "${cluster.variables.other:=1.2.3}", want: value{Text: "1.2.3"}},
		"a default of null":          {reference: "${cluster.variables.other:=null}", want: value{Text: "null"}},
		"a field of a number":        {reference: "${cluster.variables.proxy.port.x}", wantErr: "topology variable proxy.port.x"},
		"no endpoint yet":            {reference: "${cluster.endpoint.host}", wantErr: "spec.controlPlaneEndpoint.host"},
		"from a ConfigMap":           {reference: "${values.size}", from: both, want: value{Text: "3"}},
		"the later object wins":      {reference: "${values.region}", from: both, want: value{Text: "north", Confidential: true}},
		"masked":                     {reference: "${values.region}", from: both, mask: true, want: value{Text: "***", Confidential: true}},
		"no such key":                {reference: "${values.other}", from: both, wantErr: "ConfigMap defaults or Secret prod-cloud"},
		"no objects":                 {reference: "${values.size}", wantErr: "no tether/values-from"},
		"a missing object":           {reference: "${values.size:=1}", from: "configmap/defaults,configmap/absent", wantErr: "does not exist"},
		"an object's name lacks one": {reference: "${values.size}", from: "configmap/${cluster.labels.team}", wantErr: "label team"},
	} {
		t.Run(name, func(t *testing.T) {
			v := Values{Cluster: cluster, From: test.from, Read: readFixture, Mask: test.mask}
			got, err := v.Lookup(manifest.ReferencesIn(test.reference)[0])
			if (err != nil) != (test.wantErr != "") || err != nil && !strings.Contains(err.Error(), test.wantErr) {
				t.Fatalf("got the error %v, want %q", err, test.wantErr)
			}
			if err == nil && got != test.want {
				t.Errorf("got %+v, want %+v", got, test.want)
			}
		})
	}
}

func TestTheDigestCoversOnlyWhatWasAskedFor(t *testing.T) {
	digest := func(labels map[string]string) string {
		v := Values{Cluster: &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Labels: labels}}}
		_, _ = v.Lookup(manifest.Reference{Name: "cluster.labels.a", HasDefault: true})
		return v.Digest()
	}
	if base := digest(map[string]string{"a": "1"}); base != digest(map[string]string{"a": "1", "b": "2"}) || base == digest(map[string]string{"a": "2"}) || base == digest(nil) {
		t.Error("the digest does not follow the one label that is used")
	}
}

func TestTheCacheFetchesOncePerVersionAndKnowsWhomToWake(t *testing.T) {
	reads := 0
	cache := NewCache(func(_ context.Context, _ string, ref addonsv1.ResourceRef) *Object {
		reads++
		return readFixture(ref)
	})
	a, b := kube.Key{Namespace: "fleet", Name: "a"}, kube.Key{Namespace: "fleet", Name: "b"}
	ref := addonsv1.ResourceRef{Kind: "ConfigMap", Name: "defaults"}
	cache.Get(t.Context(), a, ref)
	cache.Get(t.Context(), b, ref)
	cache.Retain(a, []addonsv1.ResourceRef{ref})
	cache.Retain(b, nil)
	if woken := cache.Changed("fleet", ref); reads != 1 || !slices.Equal(woken, []string{"a"}) {
		t.Errorf("after %d reads, a change wakes %v", reads, woken)
	}
	cache.Get(t.Context(), a, ref)
	cache.Retain(a, nil)
	if reads != 2 || len(cache.entries)+len(cache.usedBy) > 0 {
		t.Errorf("after %d reads, the cache holds %v and %v", reads, cache.entries, cache.usedBy)
	}
}
