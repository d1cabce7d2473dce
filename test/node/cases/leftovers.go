package cases

import (
	"fmt"
	"slices"
	"strings"

	"github.com/unstick/unstick/test/node/kernel"
)

// leftovers describes what the node still has of the pod.
func (t *trial) leftovers() ([]string, error) {
	var left []string
	for _, kind := range []struct {
		noun  string
		count func() (int, error)
	}{{"attachment", t.attachmentsLeft}, {"mount", t.mountsLeft}, {"path", t.pathsLeft}, {"loop", t.loopsLeft}, {"session", t.sessionsLeft}} {
		n, err := kind.count()
		if err != nil {
			return nil, err
		}
		if n > 0 {
			left = append(left, count(n, kind.noun))
		}
	}
	return left, nil
}

func (t *trial) mountsLeft() (n int, err error) {
	mounts, err := kernel.Mounts("")
	for _, m := range mounts {
		under := func(dir string) bool { return strings.HasPrefix(m.Path+"/", dir+"/") }
		if strings.Contains(m.Path, string(t.UID)) || slices.ContainsFunc(t.Paths, under) {
			n++
		}
	}
	return n, err
}

func (t *trial) pathsLeft() (n int, err error) {
	for _, path := range append([]string{t.dir()}, t.Paths...) {
		exists, err := kernel.Exists(path)
		if err != nil {
			return 0, err
		}
		if exists {
			n++
		}
	}
	return n, nil
}

func (t *trial) loopsLeft() (n int, err error) {
	loops, err := kernel.Loops("")
	for loop, backing := range loops {
		if slices.Contains(t.Loops, loop) || slices.Contains(t.Images, backing) || strings.Contains(backing, string(t.UID)) {
			n++
		}
	}
	return n, err
}

func (t *trial) sessionsLeft() (int, error) {
	if t.Target == "" {
		return 0, nil
	}
	return kernel.Sessions(t.Target)
}

// attachmentsLeft also judges the order: the controller detaches a disk as soon as the node no longer reports it as in use.
func (t *trial) attachmentsLeft() (int, error) {
	const tooEarly = "**reported free while mounted**"
	if t.Attached == "" {
		return 0, nil
	}
	if inUse, err := t.node.InUse(t.Attached); inUse || err != nil {
		return 1, err
	}
	mounts, err := t.mountsLeft()
	if mounts > 0 && !slices.Contains(t.Problems, tooEarly) {
		t.problem(tooEarly)
	}
	return 0, err
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
