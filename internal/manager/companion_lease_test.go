package manager

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestHowLongAWorkerWaitsForTheCompanion(t *testing.T) {
	const forEver = time.Hour
	for name, test := range map[string]struct {
		holder, listed string
		// The Lease is renewed, or cannot be read, for so long.
		renewedFor, unreadableFor time.Duration
		want                      time.Duration
	}{
		"it lists other controllers": {holder: "a", listed: "machine,machinepools", renewedFor: forEver},
		"it is released":             {listed: "machinepool"},
		"it is renewed":              {holder: "a", listed: "machine,machinepool", renewedFor: forEver, want: forEver},
		"its holder is dead":         {holder: "a", listed: "machinepool", want: 15 * time.Second},
		"its holder dies":            {holder: "a", listed: "machinepool", renewedFor: time.Minute, want: 75 * time.Second},
		"it cannot be read":          {unreadableFor: time.Minute, want: time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				gate := companionGate{interval: time.Second, read: func(context.Context) ([]*coordinationv1.Lease, error) {
					if time.Since(start) < test.unreadableFor {
						return nil, errors.New("timeout")
					}
					return []*coordinationv1.Lease{{
						ObjectMeta: metav1.ObjectMeta{
							ResourceVersion: strconv.Itoa(int(min(time.Since(start), test.renewedFor))),
							Annotations:     map[string]string{controllersAnnotation: test.listed},
						},
						Spec: coordinationv1.LeaseSpec{HolderIdentity: &test.holder, LeaseDurationSeconds: new(int32(15))},
					}}, nil
				}}
				ctx, cancel := context.WithTimeout(t.Context(), forEver)
				defer cancel()
				if started := gate.await(ctx, "machinepool"); time.Since(start) != test.want || started != (test.want < forEver) {
					t.Errorf("await returned %t after %s, want %s", started, time.Since(start), test.want)
				}
			})
		})
	}
}

func TestALeaseThatListsControllersIsNotRenewedOnceItHasLapsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := &coordinationv1.Lease{}
		client := listingLeases{controllers: []string{"a", "b"}, leaseDuration: 15 * time.Second}
		for _, step := range []struct {
			takes time.Duration
			want  error
		}{{}, {takes: 14 * time.Second}, {takes: 2 * time.Second, want: errLeaseLapsed}, {want: errLeaseLapsed}} {
			_, err := client.write(lease, func() (*coordinationv1.Lease, error) {
				time.Sleep(step.takes)
				return lease, nil
			})
			if !errors.Is(err, step.want) || lease.Annotations[controllersAnnotation] != "a,b" {
				t.Fatalf("a write that takes %s gives %v and %v", step.takes, err, lease.Annotations)
			}
		}
	})
}
