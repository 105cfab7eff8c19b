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

// maxVerbosity is the highest level at which client-go does not log the bodies
// of requests and responses, which include Secrets.
const maxVerbosity = 7

type loggingFlags struct {
	verbosity int
	format    string
}

func (l *loggingFlags) addTo(flags *pflag.FlagSet) {
	flags.IntVarP(&l.verbosity, "v", "v", 0, fmt.Sprintf("log verbosity, from 0 to %d", maxVerbosity))
	flags.StringVar(&l.format, "logging-format", "text", "format of the log: text or json")
}

// apply validates the flags and configures klog.
func (l *loggingFlags) apply() error {
	if l.verbosity < 0 || l.verbosity > maxVerbosity {
		return fmt.Errorf("-v is %d; use 0 to %d, since higher levels would log Secrets", l.verbosity, maxVerbosity)
	}
	switch l.format {
	case "text":
	case "json":
		handler := slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: slog.Level(-l.verbosity)})
		klog.SetSlogLogger(slog.New(handler))
	default:
		return fmt.Errorf("--logging-format is %q; use text or json", l.format)
	}
	// klog's verbosity can only be set through its flags.
	var klogFlags flag.FlagSet
	klog.InitFlags(&klogFlags)
	return klogFlags.Set("v", strconv.Itoa(l.verbosity))
}

// printError writes the line that a failed command ends with.
func (l *loggingFlags) printError(message string) {
	if l.format == "json" {
		slog.New(slog.NewJSONHandler(os.Stderr, nil)).Error(message)
		return
	}
	fmt.Fprintln(os.Stderr, "tether:", message)
}
