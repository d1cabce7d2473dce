package holders

import "golang.org/x/sys/unix"

var olderChangesByPath = []uint64{unix.SYS_RENAMEAT}
