package manager

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tether/tether/internal/handover"
	"github.com/tether/tether/internal/worker"
	"github.com/tether/tether/remote"
)

// Options are the flags of "tether run".
type Options struct {
	version                           string
	available                         []*worker.Definition
	manage                            string
	controllerNames, namespaces       []string
	syncPeriod                        time.Duration
	qps                               float32
	burst                             int
	remote                            remote.Config
	healthAddress, diagnosticsAddress string
	insecureDiagnostics               bool
	election                          electionFlags
	constructors                      map[*worker.Definition]worker.Constructor

	// These are set by complete.
	mode        handover.Mode
	controllers []*worker.Definition
	// apiVersion is the newest of Cluster API's that the server has. It is set by run.
	apiVersion string
}

// NewOptions adds the flags of "tether run" to f.
func NewOptions(version string, controllers []*worker.Definition, f *pflag.FlagSet) *Options {
	o := &Options{version: version, available: controllers, constructors: map[*worker.Definition]worker.Constructor{}}
	f.StringVar(&o.manage, "manage", string(handover.OnlyHandedOver), "which objects to manage: handed-over, or all where no stock manager runs these controllers")
	f.StringSliceVar(&o.controllerNames, "controllers", worker.Names(controllers), "controllers to run")
	f.StringSliceVarP(&o.namespaces, "namespace", "n", nil, "namespace to watch; repeatable (default all)")
	f.DurationVar(&o.syncPeriod, "sync-period", 10*time.Minute, "how often every object is looked at again")
	f.IntVar(&o.remote.Concurrency, "clustercache-concurrency", 100, "workload clusters to dial at once; a slow dial stops counting")
	f.Float32Var(&o.remote.QPS, "clustercache-client-qps", 100, "requests per second to each workload cluster; 0 for no limit")
	f.IntVar(&o.remote.Burst, "clustercache-client-burst", 200, "burst of requests to each workload cluster")
	f.Float32Var(&o.qps, "kube-api-qps", 0, "requests per second to the management cluster (default no limit)")
	f.IntVar(&o.burst, "kube-api-burst", 200, "burst of requests to the management cluster, if --kube-api-qps is set")
	f.BoolVar(&o.remote.AllowInsecure, "allow-insecure-kubeconfigs", false, "accept workload kubeconfigs that do not verify the server's certificate")
	f.StringVar(&o.healthAddress, "health-addr", ":9440", "address of /healthz and /readyz; port 0 picks a free one, and 0 alone turns it off")
	f.StringVar(&o.diagnosticsAddress, "diagnostics-address", ":8443", "address of /metrics and /debug/pprof, over HTTPS with token review; port 0 picks a free one, and 0 alone turns it off")
	f.BoolVar(&o.insecureDiagnostics, "insecure-diagnostics", false, "serve /metrics to anyone over plain HTTP, and no pprof")
	o.election.addTo(f)
	for _, c := range controllers {
		o.constructors[c] = c.Setup(f)
	}
	return o
}

// Complete checks the flags.
func (o *Options) Complete() (err error) {
	if o.mode, err = handover.ParseMode(o.manage); err != nil {
		return err
	}
	for _, name := range o.controllerNames {
		c, err := worker.Find(o.available, name)
		if err != nil {
			return fmt.Errorf("--controllers: %w", err)
		}
		if !slices.Contains(o.controllers, c) {
			o.controllers = append(o.controllers, c)
		}
	}
	for _, namespace := range o.namespaces {
		if err := CheckNamespace(namespace); err != nil {
			return err
		}
	}
	switch {
	case len(o.controllers) == 0:
		return errors.New("--controllers is empty; name at least one, or leave the flag out")
	case o.syncPeriod < time.Second:
		return fmt.Errorf("--sync-period is %s; use 1s or more", o.syncPeriod)
	}
	for _, number := range []struct {
		flag         string
		value, least float64
	}{
		{"clustercache-concurrency", float64(o.remote.Concurrency), 1},
		{"clustercache-client-qps", float64(o.remote.QPS), 0},
		{"clustercache-client-burst", float64(o.remote.Burst), 1},
		{"kube-api-qps", float64(o.qps), 0},
		{"kube-api-burst", float64(o.burst), 1},
	} {
		if valid := number.value >= number.least; !valid {
			return fmt.Errorf("--%s is %g; use %g or more", number.flag, number.value, number.least)
		}
	}
	return nil
}

// CheckNamespace checks a value of --namespace.
func CheckNamespace(name string) error {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Errorf("--namespace is %q; use the name of a namespace: lower-case letters, digits and '-'", name)
	}
	return nil
}
