// Package cases is the node test proper: which pods are created, what is done
// to them, and how the outcome is judged. All but the list itself runs in the guest.
package cases

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/report"
)

const (
	// usualLimit is the time that a pod has to vanish, from its container's end.
	usualLimit = 60 * time.Second
	// nfsAwayLimit allows for the minute that the NFS plugin waits before it forces.
	nfsAwayLimit = 150 * time.Second

	neighbourCase = "neighbour"
)

// testCase is one pod. Only prepare is required.
type testCase struct {
	name, title string
	round       *round
	only        report.Kubelet
	// blocksStock says that a stock kubelet may be blocked in a way that nothing outside it can safely undo.
	blocksStock bool
	// prepare starts the pod and injects the fault, before the round's event.
	prepare func(*trial) error
	// whileDown runs during the event, when the API server is up and the kubelet is not.
	whileDown func(*trial) error
	// finish runs after the round's event. The default deletes the pod and watches it go.
	finish func(*trial) error
}

var all = []testCase{
	{name: "healthy", title: "healthy pod with every common volume type, deleted alone", round: alone, prepare: healthy},

	{name: "csi-fs", title: "CSI file system volume", round: ordinary, prepare: csiFileSystem},
	{name: "csi-block", title: "CSI block volume", round: ordinary, prepare: csiBlock},
	{name: "csi-shared", title: "CSI volume shared with the neighbour", round: ordinary, prepare: csiShared},
	{name: "csi-forgetful", title: "CSI driver that only says it has unmounted", round: ordinary, blocksStock: true,
		prepare: withDriver(cluster.ForgetfulDriver, csiFileSystem)},
	{name: "dead-fuse", title: "dead FUSE mount in an emptyDir", round: ordinary, prepare: deadFUSE},
	{name: "host-bind", title: "host directories bound in an emptyDir", round: ordinary, prepare: hostBind},
	{name: "nfs-subpath", title: "NFS subPath on a nested export", round: ordinary, prepare: nestedExport},
	{name: "stacked-subpath", title: "the same, with its automount stacked on it", round: ordinary, prepare: stackedSubPath},
	{name: "block-node", title: "block volume, device node gone", round: ordinary, prepare: blockWithout(deviceNode)},
	{name: "block-map", title: "block volume, map file gone", round: ordinary, prepare: blockWithout(mapFile)},
	{name: "block-both", title: "block volume, both gone", round: ordinary, blocksStock: true, prepare: blockWithout(deviceNode | mapFile)},

	{name: "hung-fuse", title: "FUSE server that never reads", round: hung, prepare: hungFUSE(neverReads)},
	{name: "mute-fuse", title: "FUSE server that reads and never replies", round: hung, prepare: hungFUSE(neverReplies)},
	{name: "nfs4-away", title: "NFS 4.1 server gone", round: hung,
		prepare: flakyNFS("vers=4.1"), finish: deleteWithin(nfsAwayLimit)},
	{name: "nfs3-away", title: "NFS 3 server gone", round: hung,
		prepare: flakyNFS("vers=3", "nolock"), finish: deleteWithin(nfsAwayLimit)},
	{name: "subpath-restart", title: "container with a subPath restarts on hung NFS", round: hung,
		prepare: flakyNFS("vers=4.1", "actimeo=0"), finish: crashAndDelete},
	{name: "size-limit", title: "emptyDir over its sizeLimit, with a hung mount", round: hung, blocksStock: true,
		prepare: sizeLimitWithHungMount, finish: overfill},
	{name: "bystander", title: "healthy CSI pod beside those hung mounts", round: hung, prepare: csiFileSystem},

	{name: "iscsi", title: "iSCSI volume", round: storage, prepare: healthyISCSI},
	{name: "iscsi-lost", title: "iSCSI target lost", round: storage, blocksStock: true, prepare: lostTarget},
	{name: "csi-unstaged", title: "CSI driver that does not stage", round: storage, prepare: withDriver(cluster.DirectDriver, unstaged)},
	{name: "csi-attached", title: "CSI driver that attaches", round: storage, prepare: withDriver(cluster.AttachingDriver, attached)},
	{name: "heal-driver", title: "running pod's driver and FUSE daemon restart", round: storage,
		prepare: withDriver(cluster.RestartingDriver, fuseVolume), finish: restartDriver},
	{name: "slashes", title: "inline volume with slashes in its name", round: storage, prepare: withDriver(cluster.AzureDiskDriver, nameWithSlashes)},
	{name: "static", title: "static pod with dead FUSE, removed and put back", round: storage, prepare: staticPod, finish: removeAndPutBack},
	{name: "job", title: "Job's pod with dead FUSE completes", round: storage, prepare: job, finish: complete},
	{name: "smb-back", title: "SMB server goes away and comes back", round: storage,
		prepare: withDriver(cluster.SMBDriver, smbShare), finish: deleteDuringOutage},
	{name: "lvm-reused", title: "new LVM volume over an old file system's remains", round: storage, prepare: reusedExtents},
	{name: "mid-unstage", title: "CSI driver killed in the middle of an unstage", round: driverKilled, prepare: onOwnDisk, finish: killDriverInUnstage},
	{name: "hung-staged", title: "kubelet restarts over a hung staged mount", round: hungRestart,
		prepare: withDriver(cluster.NFSDriver, stagedNFS), finish: deleteWithin(nfsAwayLimit)},

	{name: "reboot-deleted", title: "reboot: pod deleted meanwhile", round: reboot,
		prepare: stateful, whileDown: (*trial).delete, finish: awaitAfterReboot},
	{name: "reboot-forced", title: "reboot: force-deleted, mount point missing", round: reboot,
		prepare: stateful, whileDown: loseMountPoint, finish: awaitAfterReboot},
	{name: "reboot-corrupt", title: "reboot: force-deleted, vol_data.json empty", round: reboot, blocksStock: true,
		prepare: csiFileSystem, whileDown: loseMetadata, finish: awaitAfterReboot},
	{name: "reboot-survivor", title: "reboot: surviving pod", round: reboot,
		prepare: stateful, finish: survive},
	{name: "reboot-replacement", title: "reboot: replacement on the same volume", round: reboot,
		prepare: csiFileSystem, whileDown: replace, finish: takeOver},

	{name: "orphan", title: "dead FUSE, force-deleted with the kubelet down", round: restart,
		prepare: deadFUSEAmongVolumes, whileDown: abandon, finish: awaitAbandoned},
	{name: "own-namespace", title: "kubelet in its own mount namespace: healthy pod", round: ownNamespace, prepare: hiddenFromHost(everything)},
	{name: "own-namespace-faults", title: "the same: dead FUSE and a host directory in an emptyDir", round: ownNamespace,
		prepare: hiddenFromHost(deadFUSEAndHostBind)},
	{name: "overbound", title: "kubelet root bound over itself", round: overbound, prepare: hiddenMounts},
	{name: "overbound-symlink", title: "the same, root is a symlink", round: overboundSymlink, prepare: hiddenMounts},

	{name: "upgrade", title: "started by stock, deleted by unstick", round: handover, only: report.Unstick, prepare: everything},
	{name: "rollback", title: "started by unstick, deleted by stock", round: handover, only: report.Stock, prepare: everything},
	{name: "release", title: "dead FUSE mount, then `unstick release`", round: ordinary, only: report.Stock,
		prepare: deadFUSE, finish: release},

	{name: "bind-and-exit", title: "pod binds a host directory and exits at once", round: agentRunning, only: report.Agent,
		prepare: bindAndExit, finish: awaitCompletion},
	{name: "server-dies", title: "running pod's FUSE server dies", round: agentRunning, only: report.Agent, prepare: deadFUSE, finish: warnAndDelete},
	{name: "other-node", title: "agent's token writes to another node", round: agentRunning, only: report.Agent,
		prepare: func(*trial) error { return nil }, finish: writeAsAgent},
	{name: "heal-agent", title: "running pod's FUSE volume is staged again", round: agentRunning, only: report.Agent,
		prepare: fuseVolume, finish: restartDaemon},
	{name: "wake-shared", title: "NFS server gone, and a running pod shares the export", round: heldBack, only: report.Agent,
		prepare: sharedExport, finish: spareSharer},
	{name: "wake-unsaved", title: "NFS server gone with a write pending", round: heldBack, only: report.Agent, prepare: unsavedWrite, finish: spareWrite},
	{name: "api-away", title: "held pod completes with the API server away", round: apiAway, only: report.Agent,
		prepare: heldPod, finish: completeWithoutAPIServer},
	{name: "agent-killed", title: "agent killed as a held pod is deleted", round: agentKilled, only: report.Agent,
		prepare: heldPod, finish: killAgentAndDelete},
	{name: "agent-upgraded", title: "agent upgraded as a held pod is deleted", round: agentUpgraded, only: report.Agent,
		prepare: heldPod, finish: upgradeAgentAndDelete},
	{name: "uninstalled-bare", title: "agent uninstalled: held pod without a mount", round: agentUninstalled, only: report.Agent,
		prepare: heldBare, finish: checkNodeAndDelete},
	{name: "uninstalled-sidecar", title: "the same with a bind that the pod takes off as it ends", round: agentUninstalled, only: report.Agent,
		prepare: heldWithSidecar, finish: checkNodeAndDelete},
	{name: "uninstalled-bound", title: "the same with a bind that stays, then `unstick release`", round: agentUninstalled, only: report.Agent,
		prepare: heldPod, finish: checkNodeAndRelease},
	{name: "reboot-held", title: "reboot: held pod deleted meanwhile", round: reboot, only: report.Agent,
		prepare: heldPod, whileDown: (*trial).delete, finish: awaitAfterReboot},
}

