package decide_test

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/decide"
)

// The tables are mountinfo. The volume is at /k/v, and the kubelet's root, /k, is mount 2.
const (
	root        = "1 1 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 8:1 /k /k rw shared:1 - ext4 /dev/sda1 rw\n"
	privateRoot = "1 1 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 8:1 /k /k rw - ext4 /dev/sda1 rw\n"

	disk   = "10 2 8:16 / /k/v rw shared:5 - ext4 /dev/sdb rw\n"
	fuse   = "10 2 0:50 / /k/v rw shared:5 - fuse.s3 s3 rw\n"
	nfs    = "10 2 0:51 / /k/v rw shared:5 - nfs4 server:/ rw\n"
	tmpfs  = "10 2 0:52 / /k/v rw shared:5 - tmpfs tmpfs rw\n"
	source = "20 1 8:16 / /mnt rw shared:5 - ext4 /dev/sdb rw\n"
	// The volume is a bind of /mnt/data.
	directory = "10 2 8:16 /data /k/v rw shared:5 - ext4 /dev/sdb rw\n"

	child      = "11 10 0:60 / /k/v/c rw shared:6 - tmpfs tmpfs rw\n"
	childsCopy = "21 20 0:60 / /mnt/data/c rw shared:6 - tmpfs tmpfs rw\n"
	layer      = "11 10 0:60 / /k/v rw shared:6 - tmpfs tmpfs rw\n"
	layersCopy = "21 20 0:60 / /mnt/data rw shared:6 - tmpfs tmpfs rw\n"
	// otherDisk is a layer that may be the volume itself.
	otherDisk      = "11 10 8:32 / /k/v rw shared:6 - ext4 /dev/sdc rw\n"
	otherDisksCopy = "21 20 8:32 / /mnt/data rw shared:6 - ext4 /dev/sdc rw\n"
	fuseLayer      = "11 10 0:61 / /k/v rw shared:6 - fuse.s3 s3 rw\n"
	// staged is the staging path of the disk, and otherFUSE a second mount of the FUSE file system.
	stagingPath = "/k/plugins/kubernetes.io/csi/driver/hash/globalmount"
	staged      = "20 2 8:16 / " + stagingPath + " rw shared:5 - ext4 /dev/sdb rw\n"
	otherFUSE   = "20 2 0:50 / /k/other rw shared:5 - fuse.s3 s3 rw\n"
	repeat      = "11 10 8:16 /data /k/v rw shared:5 - ext4 /dev/sdb rw\n"
	repeatsCopy = "21 20 8:16 /data /mnt/data rw shared:5 - ext4 /dev/sdb rw\n"
	readOnly    = "21 20 8:16 /data /mnt/data ro shared:5 - ext4 /dev/sdb rw\n"

	// hidden is a disk under a bind of the root over itself.
	hidden = "1 1 8:1 / / rw - ext4 /dev/sda1 rw\n3 1 8:1 /k /k rw - ext4 /dev/sda1 rw\n2 3 8:1 /k /k rw - ext4 /dev/sda1 rw\n" +
		"10 3 8:16 / /k/v rw - ext4 /dev/sdb rw\n"
)

var (
	errNoHostPID = errors.New("a pod needs hostPID")

	persistent = decide.Policy{Evict: true}
	ephemeral  = decide.Policy{Evict: true, Ephemeral: true}
	subPath    = decide.Policy{Evict: true, SubPath: true}
	oneLayer   = decide.Policy{Evict: true, OneLayer: true}

	healthy = health.Result{Health: report.Healthy}
	dead    = health.Result{Health: report.Dead, Cause: syscall.ENOTCONN, Permanent: true}
	failing = health.Result{Health: report.Dead, Cause: syscall.EIO}
	unknown = health.Result{Health: report.Unknown, Cause: syscall.EACCES}
)

func silent(d time.Duration) health.Result {
	return health.Result{Health: report.Hung, Unanswered: d, Silent: d}
}

func force(after time.Duration) decide.Policy {
	return decide.Policy{Evict: true, Force: true, ForceAfter: after}
}

