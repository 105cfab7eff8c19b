package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"

	"github.com/tether/tether/hack/internal/fleet"
)

const (
	// hangingCount is above tether's default concurrency, so a fixed pool would stall.
	hangingCount = 24
	// writeTimeout is when tether gives up on a write, which would free such a pool.
	writeTimeout = 15 * time.Second
)

func ownUnreachable(ctx context.Context, s *stage) error {
	newcomer, err := s.simulate(ctx)
	if err != nil {
		return err
	}
	doing("Adding the Cluster %s, whose API server is down", newcomer.Name())
	newcomer.StartOutage()
	if err := s.register(ctx, newcomer); err != nil {
		return err
	}
	if err := awaitEach(ctx, []workload{newcomer}, s.hasEmptyEntry); err != nil {
		return err
	}
	saw("Its binding is owned by the set and has an entry for it, with nothing applied")

	doing("Bringing its API server up")
	newcomer.EndOutage()
	if err := awaitEach(ctx, []workload{newcomer}, hasVersion("2"), hasGreeting); err != nil {
		return err
	}
	saw("%s has both add-ons", newcomer.Name())
	return s.awaitSettled(ctx)
}

// hasEmptyEntry requires a binding that the set owns, and that claims no delivery.
func (s *stage) hasEmptyEntry(ctx context.Context, w workload) error {
	set, err := s.client.ResourceSets(namespace).Get(ctx, setName)
	if err != nil {
		return err
	}
	binding, err := s.client.Bindings(namespace).Get(ctx, w.Name())
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(binding.Spec.Bindings, func(entry addonsv1.ResourceSetBinding) bool {
		return entry.ClusterResourceSetName == setName && len(entry.Resources) == 0
	}) {
		return errors.New("its binding has no empty entry for the set")
	}
	return checkOwner(binding, set)
}

func outrunHanging(ctx context.Context, s *stage) error {
	hanging := s.simulated[:hangingCount]
	healthy := append(asWorkloads(s.simulated[hangingCount:]), s.real)
	doing("Making %d clusters leave every write unanswered, and editing the source to version 3", len(hanging))
	for _, w := range hanging {
		w.HangWrites()
	}
	start := time.Now()
	if err := s.setVersion(ctx, "3"); err != nil {
		return err
	}
	if err := awaitEach(ctx, healthy, hasVersion("3")); err != nil {
		return err
	}
	elapsed := since(start)
	if elapsed >= writeTimeout {
		return fmt.Errorf("the healthy clusters waited %s, long enough for the hanging writes to time out", elapsed)
	}
	for _, w := range hanging {
		if err := await(ctx, func(context.Context) error { return w.checkWriteUnanswered() }); err != nil {
			return err
		}
	}
	saw("The other %d have version 3 after %s, while a write hangs on each of the %d", len(healthy), elapsed, len(hanging))

	doing("Letting the writes through")
	for _, w := range hanging {
		w.ReleaseWrites()
	}
	if err := awaitEach(ctx, s.workloads(), hasVersion("3")); err != nil {
		return err
	}
	saw("All %d clusters have version 3", len(s.workloads()))
	return s.awaitSettled(ctx)
}

func (w simulatedWorkload) checkWriteUnanswered() error {
	if !slices.ContainsFunc(w.Requests(), func(r fleet.Request) bool { return r.IsWrite() && r.Code == 0 }) {
		return fmt.Errorf("no write hangs on %s", w.Name())
	}
	return nil
}

func reportFailure(ctx context.Context, s *stage) error {
	const refusal = "settings are frozen for the holidays"
	strict := s.simulated[6]
	doing("Making %s refuse the settings, and editing the source to version 4", strict.Name())
	strict.RejectWrites(settingsLocation.name, metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: refusal})
	if err := s.setVersion(ctx, "4"); err != nil {
		return err
	}
	var message string
	err := await(ctx, func(ctx context.Context) error {
		condition, err := s.client.CheckSetCondition(ctx, namespace, setName, addonsv1.ClusterResourceSetResourcesAppliedCondition, metav1.ConditionFalse)
		if err != nil {
			return err
		}
		message = condition.Message
		for _, part := range []string{strict.Name(), refusal, fmt.Sprintf("%d applied", len(s.workloads())-1)} {
			if !strings.Contains(message, part) {
				return fmt.Errorf("the condition says %q, without %q", message, part)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	saw("The set reports ResourcesApplied=False")
	quote(message)

	doing("Making %s accept them again", strict.Name())
	strict.AcceptWrites(settingsLocation.name)
	if err := awaitEach(ctx, s.workloads(), hasVersion("4")); err != nil {
		return err
	}
	if err := s.awaitSettled(ctx); err != nil {
		return err
	}
	saw("All %d clusters have version 4, and the set reports ResourcesApplied=True", len(s.workloads()))
	return nil
}
