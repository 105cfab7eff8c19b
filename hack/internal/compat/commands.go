package compat

import (
	"context"
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// Commands maps each command of a binary, such as "tether take", to what its help shows.
type Commands map[string]Command

// A Command is one page of help.
type Command struct {
	Aliases     []string
	Subcommands []string
	// Flags are keyed by their long names, and include the inherited ones.
	Flags map[string]Flag
}

// A Flag is what help shows of a flag, apart from its description.
type Flag struct {
	Shorthand string
	// Type is pflag's name for the type, or namedValue.
	Type string
	// Default is empty if it is the type's zero value.
	Default string
}

// namedValue is the Type of a flag whose help names its value, as in "--output format".
// That name is wording, which may change, and it hides the real type.
const namedValue = "value"

var (
	// flagLine captures the shorthand, the name, the type and the description.
	flagLine = regexp.MustCompile(`^ +(?:-(\w), )?--([\w-]+)(?: ([^ \[]+))?(?:\[=\S+\])?  +(.*)$`)
	// defaultValue matches a quoted string, a list or one word, but not prose such as "(default no limit)".
	defaultValue = regexp.MustCompile(`\(default ("[^"]*"|\[.*\]|\S+)\)$`)
	pflagType    = regexp.MustCompile(`^(strings?|u?int\d*s?|float\d*|duration|count|\w+(Slice|Array)|stringTo\w+)$`)
)

// ReadCommands runs "--help" on a binary and on each command that it lists.
func ReadCommands(ctx context.Context, binary string) (Commands, error) {
	commands := Commands{}
	pending := [][]string{nil}
	for len(pending) > 0 {
		path := pending[0]
		pending = pending[1:]
		name := strings.Join(slices.Concat([]string{"tether"}, path), " ")
		help, err := exec.CommandContext(ctx, binary, slices.Concat(path, []string{"--help"})...).CombinedOutput()
		if err != nil {
			return nil, fmt.Errorf("%s --help: %w\n%s", name, err, help)
		}
		command, err := parseHelp(string(help))
		if err != nil {
			return nil, fmt.Errorf("%s --help: %w", name, err)
		}
		commands[name] = command
		for _, subcommand := range command.Subcommands {
			pending = append(pending, slices.Concat(path, []string{subcommand}))
		}
	}
	return commands, nil
}

// parseHelp reads a page in cobra's default layout.
func parseHelp(help string) (Command, error) {
	command := Command{Flags: map[string]Flag{}}
	// What comes before "Usage:" is free text, which could look like anything.
	_, usage, found := strings.Cut("\n"+help, "\nUsage:\n")
	if !found {
		return Command{}, fmt.Errorf("the help has no Usage section:\n%s", help)
	}
	heading := ""
	for line := range strings.SplitSeq(usage, "\n") {
		switch {
		case strings.TrimSpace(line) == "":
		case !strings.HasPrefix(line, " "):
			heading = line
		case heading == "Aliases:":
			command.Aliases = strings.Split(strings.TrimSpace(line), ", ")
		case strings.HasSuffix(heading, "Commands:"):
			command.Subcommands = append(command.Subcommands, strings.Fields(line)[0])
		case strings.HasSuffix(heading, "Flags:"):
			match := flagLine.FindStringSubmatch(line)
			if match == nil {
				return Command{}, fmt.Errorf("cannot read the flag in %q; keep each flag's description on one line", line)
			}
			command.Flags[match[2]] = Flag{Shorthand: match[1], Type: flagType(match[3]), Default: flagDefault(match[4])}
		}
	}
	return command, nil
}

func flagType(shown string) string {
	switch {
	case shown == "":
		return "bool"
	case pflagType.MatchString(shown):
		return shown
	default:
		return namedValue
	}
}

func flagDefault(description string) string {
	match := defaultValue.FindStringSubmatch(description)
	if match == nil {
		return ""
	}
	return strings.Trim(match[1], `"`)
}

// CompareCommands returns the changes that could break a released command line, or change what it does.
func CompareCommands(released, current Commands) []string {
	var breaks []string
	for _, name := range slices.Sorted(maps.Keys(released)) {
		before := released[name]
		after, found := current[name]
		if !found {
			breaks = append(breaks, name+": removed")
			continue
		}
		for _, alias := range before.Aliases {
			if !slices.Contains(after.Aliases, alias) {
				breaks = append(breaks, fmt.Sprintf("%s: alias %s removed", name, alias))
			}
		}
		for _, flag := range slices.Sorted(maps.Keys(before.Flags)) {
			if change := compareFlag(before.Flags[flag], after.Flags[flag]); change != "" {
				breaks = append(breaks, fmt.Sprintf("%s --%s: %s", name, flag, change))
			}
		}
	}
	return breaks
}

// compareFlag returns "" if the flag is compatible. A missing flag is the zero Flag.
func compareFlag(before, after Flag) string {
	switch {
	case after == Flag{}:
		return "removed"
	case before.Shorthand != "" && after.Shorthand != before.Shorthand:
		return fmt.Sprintf("shorthand -%s removed", before.Shorthand)
	case !sameFlagType(before.Type, after.Type):
		return fmt.Sprintf("type changed from %s to %s", before.Type, after.Type)
	case after.Default != before.Default:
		return fmt.Sprintf("default changed from %q to %q", before.Default, after.Default)
	default:
		return ""
	}
}

func sameFlagType(before, after string) bool {
	if before == namedValue || after == namedValue {
		// All that help tells of such a flag is that it takes a value.
		return before != "bool" && after != "bool"
	}
	return before == after
}
