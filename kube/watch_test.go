package kube

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestEventDecoder(t *testing.T) {
	const added = `{"type":"ADDED","object":{"kind":"Cluster","metadata":{"name":"a"}}}` + "\n"
	for name, test := range map[string]struct {
		stream string
		want   []string
	}{
		"events in either order of keys": {
			added + `{"object":{"metadata":{"name":"b"}},"type":"DELETED"}` + "\n", []string{"ADDED a", "DELETED b", "EOF"},
		},
		"an error, whose status is of another type than the object's": {
			`{"object":{"kind":"Status","status":"Failure","code":410},"type":"ERROR"}` + "\n", []string{"ERROR 410", "EOF"},
		},
		"an event that is cut off": {added + added[:40], []string{"ADDED a", "EOF"}},
		"no object":                {`{"type":"ADDED","object":null}` + "\n", []string{errBadEvent.Error()}},
		"an unknown type":          {`{"type":"MOVED","object":{}}` + "\n", []string{errBadEvent.Error()}},
		"no JSON":                  {"<html>\n", []string{"invalid character '<' looking for beginning of value"}},
		"no end":                   {strings.Repeat(" ", maxEventBytes+1), []string{"bufio.Scanner: token too long"}},
	} {
		t.Run(name, func(t *testing.T) {
			events := newEventDecoder(io.NopCloser(iotest.HalfReader(strings.NewReader(test.stream))), Clusters.Empty)
			var got []string
			for {
				eventType, obj, err := events.Decode()
				if err != nil {
					got = append(got, err.Error())
					break
				}
				switch obj := obj.(type) {
				case *metav1.Status:
					got = append(got, fmt.Sprint(eventType, " ", obj.Code))
				case *clusterv1.Cluster:
					got = append(got, fmt.Sprint(eventType, " ", obj.Kind, obj.Name))
				}
			}
			if !slices.Equal(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}
