#!/usr/bin/env bash
# Runs Kubernetes' own unit tests for every package that the patch changes.
# A test that fails is run on the stock tree, and if it passes there, twice more on the patched one.
# Usage: upstream-test.sh VERSION
set -euo pipefail
version=${1:-}
source "$(dirname "$0")/lib.sh"

# Tests PACKAGES in the FLAVOUR tree, and prints "package test" for each failure.
# Usage: failures FLAVOUR LOG PACKAGES...
failures() {
	local flavour=$1 log=$out/$1/$2
	shift 2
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

failed=$(failures unstick upstream-test.log "${packages[@]}")
if [[ -z $failed ]]; then
	say "all pass"
	exit
fi

# Narrows packages down to those with a failure that is not yet explained.
narrow() { mapfile -t packages < <(cut -d ' ' -f 1 <<<"$failed" | sort -u); }
label() { awk -v label="$1" 'NF { print label ": " $0 }'; }

narrow
stock=$(failures stock upstream-test.log "${packages[@]}")
comm -12 <(echo "$failed") <(echo "$stock") | label "fails on both trees"
failed=$(comm -23 <(echo "$failed") <(echo "$stock"))

# Some of these tests race against themselves, and fail now and then on either tree.
for run in 2 3; do
	[[ -n $failed ]] || break
	narrow
	again=$(failures unstick "upstream-test-$run.log" "${packages[@]}")
	comm -23 <(echo "$failed") <(echo "$again") | label "flaky, passed on run $run"
	failed=$(comm -12 <(echo "$failed") <(echo "$again"))
done
if [[ -n $failed ]]; then
	label "FAILS ONLY WITH THE PATCH" <<<"$failed"
	exit 1
fi
say "every test that passes on the stock tree has passed on the patched one"
