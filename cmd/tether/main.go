// Command tether runs some of Cluster API's controllers, and hands
// objects over from the stock manager and back.
package main

import "github.com/tether/tether/internal/cli"

// release is set by the linker in "make dist" and "make image".
var release string

func main() {
	cli.Main(release)
}
