// Command bench measures how much clusters that hang on writes delay the delivery
// of add-ons to the others, and what "tether check" costs. It fails if a target is missed.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"github.com/tether/tether/hack/internal/command"
	"github.com/tether/tether/hack/internal/toolchain"
)

const (
	// hangEvery makes 10% of the clusters hang, spread evenly by name.
	hangEvery = 10
	// targetRatio is the most that the healthy clusters' time may be, over a clean run's.
	targetRatio = 1.3
)

func main() {
	clusters := flag.Int("clusters", 1000, "simulated clusters")
	repetitions := flag.Int("repetitions", 1, "runs of each kind; the report gives their median")
	flag.Parse()
	if *clusters < hangEvery || *repetitions < 1 || flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "bench: use -clusters %d or more, -repetitions 1 or more, and no other arguments\n", hangEvery)
		os.Exit(2)
	}
	os.Exit(command.Run("bench", func(ctx context.Context, tools *toolchain.Toolchain, dir string) error {
		binary, err := tools.Tether(ctx)
		if err != nil {
			return err
		}
		if err := timeCheck(ctx, tools, filepath.Join(dir, "check"), binary, *clusters); err != nil {
			return err
		}
		return compare(ctx, tools, dir, binary, *clusters, *repetitions)
	}))
}

func compare(ctx context.Context, tools *toolchain.Toolchain, dir, binary string, clusters, repetitions int) error {
	clean := &series{name: "clean"}
	hanging := &series{name: "hanging", hangs: true}
	for repetition := 1; repetition <= repetitions; repetition++ {
		// The two take turns, so that a change in the machine's load falls on both.
		for _, s := range []*series{clean, hanging} {
			fmt.Printf("\nRun %d of %d, %s\n", repetition, repetitions, s.name)
			t := trial{tools: tools, binary: binary, clusters: clusters, hangs: s.hangs}
			m, err := t.run(ctx, filepath.Join(dir, fmt.Sprint(s.name, "-", repetition)))
			if err != nil {
				return fmt.Errorf("%s run %d: %w", s.name, repetition, err)
			}
			s.measurements = append(s.measurements, m)
		}
	}
	return report(os.Stdout, clusters, clean, hanging)
}
