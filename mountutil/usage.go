package mountutil

import "github.com/unstick/unstick/internal/mount/volumestats"

// Usage is what Stats found. The figures are 0 where the volume could not be measured, or does not know them.
//
//	type Usage struct {
//		// TotalBytes is the size of the file system, or of a block volume's device.
//		TotalBytes int64
//		// AvailableBytes is the space that a user other than root can still fill.
//		AvailableBytes int64
//		// UsedBytes is the space that is taken.
//		UsedBytes int64
//		// TotalInodes is the number of files that the file system can hold. It is 0 where there is no such limit.
//		TotalInodes int64
//		// FreeInodes is the number of files that can still be made.
//		FreeInodes int64
//		// UsedInodes is the number of files.
//		UsedInodes int64
//		// Health is how the mount answered. One that has gone read-only still answers, and is Healthy with a Cause.
//		Health Health
//		// Cause is empty unless something is wrong. It is one line, fit for the message of a CSI VolumeCondition.
//		Cause string
//	}
type Usage = volumestats.Usage
