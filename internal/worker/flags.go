package worker

import (
	"errors"
	"fmt"
	"strconv"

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
