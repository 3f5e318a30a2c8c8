package agent

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
)

func FuzzID(f *testing.F) {
	f.Add("i,7,0,1", "../a,b", int32(0), int32(1), int32(0))
	f.Add("i,%2F,-1,1,0", "west/7", int32(-1), int32(1), int32(3))
	f.Fuzz(func(t *testing.T, text, job string, rank, attempt, guest int32) {
		key := &agentv1.AttemptKey{Incarnation: text, Job: job, Rank: rank, Attempt: attempt, Guest: guest}
		id := formatID(key)
		if back, ok := parseID(id); !ok || !proto.Equal(back, key) || strings.ContainsAny(id, "/\x00") {
			t.Fatalf("%q is no file name, or reads back as %v", id, back)
		}
		if key, ok := parseID(text); ok && strings.ContainsAny(text, "/\x00") {
			t.Fatalf("a path is taken for %v", key)
		}
	})
}
