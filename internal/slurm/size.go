package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

const (
	threadsVariable = "OMP_NUM_THREADS"
	megabyte        = 1 << 20
	// modelLabel stands for a GPU's type.
	modelLabel = "gpu-model"
)

// shape is a job in Slurm's terms. nodes is 0 if any number will do.
type shape struct {
	tasks, nodes     int
	perTask, perNode map[string]float64
}

// size works out the tasks, the nodes and their amounts.
func (t *translation) size() {
	s := &shape{perTask: t.group.Resources, perNode: t.spec.NodeResources}
	if s.perTask == nil {
		s.perTask = map[string]float64{}
	}
	if s.perNode == nil {
		s.perNode = map[string]float64{}
	}
	if t.countTasks(s); t.err != nil {
		return
	}
	t.claimGPUs(s)
	t.claimCPUs(s)
	t.claimMemory(s)
	if cpu, ok := s.perTask[resource.CPU]; s.tasks > 1 && (t.isArray() || t.spec.Exclusive) {
		// The node would count threads from an allocation that is larger than one task's part.
		t.env[threadsVariable] = "1"
		if ok {
			t.env[threadsVariable] = strconv.Itoa(max(int(cpu), 1))
		}
	}
	if !t.isArray() {
		t.spec.Once, t.spec.Nodes, t.spec.NodeResources = true, int32(s.nodes), s.perNode
		t.group.Count, t.group.Resources = int32(s.tasks), s.perTask
		return
	}
	if s.nodes > 1 {
		t.fail("array", fmt.Errorf("each task of an array runs on one node, and this asks for %d; submit a job for each index", s.nodes))
	}
	// One allocation holds all the ranks that srun starts.
	s.perTask[resource.CPU] = cmp.Or(s.perTask[resource.CPU], 1)
	for name, amount := range s.perTask {
		s.perNode[name] += amount * float64(s.tasks)
	}
	t.spec.Nodes, t.spec.NodeResources, t.group.Count, t.group.Resources = 0, nil, 0, s.perNode
}

func (t *translation) countTasks(s *shape) {
	perNode, listed := t.count("ntasks-per-node"), len(t.spec.OnlyNodes)
	s.tasks, s.nodes = cmp.Or(int(t.group.Count), t.count("ntasks")), int(t.spec.Nodes)
	if s.tasks == 0 && perNode == 0 {
		s.tasks = t.tasksForGPUs()
	}
	t.unless("nodes", "nodes", func(text string) error {
		least, most, err := parseNodes(text)
		if s.nodes = least; perNode > 0 {
			s.nodes = min(max(least, (s.tasks+perNode-1)/perNode), most)
		}
		if err == nil && most > least {
			t.warn("nodes", "has a range, and the job gets exactly %d", s.nodes)
		}
		return err
	})
	if t.has("nodelist") && !t.given("only-nodes") {
		if s.nodes > listed {
			t.fail("nodelist", fmt.Errorf("it names %d of the job's %d nodes, and no others are used; name them all", listed, s.nodes))
		}
		s.nodes = cmp.Or(s.nodes, min(listed, cmp.Or(s.tasks, listed)))
	}
	if perNode > 0 {
		s.tasks = cmp.Or(s.tasks, perNode*max(s.nodes, 1))
		needed := (s.tasks + perNode - 1) / perNode
		if s.nodes = cmp.Or(s.nodes, needed); s.nodes < needed && !t.given("count") {
			t.fail("ntasks-per-node", fmt.Errorf("%d tasks need %d nodes at %d each, and the job has %d; change one of these", s.tasks, needed, perNode, s.nodes))
		} else if s.nodes >= needed {
			t.env["SLURM_NTASKS_PER_NODE"] = strconv.Itoa(perNode)
		}
	}
	if s.tasks > maxCount {
		t.fail("ntasks-per-node", fmt.Errorf("it makes %d tasks, which is past any job's limit", s.tasks))
	}
	if s.tasks == 0 {
		s.tasks = max(s.nodes, 1)
		return
	}
	t.env["SLURM_NTASKS"], t.env["SLURM_NPROCS"] = strconv.Itoa(s.tasks), strconv.Itoa(s.tasks)
	if s.nodes > s.tasks {
		t.warn("nodes", "is lowered from %d to %d, the number of tasks", s.nodes, s.tasks)
		s.nodes = s.tasks
	}
}

// tasksForGPUs returns the number of tasks that --gpus and --gpus-per-task make together, or 0.
func (r *reader) tasksForGPUs() int {
	if all, each := r.gpus("gpus").count, r.gpus("gpus-per-task").count; each > 0 && all%each == 0 {
		return all / each
	}
	return 0
}

func (s *shape) has(name string) bool {
	_, forTask := s.perTask[name]
	_, forNode := s.perNode[name]
	return forTask || forNode
}

// onlyOne refuses options that say the same in different ways.
func (t *translation) onlyOne(names ...string) {
	if names = slices.DeleteFunc(names, func(name string) bool { return !t.has(name) }); len(names) > 1 {
		t.fail(names[1], fmt.Errorf("it cannot stand with --%s; keep one of them", names[0]))
	}
}

