#!/usr/bin/env bash
# Runs the commands that unstick-patch prints, on a tree with staging/, go.work
# and vendor/ like a git checkout's, which it assembles from the Go modules.
# Usage: modules-test.sh VERSION
set -euo pipefail
version=${1:-}
source "$(dirname "$0")/lib.sh"
export GOFLAGS="-buildvcs=false" GOWORK=''

work=$out/modules-test
release=v0.0.1-modules.test

assemble_checkout() {
	local module staged edits=() path
	module=$(download "k8s.io/kubernetes@$version")
	cp -R "$module" "$1"
	chmod -R u+w "$1"
	mkdir -p "$1/staging/src/k8s.io"
	for staged in $(staging_modules "$module/go.mod"); do
		# The samples that nothing requires are not worth a download.
		if ! grep -qE "^\s+$staged v" "$module/go.mod"; then
			go work edit "-dropuse=./staging/src/$staged" "$1/go.work"
			continue
		fi
		path=$(download "$staged@v0.${version#v1.}")
		cp -R "$path" "$1/staging/src/$staged"
	done
	chmod -R u+w "$1"
	# In a checkout the staging modules refer to each other by directory.
	for path in "$1"/staging/src/k8s.io/*; do
		edits=(-fmt)
		for staged in $(staging_modules "$module/go.mod"); do
			if grep -qE "^(require)?\s+$staged v" "$path/go.mod"; then
				edits+=("-require=$staged@v0.0.0" "-replace=$staged=../${staged#k8s.io/}")
			fi
		done
		go mod edit "${edits[@]}" "$path/go.mod"
	done
	(cd "$1" && go work vendor)
}

# Serves this repository's last commit as a release, from a directory.
publish_release() {
	local dir=$work/proxy/$library/@v
	mkdir -p "$dir"
	echo "$release" >"$dir/list"
	echo "{\"Version\":\"$release\"}" >"$dir/$release.info"
	git -C "$repo" show HEAD:go.mod >"$dir/$release.mod"
	git -C "$repo" archive --format=zip --prefix="$library@$release/" -o "$dir/$release.zip" HEAD -- . ':!test' ':!agent'
}

# Patches a copy of the checkout with the given flags, and runs what the patcher prints.
try() {
	rm -rf "$work/tree"
	cp -R "$work/checkout" "$work/tree"
	"$work/unstick-patch" "$@" "$work/tree" | sed -n 's/^\t//p' >"$work/commands"
	bash -ex "$work/commands"
	grep -q "^# $library " "$work/tree/vendor/modules.txt"
	(cd "$work/tree" && GOPROXY=off GOOS=linux "$work/typecheck" ./cmd/kubelet)
	"$work/unstick-patch" --check "$work/tree"
}

forget_release() {
	local cache
	cache=$(go env GOMODCACHE)
	[[ ! -d $cache/$library@$release ]] || chmod -R u+w "$cache/$library@$release"
	rm -rf "${cache:?}/$library@$release" "$cache/cache/download/$library/@v/$release".*
}

rm -rf "$work"
mkdir -p "$work"
trap forget_release EXIT
build_tool cmd/unstick-patch "$work/unstick-patch"
build_tool test/typecheck "$work/typecheck"
say "assembling a checkout of $version"
assemble_checkout "$work/checkout"

say "adding the library from a directory"
try --library "$repo"

say "adding the library as a release"
publish_release
GOPROXY="file://$work/proxy,$(go env GOPROXY)" GONOSUMDB=$library try

rm -rf "$work"
say "the printed commands work"
