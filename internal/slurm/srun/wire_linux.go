package srun

import (
	"os"
	"syscall"

	"github.com/heddle-scheduler/heddle/internal/pmi"
)

// order is one message from srun to a shepherd, in gob, which keeps strings that are not UTF-8. The first has the part.
type order struct {
	Part   *part
	Input  []byte
	EOF    bool
	Signal syscall.Signal
}

// part is a node's share of a step.
type part struct {
	Command, Env []string
	Dir          string
	// Output and Error are patterns of files on the node, or empty.
	Output, Error        string
	Append, Label        bool
	Reader               int
	Size, Node, NumNodes int
	Ranks                []int
	// GPUs are places in the list of the job's devices on the node. With none, the ranks see them all.
	GPUs        []int
	GPUsPerTask int
	NoGPUs      bool
	// Scope is the step's own name for PMI, or empty without that.
	Scope  string
	Blocks []pmi.Block
}

// report is one line of JSON from a shepherd, so that srun finds its place again after a gap in the log.
type report struct {
	Stderr []byte `json:"stderr,omitempty"`
	End    *end   `json:"end,omitempty"`
}

// end is how a rank ended.
type end struct {
	Rank int `json:"rank"`
	Code int `json:"code"`
	// Why is empty if it succeeded.
	Why string `json:"why,omitempty"`
	// Fatal says that the other ranks would wait for this one for ever.
	Fatal bool `json:"fatal,omitempty"`
}

// files opens each output file once.
type files struct {
	keep bool
	open map[string]*os.File
}

func (f *files) get(name string) (*os.File, error) {
	if file := f.open[name]; file != nil {
		return file, nil
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if !f.keep {
		flags |= os.O_TRUNC
	}
	file, err := os.OpenFile(name, flags, 0o666)
	if f.open == nil {
		f.open = map[string]*os.File{}
	}
	f.open[name] = file
	return file, err
}
