package survey

import (
	"os"
	"strings"
	"sync"

	"github.com/unstick/unstick/internal/sys/loop"
)

func (s *surveyor) findBackings() {
	var dirs []Anchor
	for _, a := range []Area{s.root, s.plugins, s.pods} {
		if m := s.Table.ByID(a.Mount); m != nil && !a.missing {
			dirs = append(dirs, Anchor{Path: a.Path, Place: m.PlaceOf(a.Path)})
		}
	}
	loopFiles := sync.OnceValue(s.loopFiles)
	s.FindBackings(dirs, Lookup{
		LoopFile: func(device string) string {
			number, _, _ := strings.Cut(strings.TrimPrefix(device, "/dev/loop"), "p") // a partition is loop7p1
			return loopFiles()["/dev/loop"+number]
		},
		Link: func(path string) string {
			target, _ := os.Readlink(path) // what is no symlink stands for itself
			return target
		},
	})
}

func (s *surveyor) loopFiles() map[string]string {
	devices, err := loop.List()
	if err != nil {
		s.failedToRead("/sys/block", err)
	}
	files := map[string]string{}
	for _, device := range devices {
		if !device.Deleted && device.Backing != LostPath {
			files[device.Path()] = device.Backing
		}
	}
	return files
}
