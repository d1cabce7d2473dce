package formatguard

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
)

const sectorSize = 512

// These are the places of the first superblocks. That of XFS is at 0.
const extAt, btrfsAt = 1024, 64 << 10

const btrfsMagic, btrfsMagicAt, btrfsOwnOffsetAt = "_BHRfS_M", 0x40, 0x30

// firstSuperblock finds an intact file system, which blkid misses if a read fails once.
func firstSuperblock(head []byte) *trace {
	has := func(offset int, magic string) bool {
		return len(head) > offset && bytes.HasPrefix(head[offset:], []byte(magic))
	}
	switch {
	case len(head) >= extAt+sectorSize && parseExt(head[extAt:]).valid:
		return &trace{what: "an ext4 superblock"}
	case has(0, "XFSB"):
		return &trace{what: "an XFS superblock"}
	case has(btrfsAt+btrfsMagicAt, btrfsMagic):
		return &trace{what: "a btrfs superblock"}
	case has(0, "LUKS\xba\xbe"):
		return &trace{what: "a LUKS header"}
	}
	return nil
}

// place is where a backup superblock may be.
type place struct {
	offset    int64
	recognise func(sector []byte, offset int64) *trace
}

func backupPlaces(size int64, withBtrfs bool) (places []place) {
	add := func(offsets []int64, recognise func([]byte, int64) *trace) {
		for _, offset := range offsets {
			if offset > 0 && offset+sectorSize <= size {
				places = append(places, place{offset, recognise})
			}
		}
	}
	add(extBackupOffsets(), extBackup)
	add(xfsBackupOffsets(size), xfsBackup)
	if withBtrfs {
		add([]int64{64 << 20, 256 << 30}, btrfsBackup)
	}
	return places
}

func btrfsBackup(sector []byte, offset int64) *trace {
	if !isBtrfsSuperblock(sector, offset, btrfsMagic) {
		return nil
	}
	return &trace{what: fmt.Sprintf("a backup superblock of btrfs at byte %d", offset), repair: "btrfs rescue super-recover"}
}

func isBtrfsSuperblock(sector []byte, offset int64, magic string) bool {
	return bytes.HasPrefix(sector[btrfsMagicAt:], []byte(magic)) && binary.LittleEndian.Uint64(sector[btrfsOwnOffsetAt:]) == uint64(offset)
}

// extBackupOffsets returns the starts of the first groups that have a backup, for each block size, also with bigalloc.
func extBackupOffsets() (offsets []int64) {
	for _, group := range []int64{1, 3, 5, 7, 9, 25, 27, 49, 81} {
		// With blocks of 1 KiB, the first group starts at block 1.
		offsets = append(offsets, (1+group*8192)*1024)
		for _, block := range []int64{2048, 4096, 16384, 65536} {
			const mostPerGroup, blocksPerCluster = 65528, 16
			groupSize := min(8*block, mostPerGroup) * block
			offsets = append(offsets, group*groupSize, group*groupSize*blocksPerCluster)
		}
	}
	return offsets
}

type extSuperblock struct {
	// valid and wiped differ only in the magic number, which wipefs zeroes.
	valid, wiped                          bool
	blockSize, firstBlock, blocksPerGroup int64
}

// parseExt checks more than the magic number, whose two bytes turn up in noise.
func parseExt(sector []byte) extSuperblock {
	const inodesAt, firstBlockAt, logBlockSizeAt, perGroupAt, magicAt, revisionAt = 0, 0x14, 0x18, 0x20, 0x38, 0x4c
	word := func(at int) int64 { return int64(binary.LittleEndian.Uint32(sector[at:])) }
	magic := binary.LittleEndian.Uint16(sector[magicAt:])
	plausible := word(logBlockSizeAt) <= 6 && word(revisionAt) <= 1 && word(perGroupAt) > 0
	return extSuperblock{
		valid: plausible && magic == 0xef53,
		// Damage that zeroes a range also takes the fields before or after the magic number.
		wiped:     plausible && magic == 0 && word(inodesAt) > 0 && word(revisionAt) == 1,
		blockSize: 1024 << min(word(logBlockSizeAt), 6), firstBlock: word(firstBlockAt), blocksPerGroup: word(perGroupAt),
	}
}

func extBackup(sector []byte, offset int64) *trace {
	s := parseExt(sector)
	block := offset / s.blockSize
	if !s.valid || (block-s.firstBlock)%s.blocksPerGroup != 0 {
		return nil
	}
	return &trace{
		what:   fmt.Sprintf("a backup superblock of ext4 at block %d", block),
		repair: fmt.Sprintf("e2fsck -b %d -B %d", block, s.blockSize),
	}
}

// xfsBackupOffsets returns where the second allocation group may start. mkfs divides the disk into equal groups of
// at most 1 TiB, and may leave out a block to stagger them. A disk that has grown since keeps its groups.
func xfsBackupOffsets(size int64) []int64 {
	const block, quarterGiB = 4096, 256 << 20
	offsets := []int64{1<<40 - block}
	for groups := int64(2); groups <= 64; groups++ {
		start := (size/block + groups - 1) / groups * block
		offsets = append(offsets, start, start-block)
		// On a striped disk it rounds the groups to the stripe unit, and staggers them by one.
		for unit := int64(16 << 10); unit <= 1<<20 && groups&(groups-1) == 0; unit *= 2 {
			rounded := (start + unit - 1) / unit * unit
			offsets = append(offsets, rounded, rounded-unit)
		}
	}
	// These are the four groups of each whole number of GiB, up to 128.
	for n := range int64(128) {
		offsets = append(offsets, (n+1)*quarterGiB)
	}
	slices.Sort(offsets)
	return slices.Compact(offsets)
}

const xfsBlockSizeAt, xfsGroupBlocksAt, xfsLogBlockSizeAt = 4, 84, 120

func xfsBackup(sector []byte, offset int64) *trace {
	groupSize := uint64(binary.BigEndian.Uint32(sector[xfsBlockSizeAt:])) * uint64(binary.BigEndian.Uint32(sector[xfsGroupBlocksAt:]))
	if !bytes.HasPrefix(sector, []byte("XFSB")) || groupSize == 0 || uint64(offset)%groupSize != 0 {
		return nil
	}
	return &trace{what: fmt.Sprintf("a backup superblock of XFS at byte %d", offset), repair: "xfs_repair"}
}

// metadataStarts holds how some blocks near the start of a file system begin. They give away one that has
// no backup superblock, as a small ext4, or has it in an unusual place.
var metadataStarts = map[string]trace{
	// The entries "." and "..", both of inode 2.
	"\x02\x00\x00\x00\x0c\x00\x01\x02.\x00\x00\x00\x02\x00\x00\x00\x0c\x00\x02\x02..": {"the root directory of an ext4 file system", "e2fsck"},
	// The headers of group 0, in version 1.
	"XAGF\x00\x00\x00\x01\x00\x00\x00\x00": {"an allocation group of XFS", "xfs_repair"},
	"XAGI\x00\x00\x00\x01\x00\x00\x00\x00": {"an allocation group of XFS", "xfs_repair"},
}

func otherMetadata(head []byte) *trace {
	for sector := range slices.Chunk(head, sectorSize) {
		for start, found := range metadataStarts {
			if bytes.HasPrefix(sector, []byte(start)) {
				return &found
			}
		}
	}
	return nil
}
