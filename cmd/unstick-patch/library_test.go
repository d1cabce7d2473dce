package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAReleasedPatcherAddsItsOwnReleaseOfTheLibrary(t *testing.T) {
	t.Cleanup(func() { version = "" })
	for stamped, want := range map[string]string{
		"v0.2.0": "v0.2.0", "v1.0.0-rc.1": "v1.0.0-rc.1", "v0.2.0-3-gb638af8": "latest", "v0.2.0-dirty": "latest", "b638af8": "latest",
	} {
		version = stamped

		library, err := findLibrary("")

		assert.NoError(t, err)
		assert.Equal(t, want, library.Version)
		assert.Equal(t, "unstick-patch version "+stamped+"\n", unstickPatch("--version").stdout)
	}
}
