package election

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const forEver = 30 * time.Minute

// An otherProgram renews its Lease from one time to another, counted from the start of the test.
type otherProgram struct {
	isStock, released bool
	listed            string
	from, until       time.Duration
	unreadableFor     time.Duration
}

func electionBeside(other otherProgram) *Election {
	start := time.Now()
	list := func(_ context.Context, query metav1.ListOptions) (*coordinationv1.LeaseList, error) {
		now := time.Since(start)
		if now < other.unreadableFor {
			return nil, errors.New("timeout")
		}
		if now < other.from || other.isStock != (query.FieldSelector == stockLeases) {
			return &coordinationv1.LeaseList{}, nil
		}
		renewed := min(now, other.until)
		lease := coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{ResourceVersion: strconv.Itoa(int(renewed)), Annotations: map[string]string{controllersAnnotation: other.listed}},
			Spec:       coordinationv1.LeaseSpec{LeaseDurationSeconds: new(int32(15)), RenewTime: &metav1.MicroTime{Time: start.Add(renewed)}},
		}
		if !other.released {
			lease.Spec.HolderIdentity = new("other")
		}
		return &coordinationv1.LeaseList{Items: []coordinationv1.Lease{lease}}, nil
	}
	return &Election{options: Options{RetryPeriod: time.Second}, others: &otherLeases{list: list}}
}

func TestHowLongAControllerWaits(t *testing.T) {
	for name, test := range map[string]struct {
		other otherProgram
		want  time.Duration
	}{
		"tether lists others":       {other: otherProgram{listed: "machinedeployment,machinepools", until: forEver}},
		"tether lists none":         {other: otherProgram{until: forEver}},
		"tether lists it":           {other: otherProgram{listed: "ownership,machinepool", until: forEver}, want: forEver},
		"tether has let go":         {other: otherProgram{listed: "machinepool", released: true}},
		"tether dies":               {other: otherProgram{listed: "machinepool", until: time.Minute}, want: 75 * time.Second},
		"stock runs":                {other: otherProgram{isStock: true, until: forEver}, want: forEver},
		"stock has just stopped":    {other: otherProgram{isStock: true}, want: 15 * time.Second},
		"stock stopped long ago":    {other: otherProgram{isStock: true, until: -2 * time.Hour}},
		"the Leases cannot be read": {other: otherProgram{unreadableFor: time.Minute}, want: time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				ctx, cancel := context.WithTimeout(t.Context(), forEver)
				defer cancel()
				if started := electionBeside(test.other).await(ctx, "machinepool"); time.Since(start) != test.want || started != (test.want < forEver) {
					t.Errorf("await returned %t after %s, want %s", started, time.Since(start), test.want)
				}
			})
		})
	}
}

func TestAStockManagerThatStartsLaterEndsTheCompanion(t *testing.T) {
	for _, hasStarted := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			e := electionBeside(otherProgram{isStock: true, from: time.Minute, until: forEver})
			e.hasStarted.Store(hasStarted)
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			if err := e.Monitor(nil).Start(ctx); (err != nil) != hasStarted {
				t.Errorf("with controllers that run: %t, got %v", hasStarted, err)
			}
		})
	}
}

func TestALeaderThatWasFrozenWritesNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := &Election{options: Options{RenewDeadline: 10 * time.Second}, own: &ownLease{controllers: []string{"a", "b"}, duration: 15 * time.Second}}
		errSent := errors.New("sent")
		transport := e.RefuseWritesOnceLapsed(roundTripperFunc(func(*http.Request) (*http.Response, error) { return nil, errSent }))
		lease := &coordinationv1.Lease{}
		for _, step := range []struct {
			frozenFor              time.Duration
			wantWrite, wantRenewal error
		}{
			{frozenFor: time.Hour, wantWrite: errSent}, // It is still a standby.
			{frozenFor: 9 * time.Second, wantWrite: errSent},
			{frozenFor: 11 * time.Second, wantWrite: errLapsed},
			{frozenFor: 15 * time.Second, wantWrite: errLapsed, wantRenewal: errLapsed},
			{wantWrite: errLapsed, wantRenewal: errLapsed},
		} {
			time.Sleep(step.frozenFor)
			_, writeErr := transport.RoundTrip(&http.Request{Method: http.MethodPatch}) //nolint:bodyclose // There is no response.
			_, renewalErr := e.own.write(lease, func() (*coordinationv1.Lease, error) { return lease, nil })
			if !errors.Is(writeErr, step.wantWrite) || !errors.Is(renewalErr, step.wantRenewal) || lease.Annotations[controllersAnnotation] != "a,b" {
				t.Fatalf("after %s, a write gives %v and a renewal %v, with %v", step.frozenFor, writeErr, renewalErr, lease.Annotations)
			}
		}
	})
}
