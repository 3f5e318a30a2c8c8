package cli

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/format"
)

const (
	// waitingTick is how long a job waits before that is worth a line, and the time between drawings of it.
	waitingTick = time.Second
	// A reason is worked out when it is read, so no watch tells of its changes. It is asked for ever less often, within these bounds.
	soonestReason, latestReason = 2 * time.Second, 30 * time.Second
	barWidth                    = 16
)

// waiting tells how a job stands while a command waits for it. A terminal gets one line that is kept
// up to date. Anything else gets a note when the code of the reason for waiting changes.
type waiting struct {
	client *client.Client
	out    *output.Merger
	// drawn says whether a job is one to draw a line for.
	drawn func(*heddlev1.Job) bool
	job   atomic.Pointer[heddlev1.Job]
	stop  func()
	// looping belongs to the caller of update.
	looping bool
}

func newWaiting(ctx context.Context, c *client.Client, out *output.Merger, drawn func(*heddlev1.Job) bool) *waiting {
	w := &waiting{client: c, out: out, drawn: drawn}
	ctx, cancel := context.WithCancel(ctx)
	var work sync.WaitGroup
	work.Go(func() { w.tell(ctx) })
	work.Go(func() { w.askReasons(ctx) })
	w.stop = func() { cancel(); work.Wait() }
	return w
}

// update takes what a watch has sent.
func (w *waiting) update(job *heddlev1.Job) {
	looped := w.looping
	if w.looping = job.ReasonCode == client.ReasonRestartLoop; w.looping && !looped {
		w.out.Note("%s", format.Outcome(job))
	}
	if before := w.job.Swap(job); before != nil && w.drawn(before) && !w.drawn(job) {
		w.out.Status("")
	}
}

func (w *waiting) tell(ctx context.Context) {
	ticker := time.NewTicker(waitingTick)
	defer ticker.Stop()
	for noted, drew := "", false; ; {
		select {
		case <-ctx.Done():
			if drew {
				w.out.Status("")
			}
			return
		case <-ticker.C:
		}
		job, terminal := w.job.Load(), w.out.HasStatus()
		switch {
		case job == nil:
		case terminal && w.drawn(job):
			w.out.Status(progressLine(job))
			drew = true
		case drew:
			w.out.Status("")
			drew = false
		case job.State != client.StatePending:
			noted = ""
		case job.ReasonCode != noted && job.ReasonCode != client.ReasonRestartLoop:
			noted = job.ReasonCode
			w.out.Note("%s", format.Outcome(job))
		}
	}
}

func (w *waiting) askReasons(ctx context.Context) {
	for began := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(max(time.Since(began)/20, soonestReason), latestReason)):
		}
		if job := w.job.Load(); job.GetState() == client.StatePending {
			if response, err := w.client.Job(ctx, &heddlev1.GetJobRequest{Id: job.Id}); err == nil {
				// What the watch has sent meanwhile may be newer.
				w.job.CompareAndSwap(job, response.Job)
			}
		}
	}
}

func progressLine(job *heddlev1.Job) string {
	text := fmt.Sprintf("job %s has waited %s: %s", job.Id, format.Elapsed(job.SubmittedAt, nil), job.Reason)
	switch done, known := format.Progress(job); {
	case job.StartedAt == nil:
	case job.State == client.StatePending:
		text = format.Outcome(job)
	case known:
		filled := int(done * barWidth)
		bar := strings.Repeat("#", filled) + strings.Repeat("-", barWidth-filled)
		text = fmt.Sprintf("job %s [%s] %d%% after %s: %s", job.Id, bar, int(100*done), format.Elapsed(job.StartedAt, nil), format.Tasks(job))
	default:
		text = fmt.Sprintf("job %s has run %s: %s", job.Id, format.Elapsed(job.StartedAt, nil), format.Tasks(job))
	}
	return format.Printable(strings.TrimSuffix(text, ": "))
}
