#!/usr/bin/env bash
# Builds Kubernetes' end-to-end suite, unpatched, and the programs that it runs, in _build/kubelet/VERSION/e2e.
# Usage: e2e.sh VERSION
set -euo pipefail
version=${1:-}
source "$(dirname "$0")/lib.sh"

# They depend on nothing but the version, and linking them again would take a while.
[[ ! -f $out/e2e/e2e.test ]] || exit 0

"$(dirname "$0")/tree.sh" "$version" stock
say "building the end-to-end suite of $version (once, several minutes)"
cd "$out/stock/src"
export GOOS=linux
go build -ldflags '-s -w' -o "$out/e2e/" ./test/images/agnhost ./cmd/kubectl github.com/onsi/ginkgo/v2/ginkgo
go test -c -vet=off -ldflags '-s -w' -o "$out/e2e/e2e.test" ./test/e2e
