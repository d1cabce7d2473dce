package podlist_test

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/unstick/unstick/cmd/unstick/internal/podlist"
)

//go:embed testdata/pods.json
var sample string

//go:embed testdata/pods.yaml
var sampleYAML string

func all(string) bool { return true }

func utf16(t testing.TB, order unicode.Endianness, mark unicode.BOMPolicy, text string) string {
	encoded, err := unicode.UTF16(order, mark).NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

func spellings(t testing.TB) map[string]string {
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	return map[string]string{
		"clean":                   sample,
		"CRLF":                    crlf,
		"UTF-8 with a mark":       "\ufeff" + crlf,
		"Windows PowerShell":      utf16(t, unicode.LittleEndian, unicode.UseBOM, crlf),
		"big-endian":              utf16(t, unicode.BigEndian, unicode.UseBOM, sample),
		"jq .items":               sample[strings.Index(sample, "[") : strings.LastIndex(sample, "]")+1],
		"warnings above":          "Warning: v1 {is} old\nW0302 11:40:37.1 1 loader.go:222] x\n[sudo] password for ops: \n" + sample,
		"YAML":                    sampleYAML,
		"YAML from PowerShell":    utf16(t, unicode.LittleEndian, unicode.UseBOM, strings.ReplaceAll(sampleYAML, "\n", "\r\n")),
		"YAML between separators": "Warning: old\n---\n" + sampleYAML + "---\n",
		"YAML from Python":        strings.ReplaceAll(sampleYAML, "02T11", "02 11"),
		"YAML in Windows-1252":    strings.Replace(sampleYAML, "é", "\xe9", 1),
		"Windows-1252":            strings.Replace(sample, "é", "\xe9", 1),
		"blank lines":             "\n\n" + sample + "\n\n",
		"the API's PodList":       strings.NewReplacer(`"kind": "Pod",`, "", `"List"`, `"PodList"`).Replace(sample),
	}
}

var refused = map[string]string{
	"": "it is empty",
	"apiVersion: v1\nitems: []\nkind: List\n":                                           "no pods",
	"items:\n- a\n b: c\n":                                                              "not valid YAML",
	"{\x00}\x00":                                                                        "byte-order mark",
	"Error from server (Forbidden): no\n" + sample:                                      "failed: Error from server",
	sampleYAML + "---\n" + sampleYAML:                                                   "something follows",
	sampleYAML + sampleYAML:                                                             "already defined",
	`[{"metadata":{"uid":"a","deletionTimestamp":"03/02/2026"}}]`:                       "RFC 3339",
	"NAMESPACE NAME READY\nshop db-0 1/1":                                               "tables",
	`{apiVersion: v1}`:                                                                  "not valid JSON",
	`{"kind":"List","items":[]}`:                                                        "no pods",
	`{"kind":"PodList","items":null}`:                                                   "no pods",
	`{"kind":"Status","status":"Failure"}`:                                              "its kind is Status",
	`{"kind":"List","items":{}}`:                                                        "no array",
	`{"kind":"List","items":[{"kind":"Node","metadata":{"uid":"a"}}]}`:                  "item 1 is a Node",
	`{"kind":"List","items":[{"metadata":{"uid":"a"}},{"metadata":{"name":"b"}}]}`:      "item 2 has no UID",
	`{"kind":"List","items":[{"metadata":{"uid":"a "}}]}`:                               "damaged UID",
	`{"kind":"List","items":[{"metadata":{"uid":7}}]}`:                                  "wrong type",
	`{"kind":"PodList","metadata":{"continue":"x"},"items":[{"metadata":{"uid":"a"}}]}`: "one page of several",
	sample + sample:                                                                     "something follows",
}

func TestEverySpellingReadsTheSame(t *testing.T) {
	for name, text := range spellings(t) {
		list, err := podlist.Read(iotest.OneByteReader(strings.NewReader(text)), all)
		require.NoError(t, err, name)
		require.Equal(t, podlist.List{NodeName: "worker-1", Namespaces: []string{"shop", "kube-system"}, Pods: map[string]podlist.Pod{
			"3f9c2a71-8d4e-4b06-a5c3-71e0d94b2f68": {Namespace: "shop", Name: "db-0", DeletedAt: deleted},
			"b47e0c15-62fa-4d91-8e37-0c5a1f83d9e4": {Namespace: "kube-system", Name: "etcd-worker-1", DeletedAt: deleted},
			"9b1c5e0d7a3f4c28b6e1d0f25a7c8e43":     {Namespace: "kube-system", Name: "etcd-worker-1"},
		}}, list, name)
	}
}

var deleted = time.Date(2026, 3, 2, 11, 40, 37, 0, time.UTC)

func TestAListThatMayLackPodsGivesNamesAndSaysSo(t *testing.T) {
	const meta = `"metadata":{"uid":"a","namespace":"shop","name":"db-0"}`
	for text, why := range map[string]string{
		`{"kind":"Pod",` + meta + `,"status":{"phase":"Running"}}`:                    "single pod",
		"kind: Pod\nmetadata: {uid: a, namespace: shop, name: db-0}\n":                "single pod",
		`{"items":[{"id":"1f",` + meta + `,"state":"SANDBOX_NOTREADY","labels":{}}]}`: "crictl",
		"- metadata: {uid: a, namespace: shop, name: db-0}\n":                         "cut short",
		"kind: List\nitems:\n- metadata: {uid: a, namespace: shop, name: db-0}\n":     "cut short",
	} {
		list, err := podlist.Read(strings.NewReader(text), all)
		require.NoError(t, err, text)
		require.Equal(t, map[string]podlist.Pod{"a": {Namespace: "shop", Name: "db-0"}}, list.Pods, text)
		require.Contains(t, list.Partial, why, text)
	}
}

func TestYAMLThatIsCutAmongItsItemsIsRefused(t *testing.T) {
	for end := 1; end < strings.Index(sampleYAML, "\nkind: List")+len("\nkind: List"); end++ {
		_, err := podlist.Read(strings.NewReader(sampleYAML[:end]), all)
		require.Error(t, err, "after %d bytes", end)
	}
}

func TestARefusalNamesTheCauseAndTheCommand(t *testing.T) {
	for text, message := range refused {
		_, err := podlist.Read(strings.NewReader(text), all)
		require.ErrorContains(t, err, message, text)
		require.ErrorContains(t, err, podlist.Command)
	}
}

func TestAListThatIsCutAnywhereIsRefused(t *testing.T) {
	for end := 1; end < len(strings.TrimSpace(sample)); end++ {
		_, err := podlist.Read(strings.NewReader(sample[:end]), all)
		require.ErrorContains(t, err, "cut short", "after %d bytes", end)
	}
}

type endless byte

func (e endless) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte{byte(e)}, len(p))), nil
}

