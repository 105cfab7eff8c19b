package manager

import (
	"slices"

	"github.com/spf13/pflag"
)

// companionFlags are the flags of stock that concern only what the companion does. The Cluster API
// Operator gives both Deployments the same flags, so tether accepts these, and ignores them.
var companionFlags = []string{
	"additional-sync-machine-annotations", "additional-sync-machine-labels",
	"cluster-concurrency", "clusterclass-concurrency", "clustertopology-concurrency", "extensionconfig-concurrency",
	"machine-concurrency", "machinehealthcheck-concurrency", "machineset-concurrency", "machineset-preflight-checks",
	"remote-conditions-grace-period", "remote-connection-grace-period",
	"runtime-extension-client-cert-file", "runtime-extension-client-key-file", "skip-crd-migration-phases",
	"webhook-cert-dir", "webhook-cert-name", "webhook-key-name", "webhook-port",
	"log-flush-frequency", "log-json-info-buffer-size", "log-text-info-buffer-size", "vmodule",
}

// companionSwitches are those that need no value.
var companionSwitches = []string{"log-json-split-stream", "log-text-split-stream"}

const ignoredUsage = "accepted as in stock Cluster API, and ignored"

// addCompanionFlags comes last, since a worker may have taken over one of the names.
func addCompanionFlags(flags *pflag.FlagSet) {
	for _, name := range slices.Concat(companionFlags, companionSwitches) {
		if flags.Lookup(name) != nil {
			continue
		}
		flags.String(name, "", ignoredUsage)
		flag := flags.Lookup(name)
		flag.Hidden = true
		if slices.Contains(companionSwitches, name) {
			flag.NoOptDefVal = "true"
		}
	}
}

// ignoredFlags names those that were given.
func (o *Options) ignoredFlags() (names []string) {
	o.flags.Visit(func(flag *pflag.Flag) {
		if flag.Usage == ignoredUsage {
			names = append(names, flag.Name)
		}
	})
	return names
}
