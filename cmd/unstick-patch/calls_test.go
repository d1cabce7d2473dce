package main

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/cmd/unstick-patch/internal/patch/rewrite"
)

const reasonsFile = "testdata/calls.txt"

var (
	volumeCode = regexp.MustCompile(`^pkg/(volume/|kubelet/volumemanager/|kubelet/server/stats/volume|kubelet/(kubelet_(pods|volumes|getters)|volume_host|unstick\w*)\.go)`)
	notOnANode = regexp.MustCompile(`/(testing|fake)[/.]|fake_|_fake\.go|_(windows|darwin|unsupported|other)\.go`)

	// Whatever comes from these packages may reach a file system, unless it is known not to.
	kernelPackages = regexp.MustCompile(`^(os|os/exec|io/ioutil|io/fs|path/filepath|syscall|golang.org/x/sys/unix|k8s.io/mount-utils|` +
		`k8s.io/utils/(path|io)|k8s.io/kubernetes/pkg/(util/(removeall|filesystem)|volume/util/fs)|github.com/(moby/sys|opencontainers|cyphar)/.*)\.`)
	harmless = regexp.MustCompile(`\.(Is(NotExist|Exist|Permission|Abs|CorruptedMnt|InconsistentReadError)|Err\w+|Mode[A-Z]\w*|[A-Z][A-Z0-9_]+|` +
		`File|FileInfo|FileMode|DirEntry|\w+Error|Errno|\w+_t|OpenHow|WalkFunc|SkipDir|UsageInfo|(Path|List)?Separator|Getpid|Getenv|Get(e?[ug]id)|Major|Minor|Close|` +
		`Join|Dir|Base|Clean|Split|Rel|Ext|ToSlash|FromSlash|PathWithinBase|CheckFollowSymlink|CheckSymlinkOnly|` +
		`Name|FilesystemMismatch|SameFile|LookPath|InitLabels|DefaultFs|Filesystem|FSWatcher|NewFsnotifyWatcher|Interface|MountInfo|MountPoint|MounterForceUnmounter|(New)?SafeFormatAndMount|NewResizeFs|ParseMountInfo|ConsistentRead|GetEnabled)$`)
	// A method's package is not in the syntax tree, so these are known by name.
	blockingMethods = regexp.MustCompile(`^\.(Mount|MountSensitive\w*|FormatAndMount\w*|Resize|Command|CommandContext|Readdir\w*|ReadDir|ReadFile|WriteFile|Lstat|Stat|EvalSymlinks|RemoveAll)$`)
)

// A use is a function of Kubernetes, and something in it that can block on a volume or delete recursively.
type use struct{ dir, function, callee string }

// riskyUses counts those that are left in a patched tree.
func (k tree) riskyUses() map[use]int {
	found := map[use]int{}
	require.NoError(k, fs.WalkDir(os.DirFS(k.dir), "pkg", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !volumeCode.MatchString(name) || notOnANode.MatchString(name) {
			return err
		}
		file, err := rewrite.Parse(name, []byte(k.read(name)))
		if err != nil {
			return err
		}
		for function, callee := range file.Uses() {
			if c := string(callee); kernelPackages.MatchString(c) && !harmless.MatchString(c) || blockingMethods.MatchString(c) {
				found[use{strings.TrimPrefix(path.Dir(name), "pkg/"), function, path.Base(c)}]++
			}
		}
		return nil
	}))
	return found
}

// readReasons returns how often each use may occur.
func readReasons(t *testing.T) map[use]int {
	text, err := os.ReadFile(reasonsFile)
	require.NoError(t, err)
	allowed, reason := map[use]int{}, ""
	for line := range strings.Lines(string(text)) {
		switch fields := strings.Fields(line); {
		case len(fields) == 0:
			reason = ""
		case fields[0] == "#":
		case !strings.HasPrefix(line, "\t"):
			reason = line
		default:
			require.NotEmpty(t, reason, "%q has no reason above it", line)
			require.GreaterOrEqual(t, len(fields), 3, line)
			for _, callee := range fields[2:] {
				callee, times, repeated := strings.Cut(callee, "*")
				n := 1
				if repeated {
					n, err = strconv.Atoi(times)
					require.NoError(t, err, line)
				}
				allowed[use{fields[0], fields[1], callee}] += n
			}
		}
	}
	return allowed
}

func unexplained(found, allowed map[use]int) []string {
	var lines []string
	for u, n := range found {
		if n > allowed[u] {
			lines = append(lines, fmt.Sprintf("%s %s %s*%d", u.dir, u.function, u.callee, n))
		}
	}
	slices.Sort(lines)
	return lines
}

func TestEachCallThatCanBlockOrDeleteIsPatchedOrHasAReason(t *testing.T) {
	t.Parallel()
	allowed, most := readReasons(t), map[use]int{}
	for _, version := range versions() {
		k := newTree(t, version)
		k.patch(0)
		found := k.riskyUses()
		assert.Empty(t, strings.Join(unexplained(found, allowed), "\n"), "%s: patch these, or give each a reason in %s", version, reasonsFile)
		for u, n := range found {
			most[u] = max(most[u], n)
		}
		assert.Subset(t, knownInterfaces, k.replacedInterfaces(), "%s may ask the library's adapters for something that they lack", version)
	}
	if allReleases {
		assert.Empty(t, strings.Join(unexplained(allowed, most), "\n"), "no version has these, so take them out of %s", reasonsFile)
	}
}

// The kubelet finds an optional interface at run time, so the compiler does not notice a new one.
var knownInterfaces = []string{"Interface", "ContainerSubPathCleaner", "BlockVolumePathHandler"}

func (k tree) replacedInterfaces() []string {
	declaration := regexp.MustCompile(`(?m)^type (\w+) interface`)
	names := map[string]bool{}
	for _, pattern := range []string{"pkg/volume/util/subpath/*.go", "pkg/volume/util/volumepathhandler/*.go"} {
		files, err := fs.Glob(os.DirFS(k.dir), pattern)
		require.NoError(k, err)
		for _, file := range files {
			for _, match := range declaration.FindAllStringSubmatch(k.read(file), -1) {
				names[match[1]] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(names))
}

func TestANewCallThatCanBlockOrDeleteIsNoticed(t *testing.T) {
	t.Parallel()
	k := newTree(t, newest)
	k.write("pkg/volume/extra/extra.go", "package extra\n\nimport system \"os\"\n\nfunc wipe() { retry(system.RemoveAll) }\n")
	k.replace("pkg/volume/nfs/nfs.go", "\t\tos.Remove(dir)\n", "\t\tos.Remove(dir)\n\t\tos.Remove(dir)\n")
	k.patch(0)

	require.Equal(t, []string{"volume/extra wipe os.RemoveAll*1", "volume/nfs nfsMounter.SetUpAt os.Remove*2"}, unexplained(k.riskyUses(), readReasons(t)))
}
