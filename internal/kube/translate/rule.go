package translate

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/nodedeclaredfeatures/features"
	"k8s.io/component-helpers/nodedeclaredfeatures/types"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// Rule is all that decides, apart from amounts, whether a node may run a pod.
type Rule struct {
	// Key is the same for rules that say the same.
	Key string
	terms
	affinity *nodeaffinity.RequiredNodeAffinity // made at first use, since most rules are repeats
}

type terms struct {
	Selector    map[string]string  `json:",omitempty"`
	Affinity    *v1.NodeAffinity   `json:",omitempty"`
	Tolerations []v1.Toleration    `json:",omitempty"`
	Features    []string           `json:",omitempty"`
	Ports       []Port             `json:",omitempty"`
	Reach       []*v1.NodeSelector `json:",omitempty"`
	Attach      map[string]int     `json:",omitempty"`
	// Shared is those of the counted volumes that other pods use, by driver.
	Shared map[string][]string `json:",omitempty"`
	Avoid  []Domain            `json:",omitempty"`
}

// Host is a node with what its pods have taken.
type Host struct {
	*v1.Node
	Ports []Port
	// Attachable returns how many more volumes of a CSI driver it takes.
	Attachable func(driver string) int
	// Attached reports whether its pods use the volume with that Handle.
	Attached func(driver, handle string) bool
}

// RuleOf returns the rule for a pod with these volumes, which other pods keep out of these domains.
func RuleOf(pod *v1.Pod, volumes []*v1.PersistentVolume, avoid []Domain) *Rule {
	t := terms{Selector: pod.Spec.NodeSelector, Ports: Ports(pod), Attach: map[string]int{}}
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil {
		t.Affinity = &v1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution}
	}
	for _, toleration := range pod.Spec.Tolerations {
		toleration.TolerationSeconds = nil
		t.Tolerations = append(t.Tolerations, toleration)
	}
	for _, feature := range features.AllFeatures {
		if feature.InferForScheduling(&types.PodInfo{Spec: &pod.Spec, Status: &pod.Status}) {
			t.Features = append(t.Features, feature.Name())
		}
	}
	for _, volume := range volumes {
		t.Reach = append(t.Reach, reach(volume)...)
		if driver := Driver(volume); driver != "" {
			t.Attach[driver]++
		}
	}
	t.Avoid = slices.Compact(slices.SortedFunc(slices.Values(avoid), func(a, b Domain) int {
		return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Value, b.Value))
	}))
	return t.rule()
}

// Sharing returns the rule for a pod with these of its volumes in use by others, which take no more of a node that has
// them. The rest are only counted, so that pods with a volume each still have one rule.
func (r *Rule) Sharing(volumes []*v1.PersistentVolume) *Rule {
	t := r.terms
	t.Shared = map[string][]string{}
	for _, volume := range volumes {
		if driver := Driver(volume); driver != "" {
			t.Shared[driver] = append(t.Shared[driver], Handle(volume))
		}
	}
	if len(t.Shared) == 0 {
		return r
	}
	return t.rule()
}

func (t terms) rule() *Rule {
	text, _ := json.Marshal(t) // These types cannot fail.
	sum := sha256.Sum256(text)
	return &Rule{Key: hex.EncodeToString(sum[:12]), terms: t}
}

// Refuses returns why the node may not run the pod, in words that follow "nodes with", or "" if it may.
func (r *Rule) Refuses(host Host) string {
	for _, filter := range []func(*Rule, Host) string{(*Rule).byLabels, (*Rule).byTaints, (*Rule).byFeatures, (*Rule).byVolumes, (*Rule).byPorts, (*Rule).byOtherPods} {
		if why := filter(r, host); why != "" {
			return why
		}
	}
	return ""
}

func (r *Rule) byLabels(host Host) string {
	if r.affinity == nil {
		r.affinity = new(nodeaffinity.NewRequiredNodeAffinity(r.Selector, &v1.Affinity{NodeAffinity: r.Affinity}))
	}
	if match, err := r.affinity.Match(host.Node); err != nil {
		return "a node affinity that cannot be read (" + err.Error() + ")"
	} else if !match {
		return "labels that do not match the pod's node selector or affinity"
	}
	return ""
}

func (r *Rule) byTaints(host Host) string {
	tolerates := func(taint *v1.Taint) bool {
		return scheduling.TolerationsTolerateTaint(klog.Logger{}, r.Tolerations, taint, true)
	}
	if host.Spec.Unschedulable && !tolerates(&v1.Taint{Key: v1.TaintNodeUnschedulable, Effect: v1.TaintEffectNoSchedule}) {
		return "a cordon"
	}
	for _, taint := range host.Spec.Taints {
		if taint.Effect != v1.TaintEffectPreferNoSchedule && !tolerates(&taint) {
			return "the taint " + taint.ToString()
		}
	}
	return ""
}

func (r *Rule) byFeatures(host Host) string {
	for _, feature := range r.Features {
		if !slices.Contains(host.Status.DeclaredFeatures, feature) {
			return "no feature " + feature
		}
	}
	return ""
}

func (r *Rule) byVolumes(host Host) string {
	for _, selector := range r.Reach {
		if match, _ := scheduling.MatchNodeSelectorTerms(host.Node, selector); !match {
			return "no access to the pod's volumes"
		}
	}
	for _, driver := range slices.Sorted(maps.Keys(r.Attach)) {
		needed, room := r.Attach[driver], max(host.Attachable(driver), 0)
		for _, handle := range r.Shared[driver] {
			if needed > room && host.Attached(driver, handle) {
				needed--
			}
		}
		if needed > room {
			return "too many volumes of " + driver
		}
	}
	return ""
}

func (r *Rule) byPorts(host Host) string {
	for _, port := range r.Ports {
		if slices.ContainsFunc(host.Ports, port.Conflicts) {
			return "the host port " + port.String() + " in use"
		}
	}
	return ""
}

func (r *Rule) byOtherPods(host Host) string {
	for _, domain := range r.Avoid {
		if value, has := host.Labels[domain.Key]; has && value == domain.Value {
			return "another pod's anti-affinity on " + domain.Key
		}
	}
	return ""
}
