package podlist

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/unstick/unstick/internal/sys/report"
)

// MaxSize is the most bytes of a list.
const MaxSize = 256 << 20

// ErrTooLarge means that a list has more than MaxSize bytes.
var ErrTooLarge = errors.New("it is larger than 256 MB")

// cappedReader gives err after left bytes. An io.LimitedReader would give io.EOF, which could pass for the end of the file.
type cappedReader struct {
	io.Reader
	left int
	err  error
}

func (b *cappedReader) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p[:min(len(p), max(b.left+1, 0))])
	if b.left -= n; b.left < 0 {
		return 0, b.err
	}
	return n, err
}

// listText is a list in UTF-8, from its first line.
type listText struct {
	*bufio.Reader
	isJSON bool
}

var (
	// A log line can start with a bracket too.
	startsJSON = regexp.MustCompile(`^[ \t]*(\{|\[\s*([{\]]|$))`)
	startsYAML = regexp.MustCompile(`^ *(---|(- +)?"?(apiVersion|kind|items|metadata)"?:)`)
	isFailure  = regexp.MustCompile(`(?i)^error\b`)
)

// findStart skips the lines above the list, where kubectl's warnings land if its two outputs share a file.
func findStart(source io.Reader) (listText, error) {
	limited := &cappedReader{Reader: source, left: MaxSize, err: ErrTooLarge}
	lines := bufio.NewReader(transform.NewReader(limited, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	var first string
	for {
		head, err := lines.Peek(256)
		line, _, _ := bytes.Cut(head, []byte("\n"))
		switch line = bytes.TrimSpace(line); {
		case err != nil && !errors.Is(err, io.EOF):
			return listText{}, err
		case bytes.HasPrefix(head, []byte("\ufeff")):
			_, _, _ = lines.ReadRune() // a second mark, from a second conversion; Peek has seen it
			continue
		case bytes.IndexByte(head, 0) >= 0:
			return listText{}, errors.New("it has NUL bytes; if it is UTF-16, save it with a byte-order mark, or as UTF-8")
		case startsJSON.Match(head), startsYAML.Match(head):
			return listText{Reader: lines, isJSON: startsJSON.Match(head)}, nil
		case isFailure.Match(line):
			return listText{}, fmt.Errorf("the command that made it failed: %s", report.Quote(string(line)))
		case len(head) == 0 && first == "":
			return listText{}, errors.New("it is empty")
		case len(head) == 0:
			return listText{}, fmt.Errorf("it is neither JSON nor YAML (kubectl's tables have no UIDs), and starts with: %s", report.Quote(first))
		}
		first = cmp.Or(first, string(line))
		// Any other error comes again with the next Peek.
		for _, err = lines.ReadSlice('\n'); errors.Is(err, bufio.ErrBufferFull); {
			_, err = lines.ReadSlice('\n')
		}
	}
}
