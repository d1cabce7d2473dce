package voldata_test

import (
	"encoding/json"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/kubelet/voldata"
)

const sound = `{"attachmentID":"csi-1f","driverName":"ebs.csi.aws.com","nodeName":"n","specVolID":"pv","volumeHandle":"abc"}` + "\n"

var damaged = map[string]string{
	"":                                       "empty",
	sound[:30]:                               "cut short",
	"\x00\x00\x00":                           "damaged",
	"null":                                   "lacks",
	`{"driverName":"d"}`:                     "lacks",
	`{"DriverName":"d","VolumeHandle":"h"}`:  "lacks",
	`{"driverName":"d","volumeHandle":7}`:    "damaged",
	`{"driverName":"..","volumeHandle":"h"}`: "not valid",
}

func TestParse(t *testing.T) {
	data, err := voldata.Parse([]byte(sound))
	require.NoError(t, err)
	require.Equal(t, "kubernetes.io/csi/ebs.csi.aws.com/ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", data.StagedDir())

	for content, message := range damaged {
		_, err := voldata.Parse([]byte(content))
		require.ErrorContains(t, err, message, content)
	}
	_, err = voldata.Parse([]byte(sound + strings.Repeat(" ", voldata.MaxSize)))
	require.ErrorContains(t, err, "larger than 1 MB")
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sound))
	for content := range damaged {
		f.Add([]byte(content))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		data, err := voldata.Parse(content)
		if err != nil {
			require.Zero(t, data)
			return
		}
		dir := data.StagedDir()
		require.Equal(t, path.Clean("/"+dir), "/"+dir, "it must not lead out of the plugin's directory")
		require.Equal(t, 3, strings.Count(dir, "/"))

		written, err := json.Marshal(map[string]string{"driverName": data.Driver, "volumeHandle": data.Handle})
		require.NoError(t, err)
		again, err := voldata.Parse(written)
		require.NoError(t, err)
		require.Equal(t, dir, again.StagedDir())
	})
}
