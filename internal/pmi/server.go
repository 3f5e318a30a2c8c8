package pmi

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
)

// maxStored bounds what a job can make its node's keeper hold. Each key counts as entryCost more than its bytes.
const (
	maxStored = 128 << 20
	entryCost = 64
)

// Config describes a gang, and one node's part in it.
type Config struct {
	// Name is the same on all of the gang's nodes. MPICH names shared memory after it, so no other gang may have it.
	Name            string
	Size, LocalSize int
	Blocks          []Block
	// Peers is nil for a gang on one node.
	Peers Peers
}

// Peers is the gang's other nodes.
type Peers interface {
	// Meet waits until every node has come to the barrier with this number, and returns the lines that the others brought.
	Meet(ctx context.Context, token func() string, number int, lines []string) ([]string, error)
}

// Server holds the keys and the barrier that one node's ranks share.
type Server struct {
	config Config
	ctx    context.Context
	stop   context.CancelFunc

	mu     sync.Mutex
	values map[slot]string
	stored int
	// fresh is what the other nodes have yet to learn, as "PROGRAM KEY VALUE".
	fresh []string
	round *round
	// absent is set once a rank can come to no further barrier.
	absent error
}

// slot keeps apart the keys of the programs that a script runs one after another.
type slot struct {
	program int
	key     string
}

// round is one use of the barrier.
type round struct {
	number, arrived, program int
	// The lowest rank speaks for the node, so that the manager sees one caller throughout.
	speaker *session
	done    chan struct{}
	err     error
}

// NewServer returns a server, which has no goroutine or connection until a rank uses it.
func NewServer(config Config) *Server {
	s := &Server{config: config, values: map[slot]string{}, round: &round{done: make(chan struct{})}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

// Close ends any exchange with the other nodes.
func (s *Server) Close() { s.stop() }

func (s *Server) put(at slot, value string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.store(at, value); err != nil {
		return err
	}
	if s.config.Peers != nil {
		s.fresh = append(s.fresh, fmt.Sprintf("%d %s %s", at.program, at.key, value))
	}
	return nil
}

// store counts a key that is put again twice, as fresh holds it twice.
func (s *Server) store(at slot, value string) error {
	if s.stored += cost(at, value); s.stored > maxStored {
		return fmt.Errorf("the ranks have put more than %d MiB of PMI keys; start this program with: %s", maxStored>>20, ownLauncher)
	}
	// The arguments are parts of a longer line, which must not be kept alive.
	s.values[slot{at.program, strings.Clone(at.key)}] = strings.Clone(value)
	return nil
}

func cost(at slot, value string) int { return len(at.key) + len(value) + entryCost }

func (s *Server) get(at slot) string {
	if at.key == "PMI_process_mapping" {
		return mapping(s.config.Blocks)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.values[at]
}

// arrive returns the round that the rank has joined.
func (s *Server) arrive(who *session) *round {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.round
	if s.absent != nil {
		return r
	}
	if r.arrived > 0 && r.program != who.program {
		s.breakRounds(fmt.Errorf("rank %d is in its MPI program number %d, and rank %d in number %d", who.rank, who.program, r.speaker.rank, r.program))
		return r
	}
	if r.arrived == 0 || who.rank < r.speaker.rank {
		r.speaker = who
	}
	if r.arrived++; r.arrived == 1 {
		s.forgetBefore(r.program, who.program)
		r.program = who.program
	}
	if r.arrived < s.config.LocalSize {
		return r
	}
	s.round = &round{number: r.number + 1, program: r.program, done: make(chan struct{})}
	if s.config.Peers == nil {
		close(r.done)
	} else {
		go s.meet(r, s.fresh)
		s.fresh = nil
	}
	return r
}

// forgetBefore drops the keys of older programs. Those of the last one stay, as a slower rank may still be in it.
func (s *Server) forgetBefore(last, current int) {
	if last == current {
		return
	}
	s.stored = 0
	for at, value := range s.values {
		if at.program < last {
			delete(s.values, at)
		} else {
			s.stored += cost(at, value)
		}
	}
}

func (s *Server) meet(r *round, fresh []string) {
	defer close(r.done)
	lines, err := s.config.Peers.Meet(s.ctx, r.speaker.token, r.number, fresh)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := 0; i < len(lines) && err == nil; i++ {
		err = s.learn(lines[i])
	}
	r.err = err
}

func (s *Server) learn(line string) error {
	number, rest, _ := strings.Cut(line, " ")
	key, value, ok := strings.Cut(rest, " ")
	program, err := strconv.Atoi(number)
	if !ok || err != nil || len(value) >= maxValue {
		return errors.New("a key under " + keyPrefix + " holds something else than PMI's values; leave those keys to Heddle")
	}
	return s.store(slot{program, key}, value)
}

func (s *Server) leave(rank int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.absent == nil {
		s.breakRounds(fmt.Errorf("rank %d has ended, or closed its descriptor 3", rank))
	}
}

// breakRounds fails the round that is filling, and so every later one.
func (s *Server) breakRounds(why error) {
	s.absent = fmt.Errorf("%w; every rank must run the same MPI programs", why)
	s.round.err = s.absent
	close(s.round.done)
}
