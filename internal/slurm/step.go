package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/internal/hostlist"
	"github.com/heddle-scheduler/heddle/internal/pattern"
)

// Readers of a step's input, other than one rank.
const (
	AllRanks = -1
	NoRank   = -2
)

// Step is what one srun asks for.
type Step struct {
	Command []string
	// Env is what the ranks inherit, and Nodes is all of the job's.
	Env   []string
	Nodes []Node
	Chdir string
	// Output and Error are patterns, or empty for srun's own streams. Input is a file, or empty for srun's own.
	Output, Error, Input string
	Reader               int
	Time                 time.Duration
	Tasks                int
	// Overlap says that it runs beside other steps, whatever those use.
	Overlap, Append, Label, KillOnBadExit, Quiet, PMI bool
	// NoGPUs hides the job's GPUs from the ranks.
	NoGPUs   bool
	Warnings []string

	nodes, cpus, perNode      int
	gpusPerTask, gpusPerNode  int
	cyclic, overcommit, exact bool
	// order has the indexes of the Nodes that it may use. It must use the first needed of them.
	order  []int
	needed int
}

// Node is the job's part of one.
type Node struct {
	Name       string
	CPUs, GPUs int
}

// NewStep reads srun's arguments, in the job that the environment describes.
func NewStep(args, environ []string) (*Step, error) {
	r, get := &reader{Options: &Options{}}, Lookup(environ)
	command, err := r.parse(srunTable, "", args)
	switch {
	case err != nil:
		return nil, err
	case len(command) == 0:
		return nil, errors.New("there is no command; the usage is: srun [OPTIONS] COMMAND...")
	case slices.Contains(command, ":"):
		return nil, errors.New(`":" starts a heterogeneous step, which is not supported; run one srun for each part`)
	}
	names, err := hostlist.Expand(get("SLURM_JOB_NODELIST"))
	if err != nil || len(names) == 0 {
		return nil, cmp.Or(err, errors.New("SLURM_JOB_NODELIST is not set; this srun works only inside a batch script"))
	}
	r.inherit(get)
	s := &Step{
		Command: command, Chdir: r.text("chdir"), Reader: AllRanks, PMI: true, exact: r.has("exact") || r.has("exclusive") || r.has("cpus-per-task"),
		Label: r.has("label"), Quiet: r.has("quiet"), Overlap: r.has("overlap"), overcommit: r.has("overcommit"),
		KillOnBadExit: r.has("kill-on-bad-exit") && r.text("kill-on-bad-exit") != "0",
	}
	cpus, gpus := parseCounts(get("SLURM_JOB_CPUS_PER_NODE"), len(names)), parseCounts(get(gpusVariable), len(names))
	for i, name := range names {
		s.Nodes, s.order = append(s.Nodes, Node{name, cpus[i], gpus[i]}), append(s.order, i)
	}
	s.Env, err = Exported(r.text("export"), environ)
	r.fail("export", err)
	s.readManner(r, get)
	s.chooseNodes(r, names)
	s.count(r, get)
	if s.Output, s.Error = s.destination(r, "output"), s.destination(r, "error"); !r.has("error") {
		s.Error = s.Output
	}
	if s.Warnings = r.Warnings; r.err != nil {
		return nil, r.err
	}
	return s, s.check(r, get)
}

