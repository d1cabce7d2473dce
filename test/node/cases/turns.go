package cases

import (
	"sync"
	"time"
)

// A pod that takes longer than this is stuck or waiting, and costs little CPU.
const longestTurn = 20 * time.Second

// turns lets as many pods be deleted at once as it has capacity.
type turns chan struct{}

// take waits for a turn, which ends when done is called or after longestTurn.
func (t turns) take() (done func()) {
	t <- struct{}{}
	done = sync.OnceFunc(func() { <-t })
	time.AfterFunc(longestTurn, done)
	return done
}
