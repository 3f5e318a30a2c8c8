package agent

import (
	"strconv"
	"testing"

	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
)

func TestAcknowledgementsWaitUnlessManyOrMoreThanThat(t *testing.T) {
	attempts, made := newTable(witness{}), 0
	launch := func(exit *agentv1.Exit) {
		made++
		id := strconv.Itoa(made)
		attempts.add(&agentv1.AttemptKey{Job: id}, "k", &keeperv1.State{Attempt: id, Exit: exit})
		attempts.acknowledge([]string{id})
	}
	for range AcknowledgeAt - 1 {
		launch(nil)
	}
	wantEqual(t, "the news of a few", len(attempts.news), 0)
	launch(nil)
	wantEqual(t, "the news of many", len(attempts.news), 1)
	<-attempts.news
	wantEqual(t, "their reports", len(attempts.takeReports(maxReports)), AcknowledgeAt)

	launch(&agentv1.Exit{Cause: "launch_failed"})
	wantEqual(t, "the news of a refusal", len(attempts.news), 1)
}
