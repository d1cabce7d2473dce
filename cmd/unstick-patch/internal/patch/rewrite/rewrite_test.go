package rewrite

import (
	"go/format"
	"testing"

	"github.com/stretchr/testify/require"
)

var testImports = []string{"example.com/new/safe"}

func formatted(t *testing.T, source string) string {
	t.Helper()
	text, err := format.Source([]byte("package p\n\n" + source))
	require.NoError(t, err)
	return string(text)
}

func parsed(t *testing.T, source string) Package {
	t.Helper()
	file, err := Parse("p.go", []byte(formatted(t, source)))
	require.NoError(t, err)
	return Package{file}
}

var wipe = Reroute{In: "f", From: "example.com/disk-utils.Wipe", Args: 1, To: "safe.Wipe"}

var wipeAll = RerouteAll{From: wipe.From, To: wipe.To}

func TestEditsAreExactAndRepeatable(t *testing.T) {
	for name, test := range map[string]struct {
		edit          Edit
		before, after string
	}{
		"a callee is known by its import path, and an unused import goes": {
			wipe,
			"import (\n\"fmt\"\nd \"example.com/disk-utils\" // why\n\"os\"\n)\nfunc f() { fmt.Print(d.Wipe(os.Args /* all */)) }",
			"import (\n\"fmt\"\n\"example.com/new/safe\"\n\"os\"\n)\nfunc f() { fmt.Print(safe.Wipe(os.Args /* all */)) }",
		},
		"an import that is still used stays, and other functions are left alone": {
			wipe,
			"import (\n\"example.com/disk-utils\"\n)\nfunc f() { disk.Wipe(1) }\nfunc g() { disk.Wipe(2) }",
			"import (\n\"example.com/disk-utils\"\n\"example.com/new/safe\"\n)\nfunc f() { safe.Wipe(1) }\nfunc g() { disk.Wipe(2) }",
		},
		"a lone import is replaced": {
			wipe,
			"import \"example.com/disk-utils\"\nfunc f() { disk.Wipe(1) }",
			"import \"example.com/new/safe\"\nfunc f() { safe.Wipe(1) }",
		},
		"comments and strings are not calls": {
			RerouteAll{From: "wipe", To: "erase"},
			"// wipe(1)\nfunc f() { wipe(\"wipe(2)\"); wipe(wipe(3)) }",
			"// wipe(1)\nfunc f() { erase(\"wipe(2)\"); erase(erase(3)) }",
		},
		"a function that is taken as a value": {
			wipeAll,
			"import \"example.com/disk-utils\"\nvar clean = disk.Wipe",
			"import \"example.com/new/safe\"\nvar clean = safe.Wipe",
		},
		"a template takes the source's names": {
			Reroute{In: "T.f", From: ".Close", Args: 1, To: "shut(${x}, ${0}, ${recv}.log, ${*Job})"},
			"func (me *T) f(n int, j *Job) { me.door.Close(n + 1) }",
			"func (me *T) f(n int, j *Job) { shut(me.door, n+1, me.log, j) }",
		},
		"half-done work is finished": {
			Reroute{In: "f", From: ".Close", Calls: 2, To: "${x}.Shut"},
			"func f() { a.Shut(); b.Close() }",
			"func f() { a.Shut(); b.Shut() }",
		},
		"a statement goes between the comments of its neighbours": {
			Insert{In: "f", Before: ".motor.Run", Code: "oil(${0})"},
			"func f() {\ncar.Run(1) // first\n\n// second\nif ok {\ngo car.motor.Run(2)\n}\n}",
			"func f() {\ncar.Run(1) // first\noil(2)\n\n// second\nif ok {\ngo car.motor.Run(2)\n}\n}",
		},
		"a statement starts the right closure": {
			Insert{In: "f", InClosureWith: "work", Code: "defer lock()()"},
			"func f() {\na := func() {}\nb := func() {\nwork()\n}\n}",
			"func f() {\na := func() {}\nb := func() {\ndefer lock()()\nwork()\n}\n}",
		},
		"a return may skip what is listed, and logging": {
			Insert{In: "f", Code: "if on {\nreturn quick()\n}", Skips: []Callee{"slow"}},
			"func f() error {\nklog.V(1).Info(len(s))\nreturn slow()\n}",
			"func f() error {\nif on {\nreturn quick()\n}\nklog.V(1).Info(len(s))\nreturn slow()\n}",
		},
		"a field is added": {
			AddField{To: "T", Name: "b", Type: "*B"},
			"type T struct {\na int // first\n}",
			"type T struct {\na int // first\n\nb *B\n}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := parsed(t, test.before)
			for range 2 {
				require.NoError(t, test.edit.Apply(p, testImports))
				require.Equal(t, formatted(t, test.after), string(p[0].Source()))
			}
		})
	}
}

func TestChangedSourceIsExplained(t *testing.T) {
	const disk = "import \"example.com/disk-utils\"\n"
	for want, test := range map[string]struct {
		edit   Edit
		source string
	}{
		"f is missing":                      {wipe, "func (T) f() {}"},
		"Wipe: found 0, expected 1":         {wipe, "func f() { disk.Wipe(1) }"},
		"Wipe: found 2, expected 1":         {wipe, disk + "func f() { disk.Wipe(1); disk.Wipe(2) }"},
		"Wipe: found 1, expected 0":         {wipe, disk + "func f() { safe.Wipe(1); disk.Wipe(2) }"},
		"takes 2 arguments, expected 1":     {wipe, disk + "func f() { disk.Wipe(1, 2) }"},
		"is taken by example.com/safe":      {wipe, disk + "import \"example.com/safe\"\nfunc f() { disk.Wipe(safe.X) }"},
		"is taken by a variable at p.go":    {wipeAll, disk + "func f(safe string) { disk.Wipe(safe) }"},
		"give that import a name":           {wipeAll, "import . \"example.com/disk-utils\"\nfunc f() { Wipe(1) }"},
		"nothing stands for ${int}":         {Insert{In: "f", Code: "g(${int})"}, "func f(a, b int) {}"},
		"nothing stands for ${recv}":        {Insert{In: "T.f", Code: "g(${recv})"}, "func (_ T) f() {}"},
		"not called in a function literal":  {Insert{In: "f", InClosureWith: "work", Code: "g()"}, "func f() { work() }"},
		"would skip its call to x.Sync":     {Insert{In: "f", Code: "return g()", Skips: []Callee{"slow"}}, "func f() { slow(); x.Sync() }"},
		"it has a field b of its own":       {AddField{To: "T", Name: "b", Type: "B"}, "type T struct{ a, b int }"},
		"type T is missing":                 {AddField{To: "T", Name: "b", Type: "B"}, "type T int"},
		"it does not call Sync":             {Calls{In: "f", Callees: []Callee{".Close", ".Sync"}}, "func f() { x.Close() }"},
		"I.A or I.B is missing":             {Declares{"I.A|I.B": "func()"}, "type I interface{ C() }"},
		"func(int, int) (T, error), expect": {Declares{"f": "func(int) error"}, "func f(a, b int) (t T, err error) {}"},
	} {
		t.Run(want, func(t *testing.T) {
			require.ErrorContains(t, test.edit.Apply(parsed(t, test.source), testImports), want)
		})
	}
}

func TestAFunctionDeclaredTwiceIsAmbiguous(t *testing.T) {
	p := append(parsed(t, "func f() {}"), parsed(t, "func f() {}")...)
	require.ErrorContains(t, wipe.Apply(p, nil), "f is declared in both")
}
