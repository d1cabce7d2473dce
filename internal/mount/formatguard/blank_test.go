package formatguard

import (
	"bytes"
	"io"
	"math/rand/v2"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// zeros reads as a new disk, but for one bad sector.
type zeros struct{ bad int64 }

func (z zeros) ReadAt(p []byte, offset int64) (int, error) {
	if offset <= z.bad && z.bad < offset+int64(len(p)) {
		return 0, syscall.EIO
	}
	clear(p)
	return len(p), nil
}

type noise struct{ *rand.ChaCha8 }

func (n noise) ReadAt(p []byte, _ int64) (int, error) { return n.Read(p) }

func TestZerosAndNoiseAreBlank(t *testing.T) {
	for _, size := range []int64{1, 512, 1 << 20, 1<<30 + 512, 16 << 40} {
		for _, disk := range []io.ReaderAt{zeros{bad: -1}, noise{rand.NewChaCha8([32]byte{})}} {
			found, err := inspect(disk, size)
			require.NoError(t, err)
			assert.Nil(t, found, size)
		}
	}
}

func TestOneFailedReadIsEnoughToRefuse(t *testing.T) {
	const size = 1 << 30
	for _, bad := range []int64{0, 1024, 1 << 20, 128 << 20, size / 4, size - 1} {
		_, err := inspect(zeros{bad: bad}, size)
		assert.ErrorIs(t, err, syscall.EIO, bad)
	}
	_, err := inspect(zeros{bad: -1}, 0)
	assert.ErrorContains(t, err, "size is 0")
}

func FuzzInspectAcceptsAnyDisk(f *testing.F) {
	f.Add([]byte("XFSB"))
	f.Add(append(make([]byte, 1024+0x38), bytes.Repeat([]byte{0x53, 0xef}, 8192)...))
	f.Fuzz(func(t *testing.T, disk []byte) {
		_, err := inspect(bytes.NewReader(disk), int64(len(disk)))
		assert.Equal(t, len(disk) == 0, err != nil)
	})
}
