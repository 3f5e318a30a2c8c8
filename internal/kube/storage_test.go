package kube

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

func TestAVolumeCountsOnceOnItsNode(t *testing.T) {
	onBench(t, func(b *bench) {
		b.attachLimitsChanged(parse[storagev1.CSINode](b.t, `{metadata: {name: a}, spec: {drivers: [{name: d, allocatable: {count: 2}}]}}`), false)
		for name, handle := range map[string]string{"one": "1", "alias": "1", "two": "2", "three": "3", "four": "4"} {
			b.volumeChanged(parse[v1.PersistentVolume](b.t, fmt.Sprintf(`{metadata: {name: %s}, spec: {csi: {driver: d, volumeHandle: %q}}}`, name, handle)), false)
			b.claimChanged(parse[v1.PersistentVolumeClaim](b.t, fmt.Sprintf(`{metadata: {namespace: ns, name: %s}, spec: {volumeName: %[1]s}, status: {phase: Bound}}`, name)), false)
		}
		with := func(name, claim, spec string) *pod {
			return b.pod(name, "", "", fmt.Sprintf("volumes: [{name: v, persistentVolumeClaim: {claimName: %s}}], %s", claim, spec))
		}
		with("p1", "one", "nodeName: a")
		with("p2", "alias", "nodeName: a")
		sharing, third, fourth := with("sharing", "two", ours), with("third", "three", ours), with("fourth", "four", ours)
		if why := b.objection(third, "a"); why != "" {
			b.t.Errorf("with one volume under two names, %s", why)
		}
		holder := with("holder", "two", "nodeName: a")
		if why := b.objection(sharing, "a"); why != "" || b.objection(third, "a") == "" {
			b.t.Errorf("a full node says %q to a pod whose volume it has, and %q to another", why, b.objection(third, "a"))
		}
		if third.rule.Key != fourth.rule.Key || sharing.ask.rules[0].Key != sharing.rule.Key {
			b.t.Error("want one rule for pods with a volume each, and an ask with the sharing pod's own")
		}
		b.podChanged(holder.object, true)
		if b.flush(); sharing.rule.Key != third.rule.Key || len(b.claimed) != 2 {
			b.t.Errorf("the volume still counts as shared, among %v", b.claimed)
		}
	})
}
