#!/usr/bin/env bash
# Runs the tests in _tests, which compile only inside Kubernetes, on real mounts.
# On the stock tree they show what the patch is for: many fail there.
# Usage: patch-test.sh VERSION stock|unstick [go test flags]
set -euo pipefail
version=${1:-} flavour=${2:-}
source "$(dirname "$0")/lib.sh"

"$(dirname "$0")/tree.sh" "$version" "$flavour"
tree=$out/$flavour/src
shift 2

# The tests of the added code itself carry the build tag, so the stock tree leaves them out.
rm -rf "$tree/pkg/volume/unsticktest"
cp -R "$(dirname "$0")/_tests/." "$tree"
cd "$tree"
if [[ $flavour == stock ]]; then
	isolated_test -run '^TestUnstick' "$@" ./pkg/volume/unsticktest
else
	isolated_test -tags unstick -run '^TestUnstick' "$@" ./pkg/volume/unsticktest ./pkg/volume/util/unstick ./pkg/kubelet
fi
