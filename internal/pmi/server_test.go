package pmi

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// rank plays a task. It sends the lines that MPICH's client does.
type rank struct {
	*testing.T
	conn    net.Conn
	lines   *bufio.Reader
	space   string
	end     context.CancelFunc
	outcome chan *Abort
}

func connectRank(t *testing.T, s *Server, number int) *rank {
	ours, theirs := net.Pipe()
	ctx, end := context.WithCancel(t.Context())
	r := &rank{T: t, conn: theirs, lines: bufio.NewReader(theirs), end: end, outcome: make(chan *Abort, 1)}
	go func() { r.outcome <- s.Serve(ctx, number, ours, func() string { return fmt.Sprint(number) }) }()
	t.Cleanup(func() { theirs.Close() })
	return r
}

func oneNode(t *testing.T, size int) []*rank {
	s := NewServer(Config{Name: "job", Size: size, LocalSize: size, Blocks: []Block{{0, 1, size}}})
	t.Cleanup(s.Close)
	var ranks []*rank
	for i := range size {
		ranks = append(ranks, connectRank(t, s, i))
	}
	return ranks
}

func (r *rank) send(line string) { fmt.Fprintln(r.conn, line) }

func (r *rank) read() string {
	line, _ := r.lines.ReadString('\n')
	return strings.TrimSuffix(line, "\n")
}

func (r *rank) expect(line, want string) {
	r.Helper()
	if line != "" {
		r.send(line)
	}
	if got := r.read(); got != want {
		r.Fatalf("%.80q was answered with %.80q, want %.80q", line, got, want)
	}
}

func (r *rank) begin() {
	r.Helper()
	r.expect("cmd=init pmi_version=1 pmi_subversion=1", "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1")
	r.send("cmd=get_my_kvsname")
	r.space = parse(r.read())["kvsname"]
}

func (r *rank) put(key, value string) {
	r.Helper()
	r.expect(fmt.Sprintf("cmd=put kvsname=%s key=%s value=%s", r.space, key, value), "cmd=put_result rc=0")
}

// finds expects a key to be unset if want is empty.
func (r *rank) finds(key, want string) {
	r.Helper()
	answer := "cmd=get_result rc=0 value=" + want
	if want == "" {
		answer = "cmd=get_result rc=-1 msg=key_not_found"
	}
	r.expect(fmt.Sprintf("cmd=get kvsname=%s key=%s", r.space, key), answer)
}

func (r *rank) finalize() { r.Helper(); r.expect("cmd=finalize", "cmd=finalize_ack rc=0") }

func (r *rank) exit() *Abort {
	r.conn.Close()
	r.end()
	return <-r.outcome
}

func (r *rank) fails(code int, text string) {
	r.Helper()
	if abort := <-r.outcome; abort == nil || abort.Code != code || abort.IfSucceeded || !strings.Contains(abort.Message, text) {
		r.Errorf("the outcome is %+v, want code %d and %q", abort, code, text)
	}
}

func each(ranks []*rank, do func(*rank)) {
	for _, r := range ranks {
		do(r)
	}
}

func barrier(ranks ...*rank) {
	each(ranks, func(r *rank) { r.send("cmd=barrier_in") })
	each(ranks, func(r *rank) { r.expect("", "cmd=barrier_out rc=0") })
}

func TestAProgramFromInitToFinalize(t *testing.T) {
	ranks := oneNode(t, 2)
	each(ranks, (*rank).begin)
	a, b := ranks[0], ranks[1]
	a.expect("cmd=get_maxes", "cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024")
	a.expect("cmd=get_appnum", "cmd=appnum rc=0 appnum=0")
	a.expect("cmd=get_universe_size", "cmd=universe_size rc=0 size=2")
	a.finds("PMI_process_mapping", "(vector,(0,1,2))")
	a.finds("PMI_hwloc_xmlfile", "")
	a.put("-bcast-1-0", `two words\ and key=value`)
	barrier(a, b)
	b.finds("-bcast-1-0", `two words\ and key=value`)
	each(ranks, func(r *rank) {
		if r.finalize(); r.exit() != nil {
			t.Error("a rank that finalized has failed")
		}
	})
}

func TestABarrierHoldsUntilTheLastRank(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ranks := oneNode(t, 3)
		each(ranks, (*rank).begin)
		for range 3 {
			passed := make(chan bool, 1)
			go func() { barrier(ranks[:2]...); passed <- true }()
			if time.Sleep(time.Hour); len(passed) > 0 {
				t.Fatal("two of three ranks passed")
			}
			barrier(ranks[2])
			<-passed
		}
	})
}

func TestEachProgramOfAScriptHasItsOwnKeys(t *testing.T) {
	ranks := oneNode(t, 2)
	a, b := ranks[0], ranks[1]
	each(ranks, (*rank).begin)
	first := a.space
	a.put("k", "old")
	barrier(a, b)
	a.finalize()
	a.begin()
	a.finds("k", "")
	a.put("k", "new")
	a.send("cmd=barrier_in")
	b.finds("k", "old")
	b.finalize()
	b.begin()
	barrier(b)
	b.finds("k", "new")
	if a.space == first || a.space != b.space {
		t.Errorf("after %q, the names are %q and %q", first, a.space, b.space)
	}
}

func TestAnInitWithNoFinalizeWorksOnlyIfAllRanksFollow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ranks := oneNode(t, 2)
		for range 2 {
			each(ranks, (*rank).begin)
			barrier(ranks...)
		}
		ranks[0].begin()
		ranks[0].send("cmd=barrier_in")
		ranks[0].fails(1, "the other ranks did not follow")
	})
}

