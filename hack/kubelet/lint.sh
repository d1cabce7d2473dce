#!/usr/bin/env bash
# Runs this repository's linters on the lines that the patch and its tests add to Kubernetes.
# Usage: lint.sh VERSION
set -euo pipefail
version=${1:-}
source "$(dirname "$0")/lib.sh"

"$(dirname "$0")/tree.sh" "$version" unstick
module=$(download "k8s.io/kubernetes@$version")
cd "$out/unstick/src"
copy_tests .
share_build_cache

# The linter runs from the repository's root, with its configuration, and so shares its analysis of Kubernetes with "make lint".
cd "$repo"
work=${out#"$repo"/}/unstick
# diff exits 1 for a difference, and the linter wants git's form of a path.
{ diff -ruN "$module/pkg" "$work/src/pkg" || [[ $? == 1 ]]; } | sed -E 's|^\+\+\+ ([^\t]+).*|+++ b/\1|' >"$work/added.diff"
mapfile -t packages < <(find "./$work/src/pkg" -name '*.go' -path '*/src/pkg/*unstick*' -printf '%h\n' | sort -u)
say "linting the patch in ${#packages[@]} packages of $version"
golangci-lint run --new-from-patch "$work/added.diff" "${packages[@]}"
