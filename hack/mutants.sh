#!/usr/bin/env bash
# Takes out one safety check at a time, in a build overlay, and requires that the named test then fails.
# MUTANTS, a regular expression, picks some by their names.
# The tests only touch their own scratch nodes, so a mutant has nothing else to harm.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
survivors=0

# mutant CHECK FILE OLD NEW PACKAGE TEST [FEATURES TO DISABLE]
mutant() {
	local source
	[[ $1 =~ ${MUTANTS:-} ]] || return 0
	source=$(<"$2")
	[[ $source == *"$3"* ]] || { echo "$2 no longer contains: $3" >&2; exit 2; }
	printf '%s\n' "${source/"$3"/"$4"}" >"$scratch/mutant.go"
	printf '{"Replace":{"%s":"%s"}}' "$PWD/$2" "$scratch/mutant.go" >"$scratch/overlay.json"
	# GOFLAGS takes the overlay to a test that builds the command.
	GOFLAGS="${GOFLAGS:-} -overlay=$scratch/overlay.json" UNSTICK_DISABLE=${7:-} bash -c 'cd "$1" && '"${GO_TEST:-go test -count=1}"' -vet=off -failfast -overlay "$0" -run "^$2\$"' \
		"$scratch/overlay.json" "$5" "$6" >"$scratch/log" 2>&1 || true
	if grep -q -- "^--- FAIL: $6" "$scratch/log"; then
		echo "caught    $1: $6"
	else
		echo "SURVIVED  $1: $6"
		tail -n 5 "$scratch/log"
		survivors=$((survivors + 1))
	fi
}

mutant "the walk's mount check" internal/sys/dirfd/dir_linux.go 'unix.RESOLVE_NO_XDEV | ' '' \
	emptydir TestTearDownKeepsFilesBehindABind
mutant "its fallback" internal/sys/dirfd/dir_linux.go 'err == nil && id != ours' 'false && id != ours' \
	emptydir TestTearDownKeepsFilesBehindABind all
mutant "the walk's check of its ancestors" internal/teardown/rmtree/trail_linux.go 'up > checkedDepth' 'true' \
	test/promises TestTearDownLeavesWhatIsPutInADirectoryThatWasMovedOut
mutant "the check that a mount is the only layer" internal/teardown/unmount/learn_linux.go 'm.ParentID == r.entry.DirMount && ' '' \
	emptydir TestTearDownKeepsAMountThatPropagatedFromTheHost
mutant "the check of a remembered mount" internal/sys/mounttable/source_linux.go 'ok && (!changed || now == c.root)' 'ok || now != c.root || true' \
	test/promises TestAMountThatHasTakenARememberedIDIsNotTakenForTheOldOne statmount
rules=internal/teardown/decide
mutant "the check of a repeated layer's flags" internal/sys/mounttable/propagation.go ' && l.Options == parent.Options' '' \
	test/promises TestTheHostsReadOnlyBindOfASourceStaysReadOnly
mutant "the doubt about peers out of sight" internal/sys/mounttable/propagation.go 'Sure: n.Unseen == nil' 'Sure: true' \
	test/promises TestTheHostKeepsWhatItMountedOverASourceThatTheCallerCannotSee
mutant "the scan of other namespaces" internal/sys/holders/views_linux.go 'range v.tables {' 'range v.tables[:1] {' \
	mountutil TestCleanupLeavesADiskInUseAndNamesItsHolder
mutant "the propagation check" $rules/reach.go 'if !s.isOurs(other) && (' 'if false && (' \
	emptydir TestTearDownKeepsAMountThatPropagatedFromTheHost
mutant "the check for an origin in sight" $rules/reach.go 'm.Root == "/" && (!isOurs ||' '(true || !isOurs ||' \
	test/promises TestTheHostKeepsWhatItMountedInsideASourceThatTheCallerCannotSee
