package patch

import (
	"slices"

	"github.com/unstick/unstick/cmd/unstick-patch/internal/patch/rewrite"
)

// Module is the library's module path.
const Module = "github.com/unstick/unstick"

const (
	mountUtils  = "k8s.io/mount-utils"
	volumeUtil  = "k8s.io/kubernetes/pkg/volume/util"
	newHandler  = volumeUtil + "/volumepathhandler.NewBlockVolumePathHandler"
	executorDir = "pkg/volume/util/operationexecutor"
	managerDir  = "pkg/kubelet/volumemanager"
)

// imports are the packages that the new code in Kubernetes' own files may name.
var imports = []string{Module + "/mountutil", volumeUtil + "/unstick", volumeUtil + "/unstickio"}

// A site is one thing that the patch changes or relies on. It is looked for in
// a package, not a file, so that code which moves between files is still found.
type site struct {
	name  string
	dir   string
	edits []rewrite.Edit
}

func at(dir, name string, edits ...rewrite.Edit) site { return site{name, dir, edits} }

// sites are in the order of docs/kubelet.md, which says what each is for.
var sites = slices.Concat(constructionSites, mountPointSites, deletionSites, csiSites, setUpSites, walkSites, formatSites, reconstructionSites, orphanSites)

// The sites name the known calls of these two functions, so that a change to one is reported. Afterwards all of
// pkg/volume is searched for any that a distribution or a later release has added.
var (
	cleanup          = rewrite.RerouteAll{From: mountUtils + ".CleanupMountPoint", To: "mountutil.CleanupMountPoint"}
	cleanupWithForce = rewrite.RerouteAll{From: mountUtils + ".CleanupMountWithForce", To: "mountutil.CleanupMountWithForce"}
)

// The edits name functions as "type.method", and their new code may use the placeholders that package rewrite describes,
// such as ${recv} for the receiver and ${0} for a call's first argument.
var constructionSites = []site{
	at("cmd/kubelet/app", "mounter and subpather",
		rewrite.Reroute{In: "UnsecuredDependencies", From: mountUtils + ".New", Args: 1, To: "mountutil.New"},
		rewrite.Reroute{In: "UnsecuredDependencies", From: volumeUtil + "/subpath.New", Args: 1, To: "unstick.NewSubpather"}),
	at("cmd/kubelet/app", "questions about paths",
		rewrite.Reroute{In: "UnsecuredDependencies", From: volumeUtil + "/hostutil.NewHostUtil", To: "unstick.NewHostUtil"}),
	at("cmd/kubelet/app", "start-up log line",
		rewrite.Insert{In: "UnsecuredDependencies", Before: Module + "/mountutil.New", Code: "unstick.Announce(${context.Context})"}),
	at("pkg/kubelet", "root directory", rewrite.Reroute{In: "NewMainKubelet", From: "path/filepath.Clean", Args: 1, To: "absoluteRoot"}),
	blockHandler("pkg/kubelet", "NewMainKubelet"),
	blockHandler("pkg/kubelet", "Kubelet.GenerateRunContainerOptions"),
	blockHandler("pkg/volume/fc", "fcPlugin.ConstructBlockVolumeSpec"),
	blockHandler("pkg/volume/iscsi", "iscsiPlugin.ConstructBlockVolumeSpec"),
}

func blockHandler(dir, function string) site {
	return at(dir, "block volume handler", rewrite.Reroute{In: function, From: newHandler, To: "unstick.NewBlockVolumePathHandler"})
}

