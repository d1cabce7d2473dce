package unstick

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// A static pod that is put back has its old UID, and so the directory that the
// orphan pass may be deleting at that moment. Each UID therefore has a
// readers-writer lock, which exists only while it is taken.
var pods = struct {
	*sync.Cond
	holds   map[types.UID]int
	claimed map[types.UID]bool
}{sync.NewCond(new(sync.Mutex)), map[types.UID]int{}, map[types.UID]bool{}}

// HoldPod keeps the orphan pass out of a pod's directory until release is
// called. It waits for a removal that has already begun.
func HoldPod(uid types.UID) (release func()) {
	pods.L.Lock()
	defer pods.L.Unlock()
	for pods.claimed[uid] {
		pods.Wait()
	}
	pods.holds[uid]++
	return func() {
		pods.L.Lock()
		defer pods.L.Unlock()
		if pods.holds[uid]--; pods.holds[uid] == 0 {
			delete(pods.holds, uid)
		}
	}
}

// ClaimPod gives the caller a pod's directory until release is called, unless
// somebody holds or has claimed it. It never waits.
func ClaimPod(uid types.UID) (release func(), ok bool) {
	pods.L.Lock()
	defer pods.L.Unlock()
	if pods.claimed[uid] || pods.holds[uid] > 0 {
		return nil, false
	}
	pods.claimed[uid] = true
	return func() {
		pods.L.Lock()
		defer pods.L.Unlock()
		delete(pods.claimed, uid)
		pods.Broadcast()
	}, true
}
