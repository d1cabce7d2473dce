package podlist

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/unstick/unstick/internal/sys/report"
)

// The decoder holds the whole document, at about 200 bytes for each key and each value, and compares each key of a map
// with all the others. One node's pods take a few megabytes, with a key on each line.
const (
	maxYAML    = 16 << 20
	maxEntries = 1_000_000
	maxKeys    = 500
)

var errTooManyEntries = errors.New("it is YAML of more than a million entries")

func (c *collector) readYAML(source io.Reader) error {
	text, err := io.ReadAll(&cappedReader{Reader: source, left: maxYAML, err: errors.New("it is YAML of more than 16 MB")})
	if err != nil {
		return err
	}
	if entriesAtMost(text) > maxEntries {
		return errTooManyEntries
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var document, next yaml.Node
	if err := decoder.Decode(&document); err != nil {
		return explainYAML(err)
	}
	// A separator at the end makes an empty document.
	if err := decoder.Decode(&next); !errors.Is(err, io.EOF) && (err != nil || next.Content[0].Tag != "!!null") {
		return errTrailingText
	}
	if err := new(mapChecker).check(document.Content[0], readDepth); err != nil {
		return err
	}
	var top struct {
		Object object `yaml:",inline"`
		Items  yaml.Node
	}
	if document.Content[0].Kind == yaml.SequenceNode {
		top.Object.Kind, c.list.Partial = "List", "it is a bare YAML sequence, which does not show whether it is cut short"
		top.Items = *document.Content[0]
	} else if err := document.Decode(&top); err != nil {
		return explainYAML(err)
	}
	if top.Items.Kind != yaml.SequenceNode && top.Items.ShortTag() != "!!null" {
		return errors.New("it is cut short, or not a list of pods: items is no sequence")
	}
	for _, node := range top.Items.Content {
		var item object
		if err := node.Decode(&item); err != nil {
			return explainYAML(err)
		}
		if err := c.add(item); err != nil {
			return err
		}
	}
	// kubectl prints the kind after the items, which shows that they are all there. Another order shows nothing.
	if keys := document.Content[0].Content; len(keys) > 1 && keys[len(keys)-2].Value == "items" && top.Object.Kind != "" {
		c.list.Partial = "it is YAML that ends with its items, which does not show whether it is cut short"
	}
	return c.finish(top.Object)
}

// entriesAtMost counts the characters that can begin an entry or a comment. Those in a string only raise the bound.
func entriesAtMost(text []byte) (count int) {
	for i, c := range text {
		// A dash only begins an entry before a blank or a line break, and YAML has some breaks that are not ASCII.
		if strings.IndexByte(":,[{?#", c) >= 0 || c == '-' && i+1 < len(text) && (text[i+1] <= ' ' || text[i+1] > '~') {
			count++
		}
	}
	return count
}

// readDepth is how far down maps are decoded: the list, its items, a pod, its metadata, and its annotations.
const readDepth = 5

// mapChecker refuses the maps that would take the decoder a time that grows with the square of their size.
type mapChecker struct{ entries int }

func (m *mapChecker) check(node *yaml.Node, depth int) error {
	// An alias repeats what it names without adding to the text.
	if m.entries++; m.entries > maxEntries {
		return errTooManyEntries
	}
	switch {
	case depth == 0:
	case node.Kind == yaml.AliasNode:
		return m.check(node.Alias, depth)
	case node.Kind == yaml.MappingNode:
		return m.checkMap(node, depth)
	default:
		for _, item := range node.Content {
			if err := m.check(item, depth-1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *mapChecker) checkMap(node *yaml.Node, depth int) error {
	if len(node.Content) > 2*maxKeys {
		return fmt.Errorf("it is YAML with a map of more than %d keys, at line %d", maxKeys, node.Line)
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, below := pair[0], depth-1
		if key.Kind != yaml.ScalarNode || seen[key.Value] {
			return fmt.Errorf("it is not a list of pods: the key at line %d is no text, or is already defined", key.Line)
		}
		if seen[key.Value] = true; key.Value == "<<" {
			below = readDepth // the maps that it merges are decoded in this one's place
		}
		if err := m.check(pair[1], below); err != nil {
			return err
		}
	}
	return nil
}

func explainYAML(err error) error {
	return fmt.Errorf("it is cut short, or not valid YAML: %s", report.Quote(strings.Join(strings.Fields(err.Error()), " ")))
}
