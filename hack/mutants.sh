#!/usr/bin/env bash
# Takes out one safety check at a time, in a build overlay, and requires that the named test then fails.
# The tests only touch their own scratch nodes, so a mutant has nothing else to harm.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
survivors=0

# mutant CHECK FILE OLD NEW PACKAGE TEST [FEATURES TO DISABLE]
mutant() {
	local source
	source=$(<"$2")
	[[ $source == *"$3"* ]] || { echo "$2 no longer contains: $3" >&2; exit 2; }
	printf '%s\n' "${source/"$3"/"$4"}" >"$scratch/mutant.go"
	printf '{"Replace":{"%s":"%s"}}' "$PWD/$2" "$scratch/mutant.go" >"$scratch/overlay.json"
	UNSTICK_DISABLE=${7:-} bash -c "${GO_TEST:-go test -count=1}"' -vet=off -failfast -overlay "$0" -run "^$2\$" "./$1"' \
		"$scratch/overlay.json" "$5" "$6" >"$scratch/log" 2>&1 || true
	if grep -q -- "^--- FAIL: $6" "$scratch/log"; then
		echo "caught    $1: $6"
	else
		echo "SURVIVED  $1: $6"
		tail -n 5 "$scratch/log"
		survivors=$((survivors + 1))
	fi
}

mutant "the walk's mount check" internal/at/dir_linux.go 'unix.RESOLVE_NO_XDEV | ' '' \
	emptydir TestTearDownKeepsFilesBehindABind
mutant "its fallback" internal/at/dir_linux.go 'err == nil && id != ours' 'false && id != ours' \
	emptydir TestTearDownKeepsFilesBehindABind all
mutant "the walk's check of its ancestors" internal/rmtree/trail_linux.go 'up > checkedDepth' 'true' \
	promises TestTearDownLeavesWhatIsPutInADirectoryThatWasMovedOut
mutant "the check that a mount is the only layer" internal/unmount/loop_linux.go ' || m.ParentID != r.entry.DirMount' '' \
	emptydir TestTearDownKeepsAMountThatPropagatedFromTheHost
mutant "the propagation check" internal/unmount/site_linux.go 's.table.Parent(top).PeerGroup() == 0' 'true' \
	emptydir TestTearDownKeepsAMountThatPropagatedFromTheHost
mutant "the propagation check without eviction" internal/unmount/topdown_linux.go 'other != nil && ' 'false && ' \
	promises TestAConfinedCallWorksOrSaysWhatItLacks
mutant "the check of whose a duplicate is" internal/unmount/duplicate_linux.go 'case !origin.expendable:' 'case false:' \
	mountutil TestCleanupOfRepeatedBindsLeavesTheHostItsOwnBindOfTheSource
mutant "the holder scan" internal/unmount/eviction_linux.go 'case len(blocking) > 0:' 'case false:' \
	mountutil TestCleanupLeavesADiskInUseAndNamesItsHolder
mutant "the scan of other namespaces" internal/holders/views_linux.go 'range v.tables {' 'range v.tables[:1] {' \
	mountutil TestCleanupLeavesADiskInUseAndNamesItsHolder
mutant "the check that a scan was complete" internal/unmount/eviction_linux.go 'case found.Incomplete != nil &&' 'case false &&' \
	promises TestAHolderThatCannotBeSeenStillKeepsItsDisk
mutant "the kernel's own word on busy" internal/unmount/eviction_linux.go 'case refused != nil && len(holds)' 'case false && len(holds)' \
	mountutil TestCleanupLeavesADiskWhoseHolderCannotBeSeen
mutant "the wait for a flush" internal/unmount/flushing_linux.go 'f.running[entry] = struct{}{}' '' \
	mountutil TestAnUnmountThatIsStillFlushingIsPending
mutant "the check for covered mounts" internal/unmount/confirm_linux.go '; !may {' '; !may || true {' \
	promises TestAMountThatAnotherFileSystemCoversIsNoSuccess
mutant "the loop match" internal/loop/file_linux.go 'return status.Name == f.stamp' 'return status.Name == f.stamp || status.isFile(f.Path)' \
	volumepathhandler TestDetachFindsTheLoopOfWhatHasVanished
mutant "the subPath's check of its volume" subpath/open_linux.go 'if !at.Within(path, base) {' 'if !at.Within(path, base) {
		base = "/"
	}
	if false {' subpath TestPrepareRefusesAnEscape

exit "$((survivors > 0))"
