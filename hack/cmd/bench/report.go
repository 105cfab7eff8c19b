package main

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"text/tabwriter"
)

// A series is the repetitions of one kind of run.
type series struct {
	name         string
	hangs        bool
	measurements []measurement
}

// A figure is one number of a measurement.
type figure func(measurement) float64

func seconds(m measurement) float64 { return m.elapsed.Seconds() }

func (s *series) sorted(of figure) (values []float64) {
	for _, m := range s.measurements {
		values = append(values, of(m))
	}
	slices.Sort(values)
	return values
}

func (s *series) median(of figure) float64 {
	values := s.sorted(of)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// describe gives a median, and the range behind it if there is one.
func (s *series) describe(of figure) string {
	text, values := fmt.Sprintf("%.2f", s.median(of)), s.sorted(of)
	if len(values) > 1 {
		text += fmt.Sprintf(" (%.2f to %.2f)", values[0], values[len(values)-1])
	}
	return text
}

// report prints the figures, and returns an error if they miss the target.
func report(to io.Writer, clusters int, clean, hanging *series) error {
	fmt.Fprintf(to, "\n%d simulated clusters %s away, %d sets of %d objects of %d bytes; %s/%s, %d cores; median of %d\n\n",
		clusters, latency, setCount, objectsPerSet, objectBytes, runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), len(clean.measurements))

	table := tabwriter.NewWriter(to, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "\tclean\t1 in %d hangs\n", hangEvery)
	for _, row := range []struct {
		name string
		of   figure
	}{
		{"Time until the healthy clusters have everything (s)", seconds},
		{"tether's CPU time (s)", func(m measurement) float64 { return m.usage.CPU.Seconds() }},
		{"tether's peak RSS (MiB)", func(m measurement) float64 { return float64(m.usage.PeakRSS) / (1 << 20) }},
		{"Management requests per cluster", func(m measurement) float64 { return float64(m.reads+m.writes) / float64(clusters) }},
		{"  of which writes", func(m measurement) float64 { return float64(m.writes) / float64(clusters) }},
	} {
		fmt.Fprintf(table, "%s\t%s\t%s\n", row.name, clean.describe(row.of), hanging.describe(row.of))
	}
	if err := table.Flush(); err != nil {
		return err
	}

	ratio := hanging.median(seconds) / clean.median(seconds)
	fmt.Fprintf(to, "\nWith hanging clusters, the healthy ones took %.2f times as long. The target is at most %.2f.\n", ratio, targetRatio)
	if ratio > targetRatio {
		return fmt.Errorf("a ratio of %.3f misses the target", ratio)
	}
	return nil
}
