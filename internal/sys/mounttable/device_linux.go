package mounttable

import "golang.org/x/sys/unix"

// DeviceOf splits a device number, as stat gives it, into its major and minor.
func DeviceOf(number uint64) Device {
	return Device{Major: unix.Major(number), Minor: unix.Minor(number)}
}

// Number is the reverse of DeviceOf.
func (d Device) Number() uint64 { return unix.Mkdev(d.Major, d.Minor) }
