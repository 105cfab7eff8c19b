package netns

import (
	"errors"
	"os/exec"
)

var errUnsupported = errors.New("network namespaces need Linux; run this in a Linux virtual machine")

// Run fails, since macOS has no network namespaces.
func Run(*exec.Cmd) error { return errUnsupported }

// EnableLoopback fails, since macOS has no network namespaces.
func EnableLoopback() error { return errUnsupported }
