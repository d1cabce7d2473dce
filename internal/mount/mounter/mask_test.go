package mounter

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMaskHidesSecretsAndNothingElse(t *testing.T) {
	for _, c := range []struct{ sensitive, output, want string }{
		{"password=abc,e", "permission denied by server", "permission denied by server"},
		{"password=abc,e", "bad options: ro,password=abc,e; refused", "bad options: ro,<masked>; refused"},
		{"password=abc,e", `unknown option "e"; password abc refused`, `unknown option "<masked>"; password <masked> refused`},
		{"password=abc,e", "password abc,e refused", "password <masked> refused"},
		{"user=alice,password=hunter2", "login -ualice -phunter2 failed", "login -u<masked> -p<masked> failed"},
		{`password="two, words"`, "tried two, words twice", "tried <masked> twice"},
		{"ro", "wrong fs type, or an error in ro", "wrong fs type, or an error in <masked>"},
		{"vers=3", "error 32 with version 3", "error 32 with version <masked>"},
		{"password=a=b:c", "a=b:c", "<masked>"},
		{"password=,", "no such file, or directory", "no such file, or directory"},
		{"password=p, ", "no such file", "no such file"},
		{"password=mask", "mask", "<masked>"},
		{"", "text", "text"},
	} {
		assert.Equal(t, c.want, Mask(c.output, []string{c.sensitive}), c.sensitive)
	}
}
