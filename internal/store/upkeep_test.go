package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/heddle-scheduler/heddle/internal/record"
)

const blockBytes = 256 << 10

func quietLog() *slog.Logger { return slog.New(slog.DiscardHandler) }

// tended is a store, and what it should hold.
type tended struct {
	*testing.T
	*Store
	etcd *clientv3.Client
	want map[string]byte
}

func newTended(t *testing.T, etcd *clientv3.Client) *tended {
	s := &tended{T: t, Store: New(etcd, DefaultPrefix), etcd: etcd, want: map[string]byte{}}
	s.SetQuota(LeastQuota)
	s.reload()
	return s
}

func smallEmbedded(t *testing.T) *clientv3.Client {
	e, err := Open(t.Context(), t.TempDir(), false, LeastQuota, External{}, quietLog())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return e.Client
}

func (s *tended) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// reload checks the records, apart from the one whose commit has failed and may have landed.
func (s *tended) reload() {
	s.Helper()
	got := map[string]byte{}
	for op, err := range s.Load(s.Context()) {
		if s.ok(err); op.Key != "doubtful" {
			got[op.Key] = op.Value[0]
		}
	}
	if !maps.Equal(got, s.want) {
		s.Fatalf("the store holds %v, want %v", got, s.want)
	}
}

func (s *tended) put(key string, fill int) error {
	err := s.Commit(s.Context(), []record.Op{{Key: key, Value: bytes.Repeat([]byte{byte(fill)}, blockBytes)}})
	if err == nil && key != "doubtful" {
		s.want[key] = byte(fill)
	}
	if len(s.old.due) > 0 {
		s.ok(s.compact(s.Context(), <-s.old.due))
	}
	return err
}

// raiseAlarm writes old revisions as another of etcd's users might. etcd sees its size only at each sync, so it takes some more than the quota.
func (s *tended) raiseAlarm() {
	s.Helper()
	for range 100 * LeastQuota / blockBytes {
		_, err := s.etcd.Put(s.Context(), "other", strings.Repeat("x", blockBytes))
		if IsFull(err) {
			return
		}
		s.ok(err)
	}
	s.Fatal("etcd raised no alarm")
}

func (s *tended) fileBytes() int64 {
	file, _, err := Size(s.Context(), s.etcd)
	s.ok(err)
	return file
}

// waste leaves most of each member's file free.
func (s *tended) waste() []member {
	s.Helper()
	for i := range LeastQuota / 2 / blockBytes {
		s.ok(s.put(fmt.Sprint("waste/", i), i))
	}
	s.ok(s.Commit(s.Context(), []record.Op{{Key: "waste/"}}))
	maps.DeleteFunc(s.want, func(key string, _ byte) bool { return strings.HasPrefix(key, "waste/") })
	// Freed pages count as such only once a later write has been synced.
	for range 3 {
		s.ok(s.Commit(s.Context(), nil))
		_, err := s.etcd.Compact(s.Context(), s.commit, clientv3.WithCompactPhysical())
		s.ok(err)
	}
	members, err := survey(s.Context(), s.etcd)
	s.ok(err)
	return members
}

func TestCompactionStaysARoundBehindAndMindsNoOtherCompactor(t *testing.T) {
	t.Parallel()
	s := newTended(t, smallEmbedded(t))
	readable := func(revision int64) bool {
		_, err := s.etcd.Get(t.Context(), "other", clientv3.WithRev(revision))
		return err == nil
	}
	first := s.commit
	for i := range 8 {
		before := s.commit
		if s.ok(s.put("a", i)); !readable(before-1) && i > 0 {
			t.Fatalf("commit %d took the revisions that others may be reading", i)
		}
	}
	if readable(first) {
		t.Fatal("the first revision has outlived four rounds")
	}
	_, err := s.etcd.Compact(t.Context(), s.commit)
	s.ok(err)
	for i := range 4 {
		s.ok(s.put("a", i))
	}
	s.reload()
}

// slowCompactor holds each compaction until the test lets it go.
type slowCompactor struct {
	clientv3.KV
	began chan clientv3.CompactOp
	end   chan struct{}
}