var mountPointSites = []site{
	mountPoint("pkg/volume/fc", "fcDiskUnmounter.TearDownAt"),
	mountPoint("pkg/volume/fc", "fcDetacher.UnmountDevice"),
	mountPoint("pkg/volume/flexvolume", "unmounterDefaults.TearDownAt"),
	mountPoint("pkg/volume/flexvolume", "detacherDefaults.UnmountDevice"),
	mountPoint("pkg/volume/iscsi", "iscsiDiskUnmounter.TearDownAt"),
	mountPoint("pkg/volume/local", "localVolumeUnmounter.TearDownAt"),
	mountPoint("pkg/volume/local", "deviceMounter.UnmountDevice"),
	mountPoint("pkg/volume/nfs", "nfsUnmounter.TearDownAt"),
	at("pkg/volume/nfs", "forced mount point clean-up",
		rewrite.Reroute{In: "nfsUnmounter.TearDownAt", From: cleanupWithForce.From, Args: 4, To: cleanupWithForce.To}),
	at("pkg/kubelet", "listing of a pod's volumes",
		rewrite.Reroute{In: "Kubelet.getPodVolumePathListFromDisk", From: mountUtils + ".PathExists", Calls: 2, Args: 1, To: "mountutil.Exists"}),
	at("pkg/volume/iscsi", "unstaging a failed disk",
		rewrite.Reroute{In: "ISCSIUtil.DetachDisk", From: mountUtils + ".PathExists", Args: 1, To: "mountutil.Exists"},
		rewrite.Reroute{In: "ISCSIUtil.DetachDisk", From: ".IsLikelyNotMountPoint", Args: 1, To: "unstick.IsBare(${x}, ${0})"},
		// Before 1.37 it looks at every staged volume, so one that has failed keeps all sessions open.
		rewrite.Reroute{In: "getVolCount", From: "io/ioutil.ReadDir", Calls: 2, Args: 1, To: "os.ReadDir", Optional: true}),
	at("pkg/volume/flexvolume", "teardown of a hung volume",
		rewrite.Insert{In: "flexVolumeUnmounter.TearDownAt", Code: "unstick.DropBrokenMount(${recv}.mounter, ${string}, ${recv}.driverName)"},
		rewrite.Reroute{In: "flexVolumeUnmounter.TearDownAt", From: mountUtils + ".PathExists", Calls: 2, Args: 1, To: "mountutil.PathExists"},
		rewrite.Reroute{In: "flexVolumeDetacher.UnmountDevice", From: mountUtils + ".PathExists", Calls: 2, Args: 1, To: "mountutil.PathExists"}),
}

func mountPoint(dir, function string) site {
	return at(dir, "mount point clean-up", rewrite.Reroute{In: function, From: cleanup.From, Args: 3, To: cleanup.To})
}

var deletionSites = []site{
	at("pkg/volume/emptydir", "emptyDir teardown",
		rewrite.Declares{"emptyDir.mounter": "mount.Interface", "emptyDir.teardownDefault": "func(string) error"},
		rewrite.Insert{
			In: "emptyDir.TearDownAt", Before: mountUtils + ".PathExists",
			Code:  "if unstick.Enabled {\nreturn ${recv}.tearDownAnyMedium(${0})\n}",
			Skips: []rewrite.Callee{mountUtils + ".PathExists", ".GetMountMedium", ".teardownTmpfsOrHugetlbfs", ".teardownDefault"},
		},
		rewrite.Reroute{In: "emptyDir.teardownDefault", From: "os.RemoveAll", Args: 1, To: "unstick.RemoveEmptyDir(${recv}.mounter, ${0})"}),
	viaEmptyDir("pkg/volume/configmap", "configMapVolumeUnmounter"),
	viaEmptyDir("pkg/volume/downwardapi", "downwardAPIVolumeUnmounter"),
	viaEmptyDir("pkg/volume/secret", "secretVolumeUnmounter"),
	at("pkg/volume/projected", "teardown through emptyDir",
		rewrite.Calls{In: "projectedVolumeUnmounter.TearDownAt", Callees: []rewrite.Callee{".NewWrapperUnmounter", ".TearDownAt"}}),
	pluginDir("pkg/volume/csi", "csiBlockMapper.unstageVolumeForBlock", "unstick.RemovePluginDir"),
	pluginDir("pkg/volume/fc", "fcDiskUnmapper.TearDownDevice", "unstick.RemovePluginDir"),
	pluginDir("pkg/volume/iscsi", "iscsiDetacher.UnmountDevice", `unstick.RemovePluginDir(${0}, "iscsi.json")`),
	pluginDir("pkg/volume/iscsi", "iscsiDiskUnmapper.TearDownDevice", `unstick.RemovePluginDir(${0}, "iscsi.json")`),
}

