package core

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
)

const (
	// openRevisions is how many of a shelf's revisions are open at a time.
	openRevisions = 2048
	// A larger specification is always open, since decoding it for each of its tasks would cost too much.
	mostShelvedBytes = 8 << 10
)

// shelf holds specifications encoded, apart from those opened last. Decoded, a
// short one takes ten times the room, and most jobs only wait, or have ended.
type shelf struct {
	open []*keptRevision // a ring
	next int
}

// keptRevision is what a job holds of a revision at all times.
type keptRevision struct {
	number, version int
	env             *environment
	size            int   // HEDDLE_SIZE
	starts          []int // the rank from which each group's HEDDLE_GROUP_RANK counts
	encoded         []byte

	// opened is nil while only the encoding is held. Whoever has the revision may still use it then.
	opened *revision
	shelf  *shelf
}

func newShelf(open int) *shelf { return &shelf{open: make([]*keptRevision, open)} }

// keep gives a revision its plan, which is shelved unless it is large or its job is looked at all the time.
func (s *shelf) keep(k *keptRevision, plan *jobspec.Plan) {
	shared := *plan
	shared.Env = k.env.Variables
	k.opened = &revision{Plan: &shared, keptRevision: k}
	if kind := plan.Life.Kind; len(k.encoded) <= mostShelvedBytes && (kind == job.Gang || kind == job.Array) {
		k.shelf = s
		s.makeRoom(k)
	}
}

// makeRoom counts a revision among the open ones, in the place of the one that has been so longest.
func (s *shelf) makeRoom(k *keptRevision) {
	if oldest := s.open[s.next]; oldest != nil {
		oldest.opened = nil
	}
	s.open[s.next], s.next = k, (s.next+1)%len(s.open)
}

func encodeSpec(plan *jobspec.Plan) []byte {
	encoded, err := proto.Marshal(plan.Spec)
	if err != nil {
		panic(fmt.Sprintf("encoding a specification that came in through protobuf: %v", err))
	}
	return encoded
}

func (k *keptRevision) open() *revision {
	if k.opened == nil {
		plan, err := k.decode()
		if err != nil {
			panic(fmt.Sprintf("decoding a specification that was a plan before: %v", err))
		}
		k.shelf.makeRoom(k)
		k.opened = &revision{Plan: plan, keptRevision: k}
	}
	return k.opened
}

// The numbers of two fields of JobSpec.
const nameField, queueField = 1, 3

// labels returns the job's name and queue without opening the revision, so that a search can pass over many.
func (k *keptRevision) labels() (name, queue []byte) {
	for rest := k.encoded; len(rest) > 0 && (name == nil || queue == nil); {
		number, _, tag := protowire.ConsumeTag(rest)
		_, _, length := protowire.ConsumeField(rest)
		switch number {
		case nameField:
			name, _ = protowire.ConsumeBytes(rest[tag:])
		case queueField:
			queue, _ = protowire.ConsumeBytes(rest[tag:])
		}
		rest = rest[length:]
	}
	return name, queue
}

func (k *keptRevision) decode() (*jobspec.Plan, error) {
	spec := &heddlev1.JobSpec{}
	if err := proto.Unmarshal(k.encoded, spec); err != nil {
		return nil, err
	}
	return jobspec.NewPlan(spec, k.env.Variables)
}
