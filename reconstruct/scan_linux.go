package reconstruct

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/podprocs"
	"github.com/unstick/unstick/internal/report"
)

// survey is all that a scan found. A Node is the part of it that callers see.
type survey struct {
	options
	root string
	// The areas are open only during the scan.
	podsDir, pluginsDir area
	table               *mounttable.Table
	sites               map[string]*site

	pods   map[types.UID]*pod
	staged []*staged
	// stagedByDir indexes staged.
	stagedByDir map[string]*staged
	loops       []string
	strays      []string
	unread      []string
}

// The kubelet's own disk can hang too, so the whole scan runs where the caller can abandon it.
var surveys deadline.Group[*survey]

func scan(ctx context.Context, kubeletRoot string, chosen options) (*Node, error) {
	root, err := at.Clean(kubeletRoot)
	if err != nil {
		return nil, err
	}
	for _, uid := range chosen.only {
		if err := at.CheckName("pod", string(uid)); err != nil {
			return nil, err
		}
	}
	s, err := takeSurvey(ctx, root, chosen)
	if err != nil {
		return nil, err
	}
	klog.FromContext(ctx).V(4).Info("Scanned the kubelet's directory", "root", s.root, "pods", len(s.pods), "mountPoints", len(s.sites))
	return s.node(), nil
}

func takeSurvey(ctx context.Context, root string, chosen options) (*survey, error) {
	ctx, cancel := deadline.Default(ctx, deadline.Unmount)
	defer cancel()
	return surveys.Do(ctx, fmt.Sprint(root, chosen.only), func() (*survey, error) {
		s := &survey{options: chosen, sites: map[string]*site{}, pods: map[types.UID]*pod{}}
		if err := s.open(root); err != nil {
			return nil, err
		}
		defer s.podsDir.close()
		defer s.pluginsDir.close()
		if err := s.look(ctx); err != nil {
			return nil, err
		}
		// A probe that was cut short has called its mount hung.
		return s, context.Cause(ctx)
	})
}

func (s *survey) open(root string) error {
	dir, err := at.OpenRoot(root)
	if err != nil {
		return err
	}
	dir.Close()
	s.root = dir.Path
	if s.podsDir.Dir, err = at.OpenRoot(at.Join(root, "pods")); err != nil {
		return fmt.Errorf("not a kubelet's root directory: open pods: %w", err)
	}
	plugins := at.Join(s.root, "plugins")
	s.pluginsDir.Dir, err = at.OpenRoot(plugins)
	switch {
	case absent(err):
		s.pluginsDir = area{Dir: at.Dir{Path: plugins}, missing: true}
	case err != nil:
		s.podsDir.close()
		return fmt.Errorf("open plugins: %w", err)
	}
	return nil
}

func (s *survey) look(ctx context.Context) (err error) {
	if s.table, err = mounttable.Read(); err != nil {
		return err
	}
	if s.table.ByID(s.podsDir.Mount) == nil {
		return errors.New("it belongs to another mount namespace, whose mounts cannot be seen from here")
	}
	if err := s.findPods(); err != nil {
		return err
	}
	toProbe := s.assignSites()
	pluginSites := sitesIn(s.table, s.pluginsDir)
	for _, site := range pluginSites {
		s.sites[site.path] = site
	}
	s.findStaged()
	if !s.quiet {
		if !s.partial {
			toProbe = append(toProbe, pluginSites...)
		}
		probe(ctx, toProbe)
	}
	s.findMaps()
	for _, p := range s.pods {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		s.readPod(p)
	}
	s.tieStaged()
	if s.quiet {
		return nil
	}
	s.findLoops(ctx)
	if !s.partial {
		processes, err := podprocs.Find(s.table)
		if err != nil {
			return err
		}
		for uid, p := range s.pods {
			p.Processes = processes[string(uid)]
		}
		s.findHolders(ctx)
	}
	s.findNames()
	return nil
}

// assignSites gives each pod its mount points, and returns them all.
func (s *survey) assignSites() []*site {
	var assigned []*site
	origins := tmpfsOrigins(s.table)
	for _, site := range sitesIn(s.table, s.podsDir) {
		name, rel, _ := strings.Cut(site.path[len(s.podsDir.Path)+1:], "/")
		p := s.podNamed(name)
		if p == nil {
			continue
		}
		site.role = roleOf(rel)
		site.own = site.role == onEphemeral && len(site.layers) == 1 && site.outer == nil && isOwnTmpfs(s.table, site.top(), origins)
		s.sites[site.path], p.sites, assigned = site, append(p.sites, site), append(assigned, site)
	}
	return assigned
}

func (s *survey) failedToRead(path string, err error) {
	if text := report.PathError("read", path, err).Error(); !slices.Contains(s.unread, text) {
		s.unread = append(s.unread, text)
	}
}

func (s *survey) sortedPods() []*pod {
	pods := make([]*pod, 0, len(s.pods))
	for _, uid := range slices.Sorted(maps.Keys(s.pods)) {
		pods = append(pods, s.pods[uid])
	}
	return pods
}

func (s *survey) node() *Node {
	n := &Node{
		Root: s.root, Pods: []Pod{}, Staged: []Staged{}, survey: s,
		Loops: append([]string{}, s.loops...), Strays: append([]string{}, s.strays...), Unread: append([]string{}, s.unread...),
	}
	for _, p := range s.sortedPods() {
		public := p.Pod
		public.Processes, public.Obstacles, public.Volumes = slices.Clone(p.Processes), p.obstacles(), []Volume{}
		for _, v := range p.volumes {
			public.Volumes = append(public.Volumes, v.Volume)
		}
		n.Pods = append(n.Pods, public)
	}
	if !s.partial {
		for _, st := range s.staged {
			public := st.Staged
			public.Pods = append([]types.UID{}, st.Pods...)
			n.Staged = append(n.Staged, public)
		}
	}
	return n
}

var errPartial = errors.New("this plan needs a scan of the whole node")
