package sim

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
)

// The last column of each is optional.
var (
	nodeColumns = []string{"sn", "cpu_milli", "memory_mib", "gpu", "model"}
	taskColumns = []string{"name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli", "gpu_spec"}
)

const (
	mostCPU = resource.MaxCount * resource.Unit
	mostMiB = 64 << 20
)

type packNode struct {
	name, model string
	capacity    resource.Vector
}

type packTask struct {
	name string
	// models is those that it allows, sorted and joined by |, or "" for any.
	models string
	size   resource.Vector
}

// wholeNumbers reads the cells that follow a row's name, each up to its bound. A spreadsheet may have written 8 as 8.0.
func wholeNumbers(cells, names []string, bounds ...int64) ([]int64, error) {
	if cells[0] == "" {
		return nil, fmt.Errorf("%s is empty", names[0])
	}
	numbers := make([]int64, len(bounds))
	for i, most := range bounds {
		n, err := strconv.ParseFloat(cells[i+1], 64)
		if err != nil || n != math.Trunc(n) || n < 0 || n > float64(most) {
			return nil, fmt.Errorf("%s is %.40q; it must be a whole number from 0 to %d", names[i+1], cells[i+1], most)
		}
		numbers[i] = int64(n)
	}
	return numbers, nil
}

func readNodes(r io.Reader) (*[]packNode, error) {
	var nodes []packNode
	lines := map[string]int{}
	err := readTable(r, nodeColumns, 1, func(line int, cells []string) error {
		n, err := wholeNumbers(cells, nodeColumns, mostCPU, mostMiB, sched.MaxDevices)
		if err != nil {
			return err
		} else if first := lines[cells[0]]; first != 0 {
			return fmt.Errorf("node %.80q is also on line %d; give each node one row", cells[0], first)
		}
		lines[cells[0]] = line
		nodes = append(nodes, packNode{cells[0], cells[4], resource.Vector{CPU: n[0], Mem: n[1] << 20, GPU: n[2] * resource.Unit}})
		return nil
	})
	return &nodes, cmp.Or(err, needRows(len(nodes), nodeColumns))
}

func readTasks(r io.Reader) (*[]packTask, error) {
	var tasks []packTask
	err := readTable(r, taskColumns, 1, func(_ int, cells []string) error {
		n, err := wholeNumbers(cells, taskColumns, mostCPU, mostMiB, sched.MaxDevices, resource.Unit)
		switch {
		case err != nil:
			return err
		case n[2] > 0 && n[3] == 0:
			return errors.New("gpu_milli is 0, but num_gpu is not; give 1000 for whole GPUs")
		case n[2] > 1 && n[3] < resource.Unit:
			return fmt.Errorf("it asks for %d thousandths of each of %d GPUs; a task can have a part of one GPU, or whole ones", n[3], n[2])
		}
		var models []string
		for model := range strings.SplitSeq(cells[5], "|") {
			if model = strings.TrimSpace(model); model != "" {
				models = append(models, model)
			}
		}
		slices.Sort(models)
		tasks = append(tasks, packTask{cells[0], strings.Join(slices.Compact(models), "|"), resource.Vector{CPU: n[0], Mem: n[1] << 20, GPU: n[2] * n[3]}})
		return nil
	})
	return &tasks, cmp.Or(err, needRows(len(tasks), taskColumns))
}

func needRows(count int, columns []string) error {
	if count == 0 {
		return fmt.Errorf("it has no rows; it needs the header %s, and then a row for each", strings.Join(columns, ","))
	}
	return nil
}
