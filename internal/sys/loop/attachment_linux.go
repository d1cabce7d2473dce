package loop

import "context"

// Attachment is a loop device for as long as it has one file. Whoever noted it while that file had a path can still tell
// whose the device is when the path is lost.
type Attachment struct {
	Device
	generation string
}

// Attachment reports false if the device has changed since List, and before Linux 5.15, which has no number for one.
func (d Device) Attachment() (Attachment, bool) {
	a := Attachment{d, d.generation()}
	now, attached, _ := look(d.Number) // what cannot be read is not certain either
	return a, a.generation != "" && attached && now == d
}

// Ended reports whether the device has let go of the file.
func (a Attachment) Ended() bool { return a.released(a.generation) }

// Lost reports whether the device still has the file, and that has lost its path.
func (a Attachment) Lost() bool {
	now, attached, _ := look(a.Number) // what cannot be read is not known to be lost
	return attached && now.Backing == "/" && !a.Ended()
}

// DetachLost detaches the device if it is Lost.
func (l *Manager) DetachLost(ctx context.Context, a Attachment) error {
	lost := l.LostFile()
	matches, _, err := lost.Find(ctx)
	for _, match := range matches {
		if match.Number == a.Number && a.Lost() {
			return lost.Detach(ctx, match)
		}
	}
	return err
}
