package store

import (
	"context"
	"fmt"
	"iter"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heddle-scheduler/heddle/internal/record"
)

// snapshotTime bounds how long a slow reader can put compaction off.
const snapshotTime = 10 * time.Minute

// Snapshot yields every record as of one moment, in the order of the keys. Unlike the other methods, it may run beside them.
func (s *Store) Snapshot(ctx context.Context) iter.Seq2[record.Op, error] {
	return func(yield func(record.Op, error) bool) {
		ctx, cancel := context.WithTimeout(ctx, snapshotTime)
		defer cancel()
		s.snapshots.Add(1)
		context.AfterFunc(ctx, func() { s.snapshots.Add(-1) })
		now, err := s.kv.Get(ctx, s.prefix+commitKey)
		if err != nil {
			yield(record.Op{}, fmt.Errorf("reading from etcd: %w", err))
			return
		}
		s.recordsAt(ctx, now.Header.Revision)(yield)
	}
}

func (s *Store) recordsAt(ctx context.Context, revision int64) iter.Seq2[record.Op, error] {
	return func(yield func(record.Op, error) bool) {
		prefix := s.prefix + dataKey
		for from, more, keys := prefix, true, int64(pageKeys); more; {
			page, err := s.page(ctx, revision, from, clientv3.GetPrefixRangeEnd(prefix), keys)
			if status.Code(err) == codes.ResourceExhausted && keys > 1 {
				// etcd limits a page by its keys, and gRPC sends no answer of more than 2 GiB.
				keys = max(keys/16, 1)
				continue
			} else if err != nil {
				yield(record.Op{}, fmt.Errorf("reading from etcd: %w", err))
				return
			}
			for _, kv := range page.Kvs {
				if !yield(record.Op{Key: string(kv.Key[len(prefix):]), Value: kv.Value}, nil) {
					return
				}
			}
			if more = page.More; more {
				from = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
			}
		}
	}
}

func (s *Store) page(ctx context.Context, revision int64, from, end string, keys int64) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return s.kv.Get(ctx, from, clientv3.WithRange(end), clientv3.WithRev(revision), clientv3.WithLimit(keys))
}
