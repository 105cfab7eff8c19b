package kube

import (
	"syscall"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestWhenAWatchMayBeResumed(t *testing.T) {
	busy := apierrors.NewTooManyRequests("busy", 1)
	for _, test := range []struct {
		name    string
		attempt resumeAttempt
		want    resumeAction
	}{
		{name: "a watch that ran to its timeout", want: returnResult},
		{name: "a busy server", attempt: resumeAttempt{err: busy}, want: returnResult},
		{name: "a slow server", attempt: resumeAttempt{took: time.Minute}, want: checkVersion},
		{name: "a server that is down", attempt: resumeAttempt{err: syscall.ECONNREFUSED}, want: listAgain},
		{name: "a cut connection", attempt: resumeAttempt{interrupted: true}, want: checkVersion},
		{name: "a cut, then one dropped socket", attempt: resumeAttempt{interrupted: true, took: 1100 * time.Millisecond}, want: checkVersion},
		{name: "a cut, then a proxy with no backend", attempt: resumeAttempt{interrupted: true, took: 5 * time.Second}, want: listAgain},
		{name: "a cut, then a server that is starting", attempt: resumeAttempt{interrupted: true, err: busy}, want: listAgain},
	} {
		t.Run(test.name, func(t *testing.T) {
			if got := test.attempt.action(); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}
