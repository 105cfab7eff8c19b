package resourceset

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func namesIn(items []*item) (names []string) {
	for _, it := range items {
		names = append(names, it.Name)
	}
	return names
}

func TestWhatIsSentAndInWhichOrder(t *testing.T) {
	app, space := sourceOf("app", "Pod/pod", "Secret/secret"), sourceOf("space", "Namespace/namespace")
	missing := faultySource(sourceOf("missing").ref, sourceMissing, "does not exist")
	wrongType := faultySource(sourceOf("private").ref, wrongSecretType, "its type is wrong")
	for name, test := range map[string]struct {
		recorded, matching []*edition
		want               []string
	}{
		"Namespaces lead, across sets": {nil, []*edition{editionOf("a", applyOnce, app), editionOf("b", applyOnce, space)}, []string{"namespace", "secret", "pod"}},
		"only what is not recorded":    {[]*edition{editionOf("a", applyOnce, app)}, []*edition{editionOf("a", applyOnce, app, space)}, []string{"namespace"}},
		"a missing source is passed":   {nil, []*edition{editionOf("a", applyOnce, missing, space)}, []string{"namespace"}},
		"a wrong type stops its set":   {nil, []*edition{editionOf("a", applyOnce, wrongType, app), editionOf("b", applyOnce, space)}, []string{"namespace"}},
	} {
		if got := namesIn(pack(stocksBinding(test.recorded...), test.matching, nil).unsent()); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestAStalledObjectGoesLast(t *testing.T) {
	due := pack(nil, []*edition{editionOf("a", applyOnce, sourceOf("a", "Namespace/slow", "Pod/pod"), sourceOf("b", "Pod/other"))}, nil)
	due[0].stalls, due[0].items[0].stalls = 1, 1
	if got := namesIn(due.unsent()); !slices.Equal(got, []string{"other", "pod", "slow"}) {
		t.Errorf("got %v", got)
	}
}

func TestARefusedObjectRestsLongerAndLonger(t *testing.T) {
	var it item
	attempts := 0
	for now := time.Unix(0, 0); now.Unix() < 600; now = now.Add(5 * time.Second) {
		if !it.resting(now) {
			attempts++
			it.conclude(errors.New("refused"), now)
		}
	}
	if attempts < 10 || attempts > 20 {
		t.Errorf("120 passes in 10 minutes made %d attempts", attempts)
	}
}

func TestARevertUndoesAnEditThatWasNeverRecorded(t *testing.T) {
	original := editionOf("set", reconcile, sourceOf("a", "Pod/original"))
	binding := stocksBinding(original)
	edit := pack(binding, []*edition{editionOf("set", reconcile, sourceOf("a", "Pod/edited"))}, nil)
	if due := pack(binding, []*edition{original}, edit); len(due) > 0 {
		t.Errorf("an edit that was never sent made %v due", namesIn(due.unsent()))
	}
	edit[0].touched = true
	if got := namesIn(pack(binding, []*edition{original}, edit).unsent()); !slices.Equal(got, []string{"original"}) {
		t.Errorf("got %v", got)
	}
}

// Objects fail, records are lost and the process restarts, all at random.
func TestRandomDeliveriesFinishAndRepeatNothingRecorded(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		var sources []*source
		for i := range 4 {
			sources = append(sources, sourceOf(fmt.Sprint("s", i), fmt.Sprint("Pod/a", i), fmt.Sprint("Namespace/b", i), fmt.Sprint("Pod/c", i)))
		}
		editions := []*edition{editionOf("once", applyOnce, sources[:2]...), editionOf("always", reconcile, sources[2:]...)}
		binding := keepBooks(prod, nil, editions, rosterOf())
		stored := map[string]bool{}

		due := pack(binding, editions, nil)
		for pass := 0; len(due) > 0; pass++ {
			if pass == 500 {
				t.Fatalf("seed %d: %v are still due", seed, namesIn(due.unsent()))
			}
			for _, it := range due.unsent() {
				if last := recordOf(binding, it.parcel.edition.set.Name, it.parcel.source.ref); last != nil && *last.Applied {
					t.Fatalf("seed %d: %s is sent after its source was recorded", seed, it.Name)
				}
				it.parcel.touched, it.sent, it.err = true, true, nil
				if random.IntN(3) == 0 {
					it.sent, it.err = false, errors.New("refused")
				}
				stored[it.Name] = stored[it.Name] || it.sent
			}
			if random.IntN(4) > 0 {
				record(binding, due.receipts(), metav1.Unix(int64(pass), 0))
			}
			if random.IntN(4) == 0 {
				due = nil
			}
			due = pack(binding, editions, due)
		}
		for _, source := range sources {
			for _, object := range source.bundle.Objects {
				if !stored[object.Name] {
					t.Fatalf("seed %d: %s is recorded, but never arrived", seed, object.Name)
				}
			}
		}
	}
}
