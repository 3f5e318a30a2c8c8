package lease

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/heddle-scheduler/heddle/internal/kube/kubeapi"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// Lease is one candidate's view of an election. Call Acquire, Keep and Release one after another.
type Lease struct {
	// API should be a client of its own, so that no backlog of other calls delays a renewal.
	API             *kubeapi.Client
	Namespace, Name string
	// Identity must differ from that of every other process, past ones too.
	Identity string
	// Duration is in whole seconds. A leader stops after two thirds of it without a renewal,
	// which leaves the rest for its last writes to land.
	Duration time.Duration
	Log      *slog.Logger

	seen   *coordinationv1.Lease
	seenAt time.Time
	until  atomic.Pointer[time.Time]
}

type heldError struct{ holder string }

func (e heldError) Error() string { return "it is held by " + e.holder }

// Held reports whether this candidate leads now. It is safe for concurrent use.
func (l *Lease) Held() bool {
	until := l.until.Load()
	return until != nil && time.Now().Before(*until)
}

// Acquire waits until this candidate leads.
func (l *Lease) Acquire(ctx context.Context) error {
	for said := ""; ; {
		err := l.claim(ctx, time.Now().Add(l.term()))
		if err == nil {
			return nil
		}
		if err.Error() != said && ctx.Err() == nil {
			said = err.Error()
			l.Log.Info("waiting for the lease", "lease", l.Namespace+"/"+l.Name, "reason", said)
		}
		if !l.pause(ctx) {
			return ctx.Err()
		}
	}
}

// Keep renews the lease until the context ends, and then returns nil. An error says that the lease is lost.
func (l *Lease) Keep(ctx context.Context) error {
	for l.pause(ctx) {
		err := l.claim(ctx, *l.until.Load())
		if err != nil && ctx.Err() == nil && (errors.As(err, &heldError{}) || !l.Held()) {
			l.until.Store(nil)
			return fmt.Errorf("lost the lease %s/%s: %w", l.Namespace, l.Name, err)
		}
	}
	return nil
}

// Release lets another candidate lead at once. None of this one's writes may still be on its way.
func (l *Lease) Release(ctx context.Context) error {
	l.until.Store(nil)
	ctx, cancel := context.WithTimeout(ctx, l.term())
	defer cancel()
	lease, err := l.read(ctx)
	if err != nil || ptr.Deref(lease.Spec.HolderIdentity, "") != l.Identity {
		return err
	}
	lease.Spec.HolderIdentity = nil
	return l.API.Leases(http.MethodPut, l.Namespace).Name(l.Name).Body(lease).Do(ctx).Error()
}

func (l *Lease) term() time.Duration { return l.Duration * 2 / 3 }

func (l *Lease) pause(ctx context.Context) bool { return sleep.For(ctx, l.Duration/15) }

func (l *Lease) read(ctx context.Context) (*coordinationv1.Lease, error) {
	lease := &coordinationv1.Lease{}
	return lease, l.API.Leases(http.MethodGet, l.Namespace).Name(l.Name).Do(ctx).Into(lease)
}

// claim takes or renews the lease. The server refuses the write if another came between it and the read.
func (l *Lease) claim(ctx context.Context, deadline time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	began := metav1.NowMicro()
	request := l.API.Leases(http.MethodPut, l.Namespace).Name(l.Name)
	lease, err := l.read(ctx)
	switch {
	case apierrors.IsNotFound(err):
		lease.Name, request = l.Name, l.API.Leases(http.MethodPost, l.Namespace)
	case err != nil:
		return err
	case l.seen == nil || l.seen.ResourceVersion != lease.ResourceVersion:
		l.seen, l.seenAt = lease.DeepCopy(), time.Now()
	}
	// The holder of a lease that was deleted goes on until its term ends, so the last one seen counts.
	if err := l.heldByAnother(); err != nil {
		return err
	}
	if ptr.Deref(lease.Spec.HolderIdentity, "") != l.Identity {
		lease.Spec.HolderIdentity, lease.Spec.AcquireTime = &l.Identity, &began
		lease.Spec.LeaseTransitions = new(ptr.Deref(lease.Spec.LeaseTransitions, -1) + 1)
	}
	lease.Spec.RenewTime, lease.Spec.LeaseDurationSeconds = &began, new(int32(l.Duration/time.Second))
	if err := request.Body(lease).Do(ctx).Error(); err != nil {
		return err
	}
	l.until.Store(new(began.Add(l.term())))
	return nil
}

func (l *Lease) heldByAnother() error {
	if l.seen == nil {
		return nil
	}
	holder, duration := ptr.Deref(l.seen.Spec.HolderIdentity, ""), time.Duration(ptr.Deref(l.seen.Spec.LeaseDurationSeconds, 0))*time.Second
	if holder != "" && holder != l.Identity && time.Since(l.seenAt) <= duration {
		return heldError{holder}
	}
	return nil
}
