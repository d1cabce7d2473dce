package mounttable

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestASecondReadConfirmsTheFirstOnlyIfNeitherSkippedALine(t *testing.T) {
	assert.True(t, skippedNothing("a\nb\nc\n", "a\nb\nc\n"))
	assert.True(t, skippedNothing("a\nb\nnew\n", "a\nb\nold\n"))
	assert.False(t, skippedNothing("a\nc\n", "a\nb\nc\n"))
	assert.False(t, skippedNothing("a\nb\nc\n", "a\nc\n"))
}
