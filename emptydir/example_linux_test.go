package emptydir_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/mountutil"
)

func ExampleTearDown() {
	dir, err := os.MkdirTemp("", "scratch")
	if err != nil {
		log.Fatal(err)
	}
	if err := os.MkdirAll(filepath.Join(dir, "cache", "pages"), 0o755); err != nil {
		log.Fatal(err)
	}

	err = emptydir.TearDown(context.Background(), dir, emptydir.WithObserver(func(event mountutil.Event) {
		log.Println(event.Kind, event.Path)
	}))

	_, statErr := os.Lstat(dir)
	fmt.Println("error:", err)
	fmt.Println("gone:", os.IsNotExist(statErr))
	// Output:
	// error: <nil>
	// gone: true
}
