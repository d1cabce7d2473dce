# Shared by the scripts in this directory. Expects the Kubernetes version in $version.
# shellcheck shell=bash

if [[ ! ${version:-} =~ ^v1\.([0-9]+)\.[0-9]+(-[a-z]+\.[0-9]+)?$ ]]; then
	echo "'${version:-}' is not a Kubernetes version: give one like K8S=v1.37.3" >&2
	exit 2
fi
minor=${BASH_REMATCH[1]}

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
out=$repo/_build/kubelet/$version

# With -trimpath a package's cache key leaves out its directory, so the stock
# and the patched tree share every package that the patch does not reach.
export CGO_ENABLED=0 GOWORK=off GOFLAGS="-trimpath -buildvcs=false -mod=mod"

say() { echo "==> $*" >&2; }
