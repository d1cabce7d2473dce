package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/report"
)

// surveyor is one call of Take.
type surveyor struct {
	*Node
	root, pods, plugins Area
	podsByUID           map[string]*Pod
	// denied is the first read that was refused.
	denied atomic.Pointer[error]
}

// Take reads the node under the kubelet's root. It changes nothing.
func Take(ctx context.Context, eng *engine.Engine, kubeletRoot string, options Options) (*Node, error) {
	root, err := dirfd.Clean(kubeletRoot)
	if err != nil {
		return nil, err
	}
	for _, uid := range options.Only {
		if err := dirfd.CheckName("pod", uid); err != nil {
			return nil, err
		}
	}
	options.ProbeLimit = cmp.Or(options.ProbeLimit, eng.Silence)
	// A probe may first wait for another process's.
	ctx, cancel := eng.WithDefaultTimeout(ctx, deadline.Unmount+2*options.ProbeLimit)
	defer cancel()
	// The kubelet's own disk can hang too, so the whole survey runs where the caller can abandon it.
	return deadline.Do(ctx, eng.Guard, "survey.Take", fmt.Sprint(root, options.Only), func() (*Node, error) {
		s := &surveyor{Node: &Node{eng: eng, Options: options, At: time.Now(), OwnPID: os.Getpid(), Points: map[string]*Point{}}, podsByUID: map[string]*Pod{}}
		if err := s.open(root); err != nil {
			return nil, err
		}
		defer s.root.Close()
		defer s.pods.Close()
		defer s.plugins.Close()
		if err := s.look(ctx); err != nil {
			return nil, err
		}
		// If root is refused, that is about one path. Anybody else is refused so much that the survey would mislead.
		isPrivileged := os.Geteuid() == 0 && features.MayMount()
		if denied := s.denied.Load(); denied != nil && !isPrivileged {
			return nil, *denied
		}
		// A probe that was cut short has called its mount hung.
		return s.Node, context.Cause(ctx)
	})
}

func (s *surveyor) open(root string) (err error) {
	s.root.node, s.pods.node = s.Node, s.Node
	if s.root.Dir, err = dirfd.OpenRoot(root); err != nil {
		return err
	}
	pods := dirfd.Join(s.root.Path, layout.PodsDir)
	if s.pods.Dir, err = dirfd.OpenRoot(pods); Absent(err) && hasPlugins(s.root.Path) {
		// A reset script has deleted what it could.
		s.pods.Dir, s.pods.missing = dirfd.Dir{Path: pods, Mount: s.root.Mount}, true
	} else if err != nil {
		s.root.Close()
		if errors.Is(err, os.ErrPermission) {
			return fmt.Errorf("open pods: %w", err)
		}
		return fmt.Errorf("not a kubelet's root directory: open pods: %w", err)
	}
	if s.plugins, err = s.Open(dirfd.Join(s.root.Path, layout.PluginsDir)); err != nil {
		s.root.Close()
		s.pods.Close()
		return err
	}
	s.Root, s.PodsDir, s.PluginsDir = s.root.Path, s.pods.Path, s.plugins.Path
	return nil
}

func hasPlugins(root string) bool {
	_, err := dirfd.StatTarget(dirfd.Join(root, layout.PluginsDir+"/"+layout.InTreeVendor))
	return err == nil
}

