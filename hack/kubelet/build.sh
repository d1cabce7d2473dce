#!/usr/bin/env bash
# Builds a static kubelet at _build/kubelet/VERSION/FLAVOUR/kubelet.
# Usage: build.sh VERSION stock|unstick
set -euo pipefail
version=${1:-} flavour=${2:-}
source "$(dirname "$0")/lib.sh"

"$(dirname "$0")/tree.sh" "$version" "$flavour"

stamped=$version
[[ $flavour == unstick ]] && stamped+=+unstick
ldflags="-s -w"
for package in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
	ldflags+=" -X $package.gitVersion=$stamped -X $package.gitMajor=1 -X $package.gitMinor=$minor"
done

say "building the $flavour kubelet $version (the first build takes several minutes)"
cd "$out/$flavour/src"
GOOS=linux go build -ldflags "$ldflags" -o ../kubelet ./cmd/kubelet
say "built ${out#"$repo"/}/$flavour/kubelet"