func (s *Step) readManner(r *reader, get func(string) string) {
	oneOf := func(name string, known ...string) string {
		if r.has(name) && !slices.Contains(known, r.text(name)) {
			r.fail(name, fmt.Errorf("%.40q is not supported; use %s", r.text(name), strings.Join(known, " or ")))
		}
		return r.text(name)
	}
	s.Append = oneOf("open-mode", "append", "truncate") == "append"
	s.PMI = oneOf("mpi", "pmi2", "none") != "none"
	oneOf("jobid", get("SLURM_JOB_ID"))
	r.with("distribution", func(text string) error {
		across, _, _ := strings.Cut(strings.ReplaceAll(text, ",", ":"), ":")
		if s.cyclic = across == "cyclic"; !s.cyclic && across != "block" && across != "*" {
			return fmt.Errorf("%.40q is not supported; use block or cyclic", text)
		}
		return nil
	})
	r.with("time", func(text string) (err error) {
		s.Time, err = parseTime(text)
		return err
	})
	r.with("input", func(text string) error {
		switch rank, err := parseCount(text, 0); {
		case err == nil:
			s.Reader = rank
		case strings.EqualFold(text, "none"):
			s.Reader = NoRank
		case strings.Contains(text, "%"):
			return errors.New("a file for each task is not supported; redirect the input in the command")
		case !ownStream(text):
			s.Input = text
		}
		return nil
	})
}

// ownStream reports whether a file's name stands for srun's own stream.
func ownStream(text string) bool { return text == "-" || strings.EqualFold(text, "all") }

// destination reads --output or --error, once the tasks are counted.
func (s *Step) destination(r *reader, name string) (file string) {
	r.with(name, func(text string) error {
		if rank, err := parseCount(text, 0); err == nil && rank < s.Tasks {
			return fmt.Errorf("%d picks one task's stream, which is not supported; for a file of that name, write ./%s", rank, text)
		} else if !ownStream(text) {
			file = discarding(text)
		}
		return checkPattern(text, "S")
	})
	return file
}

func (s *Step) chooseNodes(r *reader, names []string) {
	r.with("relative", func(text string) error {
		first, err := parseCount(text, 0)
		if err == nil && first >= len(names) {
			return fmt.Errorf("the job's %d nodes count from 0, so %d is past them", len(names), first)
		}
		s.order = s.order[first:]
		return err
	})
	r.with("exclude", func(text string) error {
		excluded, err := hostlist.Expand(text)
		s.order = slices.DeleteFunc(s.order, func(i int) bool { return slices.Contains(excluded, names[i]) })
		return err
	})
	r.with("nodelist", func(text string) error {
		wanted, err := hostlist.Expand(text)
		for _, name := range wanted {
			at := slices.IndexFunc(s.order, func(i int) bool { return names[i] == name })
			if at < 0 {
				return fmt.Errorf("%.60s is excluded, or not among the job's nodes, %s", name, hostlist.Compress(names))
			} else if at >= s.needed {
				node := s.order[at]
				s.order = slices.Insert(slices.Delete(s.order, at, at+1), s.needed, node)
				s.needed++
			}
		}
		return err
	})
}

