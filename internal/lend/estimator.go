package lend

import (
	"context"
	"iter"
	"time"

	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// pace is how often the estimators of this package take a sample.
	pace = time.Second
	// validity is how long an estimate counts, unless its estimator says otherwise.
	validity = 5 * time.Second
)

// Amount is thousandths of a core, and bytes. GPUs are never lent, so it has none.
type Amount struct{ CPU, Mem int64 }

// within returns a, with each part between zero and that of limit.
func (a Amount) within(limit Amount) Amount {
	return Amount{CPU: max(0, min(a.CPU, limit.CPU)), Mem: max(0, min(a.Mem, limit.Mem))}
}

// Sample describes a node's attempts that are not revocable.
type Sample struct {
	Time time.Time
	// Reserved is what they hold now. Used is the mean CPU since the last sample, and the memory now.
	Reserved, Used Amount
	// Started is what those that began since the last sample hold. It shows a task that took the place of
	// another of its size; a reservation that has grown counts as new without it.
	Started Amount
}

// Source measures when it is called, so that an estimator sets its own pace. Calls do not overlap.
type Source func() Sample

// Estimate is how much of what is reserved can be lent.
type Estimate struct {
	Lendable Amount
	// Valid is how long it counts. If no other has come by then, nothing is lent.
	Valid time.Duration
	// Reason says why it lends nothing, if it does not.
	Reason string
}

// Estimator is a way to decide what can be lent.
type Estimator interface {
	// Estimates starts afresh, and yields until the context ends or it has yielded an error.
	Estimates(context.Context, Source) iter.Seq2[Estimate, error]
}

// paced yields what decide makes of a sample, at once and then at the usual pace.
func paced(ctx context.Context, source Source, decide func(Sample) Estimate) iter.Seq2[Estimate, error] {
	return func(yield func(Estimate, error) bool) {
		for ctx.Err() == nil && yield(decide(source()), nil) {
			sleep.For(ctx, pace)
		}
	}
}
