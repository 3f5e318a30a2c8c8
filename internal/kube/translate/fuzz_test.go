package translate

import (
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func FuzzGangSize(f *testing.F) {
	for _, size := range []string{"0", "1", "10000", "10001", "+2", "1e3", ""} {
		f.Add(size)
	}
	f.Fuzz(func(t *testing.T, size string) {
		pod := &v1.Pod{}
		pod.Annotations = map[string]string{"heddle/gang": "g", "heddle/gang-size": size}
		gang, err := GangOf(pod)
		want, notANumber := strconv.Atoi(size)
		if notANumber == nil && want >= 1 && want <= 10_000 {
			if err != nil || gang != (Gang{"g", want}) {
				t.Fatalf("got %v, %v", gang, err)
			}
		} else if err == nil || !strings.Contains(err.Error(), "from 1 to 10000") || len(err.Error()) > 1024 {
			t.Fatalf("got %v, %v; want a refusal that fits a pod's condition", gang, err)
		}
	})
}
