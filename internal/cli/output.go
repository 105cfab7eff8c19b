package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// addOutputFlag makes the first format the default.
func addOutputFlag(cmd *cobra.Command, formats ...string) *string {
	chosen, choices := formats[0], strings.Join(formats, " or ")
	cmd.Flags().FuncP("output", "o", fmt.Sprintf("output `format`: %s (default %s)", choices, chosen), func(format string) error {
		if !slices.Contains(formats, format) {
			return fmt.Errorf("use %s", choices)
		}
		chosen = format
		return nil
	})
	return &chosen
}

func printJSON[T any](to io.Writer, value T) error {
	encoder := json.NewEncoder(to)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// printable keeps text from a cluster from steering the terminal, or breaking a line.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

func printRow(table io.Writer, cells ...string) {
	for i := range cells {
		cells[i] = printable(cells[i])
	}
	fmt.Fprintln(table, strings.Join(cells, "\t"))
}

func isTerminal(to io.Writer) bool {
	file, ok := to.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func bar(done, total int) string {
	const width = 30
	filled := width
	if total > 0 {
		filled = width * done / total
	}
	return fmt.Sprintf("[%s%s] %d/%d", strings.Repeat("#", filled), strings.Repeat(" ", width-filled), done, total)
}

// A progress redraws a bar on a terminal, and elsewhere prints one at each tenth.
type progress struct {
	to          io.Writer
	done, total int
}

func (p *progress) advance(by int) {
	before := p.done
	switch p.done += by; {
	case isTerminal(p.to) && p.done < p.total:
		fmt.Fprint(p.to, bar(p.done, p.total), "\r")
	case p.done*10/p.total > before*10/p.total:
		fmt.Fprintln(p.to, bar(p.done, p.total))
	}
}
