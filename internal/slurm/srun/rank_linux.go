package srun

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/heddle-scheduler/heddle/internal/gang"
	"github.com/heddle-scheduler/heddle/internal/pmi"
	"github.com/heddle-scheduler/heddle/internal/slurm"
)

// lastOutput is how long the processes that a rank leaves behind may go on writing to its streams.
const lastOutput = 2 * time.Second

// rank is one of a step's tasks.
type rank struct {
	flock         *flock
	local, number int
	cmd           *exec.Cmd
	streams       [2]*lines
	// input is nil if the rank reads nothing.
	input chan []byte
	// channel is the server's end of descriptor 3, or nil.
	channel *usedChannel
}

// start returns the rank's end, if it cannot start.
func (r *rank) start(shared []string) *end {
	f := r.flock
	r.cmd = exec.Command(f.Command[0], f.Command[1:]...)
	if errors.Is(r.cmd.Err, exec.ErrDot) {
		r.cmd.Err = nil
	} else if info, err := os.Stat(f.Command[0]); r.cmd.Err != nil && err == nil && !info.IsDir() {
		// Slurm also looks in the working folder.
		r.cmd.Path, r.cmd.Err = "./"+f.Command[0], nil
	}
	r.cmd.Env, r.cmd.WaitDelay = r.environment(shared), lastOutput
	err := r.connect()
	if err == nil && f.Size > 1 && r.local == 0 && gang.UsesOpenMPI(r.cmd.Path) {
		return &end{Rank: r.number, Code: 1, Fatal: true, Why: fmt.Sprintf("%s is built with Open MPI, which this srun cannot start; use mpirun in its place", f.Command[0])}
	} else if err == nil {
		err = r.cmd.Start()
	}
	for _, theirs := range r.cmd.ExtraFiles {
		theirs.Close()
	}
	if err == nil {
		return nil
	}
	// As in Slurm, the code is the error's number.
	code, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		code = syscall.ENOENT
	}
	return &end{Rank: r.number, Code: int(code), Why: err.Error(), Fatal: true}
}

func (r *rank) environment(shared []string) []string {
	f, env := r.flock, slices.Clone(shared)
	set := func(value any, names ...string) {
		for _, name := range names {
			env = append(env, fmt.Sprint(name, "=", value))
		}
	}
	set(r.number, "SLURM_PROCID")
	set(r.local, "SLURM_LOCALID")
	if f.pmi != nil {
		set(3, "PMI_FD")
		set(r.number, "PMI_RANK")
		set(f.Size, "PMI_SIZE")
		set(r.local, "MPI_LOCALRANKID")
		set(len(f.Ranks), "MPI_LOCALNRANKS")
	}
	if f.NoGPUs {
		env = slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "SLURM_GPUS_ON_NODE=") })
		set("", "CUDA_VISIBLE_DEVICES")
	} else if len(f.GPUs) > 0 {
		set(len(f.GPUs), "SLURM_GPUS_ON_NODE")
		set(devicesAt(f.GPUs), "SLURM_STEP_GPUS", "CUDA_VISIBLE_DEVICES")
	} else if all := os.Getenv("CUDA_VISIBLE_DEVICES"); all != "" {
		set(all, "SLURM_STEP_GPUS")
	}
	if f.GPUsPerTask > 0 {
		set(devicesAt(f.GPUs[r.local*f.GPUsPerTask:][:f.GPUsPerTask]), "CUDA_VISIBLE_DEVICES")
	}
	return env
}

// devicesAt lists those of the job's devices on this node that have these places.
func devicesAt(places []int) string {
	var devices []string
	for i, device := range strings.Split(os.Getenv("CUDA_VISIBLE_DEVICES"), ",") {
		if slices.Contains(places, i) {
			devices = append(devices, device)
		}
	}
	return strings.Join(devices, ",")
}

