package store

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// faltering gives each of its failures to one transaction, and answers the rest.
type faltering struct {
	etcdserverpb.KVClient
	failures []error
}

func (f *faltering) Txn(context.Context, *etcdserverpb.TxnRequest, ...grpc.CallOption) (*etcdserverpb.TxnResponse, error) {
	if len(f.failures) > 0 {
		err := f.failures[0]
		f.failures = f.failures[1:]
		return nil, err
	}
	nothing := &etcdserverpb.ResponseOp{Response: &etcdserverpb.ResponseOp_ResponseRange{ResponseRange: &etcdserverpb.RangeResponse{}}}
	return &etcdserverpb.TxnResponse{Header: &etcdserverpb.ResponseHeader{}, Responses: []*etcdserverpb.ResponseOp{nothing, nothing, nothing}}, nil
}

func TestAReadOutlastsALostMemberButNotARefusal(t *testing.T) {
	failing := func(failures ...error) *Etcd {
		return &Etcd{Client: &clientv3.Client{KV: clientv3.NewKVFromKVClient(&faltering{failures: failures}, nil)}}
	}
	for name, read := range map[string]func(*Etcd) error{
		"the roster":       func(e *Etcd) error { _, err := e.Roster(t.Context()); return err },
		"a restore's look": func(e *Etcd) error { return e.checkForeignKeys(t.Context()) },
	} {
		if err := read(failing(status.Error(codes.Unavailable, "use of closed network connection"), rpctypes.ErrGRPCLeaderChanged)); err != nil {
			t.Errorf("%s, after a cut connection and an election: %v", name, err)
		}
		if err := read(failing(rpctypes.ErrGRPCPermissionDenied)); !errors.Is(err, rpctypes.ErrPermissionDenied) {
			t.Errorf("%s, after a refusal: %v", name, err)
		}
	}
}

// bulky has records so large that only two fit in an answer, and refuses to compact.
type bulky struct {
	etcdserverpb.KVClient
	keys    []string
	refusal error
}

func (b *bulky) Range(_ context.Context, r *etcdserverpb.RangeRequest, _ ...grpc.CallOption) (*etcdserverpb.RangeResponse, error) {
	at, _ := slices.BinarySearch(b.keys, string(r.Key))
	keys := b.keys[at:min(at+int(r.Limit), len(b.keys))]
	if len(keys) > 2 {
		return nil, status.Error(codes.ResourceExhausted, "trying to send message larger than max")
	}
	page := &etcdserverpb.RangeResponse{More: at+len(keys) < len(b.keys)}
	for _, key := range keys {
		page.Kvs = append(page.Kvs, &mvccpb.KeyValue{Key: []byte(key)})
	}
	return page, nil
}

func (b *bulky) Compact(context.Context, *etcdserverpb.CompactionRequest, ...grpc.CallOption) (*etcdserverpb.CompactionResponse, error) {
	return nil, b.refusal
}

func TestAPageThatIsTooLargeIsReadInParts(t *testing.T) {
	s, got := New(clientv3.NewKVFromKVClient(&bulky{keys: []string{"data/a", "data/b", "data/c"}}, nil), ""), ""
	for op, err := range s.recordsAt(t.Context(), 1) {
		if err != nil {
			t.Fatal(err)
		}
		got += op.Key
	}
	if got != "abc" {
		t.Errorf("read %q", got)
	}
}

func TestCompactionThatIsRefusedIsLoggedOnce(t *testing.T) {
	for refusal, want := range map[error]int{rpctypes.ErrGRPCPermissionDenied: 1, rpctypes.ErrGRPCCompacted: 0} {
		synctest.Test(t, func(t *testing.T) {
			var log strings.Builder
			s := New(clientv3.NewKVFromKVClient(&bulky{refusal: refusal}, nil), "")
			go s.keepCompacting(t.Context(), slog.New(slog.NewTextHandler(&log, nil)))
			for revision := range int64(3) {
				s.old.due <- revision
			}
			if synctest.Wait(); strings.Count(log.String(), "WARN") != want || strings.Count(log.String(), "root role") != want {
				t.Errorf("after %v, the log is %q", refusal, &log)
			}
		})
	}
}
