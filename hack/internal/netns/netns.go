// Package netns confines programs to a network namespace that has only a
// loopback interface. It is for programs that listen on every interface, or on
// fixed ports, and have no flag to change that.
package netns

import (
	"fmt"
	"net"
)

// CheckIsolated fails if this process has a network interface, other than loopback, that is up.
func CheckIsolated() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, candidate := range interfaces {
		if candidate.Flags&net.FlagUp != 0 && candidate.Flags&net.FlagLoopback == 0 {
			return fmt.Errorf("the network interface %s is up, so this process is not confined to loopback", candidate.Name)
		}
	}
	return nil
}
