package mounter

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A shorter secret is masked only where it stands alone. The "e" of "password=abc,e" is in most words.
const shortestMaskedInWords = 4

// Mask removes each sensitive option from a command's output, and also its value on its own.
func Mask(output string, sensitive []string) string {
	secrets := secretsIn(sensitive)
	var masked strings.Builder
	for i := 0; i < len(output); {
		before, rest := output[:i], output[i:]
		if found := slices.IndexFunc(secrets, func(secret string) bool { return startsWithSecret(before, rest, secret) }); found >= 0 {
			masked.WriteString("<masked>")
			i += len(secrets[found])
		} else {
			masked.WriteByte(output[i])
			i++
		}
	}
	return masked.String()
}

// secretsIn returns each form in which a program may repeat the options, longest first.
// A comma may separate two options or be part of a password, so both readings count.
func secretsIn(sensitive []string) []string {
	var secrets []string
	for _, given := range sensitive {
		for _, option := range append(strings.Split(given, ","), given) {
			_, value, _ := strings.Cut(option, "=")
			secrets = append(secrets, option, value, strings.Trim(value, `"`))
		}
	}
	secrets = slices.DeleteFunc(secrets, func(secret string) bool { return strings.Trim(secret, ", ") == "" })
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	return secrets
}

func startsWithSecret(before, rest, secret string) bool {
	after, found := strings.CutPrefix(rest, secret)
	if !found || len(secret) >= shortestMaskedInWords {
		return found
	}
	previous, _ := utf8.DecodeLastRuneInString(before)
	next, _ := utf8.DecodeRuneInString(after)
	return !unicode.In(previous, unicode.Letter, unicode.Digit) && !unicode.In(next, unicode.Letter, unicode.Digit)
}