func (s *Step) count(r *reader, get func(string) string) {
	s.nodes = len(s.order)
	r.with("nodes", func(text string) error {
		least, most, err := parseNodes(text)
		s.nodes = max(least, min(most, len(s.order)))
		return err
	})
	if r.err != nil || s.nodes == 0 || s.nodes > len(s.order) {
		r.fail("nodes", fmt.Errorf("the step needs %d, and %d of the job's are open to it", max(s.nodes, 1), len(s.order)))
		return
	}
	s.cpus, s.perNode = cmp.Or(r.count("cpus-per-task"), number(get("SRUN_CPUS_PER_TASK"))), r.count("ntasks-per-node")
	s.Tasks = cmp.Or(r.count("ntasks"), number(get("SLURM_NTASKS")), number(get("SLURM_NPROCS")), s.perNode*s.nodes, r.tasksForGPUs())
	if s.Tasks == 0 && s.cpus > 0 && !s.overcommit {
		for _, i := range s.order[:s.nodes] {
			s.Tasks += s.Nodes[i].CPUs / s.cpus
		}
	}
	if s.Tasks = cmp.Or(s.Tasks, s.nodes); s.Tasks < s.nodes {
		if r.has("nodes") {
			r.warn("nodes", "is lowered from %d to %d, the number of tasks", s.nodes, s.Tasks)
		}
		s.nodes = s.Tasks
	}
	if s.perNode > 0 && s.perNode*s.nodes < s.Tasks {
		r.warn("ntasks-per-node", "is ignored: the step has %d tasks on %d nodes; give --ntasks too", s.Tasks, s.nodes)
		s.perNode = 0
	}
	s.gpusPerTask, s.gpusPerNode = r.gpus("gpus-per-task").count, r.gpus("gpus-per-node").count
	r.with("gres", func(list string) error {
		for item := range strings.SplitSeq(list, ",") {
			if g, err := parseGres(item); err != nil {
				return err
			} else if g.name == "gpu" {
				s.gpusPerNode, s.NoGPUs = g.count, g.count == 0
			} else if strings.EqualFold(g.name, "none") {
				s.NoGPUs = true
			}
		}
		return nil
	})
	s.gpusPerNode = cmp.Or(s.gpusPerNode, (r.gpus("gpus").count+s.nodes-1)/s.nodes)
	s.NoGPUs = s.NoGPUs && s.gpusPerNode+s.gpusPerTask == 0
	if inherited, err := parseGres("gpu:" + get("SLURM_GPUS_PER_TASK")); err == nil && s.gpusPerNode == 0 && !r.has("gres") {
		s.gpusPerTask = cmp.Or(s.gpusPerTask, inherited.count)
	}
}

// check refuses a step that the job could not hold if it ran nothing else.
func (s *Step) check(r *reader, get func(string) string) error {
	switch {
	case s.Tasks > maxCount:
		return fmt.Errorf("the step has %d tasks, and the limit is %d", s.Tasks, maxCount)
	case s.needed > s.nodes:
		return fmt.Errorf("--nodelist names %d nodes, and the step runs on %d; name fewer, or raise --nodes and --ntasks", s.needed, s.nodes)
	case s.Reader >= s.Tasks:
		return fmt.Errorf("--input names task %d, and the step's last is %d", s.Reader, s.Tasks-1)
	}
	if r.has("relative") {
		s.order, s.needed = s.order[:s.nodes], s.nodes
	}
	if s.cpus > 0 {
		s.Env = append(s.Env, "SLURM_CPUS_PER_TASK="+strconv.Itoa(s.cpus))
	} else if s.cpus = max(number(get("SLURM_CPUS_PER_TASK")), 1); s.Place(s.Nodes) == nil {
		s.cpus = 1
	}
	if s.Place(s.Nodes) != nil {
		return nil
	}
	return fmt.Errorf("the step needs %d tasks on %d nodes, with %d CPUs and %d GPUs for each task and %d GPUs for each node, and the job's nodes have %s CPUs and %s GPUs; ask for less",
		s.Tasks, s.nodes, s.cpus, s.gpusPerTask, s.gpusPerNode, get("SLURM_JOB_CPUS_PER_NODE"), get(gpusVariable))
}

// Share is a step's part of one node. With no GPUs of its own, it sees all of the job's there.
type Share struct {
	// Node is an index of Step.Nodes.
	Node, CPUs, GPUs int
	Ranks            []int
}