// node is what the steps that learn would find.
type node struct {
	table string
	// elsewhere is another namespace's table. blind hides it, and all processes.
	elsewhere string
	blind     bool
	// busy lists the mounts that the kernel refuses, and held those with a holder that a complete scan finds.
	busy, held []int
	// loop is a loop device whose file is on mount 10.
	loop    mounttable.Device
	health  health.Result
	backlog health.Backlog
	// eviction is what an eviction says.
	eviction error
	// use is what the kernel says of a mount that is not busy, if not that it is idle.
	use decide.Use
	// made is a mount that this process has made, and leaving a path on which an earlier call is at work.
	made    int
	leaving string
	// suspect is a process that holds some file in a way that cannot be listed.
	suspect   bool
	delegated bool
	left      time.Duration
}

func parse(t *testing.T, text string) *mounttable.Table {
	mounts, err := mounttable.Parse(text)
	require.NoError(t, err)
	return mounttable.NewTable(mounts)
}

// decision answers Next's questions until it changes the node or gives up. It returns that step in words, and those before it.
func (n node) decision(t *testing.T, policy decide.Policy) (last string, before []decide.Op) {
	table := parse(t, n.table)
	point := table.MountPoint(table.ByID(2), "/k/v")
	facts := decide.Facts{Path: "/k/v", Left: cmp.Or(n.left, 30*time.Second), Limit: 30 * time.Second, Health: map[mounttable.Place]health.Result{}}
	for range 200 {
		step := decide.Next(policy, facts)
		if words, ends := n.answer(t, step, &facts, point); ends {
			return words, before
		}
		before = append(before, step.Op)
	}
	require.FailNow(t, "the steps do not end", "%v", before)
	return "", nil
}

func (n node) answer(t *testing.T, step decide.Step, facts *decide.Facts, point mounttable.MountPoint) (words string, ends bool) {
	switch step.Op {
	case decide.Look:
		if facts.Entry, facts.Top, facts.Delegated = decide.Bare, point.Top(), n.delegated; facts.Top != nil {
			facts.Entry, facts.Sole = decide.Mounted, len(point.Layers) == 1
		}
	case decide.Rmdir:
		facts.Rmdir = decide.HasMounts
	case decide.ReadTable:
		facts.Point, facts.MadeHere, facts.Leaving = &point, map[int]bool{n.made: true}, map[string]bool{n.leaving: true}
	case decide.ReadOtherTables:
		if facts.Elsewhere = (&mounttable.Namespaces{Unseen: errNoHostPID}); !n.blind {
			facts.Elsewhere = &mounttable.Namespaces{Tables: []*mounttable.Table{parse(t, n.elsewhere)}}
		}
	case decide.ScanHolders:
		facts.Holders = n.scan(point.Table)
	case decide.Probe:
		if before, asked := facts.Health[step.Targets[0].Content()]; asked {
			return fmt.Sprint("listen for ", (step.For - before.Unanswered).Round(100*time.Millisecond)), true
		}
		facts.Health[step.Targets[0].Content()] = n.health
	case decide.AskBacklog:
		facts.Backlogs = map[mounttable.Device]health.Backlog{step.Targets[0].Device: n.backlog}
	case decide.Wait:
		facts.Waited, facts.Left, facts.Attempt = facts.Waited+step.For, facts.Left-step.For, decide.Attempt{}
	case decide.Unmount:
		first := step.Targets[0]
		if !slices.Contains(n.busy, first.ID) && (first.FromBeneath || len(point.Table.Children(first.Mount)) == 0) {
			return describe(step), true
		}
		if facts.Refusals == nil {
			facts.Refusals = map[int]decide.Refusal{}
		}
		facts.Refusals[first.ID] = decide.Refusal{By: decide.Kernel, Err: syscall.EBUSY}
	case decide.AskIfBusy:
		facts.Uses, facts.Refusals = map[int]decide.Use{}, map[int]decide.Refusal{}
		for _, m := range step.Targets {
			if facts.Uses[m.ID] = cmp.Or(n.use, decide.Idle); slices.Contains(n.busy, m.ID) {
				facts.Uses[m.ID], facts.Refusals[m.ID] = decide.Busy, decide.Refusal{By: decide.Kernel, Err: syscall.EBUSY}
			}
		}
	case decide.Evict:
		facts.Eviction = n.eviction
		return describe(step), n.eviction == nil
	case decide.ClearBeneath:
		facts.Beneath = report.ErrNotEmpty
	default:
		return describe(step), true
	}
	return "", false
}

