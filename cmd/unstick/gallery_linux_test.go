package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// gallery gives a running pod its volumes, as each driver lays them out. A FUSE mount stands in for any server.
var gallery = map[string]func(r *rig, pod string){
	"the kubelet's own volumes": func(r *rig, pod string) {
		r.Fill(r.PodVolume(pod, "empty-dir", "cache"), "page")
		r.Fill(r.Tmpfs(r.PodVolume(pod, "empty-dir", "shm")), "segment")
		r.Fill(r.Tmpfs(r.PodVolume(pod, "secret", "tls")), "key")
		config := r.Fill(r.PodVolume(pod, "configmap", "config"), "app.conf")
		r.BindFile(filepath.Join(config, "app.conf"), pod, "volume-subpaths/config/app/2")
		r.Bind(r.HostDir("log"), pod, "volume-subpaths/host-logs/app/3")
	},
	"EBS": func(r *rig, pod string) {
		driver := r.Driver("ebs.csi.aws.com").Register()
		staged := driver.Staged("pvc-1")
		r.Disk(staged)
		target := r.Bind(staged, driver.Target(pod, "pvc-1"))
		r.Bind(r.Mkdir(target, "pgdata"), pod, "volume-subpaths/pvc-1/db/0")
	},
	"a raw block volume": func(r *rig, pod string) {
		r.Driver(scratchnode.CSIDriver).Register()
		r.CSIBlock(pod, "pvc-1", r.Device(1))
	},
	"EFS, which does not stage, under a kubelet from 1.34": func(r *rig, pod string) {
		driver := r.Driver("efs.csi.aws.com").Register()
		driver.Placeholder("pvc-1")
		driver.Placeholder("of-a-pod-that-is-long-gone")
		r.HealthyFUSE(driver.Target(pod, "pvc-1"))
	},
	"the NFS driver, which does not stage, under an older kubelet": func(r *rig, pod string) {
		driver := r.Driver("nfs.csi.k8s.io").Register()
		driver.Staged("pvc-1")
		r.HealthyFUSE(driver.Target(pod, "pvc-1"))
	},
	"in-tree NFS, with a submount": func(r *rig, pod string) {
		r.HealthyFUSE(r.HealthyFUSE(r.PodVolume(pod, "nfs", "home")).Path, "dir-exported")
	},
	"SMB and CephFS, shared by two pods": func(r *rig, pod string) {
		other := r.startedPod("shop", "web-1")
		r.RunIn(other)
		for _, name := range []string{"smb.csi.k8s.io", "rook-ceph.cephfs.csi.ceph.com"} {
			driver := r.Driver(name).Register()
			staged := r.HealthyFUSE(driver.Staged(name)).Path
			r.Bind(staged, driver.Target(pod, name))
			r.Bind(staged, driver.Target(other, name))
		}
	},
	"Ceph RBD, which stages one level down": func(r *rig, pod string) {
		driver := r.Driver("rook-ceph.rbd.csi.ceph.com").Register()
		staged := driver.Staged("pvc-1")
		r.Write(`{"Version":3}`, staged, "image-meta.json")
		r.Disk(staged, "0001-0009-rook-ceph-0000000000000002-7b1c")
		r.Bind(filepath.Join(staged, "0001-0009-rook-ceph-0000000000000002-7b1c"), driver.Target(pod, "pvc-1"))
	},
	"Longhorn, which also stages a block volume on a file": func(r *rig, pod string) {
		driver := r.Driver("driver.longhorn.io").Register()
		staged := driver.Staged("pvc-1")
		r.Disk(staged)
		r.Bind(staged, driver.Target(pod, "pvc-1"))
		r.Driver(scratchnode.CSIDriver).Register()
		device := r.Device(1)
		r.CSIBlock(pod, "pvc-2", device)
		r.BindFile(device, r.Root, "plugins/kubernetes.io/csi/volumeDevices/staging/pvc-2/pvc-2")
	},
	"secrets-store": func(r *rig, pod string) {
		r.Fill(r.Tmpfs(r.Driver("secrets-store.csi.k8s.io").Register().InlineTarget(pod, "secrets")), "password")
	},
	"mountpoint-s3, which binds from a mount of its own": func(r *rig, pod string) {
		driver := r.Driver("s3.csi.aws.com").Register()
		driver.Placeholder("bucket")
		r.Bind(r.HealthyFUSE(r.Root, "plugins/s3.csi.aws.com/mnt/mp-8jfx5").Path, driver.Target(pod, "bucket"))
		r.Listen(r.Root, "plugins/s3.csi.aws.com/csi.sock")
	},
	"a driver that only writes files": func(r *rig, pod string) {
		driver := r.Driver("files.csi.example.com").Register()
		r.Fill(driver.InlineTarget(pod, "inline"), "token")
		driver.Placeholder("pvc-1")
		r.Fill(driver.Target(pod, "pvc-1"), "model")
	},
	"a driver that publishes a symlink": func(r *rig, pod string) {
		r.Symlink(r.HostDir("db"), r.Driver("link.csi.example.com").Register().Target(pod, "pvc-1"))
	},
	"a migrated inline Azure disk": func(r *rig, pod string) {
		const name = "/subscriptions/0/resourceGroups/1/providers/Microsoft.Compute/disks/2"
		driver := r.Driver("disk.csi.azure.com").Register()
		target := r.Bind(r.Tmpfs(driver.Staged(name)), driver.Target(pod, name))
		r.Bind(r.Mkdir(target, "logs"), pod, "volume-subpaths", name, "app/0")
	},
	"a local volume and iSCSI": func(r *rig, pod string) {
		r.Bind(r.HostDir("db"), r.PodVolume(pod, "local-volume", "local-1"))
		staged := r.Mkdir(r.Root, "plugins/kubernetes.io/iscsi/iface-default/10.0.0.1:3260-iqn.2001-04.com.example:disk-lun-0")
		r.Write("{}", staged, "iscsi.json")
		r.Bind(r.Tmpfs(staged), r.PodVolume(pod, "iscsi", "lun"))
	},
	"an iSCSI block volume": func(r *rig, pod string) {
		device, maps := r.Device(1), r.Mkdir(r.Root, "plugins/kubernetes.io/iscsi/volumeDevices/iface-default/10.0.0.1:3260-iqn.disk-lun-0")
		r.Write("{}", maps, "iscsi.json")
		r.Losetup(r.BindFile(device, maps, uid(pod)))
		r.Symlink(device, pod, "volumeDevices/kubernetes.io~iscsi/lun")
	},
	"another user's FUSE mount": func(r *rig, pod string) {
		r.ForeignFUSE(r.Driver("gcsfuse.csi.storage.gke.io").Register().Target(pod, "bucket"))
	},
}

