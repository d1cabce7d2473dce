package conformance_test

import (
	"errors"
	"fmt"
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/mountutil"
)

func results[T any](values ...T) string { return fmt.Sprintf("%#v", values) }

var (
	options, secrets = []string{"bind", "ro", "_netdev", "remount"}, []string{"password=x"}
	someErrors       = []error{nil, errors.New("x"), unix.EIO, &os.PathError{Err: unix.ESTALE}, &os.PathError{Err: unix.ENOENT}}
)

// both returns what stock's function and ours give for the same arguments.
func both[F any](theirs, mine F, use func(F) string) [2]string {
	return [2]string{use(theirs), use(mine)}
}

// stateless holds the functions that never look at a node.
var stateless = map[string][2]string{
	"AddSystemdScope": both(mount.AddSystemdScope, mountutil.AddSystemdScope, func(f func(_, _, _ string, _ []string) (string, []string)) string {
		return fmt.Sprint(f("run", "name", "mount", options))
	}),
	"AddSystemdScopeSensitive": {
		fmt.Sprint(mount.AddSystemdScopeSensitive("run", "name", "mount", options, "shown")),
		fmt.Sprint(mountutil.AddSystemdScopeSensitive("run", "name", "mount", options, "shown")),
	},
	"IsCorruptedMnt": both(mount.IsCorruptedMnt, mountutil.IsCorruptedMnt, func(f func(error) bool) (text string) {
		for _, err := range someErrors {
			text += fmt.Sprint(f(err))
		}
		return text
	}),
	"MakeBindOpts":          {fmt.Sprint(mount.MakeBindOpts(options)), fmt.Sprint(mountutil.MakeBindOpts(options))},
	"MakeBindOptsSensitive": {fmt.Sprint(mount.MakeBindOptsSensitive(options, secrets)), fmt.Sprint(mountutil.MakeBindOptsSensitive(options, secrets))},
	"MakeMountArgs":         {fmt.Sprint(mount.MakeMountArgs("s", "t", "f", options)), fmt.Sprint(mountutil.MakeMountArgs("s", "t", "f", options))},
	"MakeMountArgsSensitive": {
		fmt.Sprint(mount.MakeMountArgsSensitive("s", "t", "f", options, secrets)),
		fmt.Sprint(mountutil.MakeMountArgsSensitive("s", "t", "f", options, secrets)),
	},
	"MakeMountArgsSensitiveWithMountFlags": {
		fmt.Sprint(mount.MakeMountArgsSensitiveWithMountFlags("s", "t", "f", options, secrets, []string{"-v"})),
		fmt.Sprint(mountutil.MakeMountArgsSensitiveWithMountFlags("s", "t", "f", options, secrets, []string{"-v"})),
	},
	"NewFakeMounter": {
		fmt.Sprint(mount.NewFakeMounter([]mount.MountPoint{{Path: "/p"}}).List()),
		fmt.Sprint(mountutil.NewFakeMounter([]mount.MountPoint{{Path: "/p"}}).List()),
	},
	"NewMountError": {results(mount.NewMountError(mount.FormatFailed, "%d", 1)), results(mountutil.NewMountError(mount.FormatFailed, "%d", 1))},
	"NewResizeFs":   {results(*mount.NewResizeFs(nil)), results(*mountutil.NewResizeFs(nil))},
	"PathWithinBase": both(mount.PathWithinBase, mountutil.PathWithinBase, func(f func(_, _ string) bool) string {
		return results(f("/a/b", "/a"), f("/a", "/a/b"), f("/ab", "/a"))
	}),
	"StartsWithBackstep": both(mount.StartsWithBackstep, mountutil.StartsWithBackstep, func(f func(string) bool) string {
		return results(f("../a"), f("..a"))
	}),
	"WithMaxConcurrentFormat": {
		formatLimit(mount.NewSafeFormatAndMount(nil, nil, mount.WithMaxConcurrentFormat(3, time.Hour))),
		formatLimit((*mount.SafeFormatAndMount)(mountutil.NewSafeFormatAndMount(nil, nil, mountutil.WithMaxConcurrentFormat(3, time.Hour)))),
	},
}

func formatLimit(m *mount.SafeFormatAndMount) string {
	adjusted := reflect.ValueOf(m).Elem()
	return results(int64(adjusted.FieldByName("formatSem").Cap()), adjusted.FieldByName("formatTimeout").Int())
}

func TestStatelessFunctionsMatch(t *testing.T) {
	for name, outcomes := range stateless {
		assert.Equal(t, outcomes[0], outcomes[1], name)
	}
}

// The methods of the other types, such as ResizeFs, need no comparison: those types are upstream's own.
func TestEveryFunctionAndMethodIsCompared(t *testing.T) {
	// The constructors make the two sides.
	compared := []string{"New", "NewWithoutSystemd", "NewBlockVolumePathHandler"}
	for name := range stateless {
		compared = append(compared, name)
	}
	for _, c := range calls {
		compared = append(compared, strings.TrimSuffix(strings.Fields(c.name)[0], ","))
	}
	var wanted []string
	for _, path := range []string{"k8s.io/mount-utils", "k8s.io/kubernetes/pkg/volume/util/subpath", "k8s.io/kubernetes/pkg/volume/util/volumepathhandler"} {
		wanted = append(wanted, exportedFunctions(t, path)...)
	}
	for _, typ := range []reflect.Type{reflect.TypeOf(stock().Mounter), reflect.TypeOf(stock().Subpaths), reflect.TypeOf(stock().Blocks)} {
		for method := range typ.Methods() {
			wanted = append(wanted, method.Name)
		}
	}
	require.Contains(t, wanted, "CleanupMountPoint")
	assert.Empty(t, slices.DeleteFunc(wanted, func(name string) bool { return slices.Contains(compared, name) }))
}

func exportedFunctions(t *testing.T, path string) (names []string) {
	pkg, err := build.Import(path, ".", 0)
	require.NoError(t, err)
	for _, name := range pkg.GoFiles {
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(pkg.Dir, name), nil, 0)
		require.NoError(t, err)
		for _, declaration := range file.Decls {
			if function, ok := declaration.(*ast.FuncDecl); ok && function.Recv == nil && function.Name.IsExported() {
				names = append(names, function.Name.Name)
			}
		}
	}
	return names
}
