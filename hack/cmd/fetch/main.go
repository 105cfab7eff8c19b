// Command fetch fetches and builds the lab's programs ahead of time, so that
// a cold cache does not count against a test's timeout.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/tether/tether/hack/internal/toolchain"
)

func main() {
	if err := fetch(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "fetch:", err)
		os.Exit(1)
	}
}

func fetch(ctx context.Context) error {
	tools, err := toolchain.New(os.Stdout)
	if err != nil {
		return err
	}
	if _, err := tools.Kubernetes(ctx); err != nil {
		return err
	}
	if _, err := tools.Etcd(ctx); err != nil {
		return err
	}
	if _, err := tools.Stock(ctx); err != nil {
		return err
	}
	if _, err := tools.Remainder(ctx); err != nil {
		return err
	}
	if _, err := tools.Clusterctl(ctx); err != nil {
		return err
	}
	_, err = tools.Tether(ctx)
	return err
}
