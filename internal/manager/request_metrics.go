package manager

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/client-go/transport"
)

// The values of the label "server".
const (
	managementServer = "management"
	workloadServer   = "workload"
)

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(request *http.Request) (*http.Response, error) {
	return f(request)
}

type requestMetrics struct {
	requests  *prometheus.CounterVec
	durations *prometheus.HistogramVec
}

func newRequestMetrics(registry prometheus.Registerer) requestMetrics {
	return requestMetrics{
		requests: promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
			Name: "tether_api_requests_total",
			Help: `Requests to API servers. The code is "none" if there was no answer.`,
		}, []string{"server", "method", "code"}),
		durations: promauto.With(registry).NewHistogramVec(prometheus.HistogramOpts{
			Name:    "tether_api_request_duration_seconds",
			Help:    "Time until an API server began to answer.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}, []string{"server"}),
	}
}

// instrument returns a transport wrapper that counts and times each request.
func (m requestMetrics) instrument(server string) transport.WrapperFunc {
	durations := m.durations.WithLabelValues(server)
	return func(next http.RoundTripper) http.RoundTripper {
		return roundTripperFunc(func(request *http.Request) (*http.Response, error) {
			started := time.Now()
			response, err := next.RoundTrip(request)
			code := "none"
			if err == nil {
				code = strconv.Itoa(response.StatusCode)
			}
			m.requests.WithLabelValues(server, request.Method, code).Inc()
			durations.Observe(time.Since(started).Seconds())
			return response, err
		})
	}
}