// Place spreads the step evenly over what is free of the job's nodes, or returns nil if it does not fit.
func (s *Step) Place(free []Node) []Share {
	room := make([]int, len(free))
	for i, n := range free {
		if room[i] = cmp.Or(s.perNode, s.Tasks); !s.overcommit {
			room[i] = min(room[i], n.CPUs/s.cpus)
		}
		if s.gpusPerTask > 0 {
			room[i] = min(room[i], n.GPUs/s.gpusPerTask)
		}
		if n.GPUs < s.gpusPerNode || n.CPUs == 0 {
			room[i] = 0
		}
	}
	nodes := slices.Clone(s.order)
	enough := (s.Tasks + s.nodes - 1) / s.nodes
	slices.SortStableFunc(nodes[s.needed:], func(a, b int) int { return min(room[b], enough) - min(room[a], enough) })
	nodes = nodes[:s.nodes]
	if slices.Sort(nodes); slices.ContainsFunc(nodes, func(i int) bool { return room[i] == 0 }) {
		return nil
	}
	// dealt has the node of each rank in a cyclic step.
	var dealt []int
	for round := 0; len(dealt) < s.Tasks; round++ {
		before := len(dealt)
		for at, i := range nodes {
			if room[i] > round && len(dealt) < s.Tasks {
				dealt = append(dealt, at)
			}
		}
		if len(dealt) == before {
			return nil
		}
	}
	if !s.cyclic {
		slices.Sort(dealt)
	}
	shares := make([]Share, len(nodes))
	for rank, at := range dealt {
		sh, n := &shares[at], nodes[at]
		sh.Node, sh.Ranks, sh.CPUs = n, append(sh.Ranks, rank), min(sh.CPUs+s.cpus, free[n].CPUs)
		sh.GPUs = max(s.gpusPerTask*len(sh.Ranks), s.gpusPerNode)
	}
	return shares
}

// GPUsPerTask is how many of its share's devices each rank has to itself, or 0 if all see them all.
func (s *Step) GPUsPerTask() int { return s.gpusPerTask }

// CPUsOn returns the CPUs that the step is told it has on a node: all of the job's there, unless it asked for exactly its own.
func (s *Step) CPUsOn(sh Share) int {
	if s.exact {
		return sh.CPUs
	}
	return s.Nodes[sh.Node].CPUs
}

// Variables returns what a step with that number sets for all of its ranks.
func (s *Step) Variables(id int, shares []Share) []string {
	var names []string
	var tasks []int
	for _, sh := range shares {
		names, tasks = append(names, s.Nodes[sh.Node].Name), append(tasks, len(sh.Ranks))
	}
	env := map[string]string{"SLURM_STEP_NODELIST": hostlist.Compress(names)}
	set := func(value string, names ...string) {
		for _, name := range names {
			env["SLURM_"+name] = value
		}
	}
	set(strconv.Itoa(id), "STEP_ID", "STEPID")
	set(strconv.Itoa(s.Tasks), "NTASKS", "NPROCS", "STEP_NUM_TASKS")
	set(strconv.Itoa(len(shares)), "NNODES", "STEP_NUM_NODES")
	set(formatCounts(tasks), "TASKS_PER_NODE", "STEP_TASKS_PER_NODE")
	return entries(env)
}

// FileName fills in the pattern of a step's output file, from a rank's variables.
func FileName(text string, get func(string) string) string {
	id, task := get("SLURM_JOB_ID"), cmp.Or(get("SLURM_ARRAY_TASK_ID"), noArrayTask)
	values := map[byte]string{
		'j': id, 's': get("SLURM_STEP_ID"), 'A': cmp.Or(get("SLURM_ARRAY_JOB_ID"), id),
		'a': task, 'b': task[len(task)-1:], 'r': cmp.Or(get("SLURM_RESTART_COUNT"), "0"), 't': get("SLURM_PROCID"), 'n': get("SLURM_NODEID"),
		'N': get("SLURMD_NODENAME"), 'u': get("SLURM_JOB_USER"), 'x': get("SLURM_JOB_NAME"),
	}
	return fillPattern(text, "%", func(width string, letter byte) string {
		if letter == 'J' {
			return pattern.Expand("%"+width+"j.%s", values)
		} else if _, known := values[letter]; !known {
			return ""
		}
		return pattern.Expand("%"+width+string(rune(letter)), values)
	})
}

// OnNodes reports whether a pattern has a file for each task or node, which is then written there and not by srun.
func OnNodes(text string) (apart bool) {
	fillPattern(text, "%", func(_ string, letter byte) string {
		apart = apart || letter == 't' || letter == 'n' || letter == 'N'
		return ""
	})
	return apart
}
