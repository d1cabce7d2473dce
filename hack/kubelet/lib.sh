# Shared by the scripts in this directory. Expects the Kubernetes version in $version.
# shellcheck shell=bash disable=SC2034 # those scripts use the variables

if [[ ! ${version:-} =~ ^v1\.([0-9]+)\.[0-9]+(-[a-z]+\.[0-9]+)?$ ]]; then
	echo "'${version:-}' is not a Kubernetes version: give one like K8S=v1.37.3" >&2
	exit 2
fi
minor=${BASH_REMATCH[1]}

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
out=$repo/_build/kubelet/$version

caller_flags=${GOFLAGS:-}

# With -trimpath a package's cache key leaves out its directory, so the stock
# and the patched tree share every package that the patch does not reach.
export CGO_ENABLED=0 GOWORK=off GOFLAGS="-trimpath -buildvcs=false -mod=mod"

say() { echo "==> $*" >&2; }

library=github.com/unstick/unstick

# Prints the read-only directory of the Go module NAME@VERSION.
download() (
	cd / # outside any module, so that no go.sum changes
	GOFLAGS='' go mod download "$1" && echo "$(go env GOMODCACHE)/$1"
)

# Prints the staging modules that the go.mod FILE replaces with directories.
staging_modules() { awk '$3 ~ /^\.\/staging\// { print $1 }' "$1"; }

# Builds the program in this repository's directory DIR as FILE, for this machine.
build_tool() (
	cd "$repo/$1" || exit
	GOFLAGS="$caller_flags -buildvcs=false" GOOS='' GOARCH='' go build -o "$2"
)

# Has the tree in the working directory built as test/ is, so that their dependencies are compiled only once.
# That takes the same flags and, where both have the same Kubernetes, one workspace, which gives them the same versions.
share_build_cache() {
	local modules=("$PWD")
	grep -qxF "	k8s.io/kubernetes $version" "$repo/test/go.mod" && modules+=("$repo/test")
	export GOFLAGS="$caller_flags -buildvcs=false" GOWORK=${PWD%/*}/go.work
	rm -f "$GOWORK"
	go work init "${modules[@]}"
}

# Puts the tests that compile only inside Kubernetes into the tree DIR.
copy_tests() {
	rm -rf "$1/pkg/volume/unsticktest"
	cp -R "$repo/hack/kubelet/_tests/." "$1"
}

# Runs go test with each package in a mount namespace of its own, as root.
isolated_test() {
	local isolate="unshare --mount --propagation private"
	[[ $EUID -eq 0 ]] || isolate="sudo --preserve-env=FEATURE_GATES $isolate"
	go test -vet=off -count=1 -timeout=20m -exec "$isolate" "$@"
}
