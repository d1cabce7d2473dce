package scratchnode

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Reattach detaches an idle disk from Device, and gives its number to a new disk with the same content.
// It reports false if another process took the number in between.
func (n *Node) Reattach(device string) bool {
	n.t.Helper()
	var st unix.Stat_t
	n.Must(unix.Stat(device, &st))
	inSysfs, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(st.Rdev), unix.Minor(st.Rdev)))
	n.Must(err)
	loop := "/dev/" + filepath.Base(inSysfs)
	n.Run("losetup", "--detach", loop)
	return exec.Command("losetup", loop, filepath.Join(n.Base, "images", filepath.Base(device))).Run() == nil
}
