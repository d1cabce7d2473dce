package diagnose

import (
	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// State says whether a volume can be used.
type State struct {
	// Mounted says that the volume has a mount that answers. A volume with neither Mounted nor a Fault needs no mount.
	Mounted bool
	// Fault and Reason say why the volume may be unusable.
	Fault  codes.Finding
	Reason string
}

func uncertain(fault codes.Finding, reason string) State { return State{Fault: fault, Reason: reason} }

// StateOf says whether one of a pod's volumes can be used.
func (d *Diagnoser) StateOf(p *survey.Pod, v *survey.Volume) State {
	switch {
	case v.Metadata.Doubtful:
		return uncertain(codes.Unreadable, v.Metadata.Fault)
	case v.Metadata.Fault != "":
		return uncertain(codes.BadMetadata, v.Metadata.Fault)
	case v.Claim != nil:
		return uncertain(codes.ClaimedDisk, v.Claim.Error())
	case v.Block:
		return stateOfBlock(v)
	case v.Point != nil && layout.IsEphemeral(v.Plugin):
		return stateOfMount(v.Point)
	case v.Point != nil:
		return d.stateOfMountedVolume(v)
	case v.Content == survey.Unreadable:
		return uncertain(codes.Unreadable, WhyOccupied(v.Target))
	// These need no mount: a hostPath volume, the pod's own files on disk, and a driver's symlink.
	case v.Plugin == "", layout.IsEphemeral(v.Plugin) && !layout.AlwaysInMemory(v.Plugin), v.Content == survey.Symlink:
		return State{}
	case (v.Content == survey.Files || v.Content == survey.Directories) && d.mayNeedNoMount(v) && (p.Running() || v.Metadata.Inline):
		return State{}
	case v.Content == survey.Files:
		return uncertain(codes.FilesInMountPoint, WhyOccupied(v.Target))
	case v.Content == survey.Directories:
		return uncertain(codes.UnmountedVolume, "nothing is mounted there, and it holds only empty directories")
	case v.Content == survey.Missing:
		return uncertain(codes.UnmountedVolume, "its mount point is missing")
	}
	return stateOfMount(nil)
}

// stateOfMountedVolume is StateOf for a persistent volume that has a mount. A mount that answers may still show the wrong
// thing: a driver that binds an unmounted staging point gives the pod a directory of the node's disk.
func (d *Diagnoser) stateOfMountedVolume(v *survey.Volume) State {
	state, st := stateOfPersistentMount(v.Point), d.staged[v.Staged]
	if !state.Mounted || st == nil || st.Point() != nil && st.Point().SelfBind {
		return state
	}
	for _, b := range d.node.BackingsOf[v.Path] {
		if b.Bind != v.Point.Top() || !dirfd.Within(b.Path, st.Path) {
			continue
		}
		reason := "it is a bind of the bare staging point " + report.Quote(b.Path) + ", and so shows the node's disk"
		// If the staging point has been mounted since, files that the pod wrote may be hidden beneath that mount.
		if st.HoldsFiles || st.Point() != nil {
			return uncertain(codes.FilesInMountPoint, reason)
		}
		return uncertain(codes.UnmountedVolume, reason)
	}
	return state
}

// stateOfPersistentMount is stateOfMount, but also notices a bind of a directory that has been deleted.
func stateOfPersistentMount(p *survey.Point) State {
	state := stateOfMount(p)
	if state.Mounted && survey.IsDeleted(p.Top().Root) {
		return uncertain(codes.UnmountedVolume, "what was bound there has been deleted: "+DescribeMount(p.Top()))
	}
	return state
}

// mayNeedNoMount reports whether a volume's driver may be one that only writes files.
func (d *Diagnoser) mayNeedNoMount(v *survey.Volume) bool {
	if v.Plugin == layout.CSIPlugin {
		// For a driver that does not stage, a kubelet from 1.34 makes the staged directory without metadata.
		st := d.staged[v.Staged]
		isStaged := st != nil && !st.Metadata.Missing
		return v.Metadata.Inline || v.Metadata.Fault == "" && !isStaged && !d.driversThatMount[v.Metadata.Driver]
	}
	return !layout.IsInTree(v.Plugin)
}

// WhyOccupied says why a mount point that has no mount must not be removed, or returns "".
func WhyOccupied(t survey.Target) string {
	switch t.Content {
	case survey.Unreadable:
		return "it cannot be read: " + t.Err.Error()
	case survey.Files:
		return "it holds data and no mount, perhaps written while the volume was away; move that elsewhere"
	}
	return ""
}

// stateOfMount returns the state of a mount point that should have a healthy mount. p is nil if nothing is mounted there.
func stateOfMount(p *survey.Point) State {
	switch {
	case p == nil:
		return uncertain(codes.UnmountedVolume, "nothing is mounted there")
	case p.Top() == nil:
		return uncertain(codes.HiddenMount, "its mount is hidden")
	case p.Health == report.Healthy:
		return State{Mounted: true}
	case p.Cause == nil:
		return uncertain(codes.UnprobedMount, "its mount could not be asked")
	case p.Health == report.Dead:
		return uncertain(codes.DeadMount, "its mount is dead: "+p.Cause.Error())
	case p.Health == report.Hung:
		return uncertain(codes.HungMount, "its mount is hung: "+p.Cause.Error())
	}
	return uncertain(codes.UnprobedMount, "its mount could not be asked: "+p.Cause.Error())
}

func stateOfBlock(v *survey.Volume) State {
	switch {
	case v.Content == survey.Unreadable:
		return uncertain(codes.Unreadable, v.Err.Error())
	case !v.HasDevice:
		return uncertain(codes.BrokenBlockVolume, "its device is missing")
	case v.Map == nil:
		return uncertain(codes.BrokenBlockVolume, "its map file is missing")
	case v.Map.Point.Visible() == nil:
		return uncertain(codes.BrokenBlockVolume, "nothing is mounted on its map file")
	case survey.IsDeleted(v.Map.Point.Top().Root):
		return uncertain(codes.BrokenBlockVolume, "the device's node was removed")
	}
	return State{Mounted: true}
}

// StateOfStaged says whether a staged volume can be used.
func StateOfStaged(st *survey.Staged) State {
	switch {
	case st.Metadata.Fault != "":
		return uncertain(codes.BadMetadata, st.Metadata.Fault)
	case st.Claim != nil:
		return uncertain(codes.ClaimedDisk, st.Claim.Error())
	case st.Block && (st.Point() == nil || st.Point().Path != st.Path):
		return State{}
	}
	return stateOfPersistentMount(st.Point())
}
