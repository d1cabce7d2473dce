// Package podlist reads the output of kubectl get pods -o json, and refuses anything that is not all of it.
package podlist

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/unstick/unstick/internal/report"
)

// Command makes a list that Read accepts.
const Command = "kubectl get pods -A --field-selector spec.nodeName=NODE -o json"

// Pod is what the list says of one pod.
type Pod struct {
	Namespace, Name string
	// Deleting says that the pod has a deletion timestamp.
	Deleting bool
}

// List holds pods by the name of their directory on the node.
type List map[string]Pod

type item struct {
	Kind     string
	Metadata struct {
		UID, Namespace, Name string
		DeletionTimestamp    string
		Annotations          struct {
			Hash   string `json:"kubernetes.io/config.hash"`
			Mirror string `json:"kubernetes.io/config.mirror"`
		}
	}
}

// Read checks the whole list, and returns the pods whose directory's name wanted accepts.
// It holds one of the others at a time, so its memory does not grow with the list.
func Read(source io.Reader, wanted func(uid string) bool) (List, error) {
	text, err := newText(source)
	if err != nil {
		return nil, explain(err)
	}
	r := reader{text: text, json: json.NewDecoder(text), wanted: wanted, list: List{}}
	if err := r.read(); err != nil {
		return nil, explain(err)
	}
	return r.list, nil
}

func explain(err error) error {
	var syntax *json.SyntaxError
	var mistyped *json.UnmarshalTypeError
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		err = errors.New("it is cut short")
	case errors.As(err, &syntax):
		err = fmt.Errorf("it is not valid JSON: %w", err)
	case errors.As(err, &mistyped):
		err = fmt.Errorf("it is not a list of pods: %s has the wrong type", report.Quote(mistyped.Field))
	}
	return fmt.Errorf("%w; make it with: %s", err, Command)
}

type reader struct {
	text   *text
	json   *json.Decoder
	wanted func(string) bool
	list   List
	count  int
}

func (r *reader) read() error {
	if _, err := r.json.Token(); err != nil { // newText has seen the brace
		return err
	}
	var kind string
	var page struct {
		Continue           string
		RemainingItemCount int64
	}
	for r.json.More() {
		key, err := r.json.Token()
		if err != nil {
			return err
		}
		switch key {
		case "kind":
			err = r.json.Decode(&kind)
		case "metadata":
			err = r.json.Decode(&page)
		case "items":
			err = r.readItems()
		default:
			err = r.json.Decode(new(json.RawMessage))
		}
		if err != nil {
			return err
		}
	}
	if _, err := r.json.Token(); err != nil {
		return err
	}
	var syntax *json.SyntaxError
	if _, err := r.json.Token(); err == nil || errors.As(err, &syntax) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("something follows the list")
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	switch {
	case kind != "List" && kind != "PodList":
		return fmt.Errorf("it is not a list of pods: its kind is %s", report.Quote(kind))
	case page.Continue != "" || page.RemainingItemCount > 0:
		return errors.New("it is one page of several")
	case r.count == 0:
		return errors.New("it has no pods")
	}
	return nil
}

func (r *reader) readItems() error {
	open, err := r.json.Token()
	if err != nil || open == nil {
		return err
	}
	if open != json.Delim('[') {
		return errors.New("it is not a list of pods: items is no array")
	}
	for r.json.More() {
		r.text.nextValue()
		var pod item
		if err := r.json.Decode(&pod); err != nil {
			return err
		}
		r.count++
		if err := r.add(pod); err != nil {
			return fmt.Errorf("item %d %w", r.count, err)
		}
	}
	_, err = r.json.Token()
	return err
}

const longestName = 253

func (r *reader) add(pod item) error {
	meta := pod.Metadata
	switch {
	case pod.Kind != "" && pod.Kind != "Pod":
		return fmt.Errorf("is a %s, and not a pod", report.Quote(pod.Kind))
	case meta.UID == "":
		return errors.New("has no UID")
	case strings.ContainsFunc(meta.UID+meta.Annotations.Hash, func(c rune) bool { return c <= ' ' || c > '~' }):
		// Such a UID would match no directory, and its pod would pass for an orphan.
		return fmt.Errorf("has a damaged UID: %q", report.Quote(meta.UID+meta.Annotations.Hash))
	case max(len(meta.Name), len(meta.Namespace)) > longestName:
		return errors.New("has a name that is too long for a pod")
	}
	// A static pod's directory has the kubelet's own UID for it, which its mirror only mentions.
	// Deleting a mirror does not delete the pod.
	for _, uid := range []string{meta.Annotations.Hash, meta.Annotations.Mirror, meta.UID} {
		for _, spelling := range []string{uid, strings.ToLower(uid)} {
			if uid != "" && r.wanted(spelling) {
				r.list[spelling] = Pod{Namespace: meta.Namespace, Name: meta.Name, Deleting: meta.DeletionTimestamp != "" && uid == meta.UID}
			}
		}
	}
	return nil
}
