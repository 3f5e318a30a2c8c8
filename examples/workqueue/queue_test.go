package main

import (
	"slices"
	"testing"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
)

func TestAPieceTakesANewNameOnlyIfItsOldOneIsKept(t *testing.T) {
	q := &queue{folder: t.TempDir()}
	q.settle(piece{"ran", 1}, &heddlev1.MasterTask{State: client.StateFailed, Cause: client.CauseEvicted})
	q.settle(piece{"refused", 1}, &heddlev1.MasterTask{State: client.StateFailed, Cause: client.CauseEvicted, Unstarted: true})
	if q.left() != 2 || len(q.backlog) != 1 {
		t.Errorf("before the next scan %d pieces are left, and the backlog is %v", q.left(), q.backlog)
	}
	if err := q.scan(); err != nil || !slices.Equal(q.backlog, []piece{{"ran", 2}, {"refused", 1}}) {
		t.Errorf("after it the backlog is %v: %v", q.backlog, err)
	}
}
