package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

const (
	managerCheck, clockCheck, nodesCheck check = "manager", "clock", "nodes"

	// Past mostSkew, times in timelines and traces come out of order. Past fatalSkew, a new certificate may not be valid yet.
	mostSkew, fatalSkew = 2 * time.Second, 24 * time.Hour
	setClock            = "have every machine follow a time server, as `timedatectl set-ntp true` does"
)

func examineCluster(ctx context.Context, path string) []Finding {
	cfg, err := client.LoadConfig(path)
	if errors.Is(err, fs.ErrNotExist) && path+os.Getenv("HEDDLE_CONFIG") == "" {
		return []Finding{managerCheck.fails(Note, err)}
	} else if err != nil {
		return []Finding{managerCheck.fails(Problem, err)}
	}
	findings, reached := checkManagers(ctx, cfg)
	if !reached {
		return findings
	}
	c, err := client.New(cfg, client.Patience(0))
	if err != nil {
		return append(findings, managerCheck.fails(Problem, err))
	}
	defer c.Close()
	sent := time.Now()
	cluster, err := c.Cluster(ctx)
	if err != nil {
		return append(findings, managerCheck.fails(Problem, err))
	}
	findings = append(findings,
		managerCheck.finds(OK, "cluster %s runs %s, and knows you as %s", cluster.Name, cluster.Version, cluster.Caller.GetName()),
		checkSkew(sent, cluster.Time.AsTime(), time.Now()))
	var nodes []*heddlev1.Node
	for node, err := range c.Nodes(ctx, nil) {
		if err != nil {
			return append(findings, nodesCheck.fails(Warning, err))
		}
		nodes = append(nodes, node)
	}
	return append(findings, checkNodes(nodes, cluster.Version)...)
}

// checkSkew counts only the difference that the call's own duration cannot explain.
func checkSkew(sent, theirs, answered time.Time) Finding {
	skew, way := sent.Sub(theirs), "ahead of"
	if skew < 0 {
		skew, way = theirs.Sub(answered), "behind"
	}
	status := Warning
	if skew <= mostSkew {
		return clockCheck.finds(OK, "it agrees with the manager's")
	} else if skew >= fatalSkew {
		status = Problem
	}
	return clockCheck.finds(status, "it is %s %s the manager's", resource.FormatDuration(skew.Round(time.Second)), way).so(setClock)
}

func checkNodes(nodes []*heddlev1.Node, version string) (findings []Finding) {
	if len(nodes) == 0 {
		return []Finding{nodesCheck.finds(Warning, "the cluster has none").so("start `heddle agent --join-file FILE`, with a token from `heddle nodes token`")}
	}
	loopback := func(n *heddlev1.Node) bool { return n.Address == "localhost" || net.ParseIP(n.Address).IsLoopback() }
	spread := slices.ContainsFunc(nodes, func(n *heddlev1.Node) bool { return !loopback(n) })
	for _, test := range []struct {
		status       Status
		what, advice string
		is           func(*heddlev1.Node) bool
	}{
		{Warning, "silent", "start their agents, or give them up with `heddle nodes remove`",
			func(n *heddlev1.Node) bool { return n.State == client.NodeUnreachable || n.State == client.NodeLost }},
		{Warning, "unhealthy", "`heddle nodes` has what their checks have found",
			func(n *heddlev1.Node) bool { return n.HealthProblem != "" }},
		{Warning, "without cgroups, so with no limits on tasks", "run `heddle doctor` there, as the agent's account",
			func(n *heddlev1.Node) bool { return n.Isolation == "none" }},
		{Warning, "with a loopback address, which a gang's tasks on other nodes cannot reach", "restart their agents with --advertise HOST",
			func(n *heddlev1.Node) bool { return spread && loopback(n) }},
		{Note, "of another version than the manager", "upgrade them when it suits; their tasks go on",
			func(n *heddlev1.Node) bool { return n.Version != version }},
	} {
		var names []string
		for _, n := range nodes {
			if test.is(n) {
				names = append(names, n.Name)
			}
		}
		if len(names) > 0 {
			findings = append(findings, nodesCheck.finds(test.status, "%s: %s", test.what, firstFew(names)).so("%s", test.advice))
		}
	}
	if findings == nil {
		return []Finding{nodesCheck.finds(OK, "%s, all connected and healthy", format.Count(len(nodes), "node"))}
	}
	return findings
}

func firstFew(names []string) string {
	const shown = 5
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
