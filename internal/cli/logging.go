package cli

import (
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strconv"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
)

// maxVerbosity is the last level at which client-go does not log the bodies
// of requests and replies, and so of Secrets.
const maxVerbosity = 7

type loggingFlags struct {
	verbosity int
	format    string
}

func (l *loggingFlags) addTo(f *pflag.FlagSet) {
	f.IntVarP(&l.verbosity, "v", "v", 0, fmt.Sprintf("log verbosity, from 0 to %d", maxVerbosity))
	f.StringVar(&l.format, "logging-format", "text", "format of the log: text or json")
}

func (l *loggingFlags) apply() error {
	switch {
	case l.verbosity < 0 || l.verbosity > maxVerbosity:
		return fmt.Errorf("-v is %d; use 0 to %d, since higher levels would log Secrets", l.verbosity, maxVerbosity)
	case l.format == "json":
		klog.SetSlogLogger(slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: slog.Level(-l.verbosity)})))
	case l.format != "text":
		return fmt.Errorf("--logging-format is %q; use text or json", l.format)
	}
	var flags flag.FlagSet
	klog.InitFlags(&flags)
	return flags.Set("v", strconv.Itoa(l.verbosity))
}

// fatal writes the one line that a command ends with.
func (l *loggingFlags) fatal(message string) {
	if l.format == "json" {
		slog.New(slog.NewJSONHandler(os.Stderr, nil)).Error(message)
	} else {
		fmt.Fprintln(os.Stderr, "tether:", message)
	}
}
