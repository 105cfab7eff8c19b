package main

import (
	"fmt"
	"strings"
	"time"
)

func heading(format string, args ...any) { fmt.Printf("\n"+format+"\n", args...) }

// doing announces an action of the demo's own.
func doing(format string, args ...any) { fmt.Printf("  - "+format+"\n", args...) }

// saw reports what a check has just confirmed.
func saw(format string, args ...any) { fmt.Printf("  ✓ "+format+"\n", args...) }

// quote shows another program's words.
func quote(text string) {
	for line := range strings.Lines(strings.TrimSpace(text)) {
		fmt.Println("      " + strings.TrimSuffix(line, "\n"))
	}
}

func since(start time.Time) time.Duration { return time.Since(start).Round(10 * time.Millisecond) }
