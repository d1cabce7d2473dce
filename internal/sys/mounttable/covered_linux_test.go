package mounttable

import (
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestACrowdOfCallersMakesAMountsListOnce(t *testing.T) {
	reader := NewReader(nil)
	unique := identity{unique: rand.Uint64()}
	var made atomic.Int32
	var crowd sync.WaitGroup
	for range 50 {
		crowd.Add(1)
		go func() {
			defer crowd.Done()
			points, err := reader.remembered(unique, func() ([]string, error) {
				made.Add(1)
				time.Sleep(10 * time.Millisecond)
				return []string{"/covered"}, nil
			})
			assert.NoError(t, err)
			assert.Equal(t, []string{"/covered"}, points)
		}()
	}
	crowd.Wait()

	require.EqualValues(t, 1, made.Load())
}

func TestAListThatCouldNotBeMadeIsTriedAgain(t *testing.T) {
	reader := NewReader(nil)
	unique, failure := identity{unique: rand.Uint64()}, errors.New("no table")
	_, err := reader.remembered(unique, func() ([]string, error) { return nil, failure })
	require.ErrorIs(t, err, failure)

	points, err := reader.remembered(unique, func() ([]string, error) { return []string{"/covered"}, nil })

	require.NoError(t, err)
	require.Equal(t, []string{"/covered"}, points)
}
