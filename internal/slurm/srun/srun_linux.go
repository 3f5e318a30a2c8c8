package srun

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/pmi"
	"github.com/heddle-scheduler/heddle/internal/slurm"
)

// tidyTime bounds the removal of a step's keys, which would otherwise go only with the job.
const tidyTime = 10 * time.Second

// launch sees one step to its end.
type launch struct {
	*slurm.Step
	// stopping ends when the ranks are to be stopped.
	stopping context.Context
	stop     context.CancelFunc

	mu             sync.Mutex
	stdout, stderr io.Writer
	code           int
	// settled is set once the exit code is that of the failure which stopped the step.
	settled bool
}

// node is the way to one shepherd.
type node struct {
	name   string
	part   *part
	orders *gob.Encoder
	feed   *io.PipeReader
	// ended counts its ranks' ends, and partial is the start of a report.
	ended   int
	partial []byte
}

func run(args []string) (int, error) {
	step, err := slurm.NewStep(args, os.Environ())
	if err != nil {
		return 0, err
	}
	for _, warning := range step.Warnings {
		fmt.Fprintln(os.Stderr, "srun: warning:", warning)
	}
	slots, err := openSlots(step)
	if err != nil {
		return 0, err
	}
	defer slots.file.Close()
	seat, err := slots.await()
	if err != nil {
		return 0, err
	}
	l := &launch{Step: step, stdout: os.Stdout, stderr: os.Stderr}
	l.stopping, l.stop = context.WithCancel(context.Background())
	defer l.stop()
	whole, input, err := l.prepare(seat)
	if err != nil {
		return 0, err
	}
	var nodes []*node
	for i, sh := range seat.shares {
		p := *whole
		p.Node, p.Ranks, p.GPUs = i, sh.Ranks, seat.gpus[i]
		p.Env = append(slices.Clip(p.Env), "SLURM_CPUS_ON_NODE="+strconv.Itoa(step.CPUsOn(sh)))
		from, to := io.Pipe()
		nodes = append(nodes, &node{name: step.Nodes[sh.Node].Name, part: &p, orders: gob.NewEncoder(to), feed: from})
	}
	l.conduct(nodes, input)
	if len(nodes) > 1 && whole.Scope != "" {
		dropKeys(whole.Scope)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.code, nil
}

// prepare opens the files that srun itself reads and writes, and returns what all nodes are told.
func (l *launch) prepare(seat *seat) (p *part, input io.Reader, err error) {
	p = &part{
		Command: l.Command, Env: append(l.Env, l.Variables(seat.id, seat.shares)...), Append: l.Append, Label: l.Label,
		Reader: l.Reader, Size: l.Tasks, NumNodes: len(seat.shares), GPUsPerTask: l.GPUsPerTask(), NoGPUs: l.NoGPUs,
	}
	if p.Dir, err = filepath.Abs(l.Chdir); err != nil {
		return nil, nil, fmt.Errorf("finding the step's folder: %w", err)
	}
	if l.PMI && l.Tasks > 1 {
		p.Scope, p.Blocks = "step-"+rand.Text()[:12]+"/", blocksOf(seat.shares, l.Tasks)
	}
	opened := &files{keep: l.Append}
	route := func(text string, onNodes *string, here *io.Writer) (err error) {
		if slurm.OnNodes(text) {
			*onNodes = text
		} else if text != "" {
			*here, err = opened.get(slurm.FileName(text, slurm.Lookup(p.Env)))
		}
		return err
	}
	if err := cmp.Or(route(l.Output, &p.Output, &l.stdout), route(l.Error, &p.Error, &l.stderr)); err != nil {
		return nil, nil, err
	}
	if input = os.Stdin; l.Input != "" {
		input, err = os.Open(l.Input)
	}
	return p, input, err
}

func blocksOf(shares []slurm.Share, tasks int) (blocks []pmi.Block) {
	nodeOf := make([]int, tasks)
	for i, sh := range shares {
		for _, rank := range sh.Ranks {
			nodeOf[rank] = i
		}
	}
	for len(nodeOf) > 0 {
		n := 1
		for n < len(nodeOf) && nodeOf[n] == nodeOf[0] {
			n++
		}
		if last := len(blocks) - 1; last >= 0 && blocks[last].TasksEach == n && blocks[last].FirstNode+blocks[last].Nodes == nodeOf[0] {
			blocks[last].Nodes++
		} else {
			blocks = append(blocks, pmi.Block{FirstNode: nodeOf[0], Nodes: 1, TasksEach: n})
		}
		nodeOf = nodeOf[n:]
	}
	return blocks
}

// conduct returns once every node's ranks have ended.
func (l *launch) conduct(nodes []*node, input io.Reader) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGPIPE, syscall.SIGUSR1, syscall.SIGUSR2)
	var briefed, all sync.WaitGroup
	tell := func(o order) {
		briefed.Wait()
		for _, n := range nodes {
			// It fails only once the shepherd has gone, which its end will tell.
			_ = n.orders.Encode(o)
		}
	}
	for _, n := range nodes {
		briefed.Go(func() { _ = n.orders.Encode(order{Part: n.part}) })
		all.Go(func() {
			defer n.feed.Close()
			if err := l.attend(n); err != nil {
				l.fail(1, true, "%s: %v", n.name, err)
			}
		})
	}
	go func() {
		for s := range signals {
			if number := s.(syscall.Signal); number == syscall.SIGUSR1 || number == syscall.SIGUSR2 {
				go tell(order{Signal: number})
			} else {
				l.stop()
			}
		}
	}()
	go func() {
		defer tell(order{EOF: true})
		for buffer := make([]byte, 32<<10); l.Reader != slurm.NoRank; {
			n, err := input.Read(buffer)
			if n > 0 {
				tell(order{Input: buffer[:n]})
			}
			if err != nil {
				return
			}
		}
	}()
	if l.Time > 0 {
		defer time.AfterFunc(l.Time, func() { l.fail(128+int(syscall.SIGTERM), true, "the step has reached its time limit") }).Stop()
	}
	all.Wait()
}

