package process

import (
	"os"
	"syscall"
)

// childAttributes leaves the child in its parent's process group. There is no
// parent-death signal here, so Ctrl-C has to reach the child itself.
func childAttributes() *syscall.SysProcAttr { return nil }

// livePeakRSS is unknown without /proc.
func livePeakRSS(int) int64 { return 0 }

func finalPeakRSS(state *os.ProcessState) int64 {
	return state.SysUsage().(*syscall.Rusage).Maxrss
}
