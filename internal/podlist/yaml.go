package podlist

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/unstick/unstick/internal/report"
)

// The decoder holds the whole document, at many times its size. One node's pods take a few megabytes.
const maxYAML = 16 << 20

func (c *collector) readYAML(source io.Reader) error {
	limited := &budget{Reader: source, left: maxYAML, err: errors.New("it is YAML of more than 16 MB")}
	decoder := yaml.NewDecoder(limited)
	var document, next yaml.Node
	if err := decoder.Decode(&document); err != nil {
		return explainYAML(err, limited)
	}
	// A separator at the end makes an empty document.
	if err := decoder.Decode(&next); !errors.Is(err, io.EOF) && (err != nil || next.Content[0].Tag != "!!null") {
		return errFollowed
	}
	var top struct {
		Object object `yaml:",inline"`
		Items  []object
	}
	var err error
	if document.Content[0].Kind == yaml.SequenceNode {
		top.Object.Kind, c.list.Partial = "List", "it is a bare YAML sequence, which does not show whether it is cut short"
		err = document.Decode(&top.Items)
	} else {
		err = document.Decode(&top)
	}
	if err != nil {
		return explainYAML(err, limited)
	}
	for _, item := range top.Items {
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

func explainYAML(err error, source *budget) error {
	if source.left < 0 {
		return source.err // the decoder keeps only its text
	}
	return fmt.Errorf("it is cut short, or not valid YAML: %s", report.Quote(strings.Join(strings.Fields(err.Error()), " ")))
}
