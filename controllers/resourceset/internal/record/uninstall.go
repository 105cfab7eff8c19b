package record

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tether/tether/controllers/resourceset/internal/applier"
	"github.com/tether/tether/controllers/resourceset/internal/binding"
	"github.com/tether/tether/controllers/resourceset/internal/fleet"
	"github.com/tether/tether/controllers/resourceset/internal/object"
	"github.com/tether/tether/controllers/resourceset/internal/problem"
)

// OfUninstall is how a cluster stands after an attempt to uninstall a set that is not done.
func OfUninstall(attempt *applier.Attempt) fleet.Report {
	err := attempt.Err
	isRoutine := apierrors.IsConflict(err) || apierrors.IsTooManyRequests(err)
	switch {
	case err == nil, isRoutine && attempt.FailingFor() < transientFor:
		return delivering.Report
	case errors.Is(err, object.ErrTerminating):
		return fleet.WaitingFor(problem.Explain(err, false))
	}
	return failed(problem.ApplyFailed, "cannot uninstall: "+problem.Explain(err, false)).Report
}

// Report is how a cluster stands that cannot be reached.
func (u Unreachable) Report() fleet.Report { return u.report.Report }

// WithUninstallReport returns a note that has what "tether status" cannot work out.
func WithUninstallReport(note binding.Note, r fleet.Report, now metav1.Time) binding.Note {
	return withReport(note, report{Report: r, onlyTheClusterShows: true}, now)
}
