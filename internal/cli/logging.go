package cli

import (
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"strings"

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
		handler := slog.NewJSONHandler(jsonLog{os.Stderr}, &slog.HandlerOptions{Level: slog.Level(-l.verbosity)})
		klog.SetSlogLogger(slog.New(handler))
	default:
		return fmt.Errorf("--logging-format is %q; use text or json", l.format)
	}
	// klog's verbosity can only be set through its flags. The other three make it
	// write each entry once, and only to the output that is set here.
	klog.SetOutput(textLog{os.Stderr})
	var klogFlags flag.FlagSet
	klog.InitFlags(&klogFlags)
	return klogFlags.Parse([]string{"-v=" + strconv.Itoa(l.verbosity), "-logtostderr=false", "-stderrthreshold=FATAL", "-one_output"})
}

// A textLog makes each line of a log entry printable. klog clips nothing, and
// does not quote a value that has several lines.
type textLog struct{ out io.Writer }

func (l textLog) Write(entry []byte) (int, error) {
	var text strings.Builder
	for line := range strings.Lines(string(entry)) {
		// klog indents the lines of such a value with a tab, as Go does in a stack trace.
		content := strings.TrimLeft(line, "\t")
		indent := line[:len(line)-len(content)]
		text.WriteString(indent + printable(strings.TrimSuffix(content, "\n")) + "\n")
	}
	_, err := io.WriteString(l.out, text.String())
	return len(entry), err
}

// A jsonLog escapes what slog leaves for a terminal to act on.
type jsonLog struct{ out io.Writer }

func (l jsonLog) Write(entry []byte) (int, error) {
	_, err := l.out.Write(printableJSON(entry))
	return len(entry), err
}

// printError writes the line that a failed command ends with.
func (l *loggingFlags) printError(message string) {
	if l.format == "json" {
		slog.New(slog.NewJSONHandler(jsonLog{os.Stderr}, nil)).Error(message)
		return
	}
	fmt.Fprintln(os.Stderr, "tether:", message)
}
