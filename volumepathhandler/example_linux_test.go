package volumepathhandler_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/unstick/unstick/volumepathhandler"
)

func Example() {
	dir, err := os.MkdirTemp("", "volumeDevices")
	if err != nil {
		log.Fatal(err)
	}
	handler := volumepathhandler.NewBlockVolumePathHandler()

	fmt.Println("map:", handler.MapDevice("/dev/sdb", dir, "pv", false))
	linked, _ := handler.IsSymlinkExist(filepath.Join(dir, "pv"))
	fmt.Println("linked:", linked)
	fmt.Println("unmap:", handler.UnmapDevice(dir, "pv", false))
	fmt.Println("remove:", handler.RemoveMapPath(dir))
	// Output:
	// map: <nil>
	// linked: true
	// unmap: <nil>
	// remove: <nil>
}
