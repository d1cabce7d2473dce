package mounttable

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// escape does what the kernel does to a field.
func escape(field, special string) string {
	var escaped strings.Builder
	for _, b := range []byte(field) {
		if strings.IndexByte(" \t\n\\"+special, b) >= 0 {
			fmt.Fprintf(&escaped, `\%03o`, b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return escaped.String()
}

func FuzzWhatTheKernelPrintsIsReadBack(f *testing.F) {
	f.Add("mnt", "/dev/sdb", "size=1m")
	f.Add("a b\nc\\040", "", "x,y z")
	f.Add(" - ", "-", "\xff\u2028")
	f.Fuzz(func(t *testing.T, name, source, value string) {
		path, option := "/"+name, "key="+strings.ReplaceAll(value, `"`, "")
		options := "rw," + escape(option, ",")

		mounts, err := Parse(fmt.Sprintf("7 1 8:16 %s %[1]s rw shared:3 - ext4 %s %s\n8 1 0:5 / /next ro - tmpfs none ro\n", escape(path, ""), escape(source, ""), options))
		require.NoError(t, err)
		require.Len(t, mounts, 2)
		assert.Equal(t, Mount{
			ID: 7, ParentID: 1, Device: Device{8, 16}, Root: path, Point: path, Type: "ext4", Source: source,
			Options: "rw", SuperOptions: options, Tags: "shared:3",
		}, mounts[0])
		assert.Equal(t, "/next", mounts[1].Point)
		assert.Equal(t, []string{"rw", option}, SplitOptions(options))

		listed, err := parseList(fmt.Sprintf("%s %s ext4 %s 0 2\n", escape(source, ""), escape(path, ""), options))
		require.NoError(t, err)
		assert.Equal(t, []Listed{{Source: source, Point: path, Type: "ext4", Options: options, Pass: 2}}, listed)
	})
}

func FuzzAnyTextGivesATableOrAnError(f *testing.F) {
	f.Add("1 1 0:1 / / rw shared:1 - rootfs rootfs rw\n2 1 0:1 / /a rw master:1 - x y z\n")
	f.Add("1 2 0:1 / /a rw - x y z\n2 1 0:1 / /a rw - x y z\n2 2 0:1 / / rw - x y \"z\n")
	f.Add("proc /proc proc rw 0 0\n\\")
	f.Fuzz(func(t *testing.T, text string) {
		if listed, err := parseList(text); err == nil {
			assert.LessOrEqual(t, len(listed), strings.Count(text, "\n")+1)
		}
		mounts, err := Parse(text)
		if err != nil {
			assert.ErrorContains(t, err, "line ")
			return
		}
		// IDs that were reused during a read can make any graph, and no walk may loop on it.
		table := NewTable(mounts)
		for i := range mounts {
			m := &mounts[i]
			assert.LessOrEqual(t, len(table.Stack(m)), len(mounts))
			assert.LessOrEqual(t, len(table.Subtrees(m)), len(mounts))
			point := table.MountPoint(m, m.Point)
			for _, leaf := range point.Leaves() {
				assert.LessOrEqual(t, len(point.PassedThrough(leaf)), len(mounts))
			}
			assert.LessOrEqual(t, len(point.Leaves()), len(mounts))
			assert.LessOrEqual(t, len((&Namespaces{Tables: []*Table{table}}).Reach(m).Copies), len(mounts))
			assert.NotContains(t, SplitOptions(m.SuperOptions), "")
		}
	})
}

func TestSplitOptionsKeepsAQuotedComma(t *testing.T) {
	assert.Equal(t, []string{"rw", `context="u:r:t:s0:c1,c2"`, `odd="`, "last"}, SplitOptions(`rw,context="u:r:t:s0:c1,c2",,odd=",last`))
}

func TestParseTakesAlignedColumnsAndSpacesInOptions(t *testing.T) {
	mounts, err := Parse("  20  1 0:4\t/ /proc rw  -  proc proc rw\n21 1 0:9 / /smb rw - cifs //host/a rw,unc=\\\\host\\a b,soft\n")
	require.NoError(t, err)
	assert.Equal(t, "/proc", mounts[0].Point)
	assert.Equal(t, []string{"rw", `unc=\\host\a b`, "soft"}, SplitOptions(mounts[1].SuperOptions))
}

func TestAParseErrorNamesTheLineAndHidesItsText(t *testing.T) {
	_, err := parseList("proc /proc proc rw 0 0\n//host /smb cifs password=hunter2\n")
	require.ErrorContains(t, err, "line 2")
	assert.NotContains(t, err.Error(), "hunter2")
}
