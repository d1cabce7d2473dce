package codes

// Step says what a step of a plan does.
type Step string

// The steps of a release.
const (
	// AbortConnection cuts a hung mount's connection, for all who share it.
	AbortConnection Step = "abort-connection"
	// AwaitProcesses waits for killed processes to end.
	AwaitProcesses Step = "await-processes"
	// ReleaseMount takes a mount out of the kubelet's way.
	ReleaseMount Step = "release-mount"
	// ReleaseStagedMount takes a dead or hung node-wide mount, and leaves its metadata.
	ReleaseStagedMount Step = "release-staged-mount"
	// UncoverDirectory takes a mount off one of the kubelet's own directories.
	UncoverDirectory Step = "uncover-directory"
	// ClearMountPoint removes the empty directories in a mount point that has no mount.
	ClearMountPoint Step = "clear-mount-point"
	// DetachLeakedLoop detaches a pod's leaked loop device.
	DetachLeakedLoop Step = "detach-leaked-loop"
	// DropHold removes the node agent's hold on a volume, once that has no foreign mount. A removal has this step too.
	DropHold Step = "drop-hold"
)

// The steps of a removal, a prune and a reset.
const (
	// RemoveSubPath removes a subPath's mount and its mount point.
	RemoveSubPath Step = "remove-subpath"
	// RemoveVolume removes the mount and the mount point of a persistent volume that is not CSI.
	RemoveVolume Step = "remove-volume"
	// RemoveLostMount removes a mount that belongs to none of the pod's volumes.
	RemoveLostMount Step = "remove-lost-mount"
	// RemoveCSIVolume unmounts a CSI volume without its driver, and removes its metadata.
	RemoveCSIVolume Step = "remove-csi-volume"
	// RemoveCSILeftover removes the metadata of a CSI volume that is not mounted.
	RemoveCSILeftover Step = "remove-csi-leftover"
	// UnmapBlockVolume removes a pod's map file and its loop device.
	UnmapBlockVolume Step = "unmap-block-volume"
	// RemoveBlockLink removes a pod's link to a device.
	RemoveBlockLink Step = "remove-block-link"
	// DeleteEphemeralVolume deletes a pod's own files.
	DeleteEphemeralVolume Step = "delete-ephemeral-volume"
	// DeletePodDirectory deletes a pod's directory, once it has no volume.
	DeletePodDirectory Step = "delete-pod-directory"
	// RemoveStagedVolume removes a staged mount and its metadata, without its driver.
	RemoveStagedVolume Step = "remove-staged-volume"
	// RemoveOtherMount is for a reset: any other mount under the root, such as a driver's own.
	RemoveOtherMount Step = "remove-other-mount"
	// DetachOtherLoop is for a reset: any other loop device whose file is under the root.
	DetachOtherLoop Step = "detach-other-loop"
)

// Kept says why a plan leaves something in place.
type Kept string

// The reasons for leaving something.
const (
	// HasProcesses is a pod that has processes.
	HasProcesses Kept = "has-processes"
	// NeedsForce is a pod whose killed processes are stuck in a hung mount.
	NeedsForce Kept = "needs-force"
	// InUse is a mount that something holds.
	InUse Kept = "in-use"
	// HoldsFiles is a persistent volume's mount point or directory with files that are not the kubelet's.
	HoldsFiles Kept = "holds-files"
	// DataUnderRoot is a persistent volume whose files lie under the kubelet's root, where they are due to be deleted.
	DataUnderRoot Kept = "data-under-root"
	// BacksVolume is a path in a pod's directory that holds a persistent volume's data, or that a pod which stays has mounted.
	BacksVolume Kept = "backs-volume"
	// UnknownFiles is for a reset: files under the root that are not the kubelet's, and may be an unmounted volume's.
	UnknownFiles Kept = "unknown-files"
	// BehindMount is a mount in a pod's own files. It is unmounted before those are deleted, and its own files stay.
	BehindMount Kept = "behind-mount"
	// RootMount is for a reset: the mount on the root itself.
	RootMount Kept = "root-mount"
	// NeedsDriver is a volume that is left to its driver.
	NeedsDriver Kept = "needs-driver"
	// NotUnderstood could not be read, or is not as the kubelet makes it.
	NotUnderstood Kept = "not-understood"
	// Covered is a mount over the kubelet's directories, with others in or beneath it.
	Covered Kept = "covered"
	// MayOwnLoop is a block volume to which a loop device may or may not belong.
	MayOwnLoop Kept = "may-own-loop"
	// Listed is a pod that is in the list.
	Listed Kept = "listed"
	// StaticPod is a static pod that was not named.
	StaticPod Kept = "static-pod"
	// HasLogs is a pod that is not in the list, was not named, and still has logs as a live pod does.
	HasLogs Kept = "has-logs"
	// TooYoung was made too shortly before the list, or after it.
	TooYoung Kept = "too-young"
	// NotAPod is an entry of the pods directory that is no pod's.
	NotAPod Kept = "not-a-pod"
	// NotScanned is a pod that OnlyPods left out.
	NotScanned Kept = "not-scanned"
)

// Warning says what to know before applying a plan.
type Warning string

// The warnings.
const (
	// MayBeRestarting is a pod that has no processes, and is not known to be deleted.
	MayBeRestarting Warning = "may-be-restarting"
	// MayLoseWrites is a silent FUSE volume, whose daemon ends with its last mount, or a connection that is aborted.
	MayLoseWrites Warning = "may-lose-writes"
	// EndsDaemon is the last mount of any other FUSE daemon that may be alive: one in an emptyDir or on a subPath,
	// or one that answers. What it has not stored yet may be lost.
	EndsDaemon Warning = "ends-daemon"
	// StillNeedsMetadata is a pod that stays after its release, since the kubelet cannot use a volume's vol_data.json.
	StillNeedsMetadata Warning = "still-needs-metadata"
	// NoPodRuns says that nothing on the node confirms that the list is whole.
	NoPodRuns Warning = "no-pod-runs"
	// StillNeedsDriver is a pod that stays after its release, until its CSI driver is back.
	StillNeedsDriver Warning = "still-needs-driver"
)
