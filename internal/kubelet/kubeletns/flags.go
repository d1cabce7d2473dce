package kubeletns

import "strings"

// flagValue returns the last value of one of the kubelet's flags, or "". k3s takes them as --kubelet-arg NAME=VALUE.
func flagValue(args []string, name string) string {
	var value string
	for i, arg := range args {
		arg = strings.TrimPrefix(arg, "--kubelet-arg=")
		switch flag, rest, joined := strings.Cut(strings.TrimLeft(arg, "-"), "="); {
		case strings.ReplaceAll(flag, "_", "-") != name:
		case joined:
			value = rest
		case i+1 < len(args):
			value = args[i+1]
		}
	}
	return strings.Trim(value, `"'`)
}
