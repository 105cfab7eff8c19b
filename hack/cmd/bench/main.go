// Command bench measures tether beside stock's own reconcilers and beside the
// bare requests, each on a fresh management cluster and fleet. It fails if a
// run is wrong, or if a target is missed at the size for which it is set.
package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/tether/tether/hack/internal/command"
	"github.com/tether/tether/hack/internal/toolchain"
)

// sizes are the numbers of clusters that the scenarios use.
type sizes struct {
	Addons  int   `json:"addons"`
	Workers int   `json:"workers"`
	Beside  int   `json:"beside"`
	Growth  []int `json:"growth"`
	// Clutter counts unrelated Secrets and ConfigMaps.
	Clutter int `json:"clutter"`
	// Rounds is how often a trial runs. The peers' add-on trials take so long that they run once.
	Rounds int `json:"rounds"`
}

var (
	quickSizes = sizes{Addons: 100, Workers: 20, Beside: 20, Growth: []int{30, 300}, Clutter: 1000, Rounds: 1}
	fullSizes  = sizes{Addons: 1000, Workers: 200, Beside: 100, Growth: []int{100, 1000, 10_000}, Clutter: 20_000, Rounds: 3}
)

// A bench is one run of the command.
type bench struct {
	tools       *toolchain.Toolchain
	dir, binary string
	sizes       sizes
	// only and contenders are the names to run.
	only, contenders []string
	out              string
	profile          bool
	rigs             int
	report           report
}

var scenarios = map[string]func(*bench, context.Context) error{
	"addons": (*bench).addons, "hang": (*bench).hang, "workers": (*bench).workers, "beside": (*bench).beside,
	"growth": (*bench).growth, "check": (*bench).check, "binary": (*bench).binarySize,
}

// usualOrder has the hanging runs next to the clean ones that they are compared with.
var usualOrder = []string{"hang", "addons", "workers", "growth", "check", "binary", "beside"}

func main() {
	b := &bench{sizes: quickSizes}
	if err := b.parseFlags(os.Args[1:]); errors.Is(err, pflag.ErrHelp) {
		return
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	debug.SetGCPercent(400) // The simulated fleet shares the cores with what is measured.
	os.Exit(command.Run("bench", b.run))
}

func (b *bench) parseFlags(args []string) error {
	f := pflag.NewFlagSet("bench", pflag.ContinueOnError)
	f.BoolFunc("full", "use the sizes for which the targets are set; later flags change them", func(value string) error {
		full, err := strconv.ParseBool(value)
		if full {
			b.sizes = fullSizes
		}
		return err
	})
	f.IntVar(&b.sizes.Addons, "clusters", b.sizes.Addons, "clusters for addons, hang and check")
	f.IntVar(&b.sizes.Workers, "worker-clusters", b.sizes.Workers, "clusters for workers")
	f.IntVar(&b.sizes.Beside, "beside-clusters", b.sizes.Beside, "clusters for beside")
	f.IntSliceVar(&b.sizes.Growth, "growth", b.sizes.Growth, "clusters for growth")
	f.IntVar(&b.sizes.Clutter, "clutter", b.sizes.Clutter, "unrelated Secrets and ConfigMaps for growth")
	f.IntVar(&b.sizes.Rounds, "rounds", b.sizes.Rounds, "times to run the trials whose ratios are judged; the median counts")
	f.StringSliceVar(&b.only, "only", usualOrder, "scenarios to run, in this order")
	f.StringSliceVar(&b.contenders, "contenders", contenderNames(), "contenders to run")
	f.StringVar(&b.out, "out", filepath.Join("bin", "bench-results"), "folder for bench.json, bench.svg and profiles")
	f.BoolVar(&b.profile, "profile", false, "keep profiles of tether, the API server and the fleet during first deliveries, edits and workers")
	if err := f.Parse(args); err != nil {
		return err
	}
	if f.NArg() > 0 || slices.Min(append([]int{b.sizes.Addons, b.sizes.Workers, b.sizes.Beside}, b.sizes.Growth...)) < hangEvery {
		return fmt.Errorf("use %d clusters or more, and no arguments but flags", hangEvery)
	}
	if b.sizes.Rounds < 1 || b.sizes.Clutter < 1 {
		return errors.New("--rounds and --clutter must be 1 or more")
	}
	slices.Sort(b.sizes.Growth)
	return errors.Join(checkNames("--only", b.only, slices.Sorted(maps.Keys(scenarios))), checkNames("--contenders", b.contenders, contenderNames()))
}

func checkNames(flag string, given, known []string) error {
	for _, name := range given {
		if !slices.Contains(known, name) {
			return fmt.Errorf("%s has %q; use %s", flag, name, strings.Join(known, ", "))
		}
	}
	return nil
}

func (b *bench) run(ctx context.Context, tools *toolchain.Toolchain, dir string) (err error) {
	b.tools, b.dir, b.report = tools, dir, newReport(b.sizes)
	if b.binary, err = tools.Tether(ctx); err != nil {
		return err
	}
	if err := os.MkdirAll(b.out, 0o755); err != nil {
		return err
	}
	started := time.Now()
	for _, name := range b.only {
		// What was measured is kept, whatever becomes of the rest.
		if err := errors.Join(scenarios[name](b, ctx), b.report.save(b.out)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	if len(b.report.Trials) == 0 {
		return errors.New("nothing was measured: no scenario in --only has a contender in --contenders")
	}
	missed := b.report.print(os.Stdout)
	fmt.Printf("\nThat took %s. The figures and the chart are in %s.\n", time.Since(started).Round(time.Second), b.out)
	return missed
}

// inRounds has contenders take turns, so that a machine's slow spell does not fall on one alone.
func (b *bench) inRounds(round func() error) error {
	for i := range b.sizes.Rounds {
		if b.sizes.Rounds > 1 {
			fmt.Printf("\nRound %d of %d\n", i+1, b.sizes.Rounds)
		}
		if err := round(); err != nil {
			return err
		}
	}
	return nil
}

func progress(format string, args ...any) { fmt.Printf("  "+format+"\n", args...) }
