package wake

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDecide(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Facts)
		fails  Condition
		says   string
	}{
		"NFS 4":              {change: func(*Facts) {}},
		"NFS 3":              {change: func(f *Facts) { f.Type = "nfs" }},
		"FUSE":               {change: func(f *Facts) { f.Type = "fuse.rclone" }},
		"every mount gone":   {change: func(f *Facts) { f.Mounts = nil }},
		"nothing gathered":   {func(f *Facts) { *f = Facts{} }, SilentForGrace, "0s"},
		"within the grace":   {func(f *Facts) { f.Silent = 119 * time.Second }, SilentForGrace, "1m59s of 2m0s"},
		"answers, no grace":  {func(f *Facts) { f.Silent, f.Grace = 0, 0 }, SilentForGrace, "0s"},
		"kubelet is free":    {func(f *Facts) { f.KubeletWaits = false }, KubeletBlocked, "no thread"},
		"kubelet unreadable": {func(f *Facts) { f.KubeletWaits, f.Unknown = false, errors.New("no stack") }, AllKnown, "no stack"},
		"SMB":                {func(f *Facts) { f.Type = "cifs" }, CanBeForced, "cifs"},
		"Ceph":               {func(f *Facts) { f.Type = "ceph" }, CanBeForced, "ceph"},
		"FUSE on a disk":     {func(f *Facts) { f.Type = "fuseblk" }, CanBeForced, "fuseblk"},
		"no debugfs":         {func(f *Facts) { f.Unknown = errors.New("no debugfs") }, AllKnown, "no debugfs"},
		"no search":          {func(f *Facts) { f.Searched = false }, AllKnown, "not been looked for"},
		"one look":           {func(f *Facts) { f.Looks = f.Looks[:1] }, AllKnown, "not been looked for"},
		"a running pod":      {func(f *Facts) { f.Mounts = append(f.Mounts, Mount{Pod: "b"}, Mount{Pod: "b"}) }, OnlyDeletedPods, "not deleted: b"},
		"dirty at first":     {func(f *Facts) { f.Looks[0].DirtyFiles = 1 }, NothingDirty, "not sent"},
		"dirty later":        {func(f *Facts) { f.Looks[1].DirtyFiles = 1 }, NothingDirty, "not sent"},
		"a write under way":  {func(f *Facts) { f.Looks[1].Requests = []string{"WRITE"} }, NothingDirty, "WRITE"},
		"a container":        {func(f *Facts) { f.Containers = []string{"pid 7"} }, ContainersEnded, "pid 7"},
		"the host's mount":   {func(f *Facts) { f.Mounts = append(f.Mounts, Mount{Where: "/mnt"}) }, NoOtherUser, "/mnt"},
		"many holders":       {func(f *Facts) { f.Holders = []string{"a", "b", "c", "d", "e"} }, NoOtherUser, "a, b, c and 2 more"},
	} {
		t.Run(name, func(t *testing.T) {
			facts := Facts{
				Type: "nfs4", Silent: 2 * time.Minute, Grace: 2 * time.Minute, KubeletWaits: true,
				Searched: true, Mounts: []Mount{{Pod: "a", Deleted: true}}, Looks: []Writes{{}, {}},
			}
			c.change(&facts)

			verdict := Decide(facts)

			require.Equal(t, c.fails, verdict.Fails)
			require.Contains(t, verdict.Reason, c.says)
			require.Equal(t, c.fails == "", verdict.Action == "")
		})
	}
}
