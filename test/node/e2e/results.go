package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2/types"

	"github.com/unstick/unstick/test/node/report"
)

// Column is one guest's results.
type Column struct {
	Kubelet report.Kubelet
	Took    time.Duration
	// States has an entry for each spec that the suite reported.
	States map[string]types.SpecState
	Node   Node
}

// Read fills c from the directory that its guest has left. What it could read stays after an error.
func (c *Column) Read(out string) error {
	var suites []types.Report
	suiteData, suiteErr := os.ReadFile(filepath.Join(out, suiteReport))
	if suiteErr == nil {
		suiteErr = json.Unmarshal(suiteData, &suites)
	}
	c.States = map[string]types.SpecState{}
	for _, suite := range suites {
		for _, spec := range suite.SpecReports {
			c.States[strings.TrimPrefix(spec.FullText(), sig)] = spec.State
		}
	}
	nodeData, nodeErr := os.ReadFile(filepath.Join(out, nodeReport))
	if nodeErr == nil {
		nodeErr = json.Unmarshal(nodeData, &c.Node)
	}
	return errors.Join(suiteErr, nodeErr)
}

func (c Column) passed(spec string) bool { return c.States[spec] == types.SpecStatePassed }

// Results is a whole run.
type Results struct {
	Specs   []string
	Columns []Column
}

func (c Column) notPassed(specs []string) []string {
	return slices.DeleteFunc(slices.Clone(specs), c.passed)
}

// Verdict excuses nothing. A spec that fails under stock too has found a fault of the rig's, and says nothing about ours.
func (r Results) Verdict() error {
	var problems []error
	for _, c := range r.Columns {
		if missed := c.notPassed(r.Specs); len(missed) > 0 {
			problems = append(problems, fmt.Errorf("%s: %d of %d specs did not pass", c.Kubelet, len(missed), len(r.Specs)))
		}
		if c.Node.Left != "" {
			problems = append(problems, fmt.Errorf("%s: %s", c.Kubelet, c.Node.Left))
		}
		if len(c.Node.Warnings) > 0 {
			problems = append(problems, fmt.Errorf("%s: warnings on a healthy node: %s", c.Kubelet, strings.Join(c.Node.Warnings, ", ")))
		}
	}
	return errors.Join(problems...)
}

// groups are the rows of the table. A spec belongs to the first that matches its name.
var groups = []struct {
	title   string
	matches *regexp.Regexp
}{
	{"subPath", anyOf(`(?i)subpath`)},
	{"local, block mode", anyOf(`block volmode`, `LocalVolumeType: block\] (One|Two) pod`)},
	{"local, file system", anyOf(`LocalVolumeType`)},
	{"projected", anyOf(`(?i)projected`)},
	{"emptyDir", anyOf(`(?i)emptydir`)},
	{"configMap", anyOf(`(?i)configmap`)},
	{"secret", anyOf(`(?i)secret`)},
	{"downward API", anyOf(`^Downward`)},
	{"hostPath", anyOf(`^HostPath`)},
}

func groupOf(spec string) string {
	for _, group := range groups {
		if group.matches.MatchString(spec) {
			return group.title
		}
	}
	return "other"
}

// String is a table of the specs that passed, and then each that did not.
func (r Results) String() string {
	members := map[string][]string{}
	for _, spec := range r.Specs {
		members[groupOf(spec)] = append(members[groupOf(spec)], spec)
	}
	lines := [][]string{r.row("volumes", "specs", func(c Column) string { return string(c.Kubelet) })}
	for _, title := range slices.Sorted(maps.Keys(members)) {
		lines = append(lines, r.countRow(title, members[title]))
	}
	lines = append(lines, r.countRow("all", r.Specs), r.row("minutes", "", func(c Column) string { return fmt.Sprintf("%.0f", c.Took.Minutes()) }))

	var notes strings.Builder
	for _, c := range r.Columns {
		fmt.Fprintf(&notes, "- %s: %s\n", c.Kubelet, c.Node.Versions)
		for _, spec := range r.Specs {
			if state, reported := c.States[spec]; reported && !c.passed(spec) {
				fmt.Fprintf(&notes, "  - %s: %s\n", state, spec)
			}
		}
	}
	return report.Markdown(lines) + "\n" + notes.String()
}

func (r Results) countRow(title string, specs []string) []string {
	return r.row(title, strconv.Itoa(len(specs)), func(c Column) string {
		return fmt.Sprint(len(specs)-len(c.notPassed(specs)), " pass")
	})
}

func (r Results) row(title, specs string, cell func(Column) string) []string {
	line := []string{title, specs}
	for _, c := range r.Columns {
		line = append(line, cell(c))
	}
	return line
}
