package mounttable

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Parse parses text in the format of /proc/PID/mountinfo.
func Parse(text string) ([]Mount, error) { return parseLines(text, parseMount) }

// Listed is a line in the format of /proc/PID/mounts and of fstab.
type Listed struct {
	Source, Point, Type, Options string
	Freq, Pass                   int
}

// parseList parses text in the format of /proc/PID/mounts.
func parseList(text string) ([]Listed, error) { return parseLines(text, parseListed) }

func parseLines[T Mount | Listed](text string, parse func(line string, into *T) error) ([]T, error) {
	entries := make([]T, 0, strings.Count(text, "\n")+1)
	number := 0
	for line := range strings.SplitSeq(text, "\n") {
		number++
		if line == "" {
			continue
		}
		entries = entries[:len(entries)+1]
		entry := &entries[len(entries)-1]
		// The kernel separates with one space and allows an empty field; a file that a person wrote may be aligned.
		if parse(line, entry) != nil {
			if err := parse(strings.Join(strings.Fields(line), " "), entry); err != nil {
				// The line itself is left out: its options can hold a password.
				return nil, fmt.Errorf("line %d: %w", number, err)
			}
		}
	}
	return entries, nil
}

var errFields = errors.New("wrong number of fields")

// cutFields fills fields from the start of line, and returns the rest. Only a source can be empty.
func cutFields(line string, fields []string, source int) (string, error) {
	for i := range fields {
		var found bool
		if fields[i], line, found = strings.Cut(line, " "); !found || fields[i] == "" && i != source {
			return "", errFields
		}
	}
	return line, nil
}

func parseMount(line string, m *Mount) error {
	var head [6]string
	rest, err := cutFields(line, head[:], -1)
	if err != nil {
		return err
	}
	tags, tail, found := "", "", false
	if tail, found = strings.CutPrefix(rest, "- "); !found {
		if tags, tail, found = strings.Cut(rest, " - "); !found {
			return errFields
		}
	}
	// The options take the rest of the line, because some file systems print spaces in them.
	var kind [2]string
	superOptions, err := cutFields(tail, kind[:], 1)
	if err != nil {
		return err
	}
	majorText, minorText, _ := strings.Cut(head[2], ":")
	id, idErr := strconv.Atoi(head[0])
	parentID, parentErr := strconv.Atoi(head[1])
	major, majorErr := strconv.ParseUint(majorText, 10, 32)
	minor, minorErr := strconv.ParseUint(minorText, 10, 32)
	*m = Mount{
		ID: id, ParentID: parentID, Device: Device{Major: uint32(major), Minor: uint32(minor)},
		Root: unescape(head[3]), Point: unescape(head[4]), Type: unescape(kind[0]), Source: unescape(kind[1]),
		Options: head[5], SuperOptions: superOptions, Tags: tags,
	}
	return errors.Join(idErr, parentErr, majorErr, minorErr)
}

func parseListed(line string, l *Listed) error {
	var head [3]string
	rest, err := cutFields(line, head[:], 0)
	if err != nil {
		return err
	}
	rest, passText := cutLast(rest)
	options, freqText := cutLast(rest)
	if options == "" || options[0] == ' ' || options[len(options)-1] == ' ' {
		return errFields
	}
	freq, freqErr := strconv.Atoi(freqText)
	pass, passErr := strconv.Atoi(passText)
	if freqErr != nil || passErr != nil {
		return errors.New("the last two fields are not numbers")
	}
	*l = Listed{Source: unescape(head[0]), Point: unescape(head[1]), Type: unescape(head[2]), Options: options, Freq: freq, Pass: pass}
	return nil
}

func cutLast(line string) (before, last string) {
	space := strings.LastIndexByte(line, ' ')
	return line[:max(space, 0)], line[space+1:]
}

// SplitOptions splits options at their commas, and decodes each.
// A comma between double quotes belongs to its option, as in an SELinux context.
func SplitOptions(options string) []string {
	list := make([]string, 0, strings.Count(options, ",")+1)
	for options != "" {
		end := optionEnd(options)
		if end > 0 {
			list = append(list, unescape(options[:end]))
		}
		options = options[min(end+1, len(options)):]
	}
	return list
}

func optionEnd(options string) int {
	for i := 0; i < len(options); i++ {
		switch options[i] {
		case ',':
			return i
		case '"':
			// A quote that is never closed is an ordinary byte, and IndexByte's -1 then skips nothing.
			i += strings.IndexByte(options[i+1:], '"') + 1
		}
	}
	return len(options)
}

// unescape decodes the kernel's \ooo escapes.
func unescape(field string) string {
	if strings.IndexByte(field, '\\') < 0 {
		return field
	}
	decoded := make([]byte, 0, len(field))
	for i := 0; i < len(field); i++ {
		if field[i] == '\\' && i+4 <= len(field) {
			if code, err := strconv.ParseUint(field[i+1:i+4], 8, 8); err == nil {
				decoded = append(decoded, byte(code))
				i += 3
				continue
			}
		}
		decoded = append(decoded, field[i])
	}
	return string(decoded)
}