func (t *translation) claimGPUs(s *shape) {
	overridden := s.has(resource.GPU)
	claim := func(name string, g gres, amounts map[string]float64) {
		if g.count == 0 || overridden {
			return
		} else if g.kind != "" {
			t.fail(name, t.require(modelLabel, g.kind))
		}
		if !s.has(resource.GPU) {
			amounts[resource.GPU] = float64(g.count)
		} else if !t.agrees(s, name, g.count) {
			t.fail(name, errors.New("it disagrees with another option about the number of GPUs; keep one of them"))
		}
	}
	for _, name := range []string{"gpus-per-task", "gpus-per-node", "gpus"} {
		if t.has(name) && !overridden {
			t.env["SLURM_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))] = t.text(name)
		}
	}
	claim("gpus-per-task", t.gpus("gpus-per-task"), s.perTask)
	claim("gpus-per-node", t.gpus("gpus-per-node"), s.perNode)
	t.with("gres", func(list string) error {
		for item := range strings.SplitSeq(list, ",") {
			switch g, err := parseGres(item); {
			case err != nil:
				return err
			case g.name == resource.GPU:
				claim("gres", g, s.perNode)
			case g.kind != "":
				return fmt.Errorf("only a GPU can have a type; write %s:%d", g.name, g.count)
			case !strings.EqualFold(g.name, "none") && g.count > 0 && !s.has(g.name):
				s.perNode[g.name] = float64(g.count)
			}
		}
		return nil
	})
	switch all := t.gpus("gpus"); {
	case overridden || all.count == 0:
	case s.has(resource.GPU):
		claim("gpus", all, nil)
	case s.nodes == 0 && all.count%s.tasks == 0:
		claim("gpus", gres{kind: all.kind, count: all.count / s.tasks}, s.perTask)
	case all.count%max(s.nodes, 1) == 0:
		s.nodes = max(s.nodes, 1)
		claim("gpus", gres{kind: all.kind, count: all.count / s.nodes}, s.perNode)
	default:
		t.fail("gpus", fmt.Errorf("%d cannot be spread evenly over %d nodes; use --gpus-per-node", all.count, s.nodes))
	}
}

// agrees reports whether an option repeats the GPUs that the job has. Where that settles the number of nodes, it sets it.
func (t *translation) agrees(s *shape, name string, count int) bool {
	all, perNode := int(s.perTask[resource.GPU])*s.tasks, int(s.perNode[resource.GPU])
	switch {
	case name != "gpus" && perNode > 0:
		return count == perNode
	case name != "gpus":
		perNode = count
	case perNode == 0:
		return count == all
	default:
		all = count
	}
	s.nodes = cmp.Or(s.nodes, all/perNode)
	if !t.has("ntasks") && !t.has("ntasks-per-node") && !t.given("count") {
		s.tasks = max(s.tasks, s.nodes)
	}
	return all == perNode*s.nodes
}

// gpusPerTask need not be whole.
func (s *shape) gpusPerTask() float64 {
	if s.perNode[resource.GPU] > 0 {
		s.nodes = max(s.nodes, 1)
	}
	return s.perTask[resource.GPU] + s.perNode[resource.GPU]*float64(s.nodes)/float64(s.tasks)
}

func (t *translation) claimCPUs(s *shape) {
	t.onlyOne("cpus-per-task", "cpus-per-gpu")
	if n := t.count("cpus-per-task"); n > 0 && !s.has(resource.CPU) {
		s.perTask[resource.CPU] = float64(n)
	}
	if cpu, ok := s.perTask[resource.CPU]; ok {
		t.env["SLURM_CPUS_PER_TASK"] = strconv.Itoa(int(math.Ceil(cpu)))
	} else if n := t.count("cpus-per-gpu"); n > 0 {
		s.perTask[resource.CPU], t.env["SLURM_CPUS_PER_GPU"] = max(math.Ceil(float64(n)*s.gpusPerTask()), 1), strconv.Itoa(n)
	}
}

func (t *translation) claimMemory(s *shape) {
	t.onlyOne("mem", "mem-per-cpu", "mem-per-gpu")
	if s.has(resource.Mem) {
		return
	}
	claim := func(name, variable string, amounts map[string]float64, times func() float64) {
		t.with(name, func(text string) error {
			n, err := parseMegabytes(text)
			if n > 0 {
				amounts[resource.Mem], t.env[variable] = math.Ceil(float64(n)*times())*megabyte, strconv.FormatInt(n, 10)
			} else if err == nil && !t.spec.Exclusive {
				t.warn(name, "of 0 claims no memory here; add --exclusive to keep other jobs off the node")
			}
			return err
		})
	}
	claim("mem", "SLURM_MEM_PER_NODE", s.perNode, func() float64 { return 1 })
	claim("mem-per-cpu", "SLURM_MEM_PER_CPU", s.perTask, func() float64 { return cmp.Or(s.perTask[resource.CPU], 1) })
	claim("mem-per-gpu", "SLURM_MEM_PER_GPU", s.perTask, s.gpusPerTask)
}
