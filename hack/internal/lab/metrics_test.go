package lab

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

const metricsPage = `# HELP tether_syncs_total Finished syncs, by outcome.
# TYPE tether_syncs_total counter
tether_syncs_total{outcome="done",queue="a"} 2
tether_syncs_total{outcome="done",queue="b"} 3
tether_syncs_total{outcome="error",queue="a"} 0
tether_leader 1
tether_leader_changes 7
`

func serveMetrics(t *testing.T) *Manager {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, metricsPage)
	}))
	t.Cleanup(server.Close)
	return &Manager{DiagnosticsURL: server.URL}
}

func TestReadingAMissingMetricIsAnError(t *testing.T) {
	manager := serveMetrics(t)
	for _, test := range []struct {
		name, selector string
		want           float64
		wantErr        error
	}{
		{name: "all series", selector: "tether_syncs_total", want: 5},
		{name: "by the first label", selector: `tether_syncs_total{outcome="done"`, want: 5},
		{name: "by all labels", selector: `tether_syncs_total{outcome="done",queue="b"}`, want: 3},
		{name: "a series at zero", selector: `tether_syncs_total{outcome="error"`, want: 0},
		{name: "a name that starts another", selector: "tether_leader", want: 1},
		{name: "an unknown name", selector: "tether_reconciles_total", wantErr: ErrNoSuchMetric},
		{name: "part of a name", selector: "tether_syncs", wantErr: ErrNoSuchMetric},
		{name: "an unknown label value", selector: `tether_syncs_total{outcome="failed"`, wantErr: ErrNoSuchMetric},
		{name: "labels out of order", selector: `tether_syncs_total{queue="a"`, wantErr: ErrNoSuchMetric},
	} {
		t.Run(test.name, func(t *testing.T) {
			got, err := manager.Metric(t.Context(), test.selector)
			if got != test.want || !errors.Is(err, test.wantErr) {
				t.Errorf("got %g and the error %v, want %g and %v", got, err, test.want, test.wantErr)
			}
		})
	}
}

func TestAwaitingAMissingQueueIsAnError(t *testing.T) {
	err := serveMetrics(t).AwaitSyncs(t.Context(), time.Minute, "misspelled", 0)
	if !errors.Is(err, ErrNoSuchMetric) {
		t.Errorf("got %v, want %v", err, ErrNoSuchMetric)
	}
}
