package ui

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/a-h/templ"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

func (s *Server) nodePage(ctx context.Context, v *visit) (_ templ.Component, err error) {
	var node *heddlev1.Node
	for node, err = range s.client.WatchNode(ctx, v.query.Get("name")) {
		break
	}
	if err != nil {
		return nil, err
	}
	v.title = "Node " + node.Name
	jobs, p, err := s.listJobs(ctx, v, &heddlev1.ListJobsRequest{AllUsers: true, Node: node.Name})
	return nodeBody(node, jobs, p), err
}

// isRouted reports whether a node came through a router, which puts its cluster before its name.
func isRouted(n *heddlev1.Node) bool { return strings.Contains(n.Name, "/") }

// barred returns the resources of a node that are drawn as bars.
func barred(n *heddlev1.Node) []string {
	return slices.DeleteFunc(format.ResourceNames(n.Capacity), func(name string) bool {
		return n.Capacity[name] == 0 || name == resource.GPU && len(n.Devices) > 0
	})
}

// unreserved is what revocable tasks hold apart from what they were lent.
func unreserved(n *heddlev1.Node, name string) float64 { return n.Revocable[name] - n.Lent[name] }

// stretches draws what is used, and what is lent, at the two ends of what is reserved.
func stretches(n *heddlev1.Node, name string) []span {
	reserved := n.Allocated[name]
	return []span{
		{class: "reserved", to: reserved},
		{class: "revocable", from: reserved, to: reserved + unreserved(n, name)},
		{class: "used", to: n.Used[name]},
		{class: "lent", from: reserved - n.Lent[name], to: reserved},
	}
}

func describeUse(n *heddlev1.Node, name string) string {
	text := fmt.Sprintf("%s of %s reserved", format.Level(name, n.Allocated[name]), format.Level(name, n.Capacity[name]))
	if isMeasured(name) {
		text += fmt.Sprintf(", %s used, %s lent", format.Level(name, n.Used[name]), format.Level(name, n.Lent[name]))
	}
	return text
}

func describeDevice(number int, d *heddlev1.Device) string {
	switch {
	case d.Revocable > 0:
		return fmt.Sprintf("GPU %d: %s reserved, %s revocable", number, format.Share(d.Allocated), format.Share(d.Revocable))
	case d.Allocated > 0:
		return fmt.Sprintf("GPU %d: %s reserved", number, format.Share(d.Allocated))
	}
	return fmt.Sprintf("GPU %d: free", number)
}