// The servers are goroutines of the test, on a machine that may be busy.
const patiently = "--probe-timeout=1m"

func TestAHealthyNodeScansClean(t *testing.T) {
	for name, give := range gallery {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			pod := r.startedPod("shop", "web-0")
			r.serviceAccount(pod, "shop")
			give(r, pod)
			r.RunIn(r.Backdate(pod, day))

			unique := r.startedPod("kube-system", "etcd-worker-1")
			static := filepath.Join(r.Root, "pods", strings.ReplaceAll(uid(unique), "-", ""))
			r.Must(os.Rename(unique, static))
			r.RunIn(r.Backdate(static, day))
			finished := r.startedPod("batch", "job-7xk2p")
			r.Backdate(r.Mkdir(finished, "volumes/kubernetes.io~csi"), day)
			r.Backdate(finished, day)
			starting := r.UniquePod()
			r.PodVolume(starting, "projected", "kube-api-access-b4q9z")
			slow := r.Driver("slow.csi.example.com").Register()
			slow.Target(starting, "publishing")
			r.Tmpfs(slow.Staged("staged-and-not-yet-published"))

			items := []string{
				item(pod, "shop", "web-0", ""), item(starting, "shop", "web-2", ""),
				item("11111111-2222-3333-4444-555555555555", "kube-system", "etcd-worker-1", `,"annotations":{"kubernetes.io/config.hash":"`+uid(static)+`"}`),
				strings.Replace(item(finished, "batch", "job-7xk2p", ""), `"spec"`, `"status":{"phase":"Succeeded"},"spec"`, 1),
			}
			others, err := filepath.Glob(r.logs + "/shop_web-1_*")
			require.NoError(t, err)
			for _, other := range others {
				items = append(items, item(strings.TrimPrefix(filepath.Base(other), "shop_web-1_"), "shop", "web-1", ""))
			}
			list := r.Write(podList(items...), r.Base, "pods.json")

			for _, found := range []scanReport{r.scan(exitClean, patiently), r.scan(exitClean, patiently, "--pods", list)} {
				require.Equal(t, "worker-1", found.Name)
				require.Empty(t, found.Pods)
				require.Subset(t, []string{"note starting", "note waiting-for-kubelet", "note unprobed-mount", "note foreign-mount"}, found.verdicts())
				require.Contains(t, found.verdicts(), "note starting")
			}
			require.Contains(t, r.run(exitClean, "prune", "--pods", list).stdout, "nothing to do")
		})
	}
}
