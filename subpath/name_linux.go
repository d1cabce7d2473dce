package subpath

import (
	"fmt"
	"strings"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/report"
)

// checkVolumeName refuses a name that gives the volume no directory of its own among the pod's subPaths.
// Slashes are fine: CSI migration names an inline Azure or vSphere disk after its path.
func checkVolumeName(name string) error {
	if strings.ContainsRune(name, 0) || !strings.HasPrefix(layout.SubPathsOf(name), layout.SubPathsDir+"/") {
		return fmt.Errorf("volume name %s is not valid: it must lead to a directory inside %s", report.Quote(name), layout.SubPathsDir)
	}
	return nil
}
