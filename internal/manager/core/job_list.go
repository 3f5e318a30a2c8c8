package core

import (
	"bytes"
	"cmp"
	"math"
	"strings"

	"connectrpc.com/connect"
	"github.com/tidwall/btree"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/job"
)

const (
	maxSearch = 256
	// maxSearchScan is maxScan for a search, which looks into each specification.
	maxSearchScan = 20_000
)

// ListJobs returns a page of jobs.
func (c *Core) ListJobs(caller *User, request *heddlev1.ListJobsRequest) (*heddlev1.ListJobsResponse, error) {
	from, err := c.placeOf(request.PageToken)
	if err := cmp.Or(err, checkState(request.State)); err != nil {
		return nil, err
	}
	if len(request.Search) > maxSearch {
		return nil, refuse(connect.CodeInvalidArgument, "the search has %d bytes, and the limit is %d", len(request.Search), maxSearch)
	}
	jobs, err := c.candidates(request)
	if err != nil {
		return nil, err
	}
	walk, budget := jobs.Ascend, maxScan
	if request.NewestFirst {
		walk, from = jobs.Descend, cmp.Or(from, math.MaxUint64)
	}
	search := c.newSearch(request)
	if !search.findsAll() {
		budget = maxSearchScan
	}
	page := &heddlev1.ListJobsResponse{}
	walk(from, func(id uint64, e *entry) bool {
		if budget--; budget < 0 || len(page.Jobs) == pageSize(request.PageSize) {
			page.NextPageToken = c.cursor(id)
			return false
		}
		if (request.AllUsers || e.user == caller.Name) && (request.State == "" || request.State == string(e.State())) && search.finds(e) {
			page.Jobs = append(page.Jobs, c.jobView(caller, e))
		}
		return true
	})
	return page, nil
}

// candidates returns the fewest jobs that are sure to include all that a request is for.
func (c *Core) candidates(request *heddlev1.ListJobsRequest) (*btree.Map[uint64, *entry], error) {
	switch state := job.State(request.State); {
	case request.Node != "":
		n, err := c.findNode(request.Node)
		if err != nil {
			return nil, err
		}
		var holders btree.Map[uint64, *entry]
		for _, held := range heldOn(n) {
			holders.Set(held.job.id, held.job)
		}
		return &holders, nil
	case state == job.Pending || state == job.Running || state == "" && !request.Finished:
		return &c.active, nil
	}
	return &c.jobs, nil
}

// search is a queue's path, words in lower case, and room for the text in which to look for them.
type search struct {
	queue string
	words [][]byte
	text  []byte
}

func (c *Core) newSearch(request *heddlev1.ListJobsRequest) *search {
	s := &search{queue: c.local(request.Queue)}
	for word := range strings.FieldsSeq(request.Search) {
		s.words = append(s.words, bytes.ToLower([]byte(c.local(word))))
	}
	return s
}

func (s *search) findsAll() bool { return s.queue == "" && len(s.words) == 0 }

func (s *search) finds(e *entry) bool {
	if s.findsAll() {
		return true
	}
	name, queue := e.revisions[len(e.revisions)-1].labels()
	if !within(string(queue), s.queue) {
		return false
	}
	s.text = append(append(append(append(append(s.text[:0], name...), ' '), e.user...), ' '), queue...)
	text := bytes.ToLower(s.text)
	for _, word := range s.words {
		if string(word) != e.name && !bytes.Contains(text, word) {
			return false
		}
	}
	return true
}
