#!/usr/bin/env bash
# Type-checks the patched tree for Linux and Windows.
# Usage: typecheck.sh VERSION
set -euo pipefail
version=${1:-}
source "$(dirname "$0")/lib.sh"

"$(dirname "$0")/tree.sh" "$version" unstick
build_tool test/typecheck "$out/unstick/typecheck"

cd "$out/unstick/src"
for os in linux windows; do
	say "type-checking the patched $version for $os"
	# The controller manager links the volume plugins too.
	GOOS=$os ../typecheck ./cmd/kubelet ./cmd/kube-controller-manager ./pkg/volume/...
done
