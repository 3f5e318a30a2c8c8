package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const readRetry = 200 * time.Millisecond

// read runs a transaction that writes nothing. etcd's client repeats a Get that has lost its member, but never a transaction.
func (e *Etcd) read(ctx context.Context, conditions []clientv3.Cmp, gets ...clientv3.Op) (*clientv3.TxnResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		result, err := e.Client.Txn(ctx).If(conditions...).Then(gets...).Commit()
		if err == nil {
			return result, nil
		}
		if unavailable(err) && sleep.For(ctx, readRetry) {
			continue
		}
		return nil, fmt.Errorf("reading from etcd: %w", err)
	}
}

func unavailable(err error) bool {
	if known, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		return known.Code() == codes.Unavailable
	}
	return status.Code(err) == codes.Unavailable
}
