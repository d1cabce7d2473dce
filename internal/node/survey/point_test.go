package survey_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

func TestPointsIn(t *testing.T) {
	const root = "1 1 8:1 / / rw shared:1 - ext4 /dev/sda rw\n"
	for name, c := range map[string]struct {
		table string
		want  []string
	}{
		"a stack with a child": {
			"2 1 0:2 / /k/a rw - tmpfs tmpfs rw\n3 2 0:3 / /k/a rw - tmpfs tmpfs rw\n4 3 0:4 / /k/a/b rw - tmpfs tmpfs rw\n",
			[]string{"/k/a: 2 layers, 0 hidden, goes with /k/a", "/k/a/b: 1 layers, 0 hidden, goes with /k/a"},
		},
		"a mount beneath another": {
			"2 1 0:2 / /k/a/b rw - tmpfs tmpfs rw\n3 1 0:3 / /k/a rw - tmpfs tmpfs rw\n",
			[]string{"/k/a: 1 layers, 0 hidden, goes with /k/a", "/k/a/b: 0 layers, 1 hidden, goes with /k/a"},
		},
		"a copy in a shared view": {
			"2 1 8:1 /k /view rw shared:1 - ext4 /dev/sda rw\n3 1 0:3 / /k/a rw - tmpfs tmpfs rw\n4 2 0:3 / /view/a rw - tmpfs tmpfs rw\n",
			[]string{"/k/a: 1 layers, 0 hidden, goes with /k/a"},
		},
		"a mount through a private view": {
			"2 1 8:1 /k /view rw - ext4 /dev/sda rw\n4 2 0:3 / /view/a rw - tmpfs tmpfs rw\n",
			[]string{"/k/a: 0 layers, 1 hidden, goes with /k/a"},
		},
		"a directory that is bound over itself": {
			"2 1 8:1 /k/a /k/a rw shared:1 - ext4 /dev/sda rw\n3 2 0:3 / /k/a/b rw - tmpfs tmpfs rw\n4 1 0:3 / /k/a/b rw - tmpfs tmpfs rw\n",
			[]string{"/k/a: 1 layers, 0 hidden, goes with /k/a", "/k/a/b: 1 layers, 0 hidden, goes with /k/a/b"},
		},
	} {
		mounts, err := mounttable.Parse(root + c.table)
		require.NoError(t, err, name)
		table := mounttable.NewTable(mounts)
		var got []string
		for _, p := range survey.PointsIn(table, table.Root(), "/k", true, nil) {
			got = append(got, fmt.Sprintf("%s: %d layers, %d hidden, goes with %s", p.Path, len(p.Layers), len(p.Hidden), p.Outermost().Path))
		}
		require.Equal(t, c.want, got, name)
	}
}
