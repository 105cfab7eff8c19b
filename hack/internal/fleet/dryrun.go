package fleet

import (
	"encoding/json"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

// isDryRun reports whether a request asks for its result without storing it. The
// option is in the query, except that a delete may have its options in the body.
func isDryRun(r *http.Request, body []byte) (bool, error) {
	values := r.URL.Query()["dryRun"]
	if r.Method == http.MethodDelete && len(body) > 0 {
		options, err := decodeDeleteOptions(r.Header.Get("Content-Type"), body)
		if err != nil {
			return false, apierrors.NewBadRequest(err.Error())
		}
		// Like a real server, this ignores the query when there is a body.
		values = options.DryRun
	}
	for _, value := range values {
		if value != metav1.DryRunAll {
			return false, apierrors.NewBadRequest(fmt.Sprintf("dryRun is %q, and only %q is supported", value, metav1.DryRunAll))
		}
	}
	return len(values) > 0, nil
}

func decodeDeleteOptions(mediaType string, body []byte) (*metav1.DeleteOptions, error) {
	options := &metav1.DeleteOptions{}
	if mediaType == runtime.ContentTypeProtobuf {
		return options, runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), body, options)
	}
	return options, json.Unmarshal(body, options)
}
