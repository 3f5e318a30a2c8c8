package ui

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/a-h/templ"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
)

const (
	// tailBytes is about the most output that one answer has. Of more, it has the newest.
	tailBytes = 256 << 10
	// catchUpTime is how long one answer reads on, so that a task which never pauses is still shown.
	catchUpTime = time.Second
)

// chooseLog returns the task that the address names, or else the first that has failed, or else the first on the page that has output or has started.
func (s *Server) chooseLog(ctx context.Context, j *jobView) (*heddlev1.Task, error) {
	if rank, err := strconv.ParseInt(j.query.Get("rank"), 10, 32); err == nil {
		task, err := s.client.Task(ctx, j.job.Id, int32(rank))
		if connect.CodeOf(err) == connect.CodeNotFound {
			return nil, nil
		}
		return task, err
	}
	if j.job.Counts.GetFailed() > 0 && j.query.Get("state") == "" {
		for task, err := range s.client.Tasks(ctx, &heddlev1.ListTasksRequest{Job: j.job.Id, State: client.StateFailed, PageSize: 1}) {
			if err != nil || task.Attempt > 0 {
				return task, err
			}
			break
		}
	}
	for _, fits := range []func(*heddlev1.Attempt) bool{(*heddlev1.Attempt).GetHasOutput, func(*heddlev1.Attempt) bool { return true }} {
		if i := slices.IndexFunc(j.tasks, func(t *heddlev1.Task) bool { return slices.ContainsFunc(t.Attempts, fits) }); i >= 0 {
			return j.tasks[i], nil
		}
	}
	return nil, nil
}

// attempt returns the one of the log's task that the address names, or else its latest.
func (j *jobView) attempt() string {
	for _, a := range j.log.Attempts {
		if number := format.Int(a.Attempt); number == j.query.Get("attempt") {
			return number
		}
	}
	return format.Int(j.log.Attempt)
}

func (j *jobView) logLink(rank int32) templ.SafeURL {
	other := visit{path: j.path, query: maps.Clone(j.query)}
	other.query.Del("attempt")
	return other.with("rank", format.Int(rank)) + "#output"
}

func (j *jobView) logSource(path string) templ.SafeURL {
	return link(path, "id", j.job.Id, "rank", format.Int(j.log.Rank), "attempt", j.attempt())
}

// logRequest leaves it to the manager to refuse numbers that mean nothing.
func logRequest(query url.Values) *heddlev1.ReadLogRequest {
	rank, _ := strconv.ParseInt(query.Get("rank"), 10, 32)
	attempt, _ := strconv.ParseInt(query.Get("attempt"), 10, 32)
	offset, _ := strconv.ParseInt(query.Get("offset"), 10, 64)
	return &heddlev1.ReadLogRequest{Job: query.Get("id"), Rank: int32(rank), Attempt: int32(attempt), Offset: offset}
}

// tail is what log.js gets. Its bytes are decoded there, since a character can straddle two answers.
type tail struct {
	Chunks []*heddlev1.LogChunk `json:"chunks"`
	Offset int64                `json:"offset,string"`
	Done   bool                 `json:"done"`
	// Skipped says that output before the chunks is left out.
	Skipped bool `json:"skipped"`
	bytes   int
}

func (t *tail) add(part *heddlev1.ReadLogResponse) {
	if t.Offset, t.Done = part.NextOffset, part.Done; part.Truncated {
		t.Chunks, t.bytes, t.Skipped = nil, 0, true
	}
	for _, chunk := range part.Chunks {
		t.Chunks, t.bytes = append(t.Chunks, chunk), t.bytes+len(chunk.Data)
		for t.bytes-len(t.Chunks[0].Data) >= tailBytes {
			t.Chunks, t.bytes, t.Skipped = t.Chunks[1:], t.bytes-len(t.Chunks[0].Data), true
		}
	}
}

// serveLog does not wait for output: a browser has six connections to a server, for all of its tabs.
func (s *Server) serveLog(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	request, began := logRequest(r.URL.Query()), time.Now()
	t := tail{Offset: request.Offset}
	for part, err := range s.client.Log(ctx, request) {
		if err != nil {
			http.Error(w, explain(err), statusOf(err))
			return
		}
		if t.add(part); time.Since(began) > catchUpTime {
			break
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(t)
}

func (s *Server) downloadLog(w http.ResponseWriter, r *http.Request) {
	request, begun := logRequest(r.URL.Query()), false
	name := fmt.Sprintf("job-%s-rank-%d-attempt-%d.log", strings.ReplaceAll(request.Job, "/", "-"), request.Rank, request.Attempt)
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	for part, err := range s.client.Log(r.Context(), request) {
		if err != nil && begun {
			// The browser must not take a part for the whole.
			panic(http.ErrAbortHandler)
		} else if err != nil {
			w.Header().Del("Content-Disposition")
			http.Error(w, explain(err), statusOf(err))
			return
		}
		for _, chunk := range part.Chunks {
			begun = true
			_, _ = w.Write(chunk.Data)
		}
	}
}