func viaEmptyDir(dir, unmounter string) site {
	return at(dir, "teardown through emptyDir",
		rewrite.Calls{In: unmounter + ".TearDownAt", Callees: []rewrite.Callee{volumeUtil + ".UnmountViaEmptyDir"}})
}

func pluginDir(dir, function, to string) site {
	return at(dir, "removal of a plugin's directory", rewrite.Reroute{In: function, From: "os.RemoveAll", Args: 1, To: to})
}

var csiSites = []site{
	at("pkg/volume/csi", "CSI unpublish",
		rewrite.Declares{"removeMountDir": "func(*csiPlugin, string) error"},
		rewrite.Calls{In: "csiMountMgr.TearDownAt", Callees: []rewrite.Callee{".NodeUnpublishVolume"}},
		rewrite.Insert{In: "csiMountMgr.TearDownAt", Before: "createCSIOperationContext", Code: "${recv}.dropBrokenMount(${string})"},
		rewrite.Reroute{In: "csiMountMgr.TearDownAt", From: "removeMountDir", Args: 2, To: "removeAfterDriver"}),
	at("pkg/volume/csi", "CSI unstage",
		rewrite.Reroute{In: "csiAttacher.UnmountDevice", From: "removeMountDir", Calls: 2, Args: 2, To: "removeAfterDriver"}),
	at("pkg/volume/csi", "CSI block unpublish",
		rewrite.Declares{"csiBlockMapper.unpublishVolumeForBlock": "func(context.Context, csiClient, string) error"},
		rewrite.Reroute{In: "csiBlockMapper.UnmapPodDevice", From: ".unpublishVolumeForBlock", Args: 3, To: "${x}.unpublishAndRemove"}),
	at("pkg/volume/csi", "CSI block unstage",
		rewrite.Reroute{In: "csiBlockMapper.TearDownDevice", From: "os.Stat", Args: 1, To: "unstick.FindEntry"}),
	// The kubelet's mounter is the library's, whose GetMountRefs does not hang.
	at("pkg/volume/csi", "references before unstaging",
		rewrite.Calls{In: "csiPlugin.GetDeviceMountRefs", Callees: []rewrite.Callee{".GetMounter", ".GetMountRefs"}}),
	at("pkg/volume", "the plugins' mounter", rewrite.Declares{"VolumeHost.GetMounter": "func() mount.Interface"}),
}

// returning returns a statement that makes the call, and returns its error if it fails.
func returning(call string) string { return "if err := " + call + "; err != nil {\nreturn err\n}" }

var setUpSites = []site{
	at(executorDir, "set-up that got no answer",
		rewrite.Reroute{In: "operationGenerator.GenerateMountVolumeFunc", From: ".SetUp", Args: 1, To: "unstick.SetUp(${x}, ${0})"}),
	at("pkg/volume/csi", "staging over a hung mount",
		rewrite.Insert{In: "csiAttacher.MountDevice", Before: "k8s.io/kubernetes/pkg/util/filesystem.MkdirAllWithPathCheck", Code: returning("unstick.ReachStaged(${0})")},
		rewrite.Reroute{In: "csiBlockMapper.stageVolumeForBlock", From: "os.MkdirAll", Args: 2, To: "unstickio.MkdirAll"}),
	at("pkg/kubelet", "a container's mounts",
		rewrite.Reroute{In: "makeMounts", From: volumeUtil + ".GetPath", Args: 1, To: "unstick.ContainerPath"},
		rewrite.Reroute{In: "Kubelet.makeEnvironmentVariables", From: "github.com/cyphar/filepath-securejoin.SecureJoin", Args: 2, To: "findEnvFile"}),
	at("pkg/volume/hostpath", "hostPath type check",
		rewrite.Reroute{In: "hostPathMounter.SetUp", From: "checkType", Args: 3, To: "checkTypeIfAnswered"}),
	at("pkg/volume/emptydir", "emptyDir set-up",
		rewrite.Insert{In: "emptyDir.SetUpAt", Code: returning("${recv}.reach(${string})")},
		rewrite.Reroute{In: "emptyDirPlugin.ResizeEphemeralVolume", From: "os.Stat", Args: 1, To: "unstick.FindEntry", Optional: true}),
	at("pkg/volume/util", "updates of secrets and their kin",
		rewrite.Insert{In: "MakeNestedMountpoints", Before: "getNestedMountpoints", Code: returning("reachData(${1})")},
		rewrite.Reroute{In: "AtomicWriter.Write", From: "shouldWritePayload", Args: 2, To: "payloadDiffers"},
		rewrite.Reroute{In: "AtomicWriter.Write", From: "os.RemoveAll", Calls: 3, Args: 1, To: "unstickio.RemoveOldData"},
		rewrite.Reroute{In: "AtomicWriter.pathsToRemove", From: "path/filepath.Walk", Args: 2, To: "unstickio.Walk"}),
}