// connect gives the command its descriptors.
func (r *rank) connect() (err error) {
	f := r.flock
	for i, text := range []string{f.Output, f.Error} {
		stream := &lines{send: func(data []byte) error { f.report(report{Stderr: data}); return nil }}
		if file := os.Stdout; text != "" || i == 0 {
			if text != "" {
				if file, err = f.files.get(slurm.FileName(text, slurm.Lookup(r.cmd.Env))); err != nil {
					return err
				}
			}
			stream.send = func(data []byte) error { return f.print(file, data) }
		}
		if r.streams[i] = stream; f.Label {
			stream.label = fmt.Appendf(nil, "%*d: ", len(strconv.Itoa(f.Size-1)), r.number)
		}
	}
	if r.cmd.Stdout, r.cmd.Stderr = r.streams[0], r.streams[1]; f.Output != "" && f.Output == f.Error {
		r.cmd.Stderr = r.cmd.Stdout
	}
	if f.Reader == slurm.AllRanks || f.Reader == r.number {
		pipe, err := r.cmd.StdinPipe()
		if err != nil {
			return err
		}
		r.input = make(chan []byte, inputLead)
		go func() {
			defer pipe.Close()
			for data := range r.input {
				// A rank need not read its input.
				_, _ = pipe.Write(data)
			}
		}()
	}
	if f.pmi == nil {
		return nil
	}
	ours, theirs, err := pmi.Channel()
	if err == nil {
		r.channel, r.cmd.ExtraFiles = &usedChannel{ReadWriteCloser: ours}, []*os.File{theirs}
	}
	return err
}

// wait reports the rank's end.
func (r *rank) wait() {
	ctx, ended := context.WithCancel(context.Background())
	outcome := make(chan *pmi.Abort, 1)
	go func() {
		var abort *pmi.Abort
		if r.channel != nil {
			abort = r.flock.pmi.Serve(ctx, r.number, r.channel, token)
		}
		if outcome <- abort; abort != nil {
			_ = r.cmd.Process.Kill()
		}
	}()
	err := r.cmd.Wait()
	ended()
	if errors.Is(err, exec.ErrWaitDelay) {
		err = nil
	}
	err = cmp.Or(err, r.streams[0].flush(), r.streams[1].flush())
	e, abort := &end{Rank: r.number}, <-outcome
	switch status := r.cmd.ProcessState.Sys().(syscall.WaitStatus); {
	case abort != nil && (!abort.IfSucceeded || r.cmd.ProcessState.Success()):
		e.Code, e.Why = abort.Code, abort.Message
	case status.Signaled():
		name := status.Signal().String()
		e.Code, e.Why = 128+int(status.Signal()), strings.ToUpper(name[:1])+name[1:]
	case status.ExitStatus() != 0:
		e.Code, e.Why = status.ExitStatus(), fmt.Sprint("Exited with exit code ", status.ExitStatus())
	case err != nil:
		e.Code, e.Why = 1, "writing the output: "+err.Error()
	}
	e.Fatal = e.Why != "" && r.channel != nil && r.channel.used.Load()
	r.flock.report(report{End: e})
}

// usedChannel notes whether a rank has spoken PMI, after which the others depend on it.
type usedChannel struct {
	io.ReadWriteCloser
	used atomic.Bool
}

func (c *usedChannel) Read(p []byte) (int, error) {
	n, err := c.ReadWriteCloser.Read(p)
	if n > 0 {
		c.used.Store(true)
	}
	return n, err
}

// lines passes on a stream in whole lines, each with the label if there is one.
type lines struct {
	label, rest []byte
	send        func([]byte) error
	// within is set while a line has been sent in part.
	within bool
}

func (l *lines) Write(data []byte) (int, error) {
	l.rest = append(l.rest, data...)
	whole := wholeLines(l.rest)
	err := l.emit(l.rest[:whole])
	l.rest = append(l.rest[:0], l.rest[whole:]...)
	return len(data), err
}

func (l *lines) flush() error {
	if l.label != nil && (len(l.rest) > 0 || l.within) {
		l.rest = append(l.rest, '\n')
	}
	return l.emit(l.rest)
}

func (l *lines) emit(data []byte) error {
	if len(data) == 0 {
		return nil
	} else if l.label == nil {
		return l.send(data)
	}
	var labelled []byte
	for line := range bytes.Lines(data) {
		if !l.within {
			labelled = append(labelled, l.label...)
		}
		labelled, l.within = append(labelled, line...), line[len(line)-1] != '\n'
	}
	return l.send(labelled)
}
