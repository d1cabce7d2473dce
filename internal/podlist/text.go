package podlist

import (
	"bufio"
	"errors"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxSize is the most bytes of a list.
	MaxSize = 256 << 20
	// The decoder holds a whole pod. The API server stores none of more than a few megabytes.
	maxValue = 12 << 20
)

// ErrTooLarge means that a list has more than MaxSize bytes.
var ErrTooLarge = errors.New("it is larger than 256 MB")

// budget fails where io.LimitedReader would end, which could pass for the end of the file.
type budget struct {
	io.Reader
	left int
	err  error
}

func (b *budget) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p[:min(len(p), max(b.left+1, 0))])
	if b.left -= n; b.left < 0 {
		return 0, b.err
	}
	return n, err
}

// text is a list in UTF-8, from its opening brace.
type text struct{ budget }

func (t *text) nextValue() { t.left = maxValue }

// newText takes UTF-8 and UTF-16, which Windows PowerShell writes, with or without a byte-order mark.
func newText(source io.Reader) (*text, error) {
	raw := bufio.NewReader(&budget{Reader: source, left: MaxSize, err: ErrTooLarge})
	unmarked := encoding.Nop
	if head, _ := raw.Peek(2); len(head) == 2 && head[1] == 0 { // an error comes again with the next read
		unmarked = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	} else if len(head) == 2 && head[0] == 0 {
		unmarked = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	decoded := bufio.NewReader(transform.NewReader(raw, unicode.BOMOverride(unmarked.NewDecoder())))
	for {
		switch first, _, err := decoded.ReadRune(); {
		case errors.Is(err, io.EOF):
			return nil, errors.New("it is empty")
		case err != nil:
			return nil, err
		case first == '{':
			t := &text{budget{Reader: decoded, left: maxValue, err: errors.New("it has an item of more than 12 MB, which no pod is")}}
			return t, decoded.UnreadRune()
		case first != ' ' && first != '\t' && first != '\r' && first != '\n' && first != '\ufeff':
			return nil, errors.New("it is not a JSON object (YAML and kubectl's tables are not read)")
		}
	}
}
