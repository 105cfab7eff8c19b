package remote

import (
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// maxRetryAfter keeps one wrong reply from cutting a cluster off for good.
	maxRetryAfter = time.Hour
	// maxStatusBytes is far more than any Status that asks for a delay.
	maxStatusBytes = 64 << 10
)

// A retryAfterFilter turns a reply that asks for a delay into an error, so that the
// caller decides how to wait. Given the reply itself, client-go would sleep and retry
// up to ten times while the caller holds a worker, and then report a timeout.
type retryAfterFilter struct{ next http.RoundTripper }

func (f retryAfterFilter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := f.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	retriable := response.StatusCode == http.StatusTooManyRequests || response.StatusCode >= http.StatusInternalServerError
	if !retriable || response.Header.Get("Retry-After") == "" {
		return response, nil
	}
	defer response.Body.Close()

	status := readStatus(request, response)
	status.Details.RetryAfterSeconds = int32(parseRetryAfter(response.Header, time.Now()).Seconds())
	if status.Code == http.StatusTooManyRequests || status.Code == http.StatusServiceUnavailable {
		// With the header, both say that the server as a whole wants fewer requests.
		status.Reason = metav1.StatusReasonTooManyRequests
	}
	return nil, &apierrors.StatusError{ErrStatus: status}
}

// readStatus returns the Status in a failed reply, or makes one up if the body is
// something else, such as a proxy's page. Its Details are never nil.
func readStatus(request *http.Request, response *http.Response) metav1.Status {
	var status metav1.Status
	body, err := io.ReadAll(io.LimitReader(response.Body, maxStatusBytes))
	isStatus := err == nil && json.Unmarshal(body, &status) == nil && status.Status == metav1.StatusFailure
	if !isStatus {
		code := response.StatusCode
		status = apierrors.NewGenericServerResponse(code, request.Method, schema.GroupResource{}, "", http.StatusText(code), 0, false).ErrStatus
	}
	status.Code = int32(response.StatusCode)
	if status.Details == nil {
		status.Details = &metav1.StatusDetails{}
	}
	return status
}

// parseRetryAfter returns whole seconds, from one to maxRetryAfter. The header is a
// number of seconds or a date. Anything else counts as one second.
func parseRetryAfter(header http.Header, now time.Time) time.Duration {
	value := header.Get("Retry-After")
	var seconds float64
	if number, err := strconv.ParseUint(value, 10, 64); err == nil || errors.Is(err, strconv.ErrRange) {
		seconds = float64(number)
	} else if date, err := http.ParseTime(value); err == nil {
		// The date is by the server's clock, which may differ from ours.
		if serverNow, err := http.ParseTime(header.Get("Date")); err == nil {
			now = serverNow
		}
		seconds = math.Ceil(date.Sub(now).Seconds())
	}
	return time.Duration(min(max(seconds, 1), maxRetryAfter.Seconds())) * time.Second
}
