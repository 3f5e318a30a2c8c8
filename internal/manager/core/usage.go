package core

import (
	"maps"
	"time"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/record"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

// usage is one user's account in one queue. It outlives their jobs.
type usage struct {
	key, queue, user string
	seconds          map[string]float64 // up to at
	at               time.Time
	held             resource.Vector // since at
	jobs             int             // unfinished
	shim             *shim           // whose user it is, if it is not one of the cluster's
}

func (c *Core) usageOf(queue, user string) *usage {
	key := record.UsageKey(queue, user)
	u, ok := c.usage.Get(key)
	if !ok {
		u = &usage{key: key, queue: queue, user: user, seconds: map[string]float64{}}
		c.usage.Set(key, u)
	}
	return u
}

// addHeld adds to seconds what has been held from at until now.
func (u *usage) addHeld(seconds map[string]float64, now time.Time) {
	if elapsed := now.Sub(u.at).Seconds(); elapsed > 0 {
		for name, amount := range u.held.All() {
			seconds[name] += resource.ToFloat(name, amount) * elapsed
		}
	}
}

// charge follows a change in what a user holds, within the same step.
func (c *Core) charge(now time.Time, u *usage, change resource.Vector) {
	u.addHeld(u.seconds, now)
	u.at, u.held = now, u.held.Add(change)
	c.touch(ref{kind: usageRecord, name: u.key})
}

// chargePast is charge for what was held before the manager knew of it.
func (c *Core) chargePast(now time.Time, e *entry, size resource.Vector, held time.Duration) {
	u := c.usageOf(e.plan().Spec.Queue, e.user)
	c.charge(now, u, resource.Vector{})
	for name, amount := range size.All() {
		u.seconds[name] += resource.ToFloat(name, amount) * held.Seconds()
	}
}

// ListUsage returns a page of the accounts in which anything was ever held.
func (c *Core) ListUsage(request *heddlev1.ListUsageRequest) *heddlev1.ListUsageResponse {
	page := &heddlev1.ListUsageResponse{}
	c.usage.Ascend(request.PageToken, func(key string, u *usage) bool {
		if len(page.Usage) == pageSize(request.PageSize) {
			page.NextPageToken = key
			return false
		}
		if u.at.IsZero() || !within(u.queue, request.Queue) || request.User != "" && request.User != u.user {
			return true
		}
		hours := maps.Clone(u.seconds)
		u.addHeld(hours, c.now)
		for name := range hours {
			hours[name] /= time.Hour.Seconds()
		}
		page.Usage = append(page.Usage, &heddlev1.Usage{Queue: u.queue, User: u.user, Hours: hours, RecentShare: c.sched.PastUse(c.now, u.queue, u.user)})
		return true
	})
	return page
}
