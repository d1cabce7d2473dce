package podlist

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/unstick/unstick/internal/sys/report"
)

// maxValue limits one item, since the decoder holds it whole. The API server stores none of more than a few megabytes.
const maxValue = 12 << 20

// jsonReader holds one pod at a time, so its memory does not grow with the list.
type jsonReader struct {
	*collector
	*json.Decoder
	value *cappedReader
}

func (c *collector) readJSON(source io.Reader) error {
	value := &cappedReader{Reader: source, left: maxValue, err: errors.New("it has an item of more than 12 MB, which no pod is")}
	err := jsonReader{collector: c, Decoder: json.NewDecoder(value), value: value}.read()
	var syntax *json.SyntaxError
	var mistyped *json.UnmarshalTypeError
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errCutShort
	case errors.As(err, &syntax):
		return fmt.Errorf("it is not valid JSON: %w", err)
	case errors.As(err, &mistyped):
		return fmt.Errorf("it is not a list of pods: %s has the wrong type", report.Quote(mistyped.Field))
	}
	return err
}

func (r jsonReader) read() error {
	open, err := r.Token()
	if err != nil {
		return err
	}
	top := object{Kind: "List"}
	if open == json.Delim('[') {
		err = r.readItems()
	} else {
		top, err = r.readObject()
	}
	if err != nil {
		return err
	}
	var syntax *json.SyntaxError
	if _, err := r.Token(); err == nil || errors.As(err, &syntax) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errTrailingText
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	return r.finish(top)
}

// readObject reads up to the closing brace.
func (r jsonReader) readObject() (top object, err error) {
	// In the API server's answer to a failed request, status is a string.
	var status json.RawMessage
	for r.More() {
		key, err := r.Token()
		if err != nil {
			return top, err
		}
		switch key {
		case "kind":
			err = r.Decode(&top.Kind)
		case "metadata":
			err = r.Decode(&top.Metadata)
		case "spec":
			err = r.Decode(&top.Spec)
		case "status":
			err = r.Decode(&status)
		case "items":
			var open json.Token
			if open, err = r.Token(); open == json.Delim('[') {
				err = r.readItems()
			} else if open != nil {
				err = errors.New("it is not a list of pods: items is no array")
			}
		default:
			err = r.Decode(new(json.RawMessage))
		}
		if err != nil {
			return top, err
		}
	}
	if _, err = r.Token(); err == nil && top.Kind == "Pod" && status != nil {
		err = json.Unmarshal(status, &top.Status)
	}
	return top, err
}

// readItems reads up to the closing bracket.
func (r jsonReader) readItems() error {
	for r.More() {
		r.value.left = maxValue
		var item object
		if err := r.Decode(&item); err != nil {
			return err
		}
		if err := r.add(item); err != nil {
			return err
		}
	}
	_, err := r.Token()
	return err
}
