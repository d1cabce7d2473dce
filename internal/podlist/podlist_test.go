package podlist_test

import (
	"bytes"
	_ "embed"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/unstick/unstick/internal/podlist"
)

//go:embed testdata/pods.json
var sample string

func all(string) bool { return true }

func utf16(t testing.TB, order unicode.Endianness, mark unicode.BOMPolicy, text string) string {
	encoded, err := unicode.UTF16(order, mark).NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

func spellings(t testing.TB) map[string]string {
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	return map[string]string{
		"clean":              sample,
		"CRLF":               crlf,
		"UTF-8 with a mark":  "\ufeff" + crlf,
		"Windows PowerShell": utf16(t, unicode.LittleEndian, unicode.UseBOM, crlf),
		"big-endian":         utf16(t, unicode.BigEndian, unicode.UseBOM, sample),
		"UTF-16, no mark":    utf16(t, unicode.LittleEndian, unicode.IgnoreBOM, sample),
		"Windows-1252":       strings.Replace(sample, "é", "\xe9", 1),
		"blank lines":        "\n\n" + sample + "\n\n",
		"the API's PodList":  strings.NewReplacer(`"kind": "Pod",`, "", `"List"`, `"PodList"`).Replace(sample),
	}
}

var refused = map[string]string{
	"":                                      "it is empty",
	"apiVersion: v1\nitems: []\n":           "YAML",
	"NAMESPACE NAME READY\nshop db-0 1/1":   "tables",
	`[{"metadata":{"uid":"a"}}]`:            "not a JSON object",
	`{apiVersion: v1}`:                      "not valid JSON",
	`{"kind":"List","items":[]}`:            "no pods",
	`{"kind":"PodList","items":null}`:       "no pods",
	`{"kind":"Pod","metadata":{"uid":"a"}}`: "its kind is Pod",
	`{"kind":"Status","status":"Failure"}`:  "its kind is Status",
	`{"kind":"List","items":{}}`:            "no array",
	`{"kind":"List","items":[{"kind":"Node","metadata":{"uid":"a"}}]}`:                  "item 1 is a Node",
	`{"kind":"List","items":[{"metadata":{"uid":"a"}},{"metadata":{"name":"b"}}]}`:      "item 2 has no UID",
	`{"kind":"List","items":[{"metadata":{"uid":"a "}}]}`:                               "damaged UID",
	`{"kind":"List","items":[{"metadata":{"uid":7}}]}`:                                  "wrong type",
	`{"kind":"PodList","metadata":{"continue":"x"},"items":[{"metadata":{"uid":"a"}}]}`: "one page of several",
	sample + sample: "something follows",
}

func TestEverySpellingReadsTheSame(t *testing.T) {
	for name, text := range spellings(t) {
		list, err := podlist.Read(iotest.OneByteReader(strings.NewReader(text)), all)
		require.NoError(t, err, name)
		require.Equal(t, podlist.List{
			"3f9c2a71-8d4e-4b06-a5c3-71e0d94b2f68": {Namespace: "shop", Name: "db-0", Deleting: true},
			"b47e0c15-62fa-4d91-8e37-0c5a1f83d9e4": {Namespace: "kube-system", Name: "etcd-worker-1", Deleting: true},
			"9b1c5e0d7a3f4c28b6e1d0f25a7c8e43":     {Namespace: "kube-system", Name: "etcd-worker-1"},
		}, list, name)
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
			require.Nil(t, list)
			require.ErrorContains(t, err, podlist.Command)
			return
		}
		require.NotEmpty(t, list)
		require.NotContains(t, list, "")
		_, err = podlist.Read(bytes.NewReader(content[:bytes.LastIndexByte(content, '}')]), all)
		require.Error(t, err, "a list without its end must not pass")
	})
}
