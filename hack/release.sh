#!/usr/bin/env bash
# Builds all the files of a release in _build/release/VERSION. It publishes nothing.
# One commit gives the same bytes each time, with the same versions of Go, helm and gzip.
# Usage: release.sh VERSION REGISTRY
set -euo pipefail
export LC_ALL=C
umask 022
cd "$(dirname "$0")/.."
source hack/version.sh

refuse() {
	echo "$*" >&2
	exit 2
}

check_registry() {
	local label='[a-z0-9]([a-z0-9-]*[a-z0-9])?' port=':[1-9][0-9]{0,4}' directory='[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*'
	# A runtime takes a first part with no dot and no port for a user's name at its default registry.
	local host="(localhost|$label(\.$label)+)($port)?|$label$port"
	[[ $registry =~ ^($host)(/$directory)*$ && ${#registry} -le 200 ]] ||
		refuse "REGISTRY is $(printf %q "$registry"). Give a host and perhaps a path, in lower case, like REGISTRY=registry.example.com/team."
}

check_machine() {
	local program tagged
	for program in go git helm tar gzip unzip sha256sum; do
		command -v "$program" >/dev/null || refuse "A release needs the program $program."
	done
	[[ $(tar --version) == *GNU* ]] || refuse "A release needs GNU tar."
	git rev-parse --verify --quiet HEAD >/dev/null || refuse "A release is built from a git checkout."
	[[ -z $(git status --porcelain) ]] || refuse "A release is built from a commit, and git status shows changes."
	if tagged=$(git rev-parse --verify --quiet "refs/tags/$version^{commit}") && [[ $tagged != "$(git rev-parse HEAD)" ]]; then
		refuse "VERSION $version is the tag of another commit. Check that out, or give a new version."
	fi
}

# helm package would record the time, so tar packs the chart.
package_chart() {
	local dir=$work/unstick-agent
	mkdir "$dir"
	git archive HEAD:agent/chart | tar -C "$dir" -xf -
	set_line "$dir/Chart.yaml" version "${version#v}"
	set_line "$dir/Chart.yaml" appVersion "$version"
	set_line "$dir/values.yaml" '  repository' "$registry/unstick-agent"
	tar -C "$work" --format=ustar --sort=name --mtime="@$(git log -1 --format=%ct)" --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX \
		-cf - unstick-agent | gzip --no-name >"$chart"
	helm lint --quiet --strict --kube-version 1.31.0 "$chart"
}

# set_line FILE KEY VALUE keeps the file's comments, which helm show values prints.
set_line() {
	[[ $(grep -c "^$2: " "$1") == 1 ]] || refuse "The chart's ${1##*/} must have one line that starts with '$2: '."
	sed -i "s|^$2: .*|$2: \"$3\"|" "$1"
}

# Prints the patch for one Kubernetes release, under the lines that git apply skips.
kubelet_diff() {
	local kubernetes=$1 answer archive tree=$work/k8s.io/kubernetes@$1
	# Go downloads a release that needs a newer Go, and then refuses it. Its source can be read all the same.
	answer=$(cd / && GOTOOLCHAIN=local go mod download -json "k8s.io/kubernetes@$kubernetes") || true
	archive=$(sed -n 's/^\t"Zip": "\(.*\)",$/\1/p' <<<"$answer")
	[[ -f $archive && $answer == *'"Sum":'* ]] || refuse "Kubernetes $kubernetes could not be downloaded: $answer"
	unzip -q -d "$work" "$archive" "k8s.io/kubernetes@$kubernetes/"{go.mod,'cmd/*','pkg/*'}
	cat <<-END
		unstick $version for Kubernetes $kubernetes. If this does not apply to another release, use unstick-patch.
		At the root of a git checkout of Kubernetes:

		    git apply THIS_FILE
		    go get $(go list -m)@$version
		    go mod tidy
		    go work vendor

	END
	"$work/unstick-patch" --dry-run "$tree"
	rm -rf "$tree"
}

version=$(module_version "${1:-}")
registry=${2:-}
check_registry
check_machine

# None of the caller's settings may change the programs. An empty value would let those of go env -w through.
export GOFLAGS=-mod=readonly GOWORK=off GOAMD64=v1 GOARM64=v8.0 GOFIPS140=off CGO_ENABLED=0
unset GOOS GOARCH GOEXPERIMENT GZIP TAR_OPTIONS MAKEFLAGS IMAGE_ARCHITECTURES

mkdir -p _build/release
work=$(mktemp -d _build/release/.work.XXXXXX)
trap 'rm -rf "$work"' EXIT
files=$work/files
chart=$files/unstick-agent-${version#v}.tgz
mkdir "$files"

echo "packaging the chart"
package_chart
make --no-print-directory --silent manifest CHART="$chart" MANIFEST="$files/unstick-agent.yaml"
make --no-print-directory dist image DIST_VERSION="$version" DIST_DIR="$files" \
	IMAGE="$registry/unstick-agent:$version" IMAGE_ARCHIVE="$files/unstick-agent.tar" IMAGE_PROGRAMS="$work"

go build -trimpath -o "$work/" ./cmd/unstick-patch
while read -r kubernetes; do
	line=${kubernetes#v} && line=${line%%-*} && line=${line%.*}
	echo "making kubelet-$line.diff"
	kubelet_diff "$kubernetes" >"$files/kubelet-$line.diff"
done <cmd/unstick-patch/releases.txt

(cd agent && go build -trimpath -o "../$work/" ./cmd/bom)
"$work/bom" "$version" "$files"/unstick-*linux-* "$work"/linux-*/unstick-agent >"$files/bom.cdx.json"

rm "$files/SHA256SUMS"
(cd "$files" && sha256sum -- * >../SHA256SUMS)
mv "$work/SHA256SUMS" "$files"
rm -rf "_build/release/$version"
mv "$files" "_build/release/$version"
echo "built _build/release/$version:"
cat "_build/release/$version/SHA256SUMS"