func (c slowCompactor) Compact(_ context.Context, revision int64, options ...clientv3.CompactOption) (*clientv3.CompactResponse, error) {
	c.began <- clientv3.OpCompact(revision, options...)
	<-c.end
	return &clientv3.CompactResponse{}, nil
}

func TestASlowCompactionHoldsUpNoCommitAndGathersNoBacklog(t *testing.T) {
	t.Parallel()
	s := newTended(t, smallEmbedded(t))
	slow := slowCompactor{KV: s.kv, began: make(chan clientv3.CompactOp, 100), end: make(chan struct{})}
	s.kv = slow
	ctx, stop := context.WithCancel(t.Context())
	var tending sync.WaitGroup
	tending.Go(func() { s.Tend(ctx, s.etcd, quietLog()) })
	defer tending.Wait()
	defer stop()
	defer close(slow.end)

	// Each commit is a whole round, so the next asks to compact up to where this one began.
	round := func() (began int64) {
		began = s.commit
		s.ok(s.Commit(ctx, []record.Op{{Key: "a", Value: make([]byte, s.old.every)}}))
		return began
	}
	expect := func(revision int64) {
		t.Helper()
		if got, want := <-slow.began, clientv3.OpCompact(revision, clientv3.WithCompactPhysical()); got != want {
			t.Fatalf("the compaction is %+v, want %+v", got, want)
		}
	}
	expect(round())
	for range 5 {
		round()
	}
	newest := round()
	round()
	slow.end <- struct{}{}
	expect(newest)
}

func TestOnlyAFileThatIsMostlyFreeIsDefragmented(t *testing.T) {
	t.Parallel()
	s := newTended(t, smallEmbedded(t))
	s.ok(s.put("a", 1))
	s.waste()
	var lines bytes.Buffer
	for range 2 {
		s.ok(s.defragmentOne(t.Context(), s.etcd, slog.New(slog.NewTextHandler(&lines, nil))))
	}
	if size, times := s.fileBytes(), strings.Count(lines.String(), "defragmented"); size > LeastQuota/8 || times != 1 {
		t.Fatalf("the file has %d bytes after %d defragmentations", size, times)
	}
	s.ok(s.put("b", 2))
	s.reload()
}

// recoverFromAlarm first has old revisions raise it, and then live data, for which it expects that advice.
func recoverFromAlarm(s *tended, advice string) {
	s.ok(s.put("a", 1))
	if s.raiseAlarm(); !IsFull(s.put("doubtful", 0)) {
		s.Fatal("a commit was not refused under the alarm")
	}
	s.ok(Recover(s.Context(), s.etcd, quietLog()))
	if size := s.fileBytes(); size > LeastQuota/4 {
		s.Fatalf("a file still has %d bytes", size)
	}
	s.reload()
	s.ok(s.put("b", 2))
	s.reload()
	// Copying a file can make a little room, so it is filled until that is no help.
	var err error
	for i := 0; err == nil; i++ {
		if i > LeastQuota/blockBytes {
			s.Fatal("recovery keeps saying that there is room, and the write is still refused")
		}
		var put *clientv3.PutResponse
		if put, err = s.etcd.Put(s.Context(), fmt.Sprint("live/", i), strings.Repeat("x", 4*blockBytes)); IsFull(err) {
			err = Recover(s.Context(), s.etcd, quietLog())
		} else if err == nil {
			// This syncs, so etcd sees each write's size, and the data stops just short of the quota.
			_, err = s.etcd.Compact(s.Context(), put.Header.Revision, clientv3.WithCompactPhysical())
		}
	}
	if !errors.Is(err, ErrTooLarge) || !strings.Contains(err.Error(), advice) {
		s.Fatalf("with live data beyond the quota, recovery says %v", err)
	}
	_, err = s.etcd.Delete(s.Context(), "live/", clientv3.WithPrefix())
	s.ok(err)
	s.ok(Recover(s.Context(), s.etcd, quietLog()))
	s.reload()
}

func TestRecoveryLosesNothingAndSaysWhenLiveDataIsTooLarge(t *testing.T) {
	t.Parallel()
	recoverFromAlarm(newTended(t, smallEmbedded(t)), "--store-quota")
}
