// Command typecheck checks Go packages from source, for the GOOS and GOARCH in the environment.
//
// go vet would first compile every dependency, once for each platform and each
// version of Kubernetes. This takes seconds, because it compiles nothing.
package main

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/tools/go/packages"
)

func main() {
	if err := check(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "typecheck:", err)
		os.Exit(1)
	}
}

func check(patterns []string) error {
	// Without NeedDeps the dependencies would be compiled. NeedModule gives each package its language version.
	const mode = packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedTypes | packages.NeedModule
	roots, err := packages.Load(&packages.Config{Mode: mode}, patterns...)
	if err != nil {
		return err
	}
	var problems []error
	checked := 0
	for pkg := range packages.Postorder(roots) {
		checked++
		for _, problem := range pkg.Errors {
			problems = append(problems, problem)
		}
	}
	if len(problems) == 0 {
		fmt.Printf("%d packages type-check\n", checked)
	}
	return errors.Join(problems...)
}
