package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
)

// mostDrawn bounds what --demand makes of a list of tiny tasks.
const mostDrawn = 4_000_000

type packFlags struct {
	nodes, tasks, out string
	demand            float64
	seed              uint64
	json              bool
}

func packCommand() *cobra.Command {
	var f packFlags
	cmd := &cobra.Command{
		Use:   "pack --nodes FILE --tasks FILE",
		Short: "Place a list of tasks on a list of nodes, and say how full the GPUs get",
		Long: `Place tasks one by one, in order, with the default placement. None leaves, and one is passed over only if no node can hold it.
The nodes' columns are sn, cpu_milli, memory_mib, gpu and perhaps model. The tasks' are name, cpu_milli,
memory_mib, num_gpu, gpu_milli and perhaps gpu_spec, which lists the models that are allowed, joined by |.`,
		Example: `  heddle sim pack --nodes nodes.csv --tasks tasks.csv.gz --out placed.csv
  heddle sim pack --nodes nodes.csv --tasks tasks.csv.gz --demand 1.3 --seed 7`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.nodes, "nodes", "", "the CSV `FILE` of nodes")
	flags.StringVar(&f.tasks, "tasks", "", "the CSV `FILE` of tasks")
	flags.Float64Var(&f.demand, "demand", 0, "shuffle the tasks, and drop some or draw more until they ask for this many `TIMES` the GPUs")
	flags.Uint64Var(&f.seed, "seed", 1, "the `NUMBER` that decides the shuffle and the draws of --demand")
	flags.StringVar(&f.out, "out", "", "write each task's node and GPUs to this CSV `FILE`; a drawn task has its original's name")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

func (f *packFlags) run(cmd *cobra.Command) error {
	switch given := cmd.Flags().Changed; {
	case f.nodes == "" || f.tasks == "":
		return errors.New("give both --nodes and --tasks")
	case given("demand") && (!(f.demand > 0) || f.demand > 100):
		return fmt.Errorf("--demand is %v; it must be above 0 and at most 100, such as 1.3 for 130%% of the GPUs", f.demand)
	case given("seed") && !given("demand"):
		return errors.New("--seed needs --demand; without that, the tasks keep the file's order")
	}
	if err := checkOut(f.out, f.nodes, f.tasks); err != nil {
		return err
	}
	nodes, err := readInput(f.nodes, readNodes)
	if err != nil {
		return fmt.Errorf("%s: %w", f.nodes, err)
	}
	listed, err := readInput(f.tasks, readTasks)
	if err != nil {
		return fmt.Errorf("%s: %w", f.tasks, err)
	}
	tasks, capacity := *listed, resource.Vector{}
	for _, n := range *nodes {
		capacity = capacity.Add(n.capacity)
	}
	if count, first := withoutModel(*nodes, tasks); count > 0 {
		cmd.PrintErrf("heddle: tasks that allow only models which no node in %s has: %d, such as %.80q with %.80q\n", f.nodes, count, first.name, first.models)
	}
	if f.demand > 0 {
		if tasks, err = draw(tasks, int64(f.demand*float64(capacity.GPU)), f.seed); err != nil {
			return fmt.Errorf("--demand: %w", err)
		}
	}
	placed, err := pack(cmd.Context(), *nodes, tasks)
	if err != nil {
		return err
	}
	if err := writeTable(f.out, []string{"name", "node", "gpus"}, len(tasks), func(i int) []string { return placementRow(tasks[i], placed[i]) }); err != nil {
		return err
	}
	return printSummary(cmd, summarizePacking(len(*nodes), capacity, tasks, placed), f.json)
}

// withoutModel counts the tasks that no node can hold whatever its size, which mostly means a misspelt model or column.
func withoutModel(nodes []packNode, tasks []packTask) (count int, first packTask) {
	present := map[string]bool{}
	for _, n := range nodes {
		present[n.model] = true
	}
	for _, t := range tasks {
		if t.models != "" && !slices.ContainsFunc(strings.Split(t.models, "|"), func(model string) bool { return present[model] }) {
			if count++; count == 1 {
				first = t
			}
		}
	}
	return count, first
}

// draw returns the tasks in a random order, and then copies of random ones, up to the first with which they ask for that much GPU.
func draw(listed []packTask, demand int64, seed uint64) (tasks []packTask, _ error) {
	if demand == 0 || !slices.ContainsFunc(listed, func(t packTask) bool { return t.size.GPU > 0 }) {
		return nil, errors.New("it needs nodes with GPUs, and tasks that ask for some")
	}
	random := rand.New(rand.NewPCG(seed, 0))
	for order := random.Perm(len(listed)); demand > 0; {
		if len(tasks) == mostDrawn {
			return nil, fmt.Errorf("that takes more than %d tasks; give less", mostDrawn)
		}
		next := random.IntN(len(listed))
		if len(tasks) < len(order) {
			next = order[len(tasks)]
		}
		tasks, demand = append(tasks, listed[next]), demand-listed[next].size.GPU
	}
	return tasks, nil
}

// pack returns each task's allocation, or nil. A node has a label for each list of models that names its own.
func pack(ctx context.Context, nodes []packNode, tasks []packTask) ([]*sched.Allocation, error) {
	labels := map[string]map[string]string{}
	for _, t := range tasks {
		for model := range strings.SplitSeq(t.models, "|") {
			if labels[model] == nil {
				labels[model] = map[string]string{}
			}
			if t.models != "" {
				labels[model]["model in "+t.models] = "yes"
			}
		}
	}
	s, now := sched.New(sched.DefaultConfig()), time.Unix(0, 0)
	for _, n := range nodes {
		s.SetOpen(s.AddNode(sched.NodeSpec{Name: n.name, Capacity: n.capacity, Labels: labels[n.model]}), true)
	}
	app := s.AddApp(sched.AppSpec{Queue: sched.DefaultQueue})
	placed := make([]*sched.Allocation, len(tasks))
	for i, t := range tasks {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		spec := sched.AskSpec{Parts: []sched.Part{{Size: t.size, Count: 1}}}
		if t.models != "" {
			spec.Require = map[string]string{"model in " + t.models: "yes"}
		}
		ask := s.AddAsk(app, spec)
		s.SetWanted(now, ask, 1)
		if decision, ok := s.Next(now); ok {
			placed[i] = decision.Allocations[0]
		}
		s.SetWanted(now, ask, 0)
	}
	return placed, nil
}

func placementRow(t packTask, a *sched.Allocation) []string {
	if a == nil {
		return []string{t.name, "", ""}
	}
	devices := make([]string, len(a.Devices))
	for i, device := range a.Devices {
		devices[i] = strconv.Itoa(device)
	}
	return []string{t.name, a.Node.Name, strings.Join(devices, "|")}
}

// packSummary has its shares of the nodes' capacity, from 0 to 1.
type packSummary struct {
	Nodes     int     `json:"nodes"`
	GPUs      int64   `json:"gpus"`
	Tasks     int     `json:"tasks"`
	Placed    int     `json:"placed"`
	GPUDemand float64 `json:"gpu_demand_share"`
	GPU       float64 `json:"gpu_allocated_share"`
	CPU       float64 `json:"cpu_allocated_share"`
	Mem       float64 `json:"mem_allocated_share"`
}

func summarizePacking(nodes int, capacity resource.Vector, tasks []packTask, placed []*sched.Allocation) packSummary {
	s := packSummary{Nodes: nodes, GPUs: capacity.GPU / resource.Unit, Tasks: len(tasks)}
	var held resource.Vector
	var asked int64
	for i, t := range tasks {
		if asked += t.size.GPU; placed[i] != nil {
			held, s.Placed = held.Add(t.size), s.Placed+1
		}
	}
	share := func(part, whole int64) float64 { return float64(part) / float64(max(whole, 1)) }
	s.GPU, s.CPU, s.Mem = share(held.GPU, capacity.GPU), share(held.CPU, capacity.CPU), share(held.Mem, capacity.Mem)
	if capacity.GPU > 0 {
		s.GPUDemand = share(asked, capacity.GPU)
	}
	return s
}

func (s packSummary) String() string {
	return fmt.Sprintf("nodes:      %d, with %d GPUs\ntasks:      %d, which ask for %.1f%% of the GPUs\nplaced:     %d\nallocated:  %.2f%% of the GPUs, %.2f%% of the CPU, %.2f%% of the memory\n",
		s.Nodes, s.GPUs, s.Tasks, 100*s.GPUDemand, s.Placed, 100*s.GPU, 100*s.CPU, 100*s.Mem)
}
