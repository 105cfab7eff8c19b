package kube

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

const cluster = `"apiVersion":"cluster.x-k8s.io/v1beta2","kind":"Cluster",`

func TestEventDecoder(t *testing.T) {
	const added = `{"type":"ADDED","object":{` + cluster + `"metadata":{"name":"a"}}}` + "\n"
	for name, test := range map[string]struct {
		stream string
		want   []string
	}{
		"events in either order of keys": {
			added + `{"object":{` + cluster + `"metadata":{"name":"b"}},"type":"DELETED"}` + "\n", []string{"ADDED a", "DELETED b", "EOF"},
		},
		"an error, whose status is of another type than the object's": {
			`{"object":{"kind":"Status","status":"Failure","code":410},"type":"ERROR"}` + "\n", []string{"ERROR 410", "EOF"},
		},
		"an event that is cut off":         {added + added[:40], []string{"ADDED a", "unexpected EOF"}},
		"indented events":                  {strings.Repeat(strings.NewReplacer("{", "{\n  ", ",", ",\r\n  ").Replace(added), 2), []string{"ADDED a", "ADDED a", "EOF"}},
		"events with nothing between them": {strings.Repeat(strings.TrimSpace(added), 2), []string{"ADDED a", "ADDED a", "EOF"}},
		"an indented error after an event": {
			added + "{\n \"type\": \"ERROR\",\n \"object\": {\"status\": \"Failure\", \"code\": 410}\n}", []string{"ADDED a", "ERROR 410", "EOF"},
		},
		"no object":       {`{"type":"ADDED"}` + "\n", []string{errWrongKind.Error()}},
		"a null object":   {`{"type":"ADDED","object":null}` + "\n", []string{errWrongKind.Error()}},
		"another kind":    {strings.Replace(added, "Cluster", "Machine", 1), []string{errWrongKind.Error()}},
		"an unknown type": {`{"type":"MOVED","object":{}}` + "\n", []string{errBadEvent.Error()}},
		"no JSON":         {"<html>\n", []string{"invalid character '<' looking for beginning of value"}},
		"no end":          {`{"type":"` + strings.Repeat("x", maxEventBytes), []string{errEventTooLarge.Error()}},
	} {
		t.Run(name, func(t *testing.T) {
			events := newEventDecoder(io.NopCloser(iotest.HalfReader(strings.NewReader(test.stream))), Clusters)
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

func TestAWatchOpensDespiteADroppedSocket(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
		fmt.Fprintln(w, `{"type":"ADDED","object":{`+cluster+`"metadata":{"name":"a"}}}`)
	}))
	defer server.Close()
	api, err := NewAPI(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	events, err := NewClient(api, Clusters).Source("", "", "").WatchWithContext(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer events.Stop()
	if got, ok := (<-events.ResultChan()).Object.(*clusterv1.Cluster); !ok || got.Name != "a" {
		t.Errorf("got %v", got)
	}
}
