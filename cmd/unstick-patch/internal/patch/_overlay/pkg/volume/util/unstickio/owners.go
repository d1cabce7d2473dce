package unstickio

const changeOwners = "change the owners in"

// ChangeOwners runs change, which gives a volume's files to a pod's fsGroup, for as long as its walk makes progress.
func ChangeOwners(dir string, change func(*Walker) error) error {
	_, err := awaitProgress(step{changeOwners, dir}, func(progress func()) (struct{}, error) {
		return struct{}{}, change(&Walker{progress})
	})
	return err
}

// AwaitOwners waits for a change of owners that ChangeOwners has left running. Most plugins ignore the error of that
// change, or skip it when they are retried, so the pod would otherwise start while half of its files have the wrong group.
func AwaitOwners(dir string) error {
	_, err := step{changeOwners, dir}.awaitEarlier()
	return err
}
