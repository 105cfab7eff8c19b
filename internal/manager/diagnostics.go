package manager

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"

	"github.com/tether/tether/kube"
)

const (
	// admissionLife is how long a revoked token may still be let in.
	admissionLife = time.Minute
	// Strangers must not be able to make tether flood the API server.
	reviewsPerSecond, reviewBurst = 5, 20
)

var (
	tokenReviews   = kube.ResourceOf(authenticationv1.SchemeGroupVersion.WithKind("TokenReview"), "tokenreviews", &authenticationv1.TokenReview{})
	subjectReviews = kube.ResourceOf(authorizationv1.SchemeGroupVersion.WithKind("SubjectAccessReview"), "subjectaccessreviews", &authorizationv1.SubjectAccessReview{})
)

// diagnosticsServer leaves out pprof where nobody is checked, as stock does.
func (o *Options) diagnosticsServer(api *kube.API, registry prometheus.Gatherer) (*server, error) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	s := &server{what: "diagnostics", flag: "diagnostics-address", address: o.diagnosticsAddress, handler: mux}
	if o.insecureDiagnostics {
		return s, nil
	}
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	s.handler = &doorman{api: api, next: mux, admitted: cache.NewExpiring(), reviews: flowcontrol.NewTokenBucketPassiveRateLimiter(reviewsPerSecond, reviewBurst)}

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	certificate, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "tether"}, key)
	if err != nil {
		return nil, err
	}
	s.tls = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate.Raw}, PrivateKey: key}}}
	return s, nil
}

// A doorman lets in those whom the management cluster allows to get the path.
type doorman struct {
	api      *kube.API
	next     http.Handler
	admitted *cache.Expiring
	reviews  flowcontrol.PassiveRateLimiter
}

func (d *doorman) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	token, hasToken := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	pass := sha256.Sum256([]byte(token + "\n" + r.URL.Path))
	if _, known := d.admitted.Get(pass); !known {
		code := http.StatusUnauthorized
		if hasToken {
			code = d.review(r.Context(), token, r.URL.Path)
		}
		if code != http.StatusOK {
			http.Error(w, http.StatusText(code), code)
			return
		}
		d.admitted.Set(pass, true, admissionLife)
	}
	d.next.ServeHTTP(w, r)
}

// review returns an HTTP status.
func (d *doorman) review(ctx context.Context, token, path string) int {
	if !d.reviews.TryAccept() {
		return http.StatusTooManyRequests
	}
	who, err := kube.NewClient(d.api, tokenReviews).Create(ctx, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}})
	if err != nil {
		return cannotReview(err)
	} else if !who.Status.Authenticated {
		return http.StatusUnauthorized
	}
	user := who.Status.User
	question := authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: "get", Path: path},
	}
	for key, values := range user.Extra {
		question.Extra[key] = authorizationv1.ExtraValue(values)
	}
	answer, err := kube.NewClient(d.api, subjectReviews).Create(ctx, &authorizationv1.SubjectAccessReview{Spec: question})
	if err != nil {
		return cannotReview(err)
	} else if !answer.Status.Allowed {
		return http.StatusForbidden
	}
	return http.StatusOK
}

func cannotReview(err error) int {
	klog.ErrorS(err, "Cannot check a request for diagnostics; let tether create tokenreviews and subjectaccessreviews, or use --insecure-diagnostics")
	return http.StatusServiceUnavailable
}
