package cluster

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/unstick/unstick/test/node/guest"
)

// None of this enters a mount.
const snapshotScript = `set -x
cat /proc/self/mountinfo
grep . /sys/block/loop*/loop/backing_file
ls -l /var/lib/kubelet/pods/
cat /var/log/pods/kube-system_*/*/*.log
ps --no-headers --deselect --ppid 2 -o label,comm | sort | uniq -c
systemctl --failed --no-legend
ps -eLo pid,tid,stat,time,wchan:32,args | awk '$1 == $2 && $3 !~ /I/ || $3 ~ /D/ || $5 ~ /request_wait|rpc_wait|fuse/' | cut -c -300
`

// Snapshot saves the node's state after a round, for whoever looks into a failure.
func Snapshot(round string) error {
	out, err := exec.Command("sh", "-c", snapshotScript).CombinedOutput()
	return errors.Join(err, os.WriteFile(filepath.Join(guest.Out, "after-"+round+".txt"), out, 0o644))
}
