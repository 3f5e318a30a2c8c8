package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/heddle-scheduler/heddle/internal/kube/kubeapi"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

var errGone = errors.New("the pod was deleted, or bound by someone else")

// writer makes calls beside the loop, a bounded number at a time.
type writer struct {
	api   *kubeapi.Client
	slots chan struct{}
	// settle is how long after a call was given up it may still take effect.
	settle time.Duration
}

func (w *writer) try(ctx context.Context, call func() error) error {
	select {
	case w.slots <- struct{}{}:
		defer func() { <-w.slots }()
		return call()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// bind returns nil once the pod is bound to the node. Unless the context has ended, an error says that no binding of
// this call's has landed or ever will. It tries again for as long as persist, or for longer after an unknown outcome.
func (w *writer) bind(ctx context.Context, pod *v1.Pod, node string, annotations map[string]string, persist time.Duration) error {
	var firstFailure, doubtEnds time.Time
	var failure error
	for delay := 50 * time.Millisecond; ; delay = min(2*delay, 2*time.Second) {
		if failure == nil || time.Since(firstFailure) < persist {
			err := w.try(ctx, func() error { return w.api.Bind(ctx, pod, node, annotations, false) })
			if err == nil {
				return nil
			} else if failure == nil {
				firstFailure = time.Now()
			}
			if failure = fmt.Errorf("binding to the node %s failed: %w", node, err); !kubeapi.Refused(err) {
				doubtEnds, persist = time.Now().Add(w.settle), max(persist, w.settle)
			}
		}
		last := time.Since(firstFailure) >= persist && time.Now().After(doubtEnds)
		var now *v1.Pod
		err := w.try(ctx, func() (err error) { now, err = w.api.Reread(ctx, pod); return err })
		switch {
		case err == nil && now.UID == pod.UID && now.Spec.NodeName == node:
			return nil
		case apierrors.IsNotFound(err), err == nil && (now.UID != pod.UID || now.Spec.NodeName != "" || now.DeletionTimestamp != nil):
			return errGone
		case last && (err == nil || doubtEnds.IsZero()):
			return failure
		}
		if !sleep.For(ctx, delay) {
			return ctx.Err()
		}
	}
}