func (l *launch) attend(n *node) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	request := &heddlev1.LaunchTaskRequest{Command: []string{"heddle", shepherdWord}, Stdin: true, Chdir: "/", Beside: &heddlev1.Host{Task: &heddlev1.Host_Node{Node: n.name}}}
	if rank, err := strconv.ParseInt(os.Getenv("HEDDLE_RANK"), 10, 32); err == nil && n.name == os.Getenv("HEDDLE_NODE") {
		// Several of an array's tasks can be on this node.
		request.Beside.Task = &heddlev1.Host_Rank{Rank: int32(rank)}
	}
	guest, err := client.LaunchGuest(ctx, request)
	if err != nil {
		return err
	}
	defer guest.Close()
	defer context.AfterFunc(l.stopping, func() { _ = guest.Stop(ctx) })()
	go func() { n.feed.CloseWithError(guest.Feed(ctx, n.feed)) }()
	var unfinished []byte
	for output, err := range guest.Output(ctx) {
		if err != nil {
			l.fail(1, true, "%s: reading the output: %v", n.name, err)
			break
		} else if output.Truncated {
			l.fail(1, false, "%s: output is missing, as it came faster than it was read; have it written on the nodes, as with --output=out-%%t", n.name)
		}
		for _, chunk := range output.Chunks {
			if chunk.Stderr {
				l.takeReports(n, chunk.Data)
			} else {
				unfinished = l.writeLines(append(unfinished, chunk.Data...))
			}
		}
	}
	l.write(l.stdout, unfinished)
	switch end, err := guest.Wait(ctx); {
	case err != nil:
		return err
	case n.ended < len(n.part.Ranks) && end.State != client.StateSucceeded:
		return fmt.Errorf("%d of its tasks did not end by themselves: %s %s", len(n.part.Ranks)-n.ended, end.Cause, end.Message)
	}
	return nil
}

// writeLines keeps nodes from cutting into each other's lines, and returns the rest.
func (l *launch) writeLines(data []byte) []byte {
	whole := wholeLines(data)
	l.write(l.stdout, data[:whole])
	return append(data[:0], data[whole:]...)
}

func (l *launch) write(to io.Writer, data []byte) {
	if len(data) == 0 {
		return
	}
	l.mu.Lock()
	_, err := to.Write(data)
	l.mu.Unlock()
	if errors.Is(err, syscall.EPIPE) {
		l.stop()
	} else if err != nil && l.stopping.Err() == nil {
		l.fail(1, true, "writing the output: %v", err)
	}
}

func (l *launch) takeReports(n *node, data []byte) {
	n.partial = append(n.partial, data...)
	for {
		line, rest, found := bytes.Cut(n.partial, []byte("\n"))
		if !found {
			return
		}
		var r report
		if n.partial = rest; json.Unmarshal(line, &r) != nil {
			// The shepherd itself has failed, and this says why.
			r = report{Stderr: fmt.Appendf(nil, "%.500s\n", line)}
		}
		if l.write(l.stderr, r.Stderr); r.End == nil {
			continue
		}
		if n.ended++; r.End.Why != "" {
			l.fail(r.End.Code, r.End.Fatal || l.KillOnBadExit, "%s: task %d: %s", n.name, r.End.Rank, r.End.Why)
		}
	}
}

// fail notes a failure. The step exits with the highest code, or with that of the failure which stopped it.
func (l *launch) fail(code int, fatal bool, format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fmt.Fprintf(os.Stderr, "srun: error: "+format+"\n", args...)
	if !l.settled {
		l.code, l.settled = max(l.code, code), fatal
	}
	if fatal {
		l.stop()
	}
}

// dropKeys removes what the step's nodes told each other, so that a long script does not fill its job's keys.
func dropKeys(scope string) {
	ctx, cancel := context.WithTimeout(context.Background(), tidyTime)
	defer cancel()
	c, err := client.NewCoordinator()
	if err != nil {
		return
	}
	defer c.Close()
	for value, err := range c.List(ctx, pmi.KeysOf(scope)) {
		if err != nil || c.Delete(ctx, value.Key) != nil {
			return
		}
	}
}
