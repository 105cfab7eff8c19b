package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/tether/tether/controllers/resourceset"
)

// watchProgress polls until everything is applied or a rollout needs a person, and returns
// what it read last. It does so also when it is interrupted.
func watchProgress(ctx context.Context, out io.Writer, read func(context.Context) ([]resourceset.Progress, error)) ([]resourceset.Progress, error) {
	display := &progressDisplay{out: out, redraw: isTerminal(out), printed: map[string]bool{}}
	defer display.finish()

	var sets []resourceset.Progress
	for {
		started := time.Now()
		latest, err := read(ctx)
		if ctx.Err() != nil && sets != nil {
			return sets, nil
		}
		if err != nil {
			return nil, err
		}
		sets = latest

		total := sumProgress(sets)
		display.printNewProblems(sets)
		display.showBar(total)
		complete := total.Waiting == 0 && total.Failed == 0 && total.Wave == 0
		if complete || total.Halted || total.Paused || total.NeedsPromotion {
			return sets, nil
		}

		// A large fleet takes longer to read, and so is read less often.
		interval := max(time.Second, 4*time.Since(started))
		select {
		case <-ctx.Done():
		case <-time.After(interval):
		}
	}
}

func sumProgress(sets []resourceset.Progress) resourceset.Progress {
	var total resourceset.Progress
	for _, set := range sets {
		total.Applied += set.Applied
		total.Waiting += set.Waiting
		total.Failed += set.Failed
		if set.Wave > total.Wave {
			total.Wave, total.Stage, total.Soaking = set.Wave, set.Stage, set.Soaking
		}
		total.NeedsPromotion = total.NeedsPromotion || set.NeedsPromotion
		total.Halted = total.Halted || set.Halted
		// A paused set with something left to do will not finish, however long one waits.
		total.Paused = total.Paused || set.Paused && set.Waiting+set.Failed+set.Wave > 0
	}
	return total
}

// A progressDisplay prints each problem once, with a progress bar below.
type progressDisplay struct {
	out io.Writer
	// redraw is set on a terminal, where the bar is overwritten. Elsewhere each change gets a line.
	redraw  bool
	printed map[string]bool
	// bar is the last line of the output, if that is a bar.
	bar string
}

func (d *progressDisplay) printNewProblems(sets []resourceset.Progress) {
	for _, set := range sets {
		for _, problem := range set.Problems {
			line := printable(set.Name + ": " + problem)
			if d.printed[line] {
				continue
			}
			d.printed[line] = true
			d.eraseBar()
			fmt.Fprintln(d.out, line)
		}
	}
}

func (d *progressDisplay) showBar(total resourceset.Progress) {
	all := total.Applied + total.Waiting + total.Failed
	bar := fmt.Sprintf("%s applied, %d waiting, %d failed", formatBar(total.Applied, all), total.Waiting, total.Failed)
	if total.Wave > 0 {
		bar += ", " + describeRollout(total)
	}
	if bar == d.bar {
		return
	}
	d.eraseBar()
	d.bar = bar
	fmt.Fprint(d.out, bar)
	if !d.redraw {
		fmt.Fprintln(d.out)
	}
}

func (d *progressDisplay) eraseBar() {
	const returnAndClearLine = "\r\x1b[K"
	if d.redraw {
		fmt.Fprint(d.out, returnAndClearLine)
	}
	d.bar = ""
}

func (d *progressDisplay) finish() {
	if d.redraw {
		fmt.Fprintln(d.out)
	}
}
