package translate

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Storage is a cluster's claims, by NAMESPACE/NAME, and its volumes, by name.
type Storage struct {
	Claims  map[string]*v1.PersistentVolumeClaim
	Volumes map[string]*v1.PersistentVolume
}

// Claims returns the names of a pod's claims, each once, with those that are made for its ephemeral volumes.
func Claims(pod *v1.Pod) (names []string) {
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim != nil {
			names = append(names, v.PersistentVolumeClaim.ClaimName)
		} else if v.Ephemeral != nil {
			names = append(names, pod.Name+"-"+v.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Of returns the volumes of a pod's claims, as far as they are bound. The error says why the pod cannot be placed with them.
func (s Storage) Of(pod *v1.Pod) (volumes []*v1.PersistentVolume, err error) {
	for _, name := range Claims(pod) {
		claim := s.Claims[pod.Namespace+"/"+name]
		if claim == nil {
			err = fmt.Errorf("the volume claim %q does not exist", name)
			continue
		}
		volume := s.Volumes[claim.Spec.VolumeName]
		if volume != nil {
			volumes = append(volumes, volume)
		}
		ephemeral := slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.Ephemeral != nil && pod.Name+"-"+v.Name == name })
		switch {
		case claim.DeletionTimestamp != nil:
			err = fmt.Errorf("the volume claim %q is being deleted", name)
		case ephemeral && !metav1.IsControlledBy(claim, pod):
			err = fmt.Errorf("the volume claim %q was not made for this pod's ephemeral volume; delete it, or rename the volume", name)
		case slices.Contains(claim.Spec.AccessModes, v1.ReadWriteOncePod):
			err = fmt.Errorf("the access mode ReadWriteOncePod of the volume claim %q is not supported", name)
		case claim.Spec.VolumeName == "" || claim.Status.Phase != v1.ClaimBound:
			err = fmt.Errorf("the volume claim %q is not bound, and binding it for its pod (WaitForFirstConsumer) is not supported; bind it, or use a storage class with Immediate", name)
		case volume == nil:
			err = fmt.Errorf("the volume %q of the claim %q does not exist", claim.Spec.VolumeName, name)
		}
	}
	return volumes, err
}

// Driver returns the CSI driver against whose limit on a node the volume counts, or "".
func Driver(volume *v1.PersistentVolume) string {
	switch source := &volume.Spec.PersistentVolumeSource; {
	case source.CSI != nil:
		return source.CSI.Driver
	case source.AWSElasticBlockStore != nil:
		return "ebs.csi.aws.com"
	case source.GCEPersistentDisk != nil:
		return "pd.csi.storage.gke.io"
	case source.AzureDisk != nil:
		return "disk.csi.azure.com"
	case source.Cinder != nil:
		return "cinder.csi.openstack.org"
	case source.VsphereVolume != nil:
		return "csi.vsphere.vmware.com"
	case source.PortworxVolume != nil:
		return "pxd.portworx.com"
	}
	return ""
}

// Handle tells a volume from its driver's others. Several objects can stand for one CSI volume.
func Handle(volume *v1.PersistentVolume) string {
	if csi := volume.Spec.CSI; csi != nil {
		return csi.VolumeHandle
	}
	return volume.Name
}

// zoneLabels are pairs of labels that mean the same.
var zoneLabels = [][]string{{v1.LabelTopologyZone, v1.LabelFailureDomainBetaZone}, {v1.LabelTopologyRegion, v1.LabelFailureDomainBetaRegion}}

// reach returns selectors that a node must all match to reach a volume. Older volumes
// give their zones as labels, which bind only the nodes that have any such label.
func reach(volume *v1.PersistentVolume) (selectors []*v1.NodeSelector) {
	if a := volume.Spec.NodeAffinity; a != nil && a.Required != nil {
		selectors = append(selectors, a.Required)
	}
	var zoneless v1.NodeSelectorTerm
	for _, key := range slices.Concat(zoneLabels...) {
		zoneless.MatchExpressions = append(zoneless.MatchExpressions, v1.NodeSelectorRequirement{Key: key, Operator: v1.NodeSelectorOpDoesNotExist})
	}
	for _, pair := range zoneLabels {
		for _, label := range pair {
			if volume.Labels[label] == "" {
				continue
			}
			terms := []v1.NodeSelectorTerm{zoneless}
			for _, key := range pair {
				in := v1.NodeSelectorRequirement{Key: key, Operator: v1.NodeSelectorOpIn, Values: strings.Split(volume.Labels[label], "__")}
				terms = append(terms, v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{in}})
			}
			selectors = append(selectors, &v1.NodeSelector{NodeSelectorTerms: terms})
		}
	}
	return selectors
}
