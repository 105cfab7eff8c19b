package worker

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/pflag"
)

// ConcurrencyFlag is flags.Int for a number that must be 1 or more.
func ConcurrencyFlag(flags *pflag.FlagSet, name string, defaultValue int, usage string) *int {
	value := defaultValue
	flags.Var((*positiveInt)(&value), name, usage)
	return &value
}

// positiveInt implements pflag.Value.
type positiveInt int

func (p *positiveInt) Type() string   { return "int" }
func (p *positiveInt) String() string { return strconv.Itoa(int(*p)) }

func (p *positiveInt) Set(text string) error {
	value, err := strconv.ParseInt(text, 0, strconv.IntSize)
	if err != nil {
		return errors.New("use a whole number")
	}
	if value < 1 {
		return fmt.Errorf("the value is %d; use 1 or more", value)
	}
	*p = positiveInt(value)
	return nil
}

// IntervalFlag is flags.Duration for a time that must be a second or more.
func IntervalFlag(flags *pflag.FlagSet, name string, defaultValue time.Duration, usage string) *time.Duration {
	value := defaultValue
	flags.Var((*interval)(&value), name, usage)
	return &value
}

// interval implements pflag.Value.
type interval time.Duration

func (i *interval) Type() string   { return "duration" }
func (i *interval) String() string { return time.Duration(*i).String() }

func (i *interval) Set(text string) error {
	value, err := time.ParseDuration(text)
	if err != nil || value < time.Second {
		return errors.New("use a duration of 1s or more")
	}
	*i = interval(value)
	return nil
}
