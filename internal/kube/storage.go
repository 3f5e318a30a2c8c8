package kube

import (
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/heddle-scheduler/heddle/internal/kube/translate"
)

func store[T any](objects map[string]T, key string, object T, gone bool) {
	if objects[key] = object; gone {
		delete(objects, key)
	}
}

func (s *Scheduler) claimChanged(claim *v1.PersistentVolumeClaim, gone bool) {
	store(s.storage.Claims, claim.Namespace+"/"+claim.Name, claim, gone)
	s.storageChanged()
}

func (s *Scheduler) volumeChanged(volume *v1.PersistentVolume, gone bool) {
	store(s.storage.Volumes, volume.Name, volume, gone)
	s.storageChanged()
}

func (s *Scheduler) storageChanged() {
	for p := range s.mounting {
		s.dirtyPods.add(p)
	}
}

func (s *Scheduler) attachLimitsChanged(limits *storagev1.CSINode, gone bool) {
	store(s.attachLimits, limits.Name, limits, gone)
	if n := s.nodes[limits.Name]; n != nil {
		n.stale = true
		s.dirtyNodes.add(n)
	}
}

// attachable returns how many more of a driver's volumes a node takes.
func (s *Scheduler) attachable(n *node, driver string) int {
	limits := s.attachLimits[n.name]
	if limits == nil {
		return math.MaxInt
	}
	for _, d := range limits.Spec.Drivers {
		if d.Name != driver || d.Allocatable == nil || d.Allocatable.Count == nil {
			continue
		}
		return int(*d.Allocatable.Count) - len(s.attached(n, driver))
	}
	return math.MaxInt
}

// attached returns the handles of a driver's volumes that a node's pods use.
func (s *Scheduler) attached(n *node, driver string) set[string] {
	handles := set[string]{}
	for p := range n.pods {
		volumes, _ := s.storage.Of(p.object) // Those that it has count, whatever is wrong with them.
		for _, volume := range volumes {
			if translate.Driver(volume) == driver {
				handles.add(translate.Handle(volume))
			}
		}
	}
	return handles
}

// tallyClaims counts the pods on nodes for each claim. The first and the last change the rules of those that wait with it.
func (s *Scheduler) tallyClaims(p *pod, sign int64) {
	for _, name := range p.claims {
		key := p.object.Namespace + "/" + name
		before := s.claimed[key]
		if store(s.claimed, key, before+sign, before+sign == 0); before > 0 && before+sign > 0 {
			continue
		}
		for other := range s.mounting {
			if other != p && other.object.Namespace == p.object.Namespace && slices.Contains(other.claims, name) {
				s.dirtyPods.add(other)
			}
		}
	}
}

// shared returns the volumes of a waiting pod that pods on nodes use.
func (s *Scheduler) shared(p *pod) (volumes []*v1.PersistentVolume) {
	for _, name := range p.claims {
		key := p.object.Namespace + "/" + name
		if claim := s.storage.Claims[key]; s.claimed[key] > 0 && claim != nil && s.storage.Volumes[claim.Spec.VolumeName] != nil {
			volumes = append(volumes, s.storage.Volumes[claim.Spec.VolumeName])
		}
	}
	return volumes
}