mutant "the doubt about a whole disk on a pod's path" $rules/reach.go '(!isOurs ||' '(true || !isOurs ||' \
	test/promises TestAWholeDiskIsItsOwnOriginOnlyWhereItIsKnownToBe
mutant "the doubt about a repeat inside the volume" $rules/reach.go 'case s.isLayer(m) && s.isRepeat(m)' 'case s.isRepeat(m)' \
	test/promises TestTheHostKeepsWhatCoveredADirectoryThatWasBoundTwiceInsideTheVolume
mutant "the rule for a scratch layer" $rules/reach.go 'if slices.Contains(scratchTypes, m.Type)' 'if false && slices.Contains(scratchTypes, m.Type)' \
	test/promises TestATmpfsGoesFromTheHostsDiskToo
mutant "the rule for a dead layer" $rules/reach.go '} else if result.IsDead() {' '} else if false && result.IsDead() {' \
	test/promises TestADeadLayerGoesFromAnySource
mutant "the rule for another kind of layer" $rules/reach.go 'return m.Type != volume.Type &&' 'return false &&' \
	test/promises TestTheNextPodFindsItsVolumeAndNotTheLastPodsLayer
mutant "the check that no layer is stranded" $rules/lazy.go '} else if mustGo {' '} else if false && mustGo {' \
	test/promises TestALayerWithAChildIsNotLeftForTheNextPod
mutant "the unmount as stock" $rules/next.go '	(*situation).unmountAsStock,' '' \
	test/promises TestAStackThatStockWouldClearGoesWhateverIsDenied
mutant "the regard for a layer that is served from beneath" $rules/situation.go 'return i >= 0 &&' 'return false &&' \
	test/promises TestALayerThatIsServedFromTheOneBeneathGoes
mutant "the exemption of a directory's bind" internal/teardown/unmount/released_linux.go '!isLast && isBindOfADirectory(d.eng, m)' 'false' \
	test/promises TestABindOfADirectoryDoesNotWaitForItsDisk
mutant "a layer's turn before a holder's" $rules/next.go '	(*situation).unmountLayerFromItsSource,' '' \
	test/promises TestALayerGoesFromItsSourceWhateverKeepsTheRest
mutant "the holder scan" $rules/lazy.go 'if s.isLoopThatGoesToo(hold) {' 'if true {' \
	mountutil TestCleanupLeavesAHeldDiskThatIsCoveredOrHidden
mutant "the check that a scan was complete" $rules/lazy.go 'if s.Holders.Incomplete == nil {' 'if true {' \
	test/promises TestAConfinedCallWorksOrSaysWhatItLacks
mutant "that check for a silent server" $rules/lazy.go 'case s.Holders.Incomplete != nil, ' 'case ' \
	test/promises TestTimeAloneTakesNoMountFromItsHolder
mutant "the look for a blocked writer" $rules/lazy.go ', len(s.Holders.Suspects) > 0:' ':' \
	test/promises TestAWriterThatWaitsForItsServerIsAHolder
mutant "the look for registered files" internal/sys/holders/references_linux.go '; registeredFiles.Match(whole)' '; false && registeredFiles.Match(whole)' \
	test/promises TestAFileThatIsRegisteredWithIOURingKeepsItsServersMount
mutant "the question to the kernel before an eviction" $rules/lazy.go 'if len(unasked) > 0 {' 'if false {' \
	test/promises TestAMountThatOnlyTheKernelKnowsToBeInUseIsNotEvicted
mutant "the rule that could not ask is not idle" $rules/lazy.go '|| s.Uses[m.ID] == Idle ||' '|| s.Uses[m.ID] != NotAsked ||' \
	test/promises TestALockOnTheDirectoryIsNoProofAndNoObstacle
mutant "the kernel's own word on busy" $rules/lazy.go '	for _, m := range s.refused() {' '	for _, m := range s.refused()[:0] {' \
	mountutil TestCleanupLeavesADiskWhoseHolderCannotBeSeen
