package ui

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/a-h/templ"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

const (
	// cardsPerPage is how many nodes are drawn in full. A cluster with more also gets a tile for each, up to mostTiles.
	cardsPerPage = 24
	mostTiles    = 10_000
	// shades is how many colours a tile can have, beside the one for nothing.
	shades = 5
)

var spans = map[string]time.Duration{"15m": 15 * time.Minute, "1h": time.Hour, "6h": 6 * time.Hour, "24h": 24 * time.Hour}

type clusterView struct {
	*visit
	totals  *heddlev1.Node
	samples *heddlev1.ListSamplesResponse
	span    time.Duration
	// states counts all nodes, and found has those that the search finds.
	nodes  int
	states map[string]int
	found  []*heddlev1.Node
	cards  []*heddlev1.Node
	paging paging
	// The tiles are shaded by this measure of this resource.
	measure, resource string
}

func (s *Server) clusterPage(ctx context.Context, v *visit) (templ.Component, error) {
	nodes, err := all(v, s.client.Nodes(ctx, nil))
	if err != nil {
		return nil, err
	}
	c := &clusterView{visit: v, totals: format.Totals(nodes), nodes: len(nodes), states: map[string]int{}, span: spans[v.choice("span", "15m", "1h", "6h", "24h")]}
	if c.samples, err = s.client.Samples(ctx, &heddlev1.ListSamplesRequest{Span: durationpb.New(c.span)}); err != nil {
		return nil, err
	}
	c.measure, c.resource, _ = strings.Cut(v.choice("shade", "reserved-cpu", "used-cpu", "lent-cpu", "reserved-mem", "used-mem", "lent-mem", "reserved-gpu"), "-")
	words := strings.Fields(strings.ToLower(v.query.Get("q")))
	for _, n := range nodes {
		if c.states[n.State]++; hasAll(n, words) {
			c.found = append(c.found, n)
		}
	}
	c.turnPage()
	return clusterBody(c), nil
}

func hasAll(n *heddlev1.Node, words []string) bool {
	if len(words) == 0 {
		return true
	}
	text := strings.ToLower(n.Name + " " + n.State + " " + format.Pairs(n.Labels))
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

func (c *clusterView) turnPage() {
	last := max(len(c.found)-1, 0) / cardsPerPage
	page, _ := strconv.Atoi(c.query.Get("from"))
	page = min(max(page, 0), last)
	c.cards = c.found[page*cardsPerPage : min((page+1)*cardsPerPage, len(c.found))]
	if page > 0 {
		c.paging.first, c.paging.previous = c.with("from")+"#cards", c.with("from", strconv.Itoa(page-1))+"#cards"
	}
	if page < last {
		c.paging.next = c.with("from", strconv.Itoa(page+1)) + "#cards"
	}
}

// charted returns the resources that get a chart.
func (c *clusterView) charted() []string {
	return slices.DeleteFunc(format.ResourceNames(), func(name string) bool { return name == resource.GPU && c.totals.Capacity[name] == 0 })
}

// chart returns what chart.js draws.
func (c *clusterView) chart(name string) string {
	var times []int64
	series := map[string][]*float64{}
	add := func(at int64, s *heddlev1.Sample) {
		times = append(times, at)
		for label, amounts := range map[string]map[string]float64{"capacity": s.GetCapacity(), "reserved": s.GetAllocated(), "used": s.GetUsed(), "lent": s.GetLent()} {
			switch {
			case !isMeasured(name) && (label == "used" || label == "lent"):
			case s == nil:
				series[label] = append(series[label], nil)
			default:
				series[label] = append(series[label], new(math.Round(100*amounts[name])/100))
			}
		}
	}
	for i, s := range c.samples.Samples {
		// A point with no values breaks the lines where the manager was away.
		if i > 0 && s.Time.Seconds-times[len(times)-1] > 3*c.samples.Interval.GetSeconds() {
			add(s.Time.Seconds-1, nil)
		}
		add(s.Time.Seconds, s)
	}
	data, _ := json.Marshal(map[string]any{"times": times, "series": series, "bytes": name == resource.Mem}) // Finite numbers always encode.
	return string(data)
}

// tile returns a node's class on the map, and the same in words.
func (c *clusterView) tile(n *heddlev1.Node) (class, label string) {
	amounts := map[string]float64{"reserved": n.Allocated[c.resource], "used": n.Used[c.resource], "lent": n.Lent[c.resource]}
	part, whole := amounts[c.measure], n.Capacity[c.resource]
	switch {
	case n.State != client.NodeReady:
		return "off " + string(format.ToneOf(n.State)), n.Name + ": " + n.State
	case whole == 0:
		return "lacks", n.Name + ": no " + resourceTitle(c.resource)
	}
	return "s" + strconv.Itoa(int(math.Ceil(shades*min(part/whole, 1)))),
		fmt.Sprintf("%s: %s of %s %s", n.Name, format.Level(c.resource, part), format.Level(c.resource, whole), c.measure)
}
