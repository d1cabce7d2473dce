#!/usr/bin/env bash
# Switches a small driver to mountutil as the manual says, on the oldest and the newest Kubernetes modules.
# It must print the same as before, and none of its modules may change its version.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
library=github.com/unstick/unstick
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

modules() { go list -m -f '{{.Path}} {{.Version}}' all | LC_ALL=C sort; }

# check KUBERNETES_MODULES GOTOOLCHAIN
check() (
	export GOTOOLCHAIN=$2
	mkdir "$scratch/$1" && cd "$scratch/$1"
	cp "$root/hack/consumer/_driver/main.go" .
	printf 'module driver\n\ngo 1.24.0\n' >go.mod
	go get "k8s.io/client-go@$1" "k8s.io/mount-utils@$1"
	go mod tidy
	modules >before
	before=$(go run .)

	sed -i "s|\"k8s.io/mount-utils\"|\"$library/mountutil\"|" main.go
	go mod edit "-require=$library@v0.0.0" "-replace=$library=$root"
	go mod tidy
	changed=$(modules | LC_ALL=C join before - | awk '$2 != $3')
	[[ -z $changed ]] || { printf 'On %s the switch changes these modules:\n%s\n' "$1" "$changed"; exit 1; }
	[[ $(go run .) == "$before" ]] || { echo "On $1 the driver prints something else after the switch."; exit 1; }

	go build -mod=mod "$library/emptydir" "$library/subpath" "$library/volumepathhandler" "$library/reconstruct"
	echo "ok  a driver on $(go list -m k8s.io/mount-utils), $(go env GOVERSION)"
)

# The go command reports each download, which is only of interest after a failure.
trap 'cat "$scratch/log" >&2' ERR
check v0.30.0 go1.24.0 2>"$scratch/log"
check v0.32.0 go1.24.0 2>"$scratch/log"
check latest auto 2>"$scratch/log"
(cd "$root" && GOTOOLCHAIN=go1.24.0 go build ./...) 2>"$scratch/log"
echo "ok  the whole module, go1.24.0"
