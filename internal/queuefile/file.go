package queuefile

import (
	"bytes"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/internal/sched"
	"github.com/heddle-scheduler/heddle/internal/yamlfile"
)

// Limits on a file.
const (
	MaxQueues = 10_000
	MaxDepth  = 8
)

// DefaultMaxGrace is the max_grace of a file that sets none at its top level.
const DefaultMaxGrace = 10 * time.Minute

// File is a queue file that has passed every check. It never changes, so goroutines can share it.
type File struct {
	name    string
	content []byte
	// root stands above the file's queues, and holds the defaults of its top level.
	root *Queue
	// queues is in the file's order, so each comes before those beneath it.
	queues   []*Queue
	byPath   map[string]*Queue
	rules    []rule
	topology []string
	halfLife time.Duration
	// topologyAt has where each label was written, and is empty for the default.
	topologyAt []yamlfile.Value
}

// Queue is one queue, with what it inherits filled in. A field that is 0 sets no default or limit.
type Queue struct {
	Path                 string
	DefaultTime, MaxTime time.Duration
	// DefaultMem is in bytes, for each task.
	DefaultMem int64
	// masterShare is 0 unless the file sets it.
	masterShare float64
	federate    string
	// UserMaxJobs is how many unfinished jobs one user can have in a leaf.
	UserMaxJobs int
	// MaxGrace is the longest time from TERM to KILL. It always holds: 0 allows none.
	MaxGrace time.Duration

	parent   *Queue
	children []*Queue
	// config lacks the amounts and the children, which Sched adds.
	config                   sched.QueueConfig
	guaranteed, max, userMax []amount
	submit, admins           users
	// Where the settings in force were written, which may be in a queue above.
	maxTimeAt, defaultMemAt yamlfile.Value
	maxGraceLine            int // 0 for the default
}

// Parse reads a queue file, which messages call name. The error has a line for
// each fault, as NAME:LINE:COLUMN: REASON.
func Parse(name string, content []byte) (*File, error) {
	f := &File{name: name, content: bytes.Clone(content), byPath: map[string]*Queue{}}
	if err := yamlfile.Read(name, bytes.NewReader(content), (&reader{File: f}).read); err != nil {
		return nil, err
	}
	return f, nil
}

const defaultContent = `# Change this file and put it in force with "heddle queues apply FILE".
queues:
  - name: default
    # user_max: {cpu: 50%, gpu: 50%}  # what one user can hold at once
    # max_time: 7d                    # the longest time limit
  # - name: urgent
  #   guaranteed: {cpu: 25%}          # taken back by preemption when it is needed
  #   submit: [ada]                   # who may use it
`

// Default returns the file of a cluster that was given none.
func Default() *File {
	f, err := Parse("the default queue file", []byte(defaultContent))
	if err != nil {
		panic(err)
	}
	return f
}

// Content returns the file as it was given.
func (f *File) Content() []byte { return bytes.Clone(f.content) }

// Queue returns the queue with that path, or nil.
func (f *File) Queue(path string) *Queue { return f.byPath[path] }

// Paths returns every queue's path, each before those beneath it.
func (f *File) Paths() []string { return paths(f.queues) }

// Sched returns the scheduler's part of the file.
func (f *File) Sched() sched.Config {
	return sched.Config{Queues: f.root.compile().Queues, Topology: slices.Clone(f.topology), HalfLife: f.halfLife}
}

func (q *Queue) compile() sched.QueueConfig {
	config := q.config
	config.Guaranteed, config.Max, config.UserMax = bare(q.guarantees()), bare(q.max), bare(q.userMax)
	for _, child := range q.children {
		config.Queues = append(config.Queues, child.compile())
	}
	return config
}

// guarantees returns the queue's own and, of each other resource, its
// children's. They are listed and not summed, since some may be percentages.
func (q *Queue) guarantees() []amount {
	all := slices.Clone(q.guaranteed)
	for _, a := range q.childGuarantees() {
		if _, own := find(q.guaranteed, a.Name); !own {
			all = append(all, a)
		}
	}
	return all
}

func (q *Queue) childGuarantees() []amount {
	var all []amount
	for _, child := range q.children {
		all = append(all, child.guarantees()...)
	}
	return all
}

// IsLeaf reports whether the queue has none beneath it, and so takes jobs.
func (q *Queue) IsLeaf() bool { return len(q.children) == 0 }

// MaySubmit reports whether the file lets the user submit to the queue. It knows nothing of the cluster's admins.
func (q *Queue) MaySubmit(user string) bool { return q.submit.has(user) || q.MayAdminister(user) }

// MayAdminister reports whether the user is an admin of the queue, or of one above it.
func (q *Queue) MayAdminister(user string) bool {
	return q.admins.has(user) || q.parent != nil && q.parent.MayAdminister(user)
}

func paths(queues []*Queue) []string {
	list := make([]string, len(queues))
	for i, q := range queues {
		list[i] = q.Path
	}
	return list
}

// Weight returns the queue's part against its siblings'.
func (q *Queue) Weight() float64 { return q.config.Weight }