func (n node) scan(table *mounttable.Table) *holders.Result {
	if n.blind {
		return &holders.Result{Incomplete: errNoHostPID}
	}
	found := &holders.Result{}
	if n.suspect {
		found.Suspects = []report.Holder{{PID: 9, Name: "db", Use: "descriptor in transit"}}
	}
	for _, id := range n.held {
		holder := report.Holder{PID: 7, Name: "backup", Use: "open file"}
		found.Holds = append(found.Holds, holders.Hold{Holder: holder, Mount: mounttable.Located{Mount: table.ByID(id), Table: table}, Link: "/proc/7/fd/3"})
	}
	if n.loop != (mounttable.Device{}) {
		holder := report.Holder{Name: "/dev/loop0", Use: "loop device"}
		found.Holds = append(found.Holds, holders.Hold{Holder: holder, Mount: mounttable.Located{Mount: table.ByID(10), Table: table}, Loop: n.loop})
	}
	return found
}

func describe(step decide.Step) string {
	words := []string{string(step.Op)}
	for _, target := range step.Targets {
		words = append(words, fmt.Sprint(target.ID))
		if target.FromBeneath {
			words = append(words, "from beneath")
		}
		if target.AsStock {
			words = append(words, "as stock")
		}
		if target.Direct && step.Op == decide.Unmount {
			words = append(words, "directly")
		}
	}
	if step.Err != nil {
		words = append(words, step.Err.Error())
	}
	return strings.Join(words, " ")
}

type cases map[string]struct {
	policy decide.Policy
	node   node
	// want is a regular expression for the whole of the decision.
	want string
}

func (all cases) run(t *testing.T) {
	for name, c := range all {
		t.Run(name, func(t *testing.T) {
			decision, before := c.node.decision(t, c.policy)
			assert.Regexp(t, "^"+c.want+"$", decision, "after %v", before)
		})
	}
}

const isBusy = "fail .*target is busy.*"

func TestTheHealthyCaseReadsNoTable(t *testing.T) {
	for _, policy := range []decide.Policy{persistent, ephemeral, oneLayer} {
		decision, before := node{table: root + disk}.decision(t, policy)

		assert.Equal(t, "unmount 10", decision)
		assert.Equal(t, []decide.Op{decide.Look}, before)
	}
}

