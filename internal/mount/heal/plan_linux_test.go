package heal

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// These are the tables of file systems that a test cannot mount.
func TestWhichPartOfTheVolumeACopyGets(t *testing.T) {
	const (
		nfsVolume = "0:50 / /pod/mount rw - nfs4 server:/export/pv rw"
		untouched = "(untouched)"
	)
	for _, test := range []struct {
		name, former, live, copy string
		answers                  bool
		want                     string
		readOnly                 bool
	}{
		{name: "an NFS subPath, which only its source tells", former: nfsVolume, live: nfsVolume,
			copy: "0:50 / /data rw - nfs4 server:/export/pv/logs rw", want: "logs"},
		{name: "a copy that shares the superblock and works", former: nfsVolume, live: nfsVolume,
			copy: "0:50 / /data rw - nfs4 server:/export/pv rw", answers: true, want: untouched},
		{name: "another volume of the same export", former: nfsVolume, live: nfsVolume,
			copy: "0:50 / /data rw - nfs4 server:/export/pv2 rw", want: untouched},
		{name: "a volume that has become its daemon's root", former: "0:50 /pv /pod/mount rw - fuse.s3 s3 rw", live: "0:51 / /pod/mount rw - fuse.s3 s3 rw",
			copy: "0:50 /pv/logs /data rw - fuse.s3 s3 rw", want: "logs"},
		{name: "a file system that was read-only as a whole", former: "0:50 / /pod/mount rw - ceph c:/ ro", live: "0:51 / /pod/mount rw - ceph c:/ rw",
			copy: "0:50 / /data rw - ceph c:/ ro", readOnly: true},
		{name: "a container that started on a stand-in", former: "0:50 / /pod/mount ro - tmpfs unstick-dead-volume ro", live: nfsVolume,
			copy: "0:50 / /data rw - tmpfs unstick-dead-volume ro"},
	} {
		t.Run(test.name, func(t *testing.T) {
			table := func(root, line string) (*mounttable.Table, *mounttable.Mount) {
				mounts, err := mounttable.Parse("1 0 " + root + " / / rw - ext4 /dev/sda rw\n2 1 " + line)
				require.NoError(t, err)
				return mounttable.NewTable(mounts), &mounts[1]
			}
			_, former := table("8:0", test.former)
			own, live := table("8:0", test.live)
			inside, old := table("0:9", test.copy)
			f := &facts{
				dir: "/pod", own: own, home: own.Root(),
				volumes:    []*volume{{name: "pv", wanted: true, published: live, former: former}},
				containers: []*container{{name: "app", table: inside, mounts: []*mounttable.Mount{old}}},
				verdicts:   map[*mounttable.Mount]health.Result{live: {Health: report.Healthy}, old: {Health: report.Dead, Permanent: true}},
			}
			if test.answers {
				f.verdicts[old] = f.verdicts[live]
			}

			steps := plan(f)

			if test.want == untouched {
				require.Empty(t, steps)
				return
			}
			require.Len(t, steps, 1)
			require.NoError(t, steps[0].refusal)
			require.Same(t, live, steps[0].tree[0].from)
			require.Equal(t, test.want, steps[0].tree[0].path)
			require.Equal(t, test.readOnly, steps[0].tree[0].flags&unix.MS_RDONLY != 0)
		})
	}
}
