package process

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// childAttributes gives the child its own process group, so that Ctrl-C reaches
// only the parent, which stops its children in order. If the parent dies
// instead, the kernel kills them.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

func livePeakRSS(pid int) int64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0
	}
	for line := range strings.Lines(string(status)) {
		var kib int64
		if _, err := fmt.Sscanf(line, "VmHWM: %d kB", &kib); err == nil {
			return kib << 10
		}
	}
	return 0
}

// finalPeakRSS is unknown on Linux, where a child's ru_maxrss starts out at its
// parent's, and the parent may be hosting a whole fleet.
func finalPeakRSS(*os.ProcessState) int64 { return 0 }