func TestAValueComesBackAsItWasPut(t *testing.T) {
	r := oneNode(t, 1)[0]
	r.begin()
	for key, value := range map[string]string{"blanks": " a\tb \t", strings.Repeat("k", 63): strings.Repeat("v", 1023)} {
		r.put(key, value)
		r.finds(key, value)
	}
	r.expect(" key=blanks\tunknown=1 \t cmd=get ", "cmd=get_result rc=0 value= a\tb \t")
}

func TestRequestsThatAreRefused(t *testing.T) {
	r := oneNode(t, 1)[0]
	r.begin()
	for line, want := range map[string]string{
		"cmd=put kvsname=other key=k value=v":                   "cmd=put_result rc=-1 msg=unknown_kvsname",
		"cmd=put key=" + strings.Repeat("k", 64) + " value=v":   "cmd=put_result rc=-1 msg=key_is_empty_or_too_long",
		"cmd=put key=k value=" + strings.Repeat("v", 1024):      "cmd=put_result rc=-1 msg=value_is_empty_or_too_long",
		"cmd=get kvsname=other key=PMI_process_mapping":         "cmd=get_result rc=-1 msg=key_not_found",
		"cmd=publish_name service=s port=tag#0$description#vm$": "cmd=publish_result rc=1 msg=Heddle_has_no_MPI_name_service",
		"cmd=lookup_name service=s":                             "cmd=lookup_result rc=1 msg=Heddle_has_no_MPI_name_service",
	} {
		r.expect(line, want)
	}
}

func TestLinesThatEndATask(t *testing.T) {
	for _, c := range []struct {
		begun bool
		line  string
		code  int
		text  string
	}{
		{true, "cmd=abort exitcode=7", 7, "MPI_Abort"},
		{true, "cmd=abort exitcode=42 message=abort", 42, "code 42"},
		{true, "cmd=abort exitcode=-1", 255, "code -1"},
		{true, "cmd=abort exitcode=0", 1, "code 0"},
		{true, "cmd=abort exitcode=256", 1, "code 256"},
		{false, "cmd=abort", 1, "MPI_Abort"},
		{true, "mcmd=spawn", 1, "--once"},
		{true, "cmd=create_kvs", 1, `"create_kvs"`},
		{false, "cmd=init pmi_version=2 pmi_subversion=0", 1, `version "2"`},
		{false, "cmd=barrier_in", 1, "before init"},
		{false, "a line of a log", 1, "use another descriptor"},
		{false, strings.Repeat("x", 5000), 1, "more than 4096 bytes"},
	} {
		r := oneNode(t, 2)[0]
		if c.begun {
			r.begin()
		}
		go r.send(c.line)
		r.fails(c.code, c.text)
	}
}

func TestOnlyAnExitInsideMPIIsAFailure(t *testing.T) {
	ranks := oneNode(t, 2)
	if abort := ranks[0].exit(); abort != nil {
		t.Errorf("a task that never used PMI got %+v", abort)
	}
	ranks[1].begin()
	if abort := ranks[1].exit(); abort == nil || !abort.IfSucceeded || !strings.Contains(abort.Message, "MPI_Finalize") {
		t.Errorf("a task that did not finalize got %+v", abort)
	}
}

func TestAnAbortThatIsReadAfterTheTasksEndCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ranks := oneNode(t, 2)
		each(ranks, (*rank).begin)
		each(ranks, func(r *rank) { r.end() })
		synctest.Wait()
		ranks[0].send("cmd=abort exitcode=9")
		ranks[0].fails(9, "MPI_Abort")
		// Nothing closes the other's connection, and Serve must return all the same.
		if abort := <-ranks[1].outcome; !abort.IfSucceeded {
			t.Errorf("the silent rank got %+v", abort)
		}
	})
}

func TestARankThatCannotComeBreaksTheBarrier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ranks := oneNode(t, 4)
		each(ranks[:3], (*rank).begin)
		each(ranks[:2], func(r *rank) { r.send("cmd=barrier_in") })
		ranks[3].exit()
		if abort := ranks[0].exit(); !abort.IfSucceeded {
			t.Errorf("a rank that was stopped meanwhile is blamed: %+v", abort)
		}
		ranks[1].fails(1, "rank 3 has ended")
		ranks[2].send("cmd=barrier_in")
		ranks[2].fails(1, "rank 3 has ended")
	})
}

func TestRanksInDifferentProgramsBreakTheBarrier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ranks := oneNode(t, 2)
		each(ranks, (*rank).begin)
		ranks[1].finalize()
		ranks[1].begin()
		each(ranks, func(r *rank) { r.send("cmd=barrier_in") })
		each(ranks, func(r *rank) { r.fails(1, "every rank must run the same MPI programs") })
	})
}

func TestTheKeysOfANodeAreBounded(t *testing.T) {
	s := NewServer(Config{Size: 1, LocalSize: 1})
	s.stored = maxStored - 100
	r := connectRank(t, s, 0)
	r.begin()
	r.put("a", "fits")
	r.send("cmd=put key=b value=too-much")
	r.fails(1, "more than 128 MiB")
}

func TestMapping(t *testing.T) {
	if got := mapping([]Block{{0, 2, 3}, {2, 1, 2}, {0, 1, 1}}); got != "(vector,(0,2,3),(2,1,2),(0,1,1))" {
		t.Error(got)
	}
	if got := mapping(make([]Block, 200)); got != "" {
		t.Errorf("a mapping of %d bytes would be cut short by the client", len(got))
	}
}
