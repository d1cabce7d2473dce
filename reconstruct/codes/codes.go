// Package codes holds the values by which a program tells the findings, advice and steps of package reconstruct apart.
// A value never changes its meaning, and more may be added. The sentences beside them are for people, and do change.
package codes

// Severity says how much a finding matters.
type Severity string

// The severities, from the gravest down.
const (
	// DataAtRisk means that tearing the pod down as it is would lose files.
	DataAtRisk Severity = "data-at-risk"
	// Stuck means that something should have gone, and will not without help.
	Stuck Severity = "stuck"
	// Degraded means that a running pod or the node is impaired, or that something could not be read.
	Degraded Severity = "degraded"
	// Note is no problem: a state that passes, or a thing that is left alone.
	Note Severity = "note"
)

// Finding says what was found.
type Finding string

// The findings about mounts.
const (
	// ExposedData is a mount in an ephemeral volume, through which a stock kubelet would delete.
	ExposedData Finding = "exposed-data"
	// ForeignMount is any other mount in a pod's directory that neither the kubelet nor a driver made.
	ForeignMount Finding = "foreign-mount"
	// DeadMount answers with an error. The finding's Failure says whether that may pass.
	DeadMount Finding = "dead-mount"
	// HungMount does not answer.
	HungMount Finding = "hung-mount"
	// StackedMount has several layers on one mount point.
	StackedMount Finding = "stacked-mount"
	// HiddenMount is in the mount table, and its path does not lead to it.
	HiddenMount Finding = "hidden-mount"
	// HeldMount is in use although its pod has no processes.
	HeldMount Finding = "held-mount"
	// SlowMount answers, but late.
	SlowMount Finding = "slow-mount"
	// ReadOnlyMount is a writable mount of a file system that has gone read-only, as it does after errors.
	ReadOnlyMount Finding = "read-only-mount"
	// FrozenDisk is a disk in which writers are blocked because it is frozen.
	FrozenDisk Finding = "frozen-disk"
	// ClaimedDisk has lost its last mount, and the kernel has not released its device.
	ClaimedDisk Finding = "claimed-disk"
	// UnprobedMount refuses to say whether it works, as another user's FUSE mount does.
	UnprobedMount Finding = "unprobed-mount"
)

// The findings about a pod and its volumes.
const (
	// UnmountedVolume should have a mount, and has none.
	UnmountedVolume Finding = "unmounted-volume"
	// FilesInMountPoint is a persistent volume's mount point that holds files and no mount.
	FilesInMountPoint Finding = "files-in-mount-point"
	// BadMetadata is a vol_data.json with which the kubelet cannot call the driver.
	BadMetadata Finding = "bad-metadata"
	// BrokenBlockVolume has lost its device, its map file or its link.
	BrokenBlockVolume Finding = "broken-block-volume"
	// LeakedLoop is a pod's loop device that the kubelet will not detach.
	LeakedLoop Finding = "leaked-loop"
	// StuckTerminating is a pod that is long deleted and still has volumes, for no cause that shows on the node.
	StuckTerminating Finding = "stuck-terminating"
	// OrphanedPod has volumes, and is not in the pod list.
	OrphanedPod Finding = "orphaned-pod"
	// AgentHold is the node agent's file that keeps a stock kubelet from tearing down a volume.
	AgentHold Finding = "agent-hold"
	// Starting is a pod whose volumes the kubelet is still setting up.
	Starting Finding = "starting"
	// WaitingForKubelet is a pod or a staged volume that the kubelet is about to tear down.
	WaitingForKubelet Finding = "waiting-for-kubelet"
	// WaitingForFinalizer is a deleted pod that the node has finished with, and that a finalizer keeps in the API.
	WaitingForFinalizer Finding = "waiting-for-finalizer"
)

// The findings about the node.
const (
	// DeadStagedMount is a node-wide mount that answers with an error, and with it all its pods' mounts.
	DeadStagedMount Finding = "dead-staged-mount"
	// HungStagedMount is a node-wide mount that does not answer.
	HungStagedMount Finding = "hung-staged-mount"
	// UnmountedStagedVolume has lost its node-wide mount, while a live pod still has the volume.
	UnmountedStagedVolume Finding = "unmounted-staged-volume"
	// UnusedStagedVolume is one that no pod refers to.
	UnusedStagedVolume Finding = "unused-staged-volume"
	// DriverMissing is a CSI driver that has volumes here, and is not registered with the kubelet.
	DriverMissing Finding = "driver-missing"
	// BindLeak is one of the kubelet's directories that is bound over itself.
	BindLeak Finding = "bind-leak"
	// UntiedLoop is a loop device that has lost its file's path, and is not certainly any pod's.
	UntiedLoop Finding = "untied-loop"
	// StrayEntry is in the pods directory, and is no pod's.
	StrayEntry Finding = "stray-entry"
	// PartialList is a pod list that cannot show that a pod is gone.
	PartialList Finding = "partial-list"
	// Unreadable is something that could not be read.
	Unreadable Finding = "unreadable"
)

// Failure says in what way a mount is broken.
type Failure string

// The failures.
const (
	// Dead means that nothing can revive the mount.
	Dead Failure = "dead"
	// Failing means that it answers with an error that may pass. Its server is alive, and may hold unwritten data.
	Failing Failure = "failing"
	// Silent means that it has answered nothing for the probe's whole timeout. Its server may hold unwritten data too.
	Silent Failure = "silent"
)

// Remedy says what to do about a finding.
type Remedy string

// The remedies.
const (
	// Wait is for a state that will pass by itself.
	Wait Remedy = "wait"
	// Release is to apply Node.PlanRelease.
	Release Remedy = "release"
	// ForceRelease is to apply Node.PlanRelease with WithForce.
	ForceRelease Remedy = "force-release"
	// ReleaseStaged is to apply Node.PlanRelease with WithStaged, once no pod of that mount runs.
	ReleaseStaged Remedy = "release-staged"
	// StopThenRelease is for a running pod that must not be deleted yet: stop the kubelet and the pod, and release it.
	StopThenRelease Remedy = "stop-then-release"
	// DeleteThenRelease is for a running pod that is safe to delete, and will then need a release.
	DeleteThenRelease Remedy = "delete-then-release"
	// RecreatePod is to delete a running pod, so that its successor gets its volumes anew.
	RecreatePod Remedy = "recreate-pod"
	// StopHolder is to end the process that holds a mount.
	StopHolder Remedy = "stop-holder"
	// Thaw is to run fsfreeze --unfreeze on the advice's Frozen path.
	Thaw Remedy = "thaw"
	// MoveFiles is to move files out of a mount point.
	MoveFiles Remedy = "move-files"
	// Prune is to apply Node.PlanPrune, once the pod no longer exists.
	Prune Remedy = "prune"
	// BypassDriver is to apply Node.PlanPrune with BypassDriver, for a volume whose driver the kubelet can no longer call.
	BypassDriver Remedy = "bypass-driver"
	// RestoreDriver is to bring a CSI driver's pod back to the node.
	RestoreDriver Remedy = "restore-driver"
	// RestartKubelet is to restart the kubelet, so that it finds a volume again and calls its driver.
	RestartKubelet Remedy = "restart-kubelet"
	// ReuseVolume is to run and delete a pod of the volume on this node, so that the kubelet unstages it.
	ReuseVolume Remedy = "reuse-volume"
	// DetachLoop is to detach a loop device by hand, having made sure whose it is.
	DetachLoop Remedy = "detach-loop"
	// Inspect is for what only a person can judge. It is never a reason to delete anything.
	Inspect Remedy = "inspect"
)
