package core

import (
	"fmt"
	"maps"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
	"github.com/heddle-scheduler/heddle/internal/queuefile"
	"github.com/heddle-scheduler/heddle/internal/record"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
)

// SetQueues replaces the tree of queues, whole or not at all.
func (c *Core) SetQueues(file *queuefile.File) error {
	r := &recordv1.Queues{File: file.Content()}
	for _, q := range c.sched.InUse() {
		if file.Queue(q.Name) == nil {
			r.Draining = append(r.Draining, &recordv1.DrainingQueue{Path: q.Name, Max: amountRecords(q.Max), UserMax: amountRecords(q.UserMax)})
		}
	}
	if proto.Size(r) > record.MaxBytes-stepBytes/4 {
		return refuse(connect.CodeResourceExhausted, "the file removes %d queues that have jobs, which is too many at once; remove them in parts", len(r.Draining))
	}
	c.reserve(stepOps, proto.Size(r)+recordOverhead)
	c.configure(file, r)
	c.touch(ref{kind: queuesRecord})
	c.rerouteShims(c.now)
	c.respread()
	return nil
}

func (c *Core) restoreQueues(r *recordv1.Queues) error {
	file, err := queuefile.Parse("the queue file", r.File)
	if err == nil {
		c.configure(file, r)
	}
	return err
}

func (c *Core) configure(file *queuefile.File, r *recordv1.Queues) {
	config := file.Sched()
	for _, q := range r.Draining {
		config.Draining = append(config.Draining, sched.QueueConfig{Name: q.Path, Max: amountsOf(q.Max), UserMax: amountsOf(q.UserMax)})
	}
	c.queues, c.queuesRecord = file, r
	c.sched.Configure(config)
	c.masters.gateChanged = true
}

func amountRecords(amounts []sched.Amount) (records []*recordv1.Amount) {
	for _, a := range amounts {
		records = append(records, &recordv1.Amount{Name: a.Name, Value: a.Value, Percent: a.Percent})
	}
	return records
}

func amountsOf(records []*recordv1.Amount) (amounts []sched.Amount) {
	for _, r := range records {
		amounts = append(amounts, sched.Amount{Name: r.Name, Value: r.Value, Percent: r.Percent})
	}
	return amounts
}

// QueueFile returns the file in force.
func (c *Core) QueueFile() []byte { return c.queues.Content() }

// QueueWarnings says what a file allows but may not mean, on this cluster as it is.
func (c *Core) QueueWarnings(file *queuefile.File) []string {
	warnings := append(file.Warnings(c.sched.Capacity()), file.Pitfalls(c.nodeSpecs())...)
	for q := range c.sched.Queues() {
		if q.Apps > 0 && file.Queue(q.Path) == nil {
			warnings = append(warnings, fmt.Sprintf("queue %s is left out; it takes no new jobs, and stays until its unfinished ones have ended (%d)", q.Path, q.Apps))
		}
	}
	return warnings
}

func (c *Core) nodeSpecs() (specs []sched.NodeSpec) {
	for _, n := range c.nodes.Values() {
		if n.place != nil {
			specs = append(specs, n.place.NodeSpec)
		}
	}
	return specs
}

// ListQueues returns a page of queues.
func (c *Core) ListQueues(request *heddlev1.ListQueuesRequest) (*heddlev1.ListQueuesResponse, error) {
	from, err := c.placeOf(request.PageToken)
	page, place := &heddlev1.ListQueuesResponse{}, uint64(0)
	for q := range c.sched.Queues() {
		if len(page.Queues) == pageSize(request.PageSize) {
			page.NextPageToken = c.cursor(place)
			break
		}
		if place++; place > from {
			page.Queues = append(page.Queues, queueView(q))
		}
	}
	return page, err
}

func queueView(q sched.QueueStatus) *heddlev1.Queue {
	view := &heddlev1.Queue{
		Name: q.Path, State: "open", Weight: q.Weight, Policy: string(q.Policy), Share: q.Share, Jobs: int32(q.Apps),
		Guaranteed: inAPIUnits(maps.Collect(q.Guaranteed.All())), Max: inAPIUnits(q.Max), UserMax: inAPIUnits(q.UserMax),
		Allocated: q.Allocated.Map(), Preemptible: q.Preemptible.Map(), Revocable: q.Revocable.Map(), Pending: q.Pending,
	}
	if q.Draining {
		view.State = "draining"
	}
	return view
}

func inAPIUnits(amounts map[string]int64) map[string]float64 {
	converted := map[string]float64{}
	for name, amount := range amounts {
		converted[name] = resource.ToFloat(name, amount)
	}
	return converted
}

// within reports whether a queue is the other, or beneath it. Every queue is within "".
func within(queue, other string) bool {
	rest, ok := strings.CutPrefix(queue, other)
	return ok && (other == "" || rest == "" || rest[0] == '.')
}
