package formatguard

import (
	"encoding/binary"
	"strings"
)

// wipefs zeroes a superblock's magic number and nothing else. Damage is not that precise,
// so such a superblock shows that somebody has given the file system up.

func isWipedExt(head []byte) bool {
	return len(head) >= extAt+sectorSize && parseExt(head[extAt:]).wiped
}

func isWipedXFS(head []byte) bool {
	if len(head) < sectorSize {
		return false
	}
	word := func(at int) uint32 { return binary.BigEndian.Uint32(head[at:]) }
	blockSize := word(xfsBlockSizeAt)
	return word(0) == 0 && blockSize >= sectorSize && blockSize == 1<<head[xfsLogBlockSizeAt] && word(xfsGroupBlocksAt) > 0
}

// isWipedBtrfs says nothing about the traces of other file systems: a later mkfs may have left this superblock alone.
func isWipedBtrfs(head []byte) bool {
	return len(head) >= btrfsAt+sectorSize && isBtrfsSuperblock(head[btrfsAt:], btrfsAt, strings.Repeat("\x00", len(btrfsMagic)))
}