func (s *surveyor) look(ctx context.Context) (err error) {
	if s.Table, err = s.eng.Mounts.Read(); err != nil {
		return err
	}
	if s.Table.ByID(s.pods.Mount) == nil || s.Table.ByID(s.root.Mount) == nil {
		return errors.New("it belongs to another mount namespace, whose mounts cannot be seen from here")
	}
	if m := s.Table.ByID(s.root.Mount); m.Point == s.Root {
		s.RootMount = m
	}
	s.podsPlace, s.ReadOnly = s.Table.ByID(s.pods.Mount).PlaceOf(s.PodsDir), health.ReadOnlyAfterErrors(s.Table.ByID(s.pods.Mount))
	if m := s.Table.ByID(s.plugins.Mount); m != nil && !s.plugins.missing {
		s.pluginsPlace = m.PlaceOf(s.PluginsDir)
	}
	if err := s.findPods(); err != nil {
		return err
	}
	toProbe := s.findPoints()
	s.findStaged()
	s.findMaps()
	s.sortPods()
	if s.readPods(ctx); ctx.Err() != nil {
		return context.Cause(ctx)
	}
	s.tieStaged()
	s.findBackings()
	if s.LayoutOnly {
		return nil
	}
	s.findLoops(ctx)
	s.sortPods() // a loop device can be all that is left of a pod
	s.findNames()
	if !s.KnowsUsers() {
		s.probe(ctx, toProbe)
		return nil
	}
	if s.Partial {
		s.Staged = slices.DeleteFunc(s.Staged, func(st *Staged) bool { return len(st.Pods) == 0 })
	}
	// Before the probes, which can take seconds: a pod that started meanwhile would seem to run without its volumes.
	processes, err := s.FindProcesses(s.Table)
	if err != nil {
		return err
	}
	for _, p := range s.Pods {
		p.Processes = processes[p.UID]
	}
	s.probe(ctx, toProbe)
	s.findHolders(ctx)
	s.findFrozen()
	s.findClaims(ctx)
	s.findDrivers()
	if err := s.findKubelet(); err != nil {
		return err
	}
	if !s.Partial && s.Kubelet == "" && !slices.ContainsFunc(s.Pods, (*Pod).Running) {
		s.findUnknownFiles()
	}
	return nil
}

func (s *surveyor) sortPods() {
	s.Pods = slices.SortedFunc(maps.Values(s.podsByUID), func(a, b *Pod) int { return strings.Compare(a.UID, b.UID) })
}

// findPoints gives each pod its mount points, leaves the rest in Others, and returns those that are to be probed.
func (s *surveyor) findPoints() []*Point {
	var toProbe []*Point
	inPods := s.pointsIn(s.pods, false)
	AssignRoles(s.Table, s.PodsDir, inPods)
	for _, point := range inPods {
		name, _, _ := strings.Cut(point.Path[len(s.PodsDir)+1:], "/")
		if p := s.podNamed(name); p != nil {
			p.Points, toProbe = append(p.Points, point), append(toProbe, point)
		} else {
			s.Others = append(s.Others, point)
		}
	}
	inPlugins := s.pointsIn(s.plugins, true)
	if s.Partial {
		return toProbe
	}
	s.Others = append(s.Others, inPlugins...)
	// The rest of the root's include those on the pods and plugins directories themselves.
	s.Others = append(s.Others, s.pointsIn(s.root, true)...)
	slices.SortFunc(s.Others, func(a, b *Point) int { return strings.Compare(a.Path, b.Path) })
	return append(toProbe, inPlugins...)
}

// pointsIn returns the mount points that are not known yet.
func (s *surveyor) pointsIn(a Area, passSelfBinds bool) []*Point {
	mount := s.Table.ByID(a.Mount)
	if a.missing || mount == nil {
		return nil
	}
	points := PointsIn(s.Table, mount, a.Path, passSelfBinds, s.Points)
	for _, p := range points {
		s.Points[p.Path] = p
	}
	return points
}

// note remembers a refusal, and returns err.
func (s *surveyor) note(path string, err error) error {
	if errors.Is(err, os.ErrPermission) {
		denied := report.PathError("read", path, err)
		s.denied.CompareAndSwap(nil, &denied)
	}
	return err
}

func (s *surveyor) failedToRead(path string, err error) {
	if text := report.PathError("read", path, err).Error(); !slices.Contains(s.Unread, text) {
		s.Unread = append(s.Unread, text)
	}
}

func (s *surveyor) failedToList(dir string, err error) { s.failedToRead(dir, s.note(dir, err)) }
