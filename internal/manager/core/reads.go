package core

import (
	"slices"
	"strconv"
	"strings"

	"connectrpc.com/connect"
	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
	"github.com/heddle-scheduler/heddle/internal/suggest"
)

const (
	maxPage = 1000
	// maxScan is how many items one page may pass over, so that a rare match cannot hold up the loop.
	maxScan = 100_000
	// maxPageAttempts cuts a page of tasks that have many attempts each.
	maxPageAttempts = 5000
)

func pageSize(asked int32) int {
	if asked <= 0 {
		return maxPage
	}
	return min(int(asked), maxPage)
}

func pageByName[T, View any](all *btree.Map[string, T], token string, size int32, view func(T) View) (page []View, next string) {
	all.Ascend(token, func(name string, item T) bool {
		if len(page) == pageSize(size) {
			next = name
			return false
		}
		page = append(page, view(item))
		return true
	})
	return page, next
}

// cursor is a page token for a place in a list of jobs or tasks. It is good for this incarnation only.
func (c *Core) cursor(place uint64) string {
	return c.cluster.Incarnation + "." + strconv.FormatUint(place, 10)
}

func (c *Core) placeOf(token string) (uint64, error) {
	if token == "" {
		return 0, nil
	}
	number, ours := strings.CutPrefix(token, c.cluster.Incarnation+".")
	place, err := strconv.ParseUint(number, 10, 63)
	if !ours || err != nil {
		return 0, refuse(connect.CodeInvalidArgument, "the page token is not one of this cluster's; start again from the first page")
	}
	return place, nil
}

// GetJob returns a job with its events and, to its user or an admin, its specification.
func (c *Core) GetJob(caller *User, request *heddlev1.GetJobRequest) (*heddlev1.GetJobResponse, error) {
	e, err := c.findJob(request.Id)
	if request.WithEnv {
		e, err = c.ownJob(caller, request.Id, "read its environment")
	}
	if err != nil {
		return nil, err
	}
	response := &heddlev1.GetJobResponse{Job: c.jobView(caller, e)}
	for _, event := range e.Events {
		response.Events = append(response.Events, &heddlev1.Event{
			Number: int32(event.Number), Time: stamp(event.Time), Type: event.Type, Message: e.messageFor(caller, event.Message),
		})
	}
	if !e.ownedBy(caller) {
		return response, nil
	}
	response.Spec = proto.CloneOf(e.plan().Spec)
	if !request.WithEnv {
		for _, g := range response.Spec.Groups {
			g.Env = nil
		}
		return response, nil
	}
	response.Spec.Env = map[string]string{}
	for _, variable := range e.plan().Env {
		key, value, _ := strings.Cut(variable, "=")
		response.Spec.Env[key] = value
	}
	return response, nil
}

// ListTasks returns a page of a job's tasks.
func (c *Core) ListTasks(caller *User, request *heddlev1.ListTasksRequest) (*heddlev1.ListTasksResponse, error) {
	e, err := c.findJob(request.Job)
	if err != nil {
		return nil, err
	}
	if err := checkState(request.State); err != nil {
		return nil, err
	}
	place, err := c.placeOf(request.PageToken)
	from, end := int(place), e.Ranks.Len()
	if request.Rank != nil {
		from, err = e.indexOf(*request.Rank)
		end = from + 1
	}
	if err != nil {
		return nil, err
	}
	page, attempts := &heddlev1.ListTasksResponse{}, 0
	for index := from; index < end; index++ {
		if index-from == maxScan || len(page.Tasks) == pageSize(request.PageSize) || attempts >= maxPageAttempts {
			page.NextPageToken = c.cursor(uint64(index))
			break
		}
		if request.State == "" || request.State == string(e.TaskState(index)) {
			task := taskView(caller, e, index)
			page.Tasks, attempts = append(page.Tasks, task), attempts+len(task.Attempts)
		}
	}
	return page, nil
}

// checkState refuses a filter that no job or task could pass.
func checkState(state string) error {
	states := []string{string(job.Pending), string(job.Running), string(job.Succeeded), string(job.Failed), string(job.Cancelled)}
	if state != "" && !slices.Contains(states, state) {
		return invalid(suggest.Unknown("state", clip(state, 40), states))
	}
	return nil
}

func (e *entry) indexOf(rank int32) (int, error) {
	index, ok := e.Ranks.Index(int(rank))
	if !ok {
		return 0, refuse(connect.CodeNotFound, "job %s has no rank %d; its ranks are %s", e.name, rank, e.Ranks.Brief())
	}
	return index, nil
}

// WatchJob returns the next message for a watcher, and the topic that says when to ask again. told is the watcher's place among the outputs.
func (c *Core) WatchJob(caller *User, request *heddlev1.WatchJobRequest, told *int) (*heddlev1.WatchJobResponse, Topic, error) {
	e, err := c.findJob(request.Id)
	if request.Outputs {
		e, err = c.ownJob(caller, request.Id, "read its logs")
	}
	if err != nil {
		return nil, Topic{}, err
	}
	response := &heddlev1.WatchJobResponse{}
	if request.Outputs {
		from, _ := slices.BinarySearchFunc(e.outputs, *told+1, func(o output, number int) int { return o.number - number })
		for _, o := range e.outputs[from:min(len(e.outputs), from+maxPage)] {
			response.Outputs, *told = append(response.Outputs, attemptView(caller, e, o.Attempt)), o.number
		}
		if from+maxPage < len(e.outputs) {
			return response, Topic{Job: e.name}, nil
		}
	}
	response.Job = c.jobView(caller, e)
	if a := e.Latest(0); e.plan().Spec.Stdin && a != nil && !a.Ended() {
		response.InputAttempt = int32(a.Number)
	}
	return response, Topic{Job: e.name}, nil
}

// ListNodes returns a page of nodes.
func (c *Core) ListNodes(request *heddlev1.ListNodesRequest) *heddlev1.ListNodesResponse {
	nodes, next := pageByName(&c.nodes, request.PageToken, request.PageSize, c.nodeView)
	return &heddlev1.ListNodesResponse{Nodes: nodes, NextPageToken: next}
}

// GetNode returns one node.
func (c *Core) GetNode(name string) (*heddlev1.Node, error) {
	n, err := c.findNode(name)
	if err != nil {
		return nil, err
	}
	return c.nodeView(n), nil
}