func TestAnEndlessItemIsRefused(t *testing.T) {
	_, err := podlist.Read(io.MultiReader(strings.NewReader(`{"items":[{"spec":"`), endless('x')), all)
	require.ErrorContains(t, err, "more than 12 MB")
}

func FuzzRead(f *testing.F) {
	for _, text := range spellings(f) {
		f.Add([]byte(text))
	}
	for text := range refused {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		list, err := podlist.Read(bytes.NewReader(content), all)
		if err != nil {
			require.Zero(t, list)
			require.ErrorContains(t, err, podlist.Command)
			return
		}
		require.NotEmpty(t, list.Pods)
		require.NotContains(t, list.Pods, "")
		if json.Valid(content) {
			_, err = podlist.Read(bytes.NewReader(content[:bytes.LastIndexAny(content, "}]")]), all)
			require.Error(t, err, "a list without its end must not pass")
		}
	})
}

func TestYAMLThatWouldTakeTooMuchTimeOrMemoryIsRefused(t *testing.T) {
	var keys strings.Builder
	for i := range 40_000 {
		fmt.Fprintf(&keys, "key%d: a, ", i)
	}
	many := "{" + keys.String() + "}"
	for text, message := range map[string]string{
		"items:\n- metadata: {uid: a, annotations: " + many + "}\nkind: List\n":   "more than 500 keys",
		"kind: Pod\nstatus: {a: {b: {c: {d: &x " + many + "}}}}\nmetadata: *x\n":  "more than 500 keys",
		"kind: Pod\nmetadata: {<<: {<<: {<<: {<<: {<<: {<<: " + many + "}}}}}}\n": "more than 500 keys",
		"kind: Pod\nmetadata: &x {<<: *x}\n":                                      "million entries",
		"items: [" + strings.Repeat("a,", 7<<20) + "]\nkind: List\n":              "million entries",
		"items:\n" + strings.Repeat("-\n", 7<<20):                                 "million entries",
		"kind: Pod\nmetadata: {" + strings.Repeat("uid: a, ", 400) + "}\n":        "already defined",
	} {
		_, err := podlist.Read(strings.NewReader(text), all)
		require.ErrorContains(t, err, message, text[:30])
	}
}
