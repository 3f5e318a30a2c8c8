package agent

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heddle-scheduler/heddle/internal/member"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// killInterval is how often the order to kill is repeated, for a keeper that was not linked to hear it.
const killInterval = 50 * time.Millisecond

// leave follows the news that the node was removed. It kills the tasks, which the manager has
// given up and may be running elsewhere, and readies the node to join again if it has a fresh token.
func (a *Agent) leave(ctx context.Context) error {
	m := a.membership
	if left := a.killAll(ctx); left > 0 {
		a.log.Warn("the node was removed, and some of its tasks are slow to die; their keeper goes on killing them", "tasks", left)
	}
	if !m.HasFreshToken() {
		return member.Fatal(fmt.Errorf("the node %q was removed from its cluster; to join again, make a new token with `heddle nodes token` and start the agent with --join-file", m.Name))
	}
	return m.Reset()
}

// killAll kills every running attempt, and returns how many are left when it stops waiting for them.
func (a *Agent) killAll(ctx context.Context) (left int) {
	ctx, cancel := context.WithTimeout(ctx, exitTimeout)
	defer cancel()
	for {
		left = 0
		for keeper, ids := range a.attempts.runningByKeeper() {
			orders := &keeperv1.Orders{}
			for _, id := range ids {
				orders.Stops = append(orders.Stops, &keeperv1.Stop{Attempt: id, Cause: "node_lost", Grace: durationpb.New(0)})
			}
			a.dispatcher.tell(keeper, orders)
			left += len(ids)
		}
		if left == 0 || !sleep.For(ctx, killInterval) {
			return left
		}
	}
}
