// Command unstick-patch wires the library into a Kubernetes source tree.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
)

const (
	exitUnpatched = 1
	exitFailure   = 2
)

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

func run(args []string, stdout, stderr io.Writer) int {
	command := newCommand()
	command.SetArgs(append([]string{}, args...)) // cobra takes nil to mean the process's own
	command.SetOut(stdout)
	command.SetErr(stderr)
	err := command.Execute()
	if err == nil {
		return 0
	}
	command.PrintErrln("unstick-patch:", err)
	if errors.Is(err, errUnpatched) {
		return exitUnpatched
	}
	return exitFailure
}

func newCommand() *cobra.Command {
	var opts options
	command := &cobra.Command{
		Use:   "unstick-patch DIR",
		Short: "Wire unstick into a Kubernetes source tree",
		Long: `Wire unstick into the Kubernetes source tree (1.34 to 1.38) at DIR.

It works offline and changes only Go source, then prints the commands that add
the library to the tree's modules. A second run changes nothing. If any site is
missing or has changed, it names the site and writes nothing.

Exit status: 0 on success, 1 if --check finds work to do, 2 on any error.`,
		Example: `  unstick-patch ~/src/kubernetes
  unstick-patch --dry-run ~/src/kubernetes | less`,
		Version:       currentVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("expected one directory, got %d arguments; see unstick-patch --help", len(args))
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			return patchTree(args[0], opts, command.OutOrStdout(), command.ErrOrStderr())
		},
	}
	command.CompletionOptions.DisableDefaultCmd = true
	flags := command.Flags()
	flags.BoolVar(&opts.dryRun, "dry-run", false, "print the changes as a diff, and write nothing")
	flags.BoolVar(&opts.check, "check", false, "write nothing, and fail unless the tree is fully patched")
	flags.StringVar(&opts.library, "library", "", "print commands that take the library from this `directory`, not from a release")
	command.MarkFlagsMutuallyExclusive("dry-run", "check")
	return command
}
