package main

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/unstick/unstick/test/node/suite"
)

func programJob(path string, args []string) (job, error) {
	return job{map[string]string{suite.Program: path}, suite.Plan{Args: args}, showOutput}, checkStatic(path)
}

// checkStatic spares a boot. In the guest, a missing loader reads as "no such file".
func checkStatic(path string) error {
	binary, err := elf.Open(path)
	if err != nil {
		return fmt.Errorf("read the program %s: %w", path, err)
	}
	dynamic := slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	if dynamic || binary.Machine != elf.EM_X86_64 {
		err = fmt.Errorf("%s is not a static x86-64 program; build it with CGO_ENABLED=0 GOARCH=amd64", path)
	}
	return errors.Join(err, binary.Close())
}

func showOutput(dir string) error {
	output, err := os.ReadFile(filepath.Join(dir, suite.Log(suite.Program)))
	if err != nil {
		return fmt.Errorf("the program did not run: %w", err)
	}
	fmt.Printf("%s", output)
	if !suite.Exited0(string(output)) {
		return errors.New("the program failed")
	}
	return nil
}
