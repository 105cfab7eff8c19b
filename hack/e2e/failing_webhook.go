package e2e

import (
	"net/http"
	"net/http/httptest"

	"k8s.io/client-go/util/cert"
)

// startFailingWebhook serves an admission webhook that answers every review with 503.
func (w *world) startFailingWebhook() (url string, caBundle []byte) {
	w.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
		rw.WriteHeader(http.StatusServiceUnavailable)
	}))
	w.Cleanup(server.Close)
	caBundle, err := cert.EncodeCertificates(server.Certificate())
	w.must(err)
	return server.URL, caBundle
}
