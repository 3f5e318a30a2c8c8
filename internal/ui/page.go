package ui

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"

	"connectrpc.com/connect"
	"github.com/a-h/templ"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
)

const (
	// patience is how long a page waits for the cluster.
	patience = 10 * time.Second
	// pageRows is the length of a page of jobs or tasks.
	pageRows = 50
	// longestTrail bounds a page's address. From further on, the way back ends at the first page.
	longestTrail = 20

	partnersSection = "Shims and clusters"
)

var sections = []struct{ name, path string }{{"Cluster", "./"}, {"Queues", "queues"}, {"Jobs", "jobs"}, {partnersSection, "partners"}}

// visit is one request for a page, and what its frame shows.
type visit struct {
	path    string
	query   url.Values
	section string
	title   string
	// cluster is nil if that did not answer.
	cluster *heddlev1.GetClusterResponse
	// missing is the clusters that a router has left out.
	missing []*heddlev1.MissingCluster
}

// page serves what load returns within the frame, or else why that failed.
func (s *Server) page(section string, load func(context.Context, *visit) (templ.Component, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		v := &visit{path: "." + r.URL.Path, query: r.URL.Query(), section: section, title: section}
		var body templ.Component
		var err error
		if v.cluster, err = s.client.Cluster(ctx); err == nil {
			body, err = load(ctx, v)
		}
		status := http.StatusOK
		if err != nil {
			status = statusOf(err)
			body = failure(status, explain(err))
		}
		templ.Handler(frame(v, body), templ.WithStatus(status)).ServeHTTP(w, r)
	})
}

func statusOf(err error) int {
	switch connect.CodeOf(err) {
	case connect.CodeNotFound, connect.CodeFailedPrecondition:
		return http.StatusNotFound
	case connect.CodeInvalidArgument:
		return http.StatusBadRequest
	case connect.CodePermissionDenied, connect.CodeUnauthenticated:
		return http.StatusForbidden
	}
	return http.StatusServiceUnavailable
}

func explain(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Sprintf("the manager has not answered within %v", patience)
	}
	return err.Error()
}

// all collects a list. It takes what a router has, and notes which clusters that lacks.
func all[Item any](v *visit, items iter.Seq2[Item, error]) (list []Item, _ error) {
	for item, err := range items {
		if incomplete, ok := errors.AsType[*client.IncompleteError](err); ok {
			v.miss(incomplete.Missing)
		} else if err != nil {
			return nil, err
		} else {
			list = append(list, item)
		}
	}
	return list, nil
}

func (v *visit) miss(clusters []*heddlev1.MissingCluster) {
	for _, c := range clusters {
		if !slices.ContainsFunc(v.missing, func(known *heddlev1.MissingCluster) bool { return known.Name == c.Name }) {
			v.missing = append(v.missing, c)
		}
	}
}

// choice returns a parameter if it is one of these, and else the first of them.
func (v *visit) choice(name string, allowed ...string) string {
	return allowed[max(slices.Index(allowed, v.query.Get(name)), 0)]
}

// with returns this page's address with a parameter replaced. No value removes it.
func (v *visit) with(name string, values ...string) templ.SafeURL {
	query := maps.Clone(v.query)
	query[name] = values
	return templ.SafeURL(v.path + "?" + query.Encode())
}

// link returns the address of a page, with pairs of parameters' names and values.
func link(path string, pairs ...string) templ.SafeURL {
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		query.Set(pair[0], pair[1])
	}
	return templ.SafeURL(path + "?" + query.Encode())
}

// paging is the links around a page of a list. One that is "" leads nowhere.
type paging struct{ first, previous, next templ.SafeURL }

// fillPage fetches a page of a list, of which one call may give only a part. The API's tokens lead only forward,
// so the address keeps those that led here, as "from".
func fillPage[Item any](v *visit, fetch func(token string, size int32) ([]Item, string, error)) (items []Item, p paging, _ error) {
	trail, token := v.query["from"], ""
	if len(trail) > 0 {
		token, p.first, p.previous = trail[len(trail)-1], v.with("from"), v.with("from", trail[:len(trail)-1]...)
	}
	for len(items) < pageRows {
		some, next, err := fetch(token, int32(pageRows-len(items)))
		if items, token = append(items, some...), next; err != nil || next == "" {
			return items, p, err
		}
	}
	p.next = v.with("from", slices.Concat(trail[max(len(trail)-longestTrail, 0):], []string{token})...)
	return items, p, nil
}
