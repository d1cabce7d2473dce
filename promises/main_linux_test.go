package promises_test

import (
	"flag"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/unstick/unstick/internal/faults"
	"github.com/unstick/unstick/subpath"
	"github.com/unstick/unstick/volumepathhandler"
)

var (
	soaking  = os.Getenv("UNSTICK_SOAK") != ""
	blocks   = volumepathhandler.NewBlockVolumePathHandler()
	subpaths = subpath.New(nil)
)

func TestMain(m *testing.M) {
	// Defaults, which -rapid.checks and -rapid.seed on the command line override.
	defaults := map[string]string{"rapid.checks": strconv.Itoa(rounds(300, 50_000)), "rapid.nofailfile": "true"}
	if !soaking {
		defaults["rapid.seed"] = "1"
	}
	for name, value := range defaults {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	faults.Register("call", callRole)
	faults.Register("confined", confinedRole)
	faults.Main(m)
}

func rounds(quick, soak int) int {
	if soaking {
		return soak
	}
	return quick
}

// mapFile maps a device for a new pod, and returns the map file.
func mapFile(node *faults.Node, device string) string {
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
