#!/usr/bin/env bash
# Prepares a Kubernetes source tree in _build/kubelet/VERSION/FLAVOUR/src.
# Usage: tree.sh VERSION stock|unstick
set -euo pipefail
version=${1:-} flavour=${2:-}
source "$(dirname "$0")/lib.sh"

tree=$out/$flavour/src

# The Go module comes without the staging modules, so each is replaced with its published release.
copy_module() {
	say "copying Kubernetes $version to ${tree#"$repo"/}"
	local module staged edits=()
	module=$(download "k8s.io/kubernetes@$version")
	rm -rf "$tree" "$tree.new"
	mkdir -p "$tree.new"
	cp -R "$module"/{go.mod,go.sum,cmd,pkg,plugin,test,third_party} "$tree.new"
	chmod -R u+w "$tree.new"
	for staged in $(staging_modules "$module/go.mod"); do
		edits+=("-replace=$staged=$staged@v0.${version#v1.}")
	done
	(cd "$tree.new" && go mod edit "${edits[@]}")
	mv "$tree.new" "$tree"
}

# A patched tree is valid only for the patcher that made it. The library itself
# is used in place, so a change to it needs nothing but another build.
patch_tree() {
	local patcher=$out/unstick/unstick-patch stamp=$out/unstick/patched-by sum
	build_tool cmd/unstick-patch "$patcher"
	sum=$(cksum <"$patcher")
	[[ -d $tree && -f $stamp && $(<"$stamp") == "$sum" ]] && return

	rm -f "$stamp"
	copy_module
	say "patching it"
	"$patcher" "$tree" >"$out/unstick/patch.log"
	(cd "$tree" && go mod edit "-require=$library@v0.0.0" "-replace=$library=../../../../..")
	echo "$sum" >"$stamp"
}

case $flavour in
stock) [[ -d $tree ]] || copy_module ;;
unstick) patch_tree ;;
*)
	echo "usage: $0 VERSION stock|unstick" >&2
	exit 2
	;;
esac
