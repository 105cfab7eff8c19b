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

	"github.com/tether/tether/internal/access"
	"github.com/tether/tether/kube"
)

const (
	// authorizationTTL is how long an allowed request is cached, and so how long a
	// revoked token keeps working.
	authorizationTTL = time.Minute
	// Each unknown token costs a request to the API server. The limit keeps an
	// unauthenticated client from flooding that server through tether.
	reviewsPerSecond = 5
	reviewBurst      = 20
)

var tokenReviews = kube.Resource[*authenticationv1.TokenReview]{
	Kind:          authenticationv1.SchemeGroupVersion.WithKind("TokenReview"),
	Plural:        "tokenreviews",
	ClusterScoped: true,
	Empty:         &authenticationv1.TokenReview{},
}

// newDiagnosticsServer serves metrics and profiles. Like stock, it leaves the
// profiles out under --insecure-diagnostics, where anyone could read them.
func newDiagnosticsServer(options *Options, api *kube.API, registry prometheus.Gatherer) (*server, error) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	s := &server{name: "diagnostics", addressFlag: "diagnostics-address", address: options.diagnosticsAddress, handler: mux}
	if options.insecureDiagnostics {
		return s, nil
	}

	mux.Handle("GET /debug/pprof/", profilesHandler())
	s.handler = newAuthorizer(mux, func(ctx context.Context, token, path string) (int, error) {
		return reviewRequest(ctx, api, token, path)
	})
	certificate, err := newSelfSignedCertificate()
	if err != nil {
		return nil, err
	}
	if s.tls, err = options.tls.config(); err != nil {
		return nil, err
	}
	s.tls.Certificates = []tls.Certificate{certificate}
	return s, nil
}

func profilesHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	return mux
}

func newSelfSignedCertificate() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	certificate, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "tether"}, key)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.Certificate{Certificate: [][]byte{certificate.Raw}, PrivateKey: key}, nil
}

// A reviewFunc returns the HTTP status for a token and a path: 200, 401 or 403.
type reviewFunc func(ctx context.Context, token, path string) (status int, err error)

// An authorizer passes on the requests whose bearer token may get their path.
type authorizer struct {
	next    http.Handler
	review  reviewFunc
	limiter flowcontrol.PassiveRateLimiter
	// allowed has the hash of each token and path that was recently allowed.
	allowed *cache.Expiring
}

func newAuthorizer(next http.Handler, review reviewFunc) *authorizer {
	return &authorizer{
		next:    next,
		review:  review,
		limiter: flowcontrol.NewTokenBucketPassiveRateLimiter(reviewsPerSecond, reviewBurst),
		allowed: cache.NewExpiring(),
	}
}

func (a *authorizer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if status := a.authorize(r); status != http.StatusOK {
		http.Error(w, http.StatusText(status), status)
		return
	}
	a.next.ServeHTTP(w, r)
}

func (a *authorizer) authorize(r *http.Request) (status int) {
	token, hasToken := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !hasToken {
		return http.StatusUnauthorized
	}
	key := sha256.Sum256([]byte(token + "\n" + r.URL.Path))
	if _, cached := a.allowed.Get(key); cached {
		return http.StatusOK
	}
	if !a.limiter.TryAccept() {
		return http.StatusTooManyRequests
	}
	status, err := a.review(r.Context(), token, r.URL.Path)
	if err != nil {
		klog.ErrorS(err, "Cannot authorize a request for diagnostics. Allow tether to create tokenreviews and subjectaccessreviews, or use --insecure-diagnostics")
		return http.StatusServiceUnavailable
	}
	if status == http.StatusOK {
		a.allowed.Set(key, true, authorizationTTL)
	}
	return status
}

// reviewRequest asks the management cluster whose token this is, and whether that user may get the path.
func reviewRequest(ctx context.Context, api *kube.API, token, path string) (status int, err error) {
	tokenReview, err := kube.NewClient(api, tokenReviews).Create(ctx, &authenticationv1.TokenReview{
		Spec: authenticationv1.TokenReviewSpec{Token: token},
	})
	if err != nil {
		return 0, err
	}
	if !tokenReview.Status.Authenticated {
		return http.StatusUnauthorized, nil
	}

	user := tokenReview.Status.User
	spec := authorizationv1.SubjectAccessReviewSpec{
		User:                  user.Username,
		UID:                   user.UID,
		Groups:                user.Groups,
		Extra:                 map[string]authorizationv1.ExtraValue{},
		NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: "get", Path: path},
	}
	for key, values := range user.Extra {
		spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	accessReview, err := kube.NewClient(api, access.SubjectAccessReviews).Create(ctx, &authorizationv1.SubjectAccessReview{Spec: spec})
	if err != nil {
		return 0, err
	}
	if !accessReview.Status.Allowed {
		return http.StatusForbidden, nil
	}
	return http.StatusOK, nil
}
