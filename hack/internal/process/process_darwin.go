package process

import "syscall"

// childAttributes leaves the child in its parent's process group. There is no
// parent-death signal here, so Ctrl-C has to reach the child itself.
func childAttributes() *syscall.SysProcAttr { return nil }
