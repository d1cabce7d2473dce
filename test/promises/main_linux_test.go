package promises_test

import (
	"flag"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/internal/testutil/testengine"
	"github.com/unstick/unstick/subpath"
	"github.com/unstick/unstick/volumepathhandler"
)

var (
	soaking  = os.Getenv("UNSTICK_SOAK") != ""
	blocks   = volumepathhandler.NewBlockVolumePathHandler()
	subpaths = subpath.New(nil)
)

func TestMain(m *testing.M) {
	var config engine.Config
	if os.Getenv(shortSilences) != "" {
		config = withShortSilences
	}
	testengine.Install(config)
	scratchnode.Register("call", callRole)
	scratchnode.Register("confined", confinedRole)
	scratchnode.Register("caller", callerRole)
	scratchnode.Register("descriptors", descriptorsRole)
	// The parallel tests only wait for slow and silent servers.
	if err := flag.Set("test.parallel", "32"); err != nil {
		panic(err)
	}
	scratchnode.Main(m)
}

const shortSilences = "UNSTICK_TEST_SHORT_SILENCES"

var withShortSilences = engine.Config{Silence: deadline.Probe, LastMountSilence: time.Millisecond}

// shortenSilences is for a test that only has hung mounts in its way, and for the callers that it starts.
func shortenSilences(t *testing.T) {
	t.Setenv(shortSilences, "1")
	testengine.Use(t, withShortSilences)
}

var givenFlags = sync.OnceValue(func() map[string]bool {
	given := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	return given
})

// checkNodes tries a property on so many random nodes. -rapid.checks and -rapid.seed override its choices.
func checkNodes(t *testing.T, nodes int, property func(*rapid.T)) {
	scratchnode.NeedRoot(t)
	if shares, err := strconv.Atoi(os.Getenv("UNSTICK_SOAK_SHARES")); err == nil {
		nodes = (nodes + shares - 1) / shares
	}
	defaults := map[string]string{"rapid.checks": strconv.Itoa(nodes), "rapid.nofailfile": "true"}
	if !soaking {
		defaults["rapid.seed"] = "1"
	}
	given := givenFlags()
	for name, value := range defaults {
		if !given[name] {
			require.NoError(t, flag.Set(name, value))
		}
	}
	rapid.Check(t, property)
}

func rounds(quick, soak int) int {
	if soaking {
		return soak
	}
	return quick
}

// mapFile maps a device for a new pod, and returns the map file.
func mapFile(node *scratchnode.Node, device string) string {
	dir, uid := filepath.Join(node.Root, "plugins", "volumeDevices", "pv"), filepath.Base(node.Pod())
	node.Must(blocks.MapDevice(device, dir, uid, true))
	return filepath.Join(dir, uid)
}

func unmapFile(file string) error {
	if err := blocks.DetachFileDevice(file); err != nil {
		return err
	}
	return blocks.UnmapDevice(filepath.Dir(file), filepath.Base(file), true)
}
