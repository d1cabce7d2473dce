# Shared by the scripts that stamp a version on what they build.
# shellcheck shell=bash

# Prints VERSION as a Go module's version, with its v, or fails.
module_version() {
	local LC_ALL=C number='(0|[1-9][0-9]{0,8})'
	local label="($number|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
	# Go would need another module path for a major version above 1, and an image's tag cannot have a +.
	if [[ ! $1 =~ ^v?[01]\.$number\.$number(-$label(\.$label)*)?$ || ${#1} -gt 50 ]]; then
		printf 'VERSION is %q. Give one like VERSION=v0.2.0 or v1.0.0-rc.1: major version 0 or 1, no +, at most 50 characters.\n' "$1" >&2
		return 2
	fi
	echo "v${1#v}"
}
