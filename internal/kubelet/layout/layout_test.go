package layout

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestIsVolumeMountPoint(t *testing.T) {
	hash := strings.Repeat("0a", 32)
	for rel, want := range map[string]bool{
		"pods/u":                                                     false,
		"pods/u/volumes":                                             false,
		"pods/u/volumes/kubernetes.io~nfs":                           false,
		"pods/u/volumes/kubernetes.io~nfs/v":                         true,
		"pods/u/volumes/kubernetes.io~nfs/v/inside":                  false,
		"pods/u/volumes/kubernetes.io~csi/v":                         false,
		"pods/u/volumes/kubernetes.io~csi/v/mount":                   true,
		"pods/u/volumes/kubernetes.io~csi/v/cache":                   false,
		"pods/u/volumeDevices/kubernetes.io~csi/v":                   false,
		"pods/u/volume-subpaths/v/c":                                 false,
		"pods/u/volume-subpaths/v/0":                                 false,
		"pods/u/volume-subpaths/v/c/0":                               true,
		"pods/u/volume-subpaths/v/c/12.stale-x1":                     true,
		"pods/u/volume-subpaths/subscriptions/0/disks":               false,
		"pods/u/volume-subpaths/subscriptions/0/disks/d/c":           false,
		"pods/u/volume-subpaths/subscriptions/0/disks/d/c/3":         true,
		"plugins/kubernetes.io/csi":                                  false,
		"plugins/kubernetes.io/csi/d/" + hash:                        false,
		"plugins/kubernetes.io/csi/d/" + hash + "/globalmount":       true,
		"plugins/kubernetes.io/csi/pv/subscriptions/0/d/globalmount": true,
		"plugins/kubernetes.io/csi/pv/v":                             false,
		"plugins/kubernetes.io/csi/pv/v/globalmount":                 true,
		"plugins/kubernetes.io/csi/volumeDevices/staging":            false,
		"plugins/kubernetes.io/csi/volumeDevices/staging/v":          true,
		"plugins/kubernetes.io/csi/volumeDevices/publish/v":          false,
		"plugins/kubernetes.io/csi/volumeDevices/v/dev":              false,
		"plugins/kubernetes.io/local-volume/mounts":                  false,
		"plugins/kubernetes.io/local-volume/mounts/v":                true,
		"plugins/kubernetes.io~local-volume/volumeDevices/v":         false,
		"plugins/kubernetes.io/iscsi/iface-default":                  false,
		"plugins/kubernetes.io/iscsi/iface-default/p-iqn-lun-0":      true,
		"plugins/kubernetes.io/iscsi/volumeDevices/iface-default":    false,
		"plugins/kubernetes.io/iscsi/volumeDevices/iface-x/p":        false,
		"plugins/kubernetes.io/fc/50060e80-lun-0":                    true,
		"plugins/kubernetes.io/fc/volumeDevices":                     false,
		"plugins/kubernetes.io/fc/volumeDevices/50060e80-lun-0":      false,
		"plugins/kubernetes.io/flexvolume/acme/nas/mounts":           false,
		"plugins/kubernetes.io/flexvolume/acme/nas/mounts/v":         true,
		"plugins/kubernetes.io/flexvolume/nas/mounts/v":              true,
	} {
		for _, root := range []string{"/var/lib/kubelet/", "/", "/srv/pods/kubelet/"} {
			assert.Equal(t, want, IsVolumeMountPoint(root+rel), root+rel)
		}
	}
}

func TestSubPathTarget(t *testing.T) {
	for volume, want := range map[string]string{
		"data":                     "volume-subpaths/data/app/2",
		"/subscriptions/0/disks/d": "volume-subpaths/subscriptions/0/disks/d/app/2",
	} {
		assert.Equal(t, want, SubPathTarget(volume, "app", 2))
	}
}

func TestEachStagedDirectoryMatchesOneStaging(t *testing.T) {
	const block = "kubernetes.io/csi/volumeDevices/"
	hashed := "kubernetes.io/csi/d/ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
	local := "kubernetes.io~local-volume/volumeDevices/v"
	for dir, want := range map[string]StagedPaths{
		CSIStagedDir("d", "abc"):                 {Point: hashed + "/globalmount", Metadata: hashed},
		StagedDirByName(CSIPlugin, "v", false):   {Point: "kubernetes.io/csi/pv/v/globalmount", Metadata: "kubernetes.io/csi/pv/v"},
		StagedDirByName(CSIPlugin, "v", true):    {Point: block + "staging/v", Metadata: block + "v/data", Maps: block + "v/dev", Published: block + "publish/v"},
		StagedDirByName(LocalPlugin, "v", false): {Point: "kubernetes.io/local-volume/mounts/v"},
		StagedDirByName(LocalPlugin, "v", true):  {Point: local, Maps: local},
	} {
		var got []StagedPaths
		for _, staging := range Stagings {
			if staging.Matches(dir) {
				got = append(got, staging.Paths(dir))
			}
		}
		assert.Equal(t, []StagedPaths{want}, got, dir)
	}
}

func TestRoleOf(t *testing.T) {
	for rel, want := range map[string]Role{
		"":                                      OnLayout,
		"volumes/kubernetes.io~nfs":             OnLayout,
		"volumes/kubernetes.io~csi/v":           OnLayout,
		"volume-subpaths/v/c":                   OnLayout,
		"volumes/kubernetes.io~nfs/v":           OnPersistent,
		"volumes/acme.com~unheard-of/v":         OnPersistent,
		"volumes/kubernetes.io~csi/v/mount":     OnPersistent,
		"volumes/kubernetes.io~csi/v/mount/a":   InPersistent,
		"volumes/kubernetes.io~csi/v/cache":     BesideCSI,
		"volumes/kubernetes.io~empty-dir/v":     OnEphemeral,
		"volumes/kubernetes.io~empty-dir/v/a/b": InEphemeral,
		"containers/app":                        InEphemeral,
		"volume-subpaths/v/c/0":                 OnSubPath,
		"volume-subpaths/v/c/0/a":               InPersistent,
		"volumeDevices/kubernetes.io~csi/v":     InPersistent,
	} {
		assert.Equal(t, want, RoleOf(rel), rel)
	}
}

func TestParseHosts(t *testing.T) {
	const fixed = "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\nfe00::2\tip6-allrouters\n"
	for hosts, want := range map[string][2]string{
		fixed + "10.0.0.7\tweb-0\n":                                   {"web-0", ""},
		fixed + "10.0.0.7\tweb-0.web.shop.svc.cluster.local\tweb-0\n": {"web-0", "shop"},
		fixed + "10.0.0.7\ta.b.web.shop.svc.cluster.local\ta.b\n":     {"a.b", "shop"},
		fixed + "\n# Entries added by HostAliases.\n10.0.0.1\tdb\n":   {},
		"# Kubernetes-managed hosts file (host network).\n":           {},
	} {
		hostname, namespace := ParseHosts(hosts)
		assert.Equal(t, want, [2]string{hostname, namespace}, hosts)
	}
}

func TestNames(t *testing.T) {
	assert.Equal(t, strings.Repeat("a", 62), Hostname(strings.Repeat("a", 62)+"-7xk2p"))
	assert.Equal(t, "subscriptions/0/d", NestedName("~subscriptions~0~d"))
	assert.Equal(t, "etc", NestedName("..~..~etc"))
	assert.True(t, IsSocketOf("rbd.csi.ceph.com-reg.sock", "rbd.csi.ceph.com"))
	assert.False(t, IsSocketOf("rook-ceph.rbd.csi.ceph.com-reg.sock", "rbd.csi.ceph.com"))
}