var walkSites = []site{
	at("pkg/volume", "ownership walk",
		rewrite.AddField{To: "VolumeOwnership", Name: "walker", Type: "*unstickio.Walker"},
		rewrite.Insert{
			In: "VolumeOwnership.ChangePermissions", Before: "skipPermissionChange",
			Code: "if ${recv}.walker == nil {\nreturn ${recv}.changeWhileAnswered()\n}",
		},
		rewrite.Reroute{In: "VolumeOwnership.changePermissionsRecursively", From: "walkDeep", Args: 2, To: "${recv}.walker.ChildrenFirst"}),
	at("pkg/volume/util/fs", "usage walk",
		rewrite.Insert{In: "DiskUsage", Before: "golang.org/x/sys/unix.Stat", Code: "if err := unstickio.Reach(${0}); err != nil {\nreturn UsageInfo{}, err\n}"},
		rewrite.Reroute{In: "DiskUsage", From: "path/filepath.Walk", Args: 2, To: "unstickio.Walk"}),
	at("pkg/volume", "a volume's capacity",
		rewrite.Reroute{In: "metricsDu.getFsInfo", From: volumeUtil + "/fs.Info", Args: 1, To: "answeredInfo"},
		rewrite.Reroute{In: "metricsStatFS.getFsInfo", From: volumeUtil + "/fs.Info", Args: 1, To: "answeredInfo"}),
}

var formatSites = []site{
	guardFormat("pkg/volume/local", "localVolumePlugin.NewDeviceMounter"),
	guardFormat("pkg/volume/iscsi", "iscsiAttacher.MountDevice"),
	guardFormat("pkg/volume/fc", "fcAttacher.MountDevice"),
	guardFormat("pkg/volume/flexvolume", "attacherDefaults.MountDevice"),
}

func guardFormat(dir, function string) site {
	return at(dir, "formatting", rewrite.Reroute{In: function, From: "k8s.io/utils/exec.New", To: "mountutil.GuardFormat(nil)"})
}

