package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// etcd's quota counts old revisions, so they are dropped after this many bytes of writes, or fewer under a small quota.
	mostWritten = 16 << 20
	// keyOverhead is about what etcd keeps with each revision of a key, beside the key and the value.
	keyOverhead = 64
	// longestCompaction gives up on a member that does not answer.
	longestCompaction = 2 * time.Minute

	inspectEvery = time.Minute
	// leastFree keeps the room that each compaction frees, and the next writes fill, from counting as waste.
	leastFree = 8 * mostWritten
	// quickCopy is how much a member copies in well under the life of a leader's lease.
	quickCopy = 32 << 20
)

// compaction is when old revisions are next dropped, and which.
type compaction struct {
	every, written int64
	// mark is the commit number at the last compaction. Compaction is for all of etcd's users, so the next goes
	// only that far, and leaves them the revisions that they may be reading.
	mark int64
	// due holds the newest revision up to which a compaction is wanted.
	due chan int64
}

// SetQuota fits compaction to etcd's quota. It comes before Load.
func (s *Store) SetQuota(quota int64) { s.old.every = min(mostWritten, quota/32) }

// planCompaction asks for one, if enough has been written since the last time.
func (s *Store) planCompaction() {
	if s.old.written < s.old.every || s.snapshots.Load() > 0 {
		return
	}
	if s.old.mark > 0 {
		select {
		case <-s.old.due:
		default:
		}
		s.old.due <- s.old.mark
	}
	s.old.written, s.old.mark = 0, s.commit
}

// compact returns once the revisions have left etcd's file. Each compaction reads every key, and etcd queues those
// that are asked for meanwhile, so without that wait a large and busy store would fall ever further behind.
func (s *Store) compact(ctx context.Context, revision int64) error {
	ctx, cancel := context.WithTimeout(ctx, longestCompaction)
	defer cancel()
	_, err := s.kv.Compact(ctx, revision, clientv3.WithCompactPhysical())
	switch {
	case errors.Is(err, rpctypes.ErrCompacted): // Another has gone further.
		return nil
	case errors.Is(err, rpctypes.ErrPermissionDenied):
		return fmt.Errorf("%w; give the manager's user in etcd the root role, or start etcd with --auto-compaction-retention", err)
	}
	return err
}

// keepCompacting tells of a run of failures once. One that lasts lets old revisions fill the quota.
func (s *Store) keepCompacting(ctx context.Context, log *slog.Logger) {
	for told := false; ; {
		select {
		case revision := <-s.old.due:
			err := s.compact(ctx, revision)
			if err != nil && !told && ctx.Err() == nil {
				log.Warn("the store cannot be compacted for now", "why", err)
			}
			told = err != nil
		case <-ctx.Done():
			return
		}
	}
}

// Tend drops old revisions, and defragments the members whose files are mostly free, until ctx ends. Only the leader calls it, beside its commits.
func (s *Store) Tend(ctx context.Context, etcd *clientv3.Client, log *slog.Logger) {
	var compacting sync.WaitGroup
	defer compacting.Wait()
	compacting.Go(func() { s.keepCompacting(ctx, log) })
	for tick, told := time.Tick(inspectEvery), false; ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		err := s.defragmentOne(ctx, etcd, log)
		if err != nil && !told && ctx.Err() == nil {
			log.Warn("the store cannot be defragmented for now", "why", err)
		}
		told = err != nil
	}
}

// defragmentOne leaves the other members for later, so that this one has caught up by then.
func (s *Store) defragmentOne(ctx context.Context, etcd *clientv3.Client, log *slog.Logger) error {
	members, err := survey(ctx, etcd)
	if err != nil {
		return err
	}
	for _, m := range members {
		if free := m.DbSize - m.DbSizeInUse; free < m.DbSizeInUse || free < min(leastFree, m.quota()/4) {
			continue
		}
		// With no other member to renew the lease through, a long pause would end it. The free room is still used again.
		if len(members) == 1 && !m.embedded() && m.DbSizeInUse > quickCopy {
			return nil
		}
		return m.defragment(ctx, members, &s.committing, log)
	}
	return nil
}