func TestAPlainUnmountReachesOnlyThisPathAndRepeatedLayers(t *testing.T) {
	cases{
		"a child":                       {persistent, node{table: root + disk + child}, "unmount 11"},
		"all children at once":          {persistent, node{table: root + disk + child + "12 10 0:61 / /k/v/d rw - tmpfs tmpfs rw\n"}, "unmount 11 12"},
		"not a child that is covered":   {persistent, node{table: root + disk + "12 10 0:61 / /k/v/c/d rw - tmpfs tmpfs rw\n" + child}, "unmount 11"},
		"a layer":                       {persistent, node{table: root + disk + layer}, "unmount 11"},
		"not the host's child":          {persistent, node{table: root + source + directory + child + childsCopy}, "evict"},
		"not the host's layer":          {persistent, node{table: root + source + directory + otherDisk + otherDisksCopy, health: healthy}, "unmount 10 from beneath"},
		"nor under a private root":      {persistent, node{table: privateRoot + source + directory + otherDisk + otherDisksCopy, health: healthy}, "evict"},
		"nor in an emptyDir":            {ephemeral, node{table: root + tmpfs + layer + "20 1 0:52 / /mnt rw shared:5 - tmpfs tmpfs rw\n21 20 0:60 / /mnt rw - tmpfs tmpfs rw\n"}, "evict"},
		"a repeated bind":               {persistent, node{table: root + source + directory + repeat + repeatsCopy}, "unmount 11"},
		"not the host's read-only bind": {persistent, node{table: root + source + directory + repeat + readOnly}, "unmount 10 from beneath"},
		"our own read-only repeat":      {persistent, node{table: root + source + directory + strings.Replace(repeat, "rw", "ro", 1) + repeatsCopy, blind: true}, "unmount 11"},
		"not another namespace's child": {persistent, node{table: root + directory + child, elsewhere: "1 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + source + childsCopy}, "evict"},
		"nor its read-only bind":        {persistent, node{table: root + directory + repeat, elsewhere: "1 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + source + readOnly}, "unmount 10 from beneath"},
		"a slave's child goes nowhere":  {persistent, node{table: root + source + strings.Replace(directory, "shared:5", "master:5", 1) + child + childsCopy, blind: true}, "unmount 11"},
		"umount(8) asks no questions":   {oneLayer, node{table: root + source + directory + layer + layersCopy}, "unmount 11"},
		"without eviction it stays":     {decide.Policy{}, node{table: root + source + directory + child + childsCopy}, "fail .*target is busy.*; unmounting /k/v/c would also take tmpfs off /mnt/data/c; .*UNSTICK_EVICT=off.*"},
	}.run(t)
}

func TestOutOfSightIsNotAbsent(t *testing.T) {
	cases{
		"the lowest layer": {persistent, node{table: root + directory, blind: true}, "unmount 10"},
		"a repeated layer": {persistent, node{table: root + directory + repeat, blind: true}, "unmount 11"},
		"a repeat whose peers have another layer": {persistent, node{table: root + directory + "11 10 0:60 / /k/v rw shared:6 - tmpfs tmpfs rw\n" +
			"12 11 8:16 /data /k/v rw shared:5 - ext4 /dev/sdb rw\n13 12 8:16 /data /k/v rw shared:5 - ext4 /dev/sdb rw\n", blind: true}, "unmount 10 from beneath"},
		"another layer":                       {persistent, node{table: root + directory + otherDisk, blind: true}, "unmount 10 from beneath"},
		"also on a whole disk":                {persistent, node{table: root + disk + otherDisk, blind: true}, "unmount 10 from beneath"},
		"a child, with the origin in sight":   {persistent, node{table: root + source + directory + child, blind: true}, "unmount 11"},
		"a child of a whole disk":             {persistent, node{table: root + disk + child, blind: true}, isBusy + "/k/v/c .mount.*cannot see.*hostPID"},
		"of one that was mounted here":        {persistent, node{table: root + disk + child, blind: true, made: 10}, "unmount 11"},
		"not a repeat inside it":              {persistent, node{table: root + disk + child + "12 11 0:60 / /k/v/c rw shared:6 - tmpfs tmpfs rw\n", blind: true, made: 10}, isBusy},
		"a child of a tmpfs":                  {persistent, node{table: root + tmpfs + child, blind: true}, "evict"},
		"a child, without the origin":         {persistent, node{table: root + directory + child, blind: true}, "fail .*cannot see; it cannot be evicted: a pod needs hostPID"},
		"a child of a layer that may be lent": {persistent, node{table: root + directory + layer + "12 11 0:61 / /k/v/c rw - tmpfs tmpfs rw\n", blind: true}, "fail .*hostPID"},
	}.run(t)
}

func TestADiskIsEvictedOnlyAfterACompleteScan(t *testing.T) {
	const loop = "11 10 7:0 / /k/v/c rw shared:6 - ext4 /dev/loop0 rw\n"
	const hiddenTmpfs = "1 1 8:1 / / rw - ext4 /dev/sda1 rw\n3 1 8:1 /k /k rw - ext4 /dev/sda1 rw\n2 3 8:1 /k /k rw - ext4 /dev/sda1 rw\n10 3 0:52 / /k/v rw - tmpfs tmpfs rw\n"
	cases{
		"its last mount must be released": {persistent, node{table: hidden}, "evict 10"},
		"any other need not":              {persistent, node{table: hidden + source}, "evict"},
		"a holder":                        {persistent, node{table: hidden, held: []int{10}}, "fail .*ext4 on /dev/sdb is in use by pid 7 .*"},
		"a holder in an emptyDir":         {ephemeral, node{table: hidden, held: []int{10}}, isBusy},
		"no hostPID":                      {persistent, node{table: hidden, blind: true}, "fail .*hidden.*hostPID"},
		"the kernel's word":               {persistent, node{table: root + disk, busy: []int{10}}, isBusy},
		"even if it is dead":              {force(0), node{table: root + disk, busy: []int{10}, health: dead}, isBusy},
		"a held disk keeps its child":     {persistent, node{table: root + disk + child, held: []int{10}}, isBusy},
		"a loop that serves our mount":    {ephemeral, node{table: hiddenTmpfs + loop, loop: mounttable.Device{Major: 7}}, "evict 11"},
		"one that serves another too":     {ephemeral, node{table: hiddenTmpfs + loop + "30 1 7:0 / /other rw - ext4 /dev/loop0 rw\n", loop: mounttable.Device{Major: 7}}, "fail .*/dev/loop0 .loop device."},
	}.run(t)
}

func TestABusyMountIsTakenOnlyOnProof(t *testing.T) {
	busy := func(table string, result health.Result, change func(*node)) node {
		n := node{table: root + table, busy: []int{10}, health: result}
		if change != nil {
			change(&n)
		}
		return n
	}
	held, blind := func(n *node) { n.held = []int{10} }, func(n *node) { n.blind = true }
	hurried := func(n *node) { n.blind, n.left = true, 5*time.Second }
	overFiles := func(n *node) { n.eviction = decide.ErrFilesBeneath }
	cases{
		"it answers":                         {persistent, busy(fuse, healthy, nil), isBusy},
		"it answers with an error":           {persistent, busy(fuse, failing, nil), isBusy + "alive.*input/output error.*"},
		"it answers other things":            {persistent, busy(fuse, health.Result{Health: report.Healthy, Unanswered: time.Hour}, nil), isBusy},
		"silent, no holder":                  {persistent, busy(fuse+otherFUSE, silent(10*time.Second), nil), "evict"},
		"too soon to say":                    {persistent, busy(fuse+otherFUSE, silent(9500*time.Millisecond), nil), "listen for 500ms"},
		"no time to find out":                {persistent, busy(fuse, silent(2*time.Second), hurried), isBusy + "nothing for 2s.*"},
		"long silent, a holder":              {persistent, busy(fuse, silent(time.Hour), held), isBusy + "pid 7.*only force.*"},
		"long silent, a suspect":             {persistent, busy(nfs, silent(time.Hour), func(n *node) { n.suspect = true }), isBusy + "pid 9.*"},
		"long silent, holders unseen":        {persistent, busy(nfs, silent(time.Hour), blind), isBusy + "only force.*"},
		"tmpfs on a subPath":                 {subPath, busy(tmpfs, healthy, held), "evict"},
		"silent on a subPath":                {subPath, busy(fuse, silent(2*time.Second), held), "evict"},
		"answering on a subPath":             {subPath, busy(fuse, healthy, held), isBusy},
		"it may not be asked":                {persistent, busy(fuse, unknown, nil), isBusy},
		"dead":                               {persistent, busy(fuse, dead, held), "evict"},
		"dead, unseen":                       {persistent, busy(nfs, dead, blind), "evict"},
		"tmpfs":                              {persistent, busy(tmpfs, healthy, nil), isBusy},
		"tmpfs in an emptyDir":               {ephemeral, busy(tmpfs, healthy, held), "evict"},
		"FUSE in an emptyDir":                {ephemeral, busy(fuse, healthy, blind), "evict"},
		"over files":                         {persistent, busy(fuse, dead, overFiles), "detach 10"},
		"over an emptyDir's files":           {ephemeral, busy(fuse, dead, overFiles), "fail files lie beneath.*"},
		"under a dead layer":                 {persistent, busy(fuse+"11 10 0:61 / /k/v rw shared:6 - fuse.s3 s3 rw\n", dead, blind), "unmount 11"},
		"eviction off":                       {decide.Policy{}, busy(fuse, dead, nil), isBusy + "UNSTICK_EVICT=off.*"},
		"one layer, dead":                    {oneLayer, busy(fuse, dead, held), "detach 10"},
		"one layer, answering":               {oneLayer, busy(fuse, healthy, held), isBusy + "pid 7.*"},
		"one layer, with a child":            {oneLayer, busy(fuse+child, dead, nil), isBusy + "/k/v/c .mount."},
		"a tree on a working server":         {persistent, node{table: root + strings.Replace(fuse, " / ", " /data ", 1) + child, health: healthy, blind: true}, "fail .*hostPID"},
		"the host's child, held unseen":      {persistent, node{table: root + source + directory + child + childsCopy, busy: []int{11}}, isBusy},
		"never a detach of the host's child": {persistent, node{table: root + source + directory + "11 10 0:50 / /k/v/c rw shared:6 - fuse.s3 s3 rw\n" + childsCopy, busy: []int{11}, health: dead, eviction: decide.ErrFilesBeneath}, isBusy},
		"a tree on a dead one":               {persistent, node{table: root + fuse + child, health: dead, blind: true}, "evict"},
		"a repeat busy on its source":        {persistent, node{table: root + source + directory + repeat + repeatsCopy, busy: []int{11}}, "unmount 10 from beneath"},
		"where that cannot be settled":       {persistent, node{table: privateRoot + source + directory + repeat + repeatsCopy, busy: []int{11}}, isBusy},
	}.run(t)
}

func TestForceTakesAHeldMountOnlyAfterTheWholeTimeout(t *testing.T) {
	held := func(result health.Result) node {
		return node{table: root + fuse, busy: []int{10}, held: []int{10}, health: result}
	}
	cases{
		"silent for the timeout":    {force(5 * time.Second), held(silent(5 * time.Second)), "evict"},
		"not yet":                   {force(5 * time.Second), held(silent(4500 * time.Millisecond)), "listen for 500ms"},
		"never sooner than a probe": {force(0), held(silent(time.Second)), "listen for 1s"},
		"it answers":                {force(0), held(healthy), isBusy},
		"it fails":                  {force(0), held(failing), isBusy},
		"it may not be asked":       {force(0), held(unknown), isBusy},
		"a disk is in the way":      {force(0), node{table: root + disk + strings.Replace(fuseLayer, "/k/v", "/k/v/c", 1), held: []int{10}, health: silent(time.Hour)}, isBusy},
	}.run(t)
}

func TestTheLastMountOfAFUSEFileSystemWaitsForItsDaemon(t *testing.T) {
	const isPending = "fail .*may hold unwritten data.*"
	hiddenFUSE := strings.Replace(hidden, "8:16 / /k/v rw - ext4 /dev/sdb", "0:50 / /k/v rw - fuse.s3 s3", 1)
	stalled := func(table string) node { return node{table: table, health: silent(time.Minute), left: time.Second} }
	behind := func(table string, backlog health.Backlog) node {
		return node{table: table, health: healthy, backlog: backlog, left: time.Second}
	}
	leaving, busy := stalled(root+fuse+otherFUSE), stalled(root+fuse)
	leaving.leaving, busy.busy = "/k/other", []int{10}
	cases{
		"it answers":                 {persistent, node{table: root + fuse, health: healthy}, "unmount 10"},
		"it answers with an error":   {persistent, node{table: root + fuse, health: failing}, "unmount 10"},
		"it is dead":                 {persistent, node{table: root + fuse, health: dead}, "unmount 10"},
		"no answer to statfs":        {persistent, behind(root+fuse, health.Backlog{Unanswered: time.Minute}), "fail .*statfs unanswered.*"},
		"none for two minutes":       {persistent, behind(root+fuse, health.Backlog{Unanswered: 2 * time.Minute}), "unmount 10"},
		"none, and not the last":     {persistent, behind(root+fuse+otherFUSE, health.Backlog{Unanswered: time.Minute}), "unmount 10"},
		"it has just answered late":  {persistent, behind(root+fuse, health.Backlog{CatchUp: time.Millisecond}), "let catch up.*"},
		"it may not be asked":        {persistent, node{table: root + fuse, health: unknown}, "unmount 10"},
		"silent, with time left":     {persistent, node{table: root + fuse, health: silent(time.Minute)}, "listen for 1s"},
		"silent":                     {persistent, stalled(root + fuse), isPending},
		"one layer":                  {oneLayer, stalled(root + fuse), isPending},
		"busy without a holder":      {persistent, busy, isPending},
		"hidden":                     {persistent, stalled(hiddenFUSE), isPending},
		"covered":                    {persistent, node{table: root + fuse + otherDisk, blind: true, health: silent(time.Minute), left: time.Second}, isPending},
		"silent for two minutes":     {persistent, node{table: root + fuse, health: silent(2 * time.Minute)}, "unmount 10 directly"},
		"not the last":               {persistent, stalled(root + fuse + otherFUSE), "unmount 10 directly"},
		"the other one is going too": {persistent, leaving, isPending},
		"a force's timeout":          {force(time.Minute), stalled(root + fuse), "unmount 10 directly"},
		"a longer one":               {force(time.Hour), stalled(root + fuse), isPending},
		"a person has confirmed it":  {decide.Policy{Confirmed: true}, stalled(root + fuse), "unmount 10"},
		"in an emptyDir":             {ephemeral, stalled(root + fuse), "unmount 10"},
		"on a subPath":               {subPath, stalled(root + fuse), "unmount 10"},
		"NFS has no daemon to lose":  {persistent, stalled(root + nfs), "unmount 10 directly"},
	}.run(t)
}

func TestWhichLayersGoFromTheirSource(t *testing.T) {
	const fromBeneath = "unmount 10 from beneath"
	stagedCopy := func(layer string) string {
		return strings.NewReplacer("11 10", "21 20", "/k/v", stagingPath).Replace(layer)
	}
	fuseCopy := strings.NewReplacer("11 10", "21 20", "/k/v", "/mnt/data").Replace(fuseLayer)
	noWayButStocks := node{table: privateRoot + source + directory + otherDisk + otherDisksCopy, health: healthy}
	cases{
		"a tmpfs over a disk":              {persistent, node{table: root + source + directory + layer + layersCopy}, "unmount 11"},
		"out of sight too":                 {persistent, node{table: root + directory + layer, blind: true}, "unmount 11"},
		"over a subPath":                   {subPath, node{table: root + source + directory + layer + layersCopy}, "unmount 11"},
		"not over a tmpfs":                 {persistent, node{table: root + tmpfs + layer, blind: true}, fromBeneath},
		"not in an emptyDir":               {ephemeral, node{table: root + source + directory + layer + layersCopy}, fromBeneath},
		"not if the source has another":    {persistent, node{table: root + source + directory + layer + otherDisksCopy}, fromBeneath},
		"a dead one":                       {persistent, node{table: root + source + directory + fuseLayer + fuseCopy, health: dead}, "unmount 11"},
		"not a failing one":                {persistent, node{table: root + source + directory + fuseLayer + fuseCopy, health: failing}, fromBeneath},
		"another kind over a staged one":   {persistent, node{table: root + staged + disk + fuseLayer + stagedCopy(fuseLayer), health: healthy}, "unmount 11"},
		"not the same kind":                {persistent, node{table: root + staged + disk + otherDisk + stagedCopy(otherDisk), health: healthy}, fromBeneath},
		"any, if only stock's way is left": {decide.Policy{}, noWayButStocks, "unmount 11 as stock"},
		"one with a child is not left behind": {persistent, node{table: root + source + directory + layer + layersCopy +
			"12 11 0:62 / /k/v/c rw shared:7 - tmpfs tmpfs rw\n22 21 0:62 / /mnt/data/c rw shared:7 - tmpfs tmpfs rw\n"}, isBusy + "next pod.*"},
		"one that may be served from beneath": {persistent, node{table: root + directory + fuseLayer, blind: true, busy: []int{10}, health: healthy}, "unmount 11 as stock"},
		"not a disk over a busy one":          {persistent, node{table: root + directory + otherDisk, blind: true, busy: []int{10}, health: healthy}, isBusy},
		"several on one reading":              {persistent, node{table: root + directory + layer + "12 11 0:62 / /k/v rw shared:7 - tmpfs tmpfs rw\n", blind: true}, "unmount 12 11"},
	}.run(t)
}

func TestCouldNotAskIsNotIdle(t *testing.T) {
	const tree = root + tmpfs + "11 10 0:50 / /k/v/c rw shared:6 - fuse.s3 s3 rw\n" +
		"20 1 0:52 / /mnt rw shared:5 - tmpfs tmpfs rw\n21 20 0:50 / /mnt/c rw shared:6 - fuse.s3 s3 rw\n"
	cases{
		"idle":          {persistent, node{table: tree, health: healthy}, "evict"},
		"could not ask": {persistent, node{table: tree, health: healthy, use: decide.CouldNotAsk}, "fail .*could not be asked.*"},
		"a suspect":     {persistent, node{table: tree, health: healthy, suspect: true}, "fail .*pid 9.*"},
		"dead":          {persistent, node{table: tree, health: dead, use: decide.CouldNotAsk}, "evict"},
	}.run(t)
}

func TestAHungMountIsNotHandedToAMounter(t *testing.T) {
	cases{
		"hung":           {persistent, node{table: root + fuse + otherFUSE, delegated: true, health: silent(2 * time.Second)}, "unmount 10 directly"},
		"slow at statfs": {persistent, node{table: root + fuse, delegated: true, health: health.Result{Health: report.Healthy, Unanswered: time.Second}}, "unmount 10 directly"},
		"healthy":        {persistent, node{table: root + fuse, delegated: true, health: healthy}, "unmount 10"},
	}.run(t)
}

func TestWhatLiesInABareMountPoint(t *testing.T) {
	table := parse(t, root+"10 2 0:52 / /k/v/other rw - tmpfs tmpfs rw\n")
	point := table.MountPoint(table.ByID(2), "/k/v")
	next := func(policy decide.Policy, facts decide.Facts) string {
		facts.Attempt = decide.Attempt{Entry: decide.Bare, Rmdir: decide.NotEmpty, Point: &point}
		return describe(decide.Next(policy, facts))
	}

	assert.Equal(t, "clear beneath", next(persistent, decide.Facts{IsVolume: true}))
	assert.Equal(t, "clear beneath", next(persistent, decide.Facts{Removed: 1}))
	assert.Regexp(t, "^fail .*no mount point itself.*/k/v/other", next(persistent, decide.Facts{}))
	assert.Equal(t, "fail "+report.ErrNotEmpty.Error(), next(ephemeral, decide.Facts{IsVolume: true}))
}

// A guest has the test's binary, and no source.
//
//go:embed *.go
var ownFiles embed.FS

func TestTheDecisionTouchesNoSystem(t *testing.T) {
	names, err := fs.Glob(ownFiles, "*.go")
	require.NoError(t, err)
	require.Contains(t, names, "next.go")
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		text, err := ownFiles.ReadFile(name)
		require.NoError(t, err)
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.ImportsOnly)
		require.NoError(t, err)
		for _, imported := range file.Imports {
			assert.NotContains(t, []string{`"os"`, `"context"`, `"golang.org/x/sys/unix"`}, imported.Path.Value, name)
		}
	}
}
