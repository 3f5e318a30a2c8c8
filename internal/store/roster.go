package store

import (
	"context"
	"iter"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/heddle-scheduler/heddle/internal/record"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// Roster is what a manager needs to know while it does not lead.
type Roster struct {
	// Managers holds the address of each that runs, in the order in which they lead.
	Managers []string
	// Cluster is the cluster's record, or nil before it is founded.
	Cluster []byte

	revision int64
}

// Roster returns the roster as it is now.
func (e *Etcd) Roster(ctx context.Context) (Roster, error) {
	result, err := e.read(ctx, nil,
		clientv3.OpGet(e.Prefix+electionKey+"/", clientv3.WithPrefix(), clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend)),
		clientv3.OpGet(e.Prefix+dataKey+record.ClusterKey), clientv3.OpGet(e.Prefix+formatKey),
	)
	if err != nil {
		return Roster{}, err
	}
	roster := Roster{revision: result.Header.Revision}
	for _, kv := range result.Responses[0].GetResponseRange().Kvs {
		// One that was killed and started again has two keys for a while.
		if !slices.Contains(roster.Managers, string(kv.Value)) {
			roster.Managers = append(roster.Managers, string(kv.Value))
		}
	}
	for _, kv := range result.Responses[1].GetResponseRange().Kvs {
		roster.Cluster = kv.Value
	}
	for _, kv := range result.Responses[2].GetResponseRange().Kvs {
		err = checkFormat(string(kv.Value))
	}
	return roster, err
}

// Rosters yields the roster, and again after each change, until ctx ends. It waits out any failure of etcd.
func (e *Etcd) Rosters(ctx context.Context) iter.Seq[Roster] {
	return func(yield func(Roster) bool) {
		for ctx.Err() == nil {
			roster, err := e.Roster(ctx)
			if err == nil && !yield(roster) {
				return
			}
			if err != nil || !e.awaitChange(ctx, roster.revision) {
				sleep.For(ctx, readRetry)
			}
		}
	}
}

// awaitChange returns false if the watch has failed.
func (e *Etcd) awaitChange(ctx context.Context, revision int64) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var change clientv3.WatchResponse
	select {
	case change = <-e.Client.Watch(ctx, e.Prefix+electionKey+"/", clientv3.WithPrefix(), clientv3.WithRev(revision+1)):
	case change = <-e.Client.Watch(ctx, e.Prefix+dataKey+record.ClusterKey, clientv3.WithRev(revision+1)):
	}
	return len(change.Events) > 0
}
