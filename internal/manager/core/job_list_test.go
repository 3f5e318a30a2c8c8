package core

import (
	"strings"
	"testing"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

func TestJobsAreFoundByWordsStateAndNodeFromEitherEnd(t *testing.T) {
	w := newWorld(t, cores(1))
	for i, name := range []string{"Träin small", "sweep", "TRÄIN large", "sweep"} {
		w.submit(specOf(1, func(spec *heddlev1.JobSpec) { spec.Name = name }))
		if w.settle(); i == 0 {
			w.finishAll()
		}
	}
	for request, want := range map[*heddlev1.ListJobsRequest]string{
		{}:                                       "2 3 4",
		{Finished: true, NewestFirst: true}:      "4 3 2 1",
		{Finished: true, Search: "träin"}:        "1 3",
		{Search: " admin  LARGE default"}:        "3",
		{Search: "4"}:                            "4",
		{State: "succeeded"}:                     "1",
		{State: "pending", Search: "swe"}:        "4",
		{Queue: "default"}:                       "2 3 4",
		{Queue: "def"}:                           "",
		{Node: "n0"}:                             "2",
		{Search: strings.Repeat("x", maxSearch)}: "",
	} {
		var got []string
		for request.PageSize = 1; ; {
			page, err := w.ListJobs(w.admin(), request)
			w.ok(err)
			for _, job := range page.Jobs {
				got = append(got, job.Id)
			}
			if request.PageToken = page.NextPageToken; request.PageToken == "" {
				break
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%v finds %v, want %s", request, got, want)
		}
	}
	if _, err := w.ListJobs(w.admin(), &heddlev1.ListJobsRequest{Search: strings.Repeat("x", maxSearch+1)}); connect.CodeOf(err) != connect.CodeInvalidArgument {
		t.Errorf("a search past the limit: %v", err)
	}
}