mutant "the rule that unknown is not broken" $rules/lazy.go 'case result.IsDead():' 'case result.IsDead(), result.Health == report.Unknown:' \
	test/promises TestAWorkingMountInUseStaysWhateverAProbeMakesOfIt
mutant "the rule that failing is not dead" $rules/lazy.go 'case result.IsDead():' 'case result.Health == report.Dead:' \
	test/promises TestAServerThatAnswersWithAnErrorKeepsItsBusyMount
mutant "the silence before a lazy removal" $rules/lazy.go 'case result.Silent < s.hungAfter():' 'case false:' \
	test/promises TestABusyMountWithoutAHolderGoesAfterItsServersSilence
mutant "the whole timeout of a force" $rules/lazy.go 'result.Silent >= s.forceAfter()' 'result.Silent > 0' \
	test/promises TestForceSparesTheConnectionOfASlowServer
mutant "the regard for a held private copy" $rules/next.go '	(*situation).leaveHeldServerWhole,' '' \
	test/promises TestAServersMountThatIsHeldInAPrivateCopyStays
mutant "the wait for a daemon" $rules/daemon.go 'if !m.IsFUSE() ||' 'if true ||' \
	test/promises TestAStalledDaemonKeepsItsLastMountUntilItAnswers
mutant "the question to a covered daemon" internal/teardown/unmount/ask_linux.go 'if len(reachable) == 0 {' 'if true {' \
	test/promises TestAStalledDaemonKeepsItsLastMountUntilItAnswers
mutant "the regard for other calls' mounts" $rules/daemon.go 'placed && s.Leaving[other.Point]' 'placed && false' \
	internal/teardown/decide TestTheLastMountOfAFUSEFileSystemWaitsForItsDaemon
mutant "the wait for a disk's release" internal/teardown/unmount/released_linux.go 'return !claim.stands(ctx, note)' 'return true' \
	test/promises TestAStagedDiskIsBusyUntilTheKernelHasReleasedIt
mutant "the note on the disk" internal/teardown/unmount/disknote_linux.go 'if len(notes) == 0 {' 'if true {' \
	test/promises TestAnEvictedDiskIsBusyForANewProcess
mutant "the check of a disk's sequence number" internal/teardown/unmount/disknote_linux.go ' && n.Sequence == blockdev.Sequence(n.Device)' '' \
	test/promises TestAnotherDiskWithTheSameNumberKeepsNoOldPath
mutant "the exemption of a bind from out of sight" internal/teardown/unmount/claimed_linux.go 'if !note.Last && ' 'if false && ' \
	test/promises TestADiskThatIsRightlyInUseElsewhereKeepsNoPod
mutant "the mark of a flush" internal/teardown/unmount/released_linux.go 'return d.markFlushing()' 'return func() {}' \
	test/promises TestAnUnmountThatAnotherProcessIsFlushingIsPending
mutant "the check of where a link lies" internal/teardown/unmount/remove_linux.go '|| layout.IsBeyondAPodsVolume' '|| false && layout.IsBeyondAPodsVolume' \
	mountutil TestCleanupFollowsNoSymlinkAmongAPodsOwnFiles
mutant "the stop at a linked tree" $rules/next.go '	(*situation).leaveLinkedTreeWhole,' '' \
	mountutil TestCleanupStopsAtTheMountsInsideWhatASymlinkLeadsTo
mutant "the hand-over of a panic" internal/sys/deadline/call.go '	c.caught.Resume()' '' \
	test/promises TestAPanicInTheCallersCodeReachesTheCallersGoroutine
mutant "the shared readings of a walk" internal/teardown/unmount/recent_linux.go 'f.asked <= freshMountPoints' 'true' \
	test/promises TestThousandsOfMountsShareTheirReadsOfTheTable
mutant "the look for files among empty directories" internal/teardown/unmount/beneath_linux.go 'func(dirfd.Entry) error { return nil })' 'func(e dirfd.Entry) error { return e.Remove() })' \
	test/promises TestEmptyDirectoriesStayBesideAFile
