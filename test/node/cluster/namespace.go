package cluster

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/unstick/unstick/test/node/guest"
)

// kubeletNamespace is where OpenShift keeps the mount namespace that its kubelet and its runtime share.
const kubeletNamespace = "/run/kubens/mnt"

func hasKubeletNamespace() bool {
	_, err := os.Stat(kubeletNamespace)
	return err == nil
}

// EnterKubeletNamespace makes a mount namespace for the kubelet and the runtime, which gets the host's mounts and
// gives none back. It starts this program again in it, so that the checks see the pods' mounts. There it returns nil.
func EnterKubeletNamespace() error {
	if hasKubeletNamespace() {
		return nil
	}
	dir := filepath.Dir(kubeletNamespace)
	err := errors.Join(
		WriteFile(kubeletNamespace, ""),
		// The kernel refuses to bind a namespace where that would propagate into it.
		guest.Run("mount", "--bind", "--make-private", dir, dir),
		guest.Run("unshare", "--mount="+kubeletNamespace, "--propagation=slave", "mount", "--make-rshared", "/"),
	)
	if err != nil {
		return err
	}
	command := inKubeletNamespace(os.Args...)
	return syscall.Exec(command[0], command, os.Environ())
}

func inKubeletNamespace(command ...string) []string {
	if !hasKubeletNamespace() {
		return command
	}
	return append([]string{"/usr/bin/nsenter", "--mount=" + kubeletNamespace}, command...)
}
