package remote

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func answerRetryAfter(code int, retryAfter, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	}
}

func TestParseRetryAfter(t *testing.T) {
	now := time.Date(2030, time.January, 1, 0, 0, 0, int(time.Second/2), time.UTC)
	date := func(offset time.Duration) string { return now.Add(offset).Format(http.TimeFormat) }
	for _, test := range []struct {
		name, retryAfter, date string
		want                   time.Duration
	}{
		{name: "seconds", retryAfter: "30", want: 30 * time.Second},
		{name: "zero", retryAfter: "0", want: time.Second},
		{name: "negative", retryAfter: "-5", want: time.Second},
		{name: "neither a number nor a date", retryAfter: "soon", want: time.Second},
		{name: "a day", retryAfter: "86400", want: maxRetryAfter},
		{name: "more than 64 bits", retryAfter: "99999999999999999999999", want: maxRetryAfter},
		{name: "a date is rounded up", retryAfter: date(time.Minute), want: time.Minute},
		{name: "a past date", retryAfter: date(-time.Minute), want: time.Second},
		{name: "a date from a slow clock", retryAfter: date(-time.Minute), date: date(-3 * time.Minute), want: 2 * time.Minute},
	} {
		t.Run(test.name, func(t *testing.T) {
			if got := parseRetryAfter(http.Header{"Retry-After": {test.retryAfter}, "Date": {test.date}}, now); got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}

func TestARequestReturnsTheDelayAtOnce(t *testing.T) {
	const evictionStatus = `{"kind":"Status","status":"Failure","code":429,"details":{"retryAfterSeconds":1,"causes":[{"reason":"DisruptionBudget"}]}}`
	for _, test := range []struct {
		name        string
		code        int
		body        string
		wantTooMany bool
		wantCause   metav1.CauseType
	}{
		{name: "429 with a Status", code: http.StatusTooManyRequests, body: evictionStatus, wantTooMany: true, wantCause: "DisruptionBudget"},
		{name: "429 with a proxy's page", code: http.StatusTooManyRequests, body: "<html>", wantTooMany: true},
		{name: "503 with no body", code: http.StatusServiceUnavailable, wantTooMany: true},
		{name: "504", code: http.StatusGatewayTimeout},
	} {
		t.Run(test.name, func(t *testing.T) {
			withPool(t, func(t *testing.T, f *fixture) {
				f.workload.override(otherRequest, answerRetryAfter(test.code, "30", test.body))
				connection := f.connect(f.prod)
				started := time.Now()
				errs := map[string]error{}
				_, errs["Apply"] = connection.Apply(t.Context(), configMaps, settings, anObject)
				_, errs["Create"] = connection.Create(t.Context(), configMaps, settings.Namespace, anObject)
				_, errs["PATCH"] = connection.Client.Patch(types.MergePatchType).AbsPath("/any").Body(anObject).DoRaw(t.Context())
				errs["DELETE"] = connection.Client.Delete().AbsPath("/any").Do(t.Context()).Error()
				errs["GET"] = connection.Client.Get().AbsPath("/any").Do(t.Context()).Error()

				if requests := f.workload.count(otherRequest); requests != len(errs) || time.Since(started) > 0 {
					t.Errorf("%d calls took %d requests and %s", len(errs), requests, time.Since(started))
				}
				for call, err := range errs {
					seconds, _ := apierrors.SuggestsClientDelay(err)
					if seconds != 30 || apierrors.IsTooManyRequests(err) != test.wantTooMany || Broken(err) {
						t.Errorf("%s: got %v, with a delay of %d s and broken %t", call, err, seconds, Broken(err))
					}
					if test.wantCause != "" && !apierrors.HasStatusCause(err, test.wantCause) {
						t.Errorf("%s: the server's cause is lost", call)
					}
					if want := fmt.Sprint("the server answered ", test.code, " ", http.StatusText(test.code)); Explain(err) != want {
						t.Errorf("%s: explained as %q, want %q", call, Explain(err), want)
					}
				}
			})
		})
	}
}

func TestDialsAndNodeWatchesWaitAsTheyAreAsked(t *testing.T) {
	const delay = 100 * time.Second
	dial := func(f *fixture) { f.connect(f.prod) }
	watchNodes := func(f *fixture) {
		for {
			if _, err := f.view(f.prod, "pool"); err == nil {
				return
			}
			time.Sleep(time.Second)
		}
	}
	for request, untilServed := range map[string]func(*fixture){
		getService: dial, getNamespace: dial, listingNodes: watchNodes, watchingNodes: watchNodes,
	} {
		t.Run(request, func(t *testing.T) {
			withPool(t, func(t *testing.T, f *fixture) {
				f.workload.override(request, func(w http.ResponseWriter, r *http.Request) {
					f.workload.override(request, nil)
					answerRetryAfter(http.StatusTooManyRequests, fmt.Sprint(delay.Seconds()), "")(w, r)
				})
				started := time.Now()
				untilServed(f)
				synctest.Wait()
				if took := time.Since(started); took < delay || took > delay+time.Second {
					t.Errorf("served after %s, want %s", took, delay)
				}
			})
		})
	}
}
