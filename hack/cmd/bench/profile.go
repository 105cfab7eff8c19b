package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/pprof"
	"strconv"

	"golang.org/x/sync/errgroup"
)

// profiled keeps profiles of a trial of tether, if they are asked for: the next
// few seconds of tether and of the API server, and the fleet until finish.
func (r *rig) profiled(ctx context.Context, name string, seconds int) (finish func() error) {
	if !r.profile || r.manager == nil {
		return func() error { return nil }
	}
	prefix := fmt.Sprintf("trial%d-%s-%d", r.rigs, name, r.size)
	progress("Profiling as %s", prefix)
	keep := func(kind string, profile []byte, err error) error {
		if err != nil {
			return fmt.Errorf("taking the %s profile: %w", kind, err)
		}
		return os.WriteFile(filepath.Join(r.out, fmt.Sprintf("%s-%s.pprof", prefix, kind)), profile, 0o644)
	}
	ofTether := func(kind, path string) error {
		profile, err := r.manager.Diagnostic(ctx, "/debug/pprof/"+path)
		return keep(kind, []byte(profile), err)
	}

	var remote errgroup.Group
	remote.Go(func() error {
		return errors.Join(ofTether("cpu", fmt.Sprint("profile?seconds=", seconds)), ofTether("heap", "heap"))
	})
	remote.Go(func() error {
		profile, err := r.client.CoreV1().RESTClient().Get().AbsPath("/debug/pprof/profile").Param("seconds", strconv.Itoa(seconds)).DoRaw(ctx)
		return keep("apiserver", profile, err)
	})
	var fleet bytes.Buffer
	err := pprof.StartCPUProfile(&fleet)
	return func() error {
		pprof.StopCPUProfile()
		return errors.Join(keep("fleet", fleet.Bytes(), err), remote.Wait())
	}
}
