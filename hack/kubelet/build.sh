#!/usr/bin/env bash
# Builds a static kubelet at _build/kubelet/VERSION/FLAVOUR/kubelet.
# Usage: build.sh VERSION stock|unstick [LIBRARY_VERSION]
set -euo pipefail
version=${1:-} flavour=${2:-}
source "$(dirname "$0")/lib.sh"
source "$(dirname "$0")/../version.sh"
release=
[[ -z ${3:-} ]] || release=$(module_version "$3")

"$(dirname "$0")/tree.sh" "$version" "$flavour"

stamped=$version
if [[ $flavour == unstick ]]; then
	stamped+=+unstick${release:+.$release}
	# The kubelet logs the version that is required here. The code still comes from this checkout.
	go mod edit "-require=$library@${release:-v0.0.0}" "$out/$flavour/src/go.mod"
fi
ldflags="-s -w"
for package in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
	ldflags+=" -X $package.gitVersion=$stamped -X $package.gitMajor=1 -X $package.gitMinor=$minor"
done

say "building the $flavour kubelet $version (the first build takes several minutes)"
cd "$out/$flavour/src"
GOOS=linux go build -ldflags "$ldflags" -o ../kubelet ./cmd/kubelet
say "built ${out#"$repo"/}/$flavour/kubelet"
