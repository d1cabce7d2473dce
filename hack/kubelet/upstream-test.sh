#!/usr/bin/env bash
# Runs Kubernetes' own unit tests for every package that the patch changes.
# A test may fail only if it fails on the stock tree too.
# Usage: upstream-test.sh VERSION
set -euo pipefail
version=${1:-}
source "$(dirname "$0")/lib.sh"

# Tests PACKAGES in the FLAVOUR tree, and prints "package test" for each failure.
failures() {
	local flavour=$1 log=$out/$1/upstream-test.log
	shift
	"$(dirname "$0")/tree.sh" "$version" "$flavour"
	say "testing $# packages of the $flavour tree; the log is ${log#"$repo"/}"
	(cd "$out/$flavour/src" && isolated_test -v -skip '^TestUnstick' "$@") >"$log" 2>&1 || true
	say "$(grep -c '^--- PASS' "$log") tests passed, $(grep -c '^--- FAIL' "$log") failed, $(grep -c '^--- SKIP' "$log") skipped"
	if [[ $(grep -cE $'^(ok  |FAIL|\\?   )\t' "$log") -ne $# ]] || grep -qE '\[(build|setup) failed\]' "$log"; then
		tail -n 20 "$log" >&2
		say "not every package was tested"
		exit 1
	fi
	awk '
		/^ *--- FAIL: / { failed[n++] = $3 }
		/^FAIL\t/ { print $2, "(package)"; for (i = 0; i < n; i++) print $2, failed[i]; n = 0 }
	' "$log" | sort -u
}

"$(dirname "$0")/tree.sh" "$version" unstick
# Those that were edited, and those that reach the patch through them.
mapfile -t packages < <({
	awk '$1 == "edited" { sub("/[^/]*$", "", $2); print "./" $2 }' "$out/unstick/patch.log"
	printf './pkg/volume/%s\n' configmap downwardapi projected secret
	echo ./pkg/kubelet/volumemanager
} | sort -u)

patched=$(failures unstick "${packages[@]}")
if [[ -z $patched ]]; then
	say "all pass"
	exit
fi

mapfile -t packages < <(cut -d ' ' -f 1 <<<"$patched" | sort -u)
stock=$(failures stock "${packages[@]}")
comm -12 <(echo "$patched") <(echo "$stock") | sed 's/^/fails on both trees: /'
regressions=$(comm -23 <(echo "$patched") <(echo "$stock"))
if [[ -n $regressions ]]; then
	awk '{ print "FAILS ONLY WITH THE PATCH: " $0 }' <<<"$regressions"
	exit 1
fi
say "nothing fails with the patch that passes without it"
