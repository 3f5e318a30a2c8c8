package format

import (
	"math"
	"slices"
	"strings"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

// NodeReason joins the reason for a node's state, what it says of lending, and any problem that is
// not that reason, as under an admin's drain.
func NodeReason(n *heddlev1.Node) string {
	parts := []string{n.Reason, n.LendingReason}
	if !strings.Contains(n.Reason, n.HealthProblem) {
		parts = append(parts, "unhealthy: "+n.HealthProblem)
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}

// Totals sums the nodes that are not lost, as if they were one.
func Totals(nodes []*heddlev1.Node) *heddlev1.Node {
	none := func() map[string]float64 { return map[string]float64{resource.CPU: 0, resource.Mem: 0} }
	sum := &heddlev1.Node{Capacity: none(), Allocated: none(), Used: none(), Lendable: none(), Lent: none(), Revocable: none(), RevocableUsed: none()}
	fields := func(n *heddlev1.Node) [7]map[string]float64 {
		return [...]map[string]float64{n.Capacity, n.Allocated, n.Used, n.Lendable, n.Lent, n.Revocable, n.RevocableUsed}
	}
	sums := fields(sum)
	for _, n := range nodes {
		if n.State == client.NodeLost {
			continue
		}
		sum.Running += n.Running
		for i, amounts := range fields(n) {
			for name, amount := range amounts {
				// Amounts are whole thousandths, and their sum should not show a float's error.
				sums[i][name] = math.Round((sums[i][name]+amount)*resource.Unit) / resource.Unit
			}
		}
	}
	return sum
}