mutant "the check of where a loop's file lies" internal/teardown/unmount/loops_linux.go 'dirfd.Within(device.Backing, r.volume) && ' '' \
	test/promises TestALoopWhoseFileLiesElsewhereStaysAttached
mutant "the wait for a flush" internal/sys/ledger/flushes.go 'f.running[entry] = struct{}{}' '' \
	mountutil TestAnUnmountThatIsStillFlushingIsPending
mutant "the check for covered mounts" internal/teardown/unmount/confirm_linux.go '; !may {' '; !may || true {' \
	test/promises TestAMountThatAnotherFileSystemCoversIsNoSuccess
mutant "the loop match" internal/sys/loop/file_linux.go 'return status.Name == f.stamp' 'return status.Name == f.stamp || status.isBackedBy(f.Path)' \
	volumepathhandler TestDetachFindsTheLoopOfWhatHasVanished
mutant "the subPath's check of its volume" subpath/open_linux.go 'if !dirfd.Within(path, base) {' 'if !dirfd.Within(path, base) {
		base = "/"
	}
	if false {' subpath TestPrepareRefusesAnEscape
mutant "the check that a name stays in its directory" subpath/name_linux.go '!strings.HasPrefix(' 'false && !strings.HasPrefix(' \
	subpath TestANameThatLeadsOutKeepsNoPodAndRemovesNothing
mutant "the check of which layer a late mount is" internal/mount/ensuremount/mount_linux.go 'id == beneath' 'id < 0' \
	mountutil TestUndoingALateMountTakesNoOtherLayer
mutant "the check that only a server is aborted" internal/mount/mounter/abort_linux.go 'case !m.HasServer():' 'case false:' \
	mountutil TestAbortCutsOnlyAServersMountPoint
mutant "the cover after a failed replacement" internal/mount/ensuremount/replace_linux.go 'bare := c.coverAgain(spare)' 'bare := error(nil)' \
	mountutil TestAFailedReplacementLeavesTheTargetCovered
mutant "a successor's leaving its peers" internal/mount/ensuremount/exchange_linux.go 'unix.MS_SLAVE' 'unix.MS_SHARED' \
	mountutil TestAReplacementTakesNothingOffItsSource
mutant "the check for a bare staging path" internal/mount/ensuremount/refuse_linux.go 'staging != ""' 'false' \
	mountutil TestNothingIsPublishedFromABareStagingPath
mutant "the check for the kubelet's directory" internal/mount/ensuremount/refuse_linux.go 'kubelets == ""' 'true' \
	mountutil TestADriverThatLacksTheKubeletsDirectoryIsTold
mutant "the check for a failed disk's being read-only" internal/mount/ensuremount/refuse_linux.go 'cause != ""' 'false' \
	mountutil TestWhatHasGoneReadOnlyIsNotPassedOffAsWritable
mutant "the guard's being the default" mountutil/format.go 'copied.Exec = formatguard.Around(m.Exec)' '' \
	mountutil TestGuardFormatRefusesADamagedFileSystem
mutant "the check that a broken mount is dead for good" internal/mount/mounter/broken_linux.go 'result.IsDead() || result.Health == report.Hung' 'true' \
	internal/mount/mounter TestCleanupBrokenTakesOnlyWhatIsDeadOrStaysSilent
mutant "the check for a layer beneath a broken one" internal/mount/mounter/broken_linux.go 'case !stacked:' 'case !stacked || true:' \
	internal/mount/mounter TestCleanupBrokenTakesOnlyWhatIsDeadOrStaysSilent
mutant "the wait for a daemon's statfs" internal/teardown/unmount/learn_linux.go 'if m.ID != r.top {' 'if true {' \
	mountutil TestTheLastMountWaitsForADaemonThatIsBehind
mutant "a daemon's time to catch up" internal/sys/health/backlog_linux.go '< lateAnswer {' '< time.Hour {' \
	mountutil TestTheLastMountWaitsForADaemonThatIsBehind
mutant "the guard against formatting" internal/mount/formatguard/exec.go 'refusal != nil' 'false' \
	mountutil TestGuardFormatRefusesADiskThatCannotBeRead
mutant "the warning before a pod's deletion" internal/node/diagnose/pod.go '&& MayLoseData(p) {' '&& false {' \
	internal/node/diagnose TestWhateverElseIsWrongFilesBehindAMountComeFirst
mutant "the doubt about a partial list" internal/node/diagnose/list.go 'return !d.listedPodRuns || HasLogs(p)' 'return false' \
	internal/node/plan TestPrune
mutant "the doubt about a server that may recover" internal/node/diagnose/failure.go '(p.Failing || p.SilentFUSE())' 'false' \
	internal/node/diagnose TestDiagnose
mutant "a prune's regard for logs" internal/node/plan/prune.go 'return diagnose.HasLogs(pod)' 'return false' \
	internal/node/plan TestPrune
mutant "the doubt about a log directory" internal/node/diagnose/list.go 'case node.PodLogs == "":' 'case true:' \
	cmd/unstick TestAWrongLogDirectoryShowsNoPodToBeGone
mutant "the time of a live list" cmd/unstick/livelist_linux.go 'time.Now().UnixNano()' 'time.Now().Add(time.Hour).UnixNano()' \
	cmd/unstick TestAPodThatIsMadeWhileTheListIsOnItsWayIsNoOrphan
mutant "the confirmation of an abort" cmd/unstick/release.go 'return step.Code == codes.AbortConnection' 'return false' \
	cmd/unstick TestAListOfDeletedPodsDoesNotConfirmAnAbort
mutant "a name that fits a pod and its successor" cmd/unstick/resolve.go ' || p.Hostname == layout.Hostname(name)' '' \
	cmd/unstick TestANameFitsAStatefulSetsStuckPodAndItsSuccessor
mutant "the warning under a hold" internal/node/diagnose/mounts.go 'return !readOnly' 'return false' \
	internal/node/diagnose TestDiagnose
mutant "the steps that a caller took out" reconstruct/apply.go 'return p.plan.Only(wanted), nil' 'return p.plan, nil' \
	reconstruct TestAStepThatIsTakenOutDoesNotRunAndHoldsBackWhatNeedsIt
mutant "a reset's regard for unknown files" internal/node/plan/reset.go 'if p.DiscardFiles {' 'if true {' \
	internal/node/plan TestPlans
mutant "the processes of a pod without a cgroup" internal/node/survey/containers_linux.go 'if placed && ' 'if false && placed && ' \
	reconstruct TestAPlanStopsForAContainerThatHasMountedThePodsFiles
mutant "a reset's check for a kubelet" internal/node/plan/reset.go 'if node.Kubelet != "" {' 'if false {' \
	internal/node/plan TestPlans
mutant "the check for a staged volume's pods" internal/node/plan/release_staged.go 'return !pod.Idle() }' 'return false }' \
	internal/node/plan TestPlans
mutant "the walkers' turns at mounts" internal/teardown/unmount/tree_linux.go $'t.oneAtATime.Lock()\n\t\tdefer t.oneAtATime.Unlock()' '' \
	test/promises TestAWalkWorksOnOneMountPointAtATime
mutant "the check before a hold is dropped" internal/kubelet/deletionhold/hold_linux.go 'if !foreign[v] {' 'if true {' \
	internal/node/survey TestDropRefusesOnlyAVolumeWithAForeignMount
mutant "a wake's look at requests under way" internal/node/wake/writes_linux.go 'waiting > len(readers)' 'waiting < 0 && len(readers) > 0' \
	internal/node/wake TestAWakeHoldsBackForAnybodyElse
mutant "a wake's check for successors" internal/node/wake/users_linux.go '!fs.isStaged || ' 'true || ' \
	agent/cmd/unstick-agent TestAWakeSparesTheStagedVolumeOfAPendingSuccessor
mutant "a wake's check for running pods" internal/node/wake/users_linux.go 'slices.Contains(fs.pods, mount.Pod)' 'true' \
	internal/node/wake TestAWakeHoldsBackForAnybodyElse
healing=internal/mount/heal
mutant "healing's look at the runtime's record" $healing/nested_linux.go 'isDropped); i >= 0' 'isDropped); i >= 9' \
	$healing TestADroppedHostPathIsMissedByTheRuntimesRecord
mutant "healing's refusal of symlinks" $healing/open_linux.go ' | unix.RESOLVE_NO_SYMLINKS' '' \
	$healing TestASubPathIsNeitherFollowedNorMade
mutant "the flags of a healed mount" $healing/open_linux.go 'attributes.Attr_set |= attribute' '_ = attribute' \
	$healing TestNoFlagIsLoosened
mutant "the lock on a healed mount's flags" $healing/replace_linux.go 'build(s.tree, lock)' 'build(s.tree, lock && false)' \
	$healing TestAUserNamespaceCannotMakeItsNewMountsWritable
mutant "the check that a copy is dead" $healing/plan_linux.go $'if f.isDead(m) {\n\t\treturn nil' $'if true {\n\t\treturn nil' \
	$healing TestAMountThatIsNotDeadStays
mutant "the check that a container is the pod's" $healing/plan_linux.go 'if c.name == "" {' 'if false {' \
	$healing TestAnotherPodIsNotTouched
mutant "the proof of a staged source" $healing/facts_linux.go ' && alike(v.staged, v.published)' '' \
	$healing TestOnlyTheVolumeItselfIsASource
mutant "the doubt about a user namespace's dead mount" $healing/plan_linux.go 'declared == nil, c.ownUsers' 'declared == nil' \
	$healing TestAfterADriverHasReplacedThePublishedPathItself
mutant "the flags of a successor that is there already" $healing/plan_linux.go 'successor.flags&^like(lower, lower, "").flags == 0' 'true' \
	$healing TestAReplacementThatWasCutShort
mutant "the search for a dropped subPath" $healing/nested_linux.go 'lost != nil {' 'lost != nil && false {' \
	$healing TestADroppedSubPathIsMissedWithoutASpec
mutant "the search for a dropped mount" $healing/nested_linux.go 'f.isInNoContainer); i >= 0' 'f.isInNoContainer); false' \
	$healing TestAMountThatAFailedLookupHasDropped
mutant "a guard's markers" internal/kubelet/deletionhold/handover_linux.go 'i >= 0 && err == nil' 'false' \
	test/deletionhold TestAHoldStopsEachReleasesTeardown
mutant "a guard's going last" internal/node/plan/release.go 'codes.RemoveSubPath, Phase: PhaseDirectory' 'codes.RemoveSubPath, Phase: PhaseVolumes' \
	test/deletionhold TestAReleaseRemovesAGuardOnlyAfterTheMountsThatItIsFor
agent=agent/internal/controller
mutant "the guard that an uninstall leaves" $agent/holds.go 'if !h.mounted[v] {' 'if true {' \
	agent/cmd/unstick-agent TestAnUninstallLeavesNoHoldAndLosesNoFile
mutant "the agent's wait for the annotations" $agent/decide.go ' && f.refusal != notYet' '' \
	$agent TestNextHoldStep
mutant "the agent's doubt about its logs directory" $agent/free.go 'pod.Name != "" && len(pod.Processes) > 0' 'true' \
	agent/cmd/unstick-agent TestAPodThatMayBeStaticIsNotPrunedWithAWrongLogsDirectory
mutant "the choice of one agent on a node" $agent/lock.go 'above.Type == unix.F_UNLCK' 'true' \
	agent/cmd/unstick-agent TestOfTwoReleasesOnANodeTheOneThatFixesLeads

exit "$((survivors > 0))"