// Rows returns the named cases, or all if there is no name. The neighbour is always there.
func Rows(names []string) ([]report.Row, error) {
	var rows []report.Row
	var known []string
	for _, c := range all {
		known = append(known, c.name)
		if len(names) == 0 || slices.Contains(names, c.name) {
			rows = append(rows, report.Row{Case: c.name, Title: c.title, Only: c.only})
		}
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no case %q; choose from %s", name, strings.Join(known, ", "))
		}
	}
	return append(rows, report.Row{Case: neighbourCase, Title: "neighbour that reads throughout"}), nil
}

// Machine is the cases that share one guest.
type Machine struct {
	Name string
	Plan report.Plan
	// Kubelets lists the columns whose kubelets the guest must hold.
	Kubelets []report.Kubelet
	// Kernel is its version of Linux.
	Kernel string
}

// Machines shares out the rows of one column.
func Machines(rows []report.Row, kubelet report.Kubelet) []Machine {
	var machines []Machine
	for _, group := range machineRounds {
		m := Machine{Name: group.name, Kernel: group.kernel, Plan: report.Plan{Kubelet: kubelet}, Kubelets: []report.Kubelet{kubelet}}
		for _, c := range all {
			chosen := slices.ContainsFunc(rows, func(r report.Row) bool { return r.Case == c.name && r.RunsUnder(kubelet) })
			if !chosen || !slices.Contains(group.rounds, c.round) {
				continue
			}
			m.Plan.Cases = append(m.Plan.Cases, c.name)
			if c.round == handover {
				m.Kubelets = append(m.Kubelets, kubelet.Other())
			}
		}
		if len(m.Plan.Cases) > 0 {
			machines = append(machines, m)
		}
	}
	return machines
}