var reconstructionSites = []site{
	at(managerDir+"/reconciler", "reconstruction",
		rewrite.Declares{
			"reconciler.volumesFailedReconstruction": "[]podVolume",
			"reconciler.cleanupMounts":               "func(klog.Logger, podVolume)",
			"reconciler.cleanOrphanVolumes":          "func(klog.Logger)",
			"reconciler.reconstructVolumes":          "func(klog.Logger)",
			"reconciler.reconstructVolume":           "func(podVolume) (*reconstructedVolume, error)",
		},
		rewrite.Calls{In: "reconciler.updateStates", Callees: []rewrite.Callee{
			".AddAttachUncertainReconstructedVolume", ".CheckAndMarkVolumeAsUncertainViaReconstruction", ".MarkDeviceAsUncertain",
		}},
		rewrite.AddField{To: "reconciler", Name: "leftovers", Type: "leftovers"},
		rewrite.Reroute{In: "reconciler.Run", From: ".reconstructVolumes", Args: 1, To: "${x}.reconstructWithLeftovers"},
		rewrite.Reroute{In: "reconciler.reconcile", From: ".cleanOrphanVolumes", Args: 1, To: "${x}.cleanLeftovers"}),
	at(executorDir, "teardown with lost metadata",
		rewrite.Reroute{
			In: "operationGenerator.GenerateUnmountVolumeFunc", From: ".NewUnmounter", Args: 2,
			To: "unstick.NewUnmounter(${x}, ${0}, ${1}, ${MountedVolume}.VolumeSpec)",
		},
		rewrite.Reroute{
			In: "operationGenerator.GenerateUnmountDeviceFunc", From: ".GetDeviceMountPath", Args: 1,
			To: "unstick.DeviceMountPath(${x}, ${0}, ${AttachedVolume}.DeviceMountPath)",
		},
		rewrite.Reroute{
			In: "operationGenerator.GenerateUnmountDeviceFunc", From: ".UnmountDevice", Args: 1,
			To: "unstick.UnmountDevice(${x}, ${0}, ${AttachedVolume}.VolumeSpec)",
		}),
	at("pkg/volume/csi", "staged CSI volumes", rewrite.Declares{
		"makeDeviceMountPath":          "func(*csiPlugin, *volume.Spec) (string, error)",
		"getVolumeDevicePluginDir":     "func(string, volume.VolumeHost) string",
		"getSourceFromSpec":            "func(*volume.Spec) (*api.CSIVolumeSource, *api.CSIPersistentVolumeSource, error)",
		"makeVolumeHandle":             "func(string, string) string",
		"saveVolumeData":               "func(string, string, map[string]string) error",
		"csiBlockMapper.getPublishDir": "func() string",
	}),
	at("pkg/volume/csi", "Kubernetes' own list of staged volumes",
		rewrite.Reroute{In: "csiPlugin.loadGlobalBlockVolume", From: "os.Stat", Args: 1, To: "unstick.FindEntry", Optional: true}),
	at("pkg/volume/local", "staged local volumes",
		rewrite.Declares{"localVolumePlugin.generateBlockDeviceBaseGlobalPath": "func() string"}),
}

var orphanSites = []site{
	at("pkg/kubelet", "orphaned pod directories",
		rewrite.Declares{"Kubelet.listPodsFromDisk": "func() ([]types.UID, error)", "Kubelet.getRootDir": "func() string"},
		rewrite.AddField{To: "Kubelet", Name: "orphanSweeper", Type: "*orphanSweeper"},
		rewrite.Insert{In: "Kubelet.Run", Before: ".volumeManager.Run", Code: "${recv}.startOrphanSweeper(${0})"},
		rewrite.Insert{
			In:   "Kubelet.cleanupOrphanedPodDirs",
			Code: "if ${recv}.orphanSweeper != nil {\nreturn ${recv}.orphanSweeper.sweep(${[]*v1.Pod}, ${[]*kubecontainer.Pod})\n}",
			Skips: []rewrite.Callee{
				".listPodsFromDisk", ".podVolumesExist", ".removeOrphanedPodVolumeDirs", ".getPodDir",
				"os.ReadDir", "k8s.io/kubernetes/pkg/util/removeall.RemoveAllOneFilesystem", "syscall.Rmdir",
				"k8s.io/apimachinery/pkg/util/errors.NewAggregate", "k8s.io/apimachinery/pkg/util/sets.New",
				"path/filepath.Join", "logSpew", ".Insert", ".Has", ".Name", ".Set",
			},
		}),
	at(managerDir, "volumes that may be mounted", rewrite.Declares{
		"VolumeManager.ReconcilerStatesHasBeenSynced":                                                 "func() bool",
		"VolumeManager.HasPossiblyMountedVolumesForPod|VolumeManager.GetPossiblyMountedVolumesForPod": "func(types.UniquePodName) bool|func(types.UniquePodName) container.VolumeMap",
	}),
	at("pkg/kubelet", "pod set-up lock",
		rewrite.Insert{In: "Kubelet.makePodDataDirs", Code: "defer unstick.HoldPod(${*v1.Pod}.UID)()"}),
	at(executorDir, "volume set-up lock",
		rewrite.Insert{In: "operationGenerator.GenerateMountVolumeFunc", InClosureWith: ".NewMounter", Code: "defer unstick.HoldPod(${VolumeToMount}.Pod.UID)()"},
		rewrite.Insert{In: "operationGenerator.GenerateMapVolumeFunc", InClosureWith: volumeUtil + ".MapBlockVolume", Code: "defer unstick.HoldPod(${VolumeToMount}.Pod.UID)()"}),
}
