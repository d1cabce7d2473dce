package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct"
)

// printLine prints one line. The worker's output is a pipe, and its parent reports a failure to write.
func printLine(out io.Writer, format string, args ...string) {
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = printable(arg)
	}
	_, _ = fmt.Fprintf(out, format+"\n", values...)
}

// printable escapes whatever a terminal could take for a command. Callers quote names, so this only catches what they miss.
func printable(text string) string {
	var safe strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if quoted := strconv.Quote(text[:size]); r == utf8.RuneError || !strconv.IsPrint(r) {
			safe.WriteString(quoted[1 : len(quoted)-1])
		} else {
			safe.WriteRune(r)
		}
		text = text[size:]
	}
	return safe.String()
}

// printJSON prints to standard output. It also escapes the control characters that JSON allows, such as the one-byte form of ESC [.
func printJSON[T scanReport | planReport | map[string]string](value T) error {
	var text, safe strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range text.String() {
		if r == '\n' || strconv.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(os.Stdout, safe.String())
	return err
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_./:=@%+,-]+$`)

// shellQuote makes one word of a command that can be pasted.
func shellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	if printable(word) == word {
		return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	var quoted strings.Builder
	for _, b := range []byte(word) {
		if b < ' ' || b > '~' || b == '\'' || b == '\\' {
			fmt.Fprintf(&quoted, `\%03o`, b)
		} else {
			quoted.WriteByte(b)
		}
	}
	return "$'" + quoted.String() + "'"
}

func podTitle(pod reconstruct.Pod) string {
	uid := report.Quote(string(pod.UID))
	switch {
	case pod.Name != "":
		return "pod " + report.Quote(pod.Namespace+"/"+pod.Name) + "  " + uid
	case pod.Hostname != "" && pod.Namespace != "":
		return "pod " + uid + "  (host name " + report.Quote(pod.Hostname) + ", namespace " + report.Quote(pod.Namespace) + ")"
	case pod.Hostname != "":
		return "pod " + uid + "  (host name " + report.Quote(pod.Hostname) + ", namespace unknown)"
	}
	return "pod " + uid
}

// pathInPod shortens a path in a pod's directory, for the lines under the pod's title.
func pathInPod(pod reconstruct.Pod, path string) string {
	return report.Quote(strings.TrimPrefix(path, pod.Path+"/"))
}

// countOf returns "1 pod" or "2 pods".
func countOf(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}
