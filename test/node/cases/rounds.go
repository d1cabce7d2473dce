package cases

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/kernel"
)

// round is cases that run at the same time, around one event that affects the whole node.
type round struct {
	name  string
	event func(*runner, *round) error
	// atOnce limits the pods that are being deleted, where a round has many. Stopping
	// a dozen containers on two emulated cores takes most of the time that a pod has.
	atOnce int
}

var (
	handover         = &round{name: "handover", event: (*runner).restartKubelet}
	alone            = &round{name: "alone", event: settle}
	ordinary         = &round{name: "ordinary", event: nothing, atOnce: 3}
	storage          = &round{name: "storage", event: nothing, atOnce: 3}
	driverKilled     = &round{name: "driver-killed", event: nothing}
	ownNamespace     = &round{name: "own-namespace", event: nothing}
	hungRestart      = &round{name: "hung-restart", event: restartOverHungMounts}
	hung             = &round{name: "hung", event: hang}
	reboot           = &round{name: "reboot", event: (*runner).reboot}
	restart          = &round{name: "restart", event: (*runner).restartKubelet}
	overbound        = &round{name: "overbound", event: bindRootOverItself}
	overboundSymlink = &round{name: "overbound-symlink", event: bindRootOverItself}

	heldBack         = &round{name: "held-back", event: hang}
	agentRunning     = &round{name: "agent", event: nothing}
	apiAway          = &round{name: "api-away", event: nothing}
	agentKilled      = &round{name: "agent-killed", event: nothing}
	agentUpgraded    = &round{name: "agent-upgraded", event: nothing}
	agentUninstalled = &round{name: "agent-uninstalled", event: uninstallAgent}
)

// machineRounds gives the order. A round that may wedge the kubelet is its
// machine's last, so that no case fails for another's fault.
var machineRounds = []struct {
	name, kernel string
	rounds       []*round
}{
	{"running", "6.1", []*round{handover, alone, ordinary, hung}},
	{"storage", "6.12", []*round{storage, driverKilled, hungRestart}},
	{"reboot", "6.1", []*round{reboot, restart, overbound}},
	// Its kubelet has a mount namespace of its own, and a symlink for its root.
	{"unusual", "6.1", []*round{ownNamespace, overboundSymlink}},
	{"agent", "6.1", []*round{agentRunning, apiAway, agentKilled, agentUpgraded, agentUninstalled}},
	// Apart from the round "hung", so that this has the same pods, and so the same load, in each column.
	{"wake", "6.1", []*round{heldBack}},
}

func nothing(*runner, *round) error { return nil }

// settle lets the kubelet finish with the pods before, so that the time is the teardown's own.
func settle(*runner, *round) error {
	time.Sleep(10 * time.Second)
	return nil
}

// restartOverHungMounts leaves the new kubelet time to set its volumes up again, and so to block in them.
func restartOverHungMounts(s *runner, r *round) error {
	if err := errors.Join(cluster.CutOffFlakyNFS(), s.restartKubelet(r)); err != nil {
		return err
	}
	time.Sleep(25 * time.Second)
	return nil
}

// hang leaves the kubelet time to gather statistics, and so to block in each hung volume.
func hang(*runner, *round) error {
	err := cluster.CutOffFlakyNFS()
	time.Sleep(25 * time.Second)
	return err
}

// bindRootOverItself lets the kubelet do it, as it does whenever it starts on a
// mount that is not shared. That hides every mount under the root.
func bindRootOverItself(s *runner, r *round) error {
	if err := unix.Mount("", "/", "", unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make / private: %w", err)
	}
	if err := s.restartKubelet(r); err != nil {
		return err
	}
	root, err := filepath.EvalSymlinks(cluster.Root)
	if err != nil {
		return err
	}
	mounts, err := kernel.Mounts(root)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(mounts, func(m kernel.Mount) bool { return m.Path == root }) {
		return errors.New("the kubelet did not bind its root over itself")
	}
	// Let it find its pods' volumes unmounted, and mount them again on top.
	time.Sleep(20 * time.Second)
	return nil
}

func makeRootASymlink() error {
	const target = "/data/kubelet"
	return errors.Join(os.MkdirAll(target, 0o750), os.Symlink(target, cluster.Root))
}
