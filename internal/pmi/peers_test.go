package pmi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	"github.com/heddle-scheduler/heddle/internal/coord"
)

// service puts the manager's own state of a job behind calls that can fail. A token is a rank.
type service struct {
	mu    sync.Mutex
	state *coord.State
	size  int
	gone  []int
	// fault is asked before and after each call's effect.
	fault func() error
}

func (s *service) roster() coord.Roster {
	return coord.Roster{Able: s.size - len(s.gone), Gone: slices.Values(s.gone)}
}

func (s *service) end(rank int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gone = append(s.gone, rank)
	s.state.End(coord.Member{Rank: rank})
	s.state.BreakShort(s.roster())
}

func (s *service) do(effect func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.fault(); err != nil {
		return err
	}
	if err := effect(); err != nil {
		return connect.NewError(connect.CodeFailedPrecondition, err)
	}
	return s.fault()
}

type caller struct {
	heddlev1connect.CoordinationServiceClient
	*service
	token func() string
}

func (c caller) call(id string) coord.Call {
	rank, _ := strconv.Atoi(c.token())
	return coord.Call{Member: coord.Member{Rank: rank}, ID: id}
}

func (c caller) SetValue(_ context.Context, r *heddlev1.SetValueRequest) (*heddlev1.SetValueResponse, error) {
	return &heddlev1.SetValueResponse{}, c.do(func() error {
		_, err := c.state.Set(c.call(r.CallId), coord.Write{Value: coord.Value{Key: r.Key, Data: r.Value}, Delete: r.Delete})
		return err
	})
}

func (c caller) ListValues(_ context.Context, r *heddlev1.ListValuesRequest) (*heddlev1.ListValuesResponse, error) {
	page := &heddlev1.ListValuesResponse{}
	return page, c.do(func() error {
		for v := range c.state.Values(r.Prefix, r.PageToken) {
			if len(page.Values) == 2 {
				page.NextPageToken = v.Key
				break
			}
			page.Values = append(page.Values, &heddlev1.KeyValue{Key: v.Key, Value: v.Data})
		}
		return nil
	})
}

func (c caller) Arrive(_ context.Context, r *heddlev1.ArriveRequest) (*heddlev1.ArriveResponse, error) {
	answer := &heddlev1.ArriveResponse{}
	err := c.do(func() error {
		waiting, err := c.state.Arrive(time.Now(), c.call(r.CallId), coord.Arrival{Name: r.Name, Parties: cmp.Or(int(r.Parties), c.size)}, c.roster())
		answer.Passed = waiting == nil
		return err
	})
	if err == nil && !answer.Passed {
		time.Sleep(r.Wait.AsDuration())
	}
	return answer, err
}

// twoOnEach returns the ranks of a gang with two on each node, which have begun.
func twoOnEach(t *testing.T, nodes int) (*service, []*rank) {
	s := &service{state: coord.Restore(nil), size: 2 * nodes, fault: func() error { return nil }}
	var ranks []*rank
	for node := range nodes {
		server := NewServer(Config{Name: "job", Size: s.size, LocalSize: 2, Blocks: []Block{{0, nodes, 2}}, Peers: &Coordinated{
			Node: node, NodeCount: nodes,
			Service: func(token func() string) heddlev1connect.CoordinationServiceClient {
				return caller{service: s, token: token}
			},
		}})
		t.Cleanup(server.Close)
		ranks = append(ranks, connectRank(t, server, 2*node), connectRank(t, server, 2*node+1))
	}
	each(ranks, (*rank).begin)
	return s, ranks
}

func TestNodesExchangeKeysWhenRequestsAndAnswersAreLost(t *testing.T) {
	throttled := connect.NewError(connect.CodeResourceExhausted, errors.New("slow down"))
	throttled.Meta().Set(heddlev1.RetryAfterHeader, "10")
	faults := []error{
		connect.NewError(connect.CodeUnavailable, errors.New("connection refused")),
		connect.NewError(connect.CodeInvalidArgument, io.ErrUnexpectedEOF),
		connect.NewError(connect.CodeUnauthenticated, errors.New("the token has expired")),
		throttled,
	}
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			s, ranks := twoOnEach(t, 3)
			random := rand.New(rand.NewPCG(seed, 0))
			s.fault = func() error {
				if i := random.IntN(3 * len(faults)); i < len(faults) {
					return faults[i]
				}
				return nil
			}
			for round := range 5 {
				for i, r := range ranks {
					r.put(fmt.Sprint("k", i), fmt.Sprint("round ", round))
				}
				barrier(ranks...)
				for i := range ranks {
					each(ranks, func(r *rank) { r.finds(fmt.Sprint("k", i), fmt.Sprint("round ", round)) })
				}
			}
		})
	}
}

func TestAnExchangeOutlastsALongOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ranks := twoOnEach(t, 2)
		back := time.Now().Add(10 * time.Minute)
		s.fault = func() error {
			if time.Now().Before(back) {
				return connect.NewError(connect.CodeUnavailable, errors.New("connection refused"))
			}
			return nil
		}
		ranks[0].put("k", "v")
		barrier(ranks...)
		ranks[3].finds("k", "v")
	})
}

func TestManyKeysGoInPartsAndAreNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ranks := twoOnEach(t, 2)
		value := strings.Repeat("v", maxValue-1)
		for i := range 600 {
			ranks[0].put(fmt.Sprint(i), value)
		}
		barrier(ranks...)
		for i := range 600 {
			ranks[3].finds(fmt.Sprint(i), value)
		}
		ranks[0].put("0", "newer")
		barrier(ranks...)
		barrier(ranks...)
		ranks[3].finds("0", "newer")
		barrier(ranks...)
		for v := range s.state.Values("", "") {
			t.Errorf("the job still has the key %s", v.Key)
		}
	})
}

func TestARankThatEndsOnAnotherNodeBreaksTheBarrier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ranks := twoOnEach(t, 2)
		each(ranks[:2], func(r *rank) { r.send("cmd=barrier_in") })
		time.Sleep(time.Minute)
		s.end(3)
		each(ranks[:2], func(r *rank) { r.fails(1, "ended: rank 3") })
	})
}

func TestARefusalThatLastsFailsTheRanks(t *testing.T) {
	for _, code := range []connect.Code{connect.CodeAborted, connect.CodeUnauthenticated, connect.CodeResourceExhausted} {
		synctest.Test(t, func(t *testing.T) {
			s, ranks := twoOnEach(t, 2)
			s.fault = func() error { return connect.NewError(code, errors.New("the reason")) }
			each(ranks, func(r *rank) { r.send("cmd=barrier_in") })
			each(ranks, func(r *rank) { r.fails(1, "other ranks: the reason") })
		})
	}
}

func TestAUsersValueUnderThePrefixIsNamedAsTheFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ranks := twoOnEach(t, 2)
		if _, err := s.state.Set(coord.Call{ID: "mine"}, coord.Write{Value: coord.Value{Key: keyPrefix + "0/x", Data: []byte("mine")}}); err != nil {
			t.Fatal(err)
		}
		each(ranks, func(r *rank) { r.send("cmd=barrier_in") })
		each(ranks, func(r *rank) { r.fails(1, "leave those keys to Heddle") })
	})
}
