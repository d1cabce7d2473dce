package mounter

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

func FuzzOnlyKnownOptionsReachTheSystemCall(f *testing.F) {
	for _, seed := range []string{"ro,nosuid,size=1m", "ro,rw,defaults", "uid=root", `size="1,ro"`, "context=x", "_netdev", ",", "remount", "size=1\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, options string) {
		flags, data, known := parseOptions([]string{options}, dataOptions["tmpfs"])
		if !known {
			return
		}
		given := strings.Split(options, ",")
		for option := range strings.SplitSeq(data, ",") {
			name, _, _ := strings.Cut(option, "=")
			assert.True(t, data == "" || slices.Contains(given, option) && slices.Contains(dataOptions["tmpfs"], name), option)
		}
		assert.NotContains(t, data, `"`)
		assert.Zero(t, flags&(unix.MS_REMOUNT|unix.MS_MOVE|unix.MS_BIND|unix.MS_REC))
		// The last word counts, as in mount(8).
		slices.Reverse(given)
		last := slices.IndexFunc(given, func(option string) bool { return option == "ro" || option == "rw" })
		assert.Equal(t, last >= 0 && given[last] == "ro", flags&unix.MS_RDONLY != 0)
	})
}
