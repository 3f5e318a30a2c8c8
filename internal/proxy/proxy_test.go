package proxy

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"go.etcd.io/bbolt"

	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/boltfile"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
)

func TestSwap(t *testing.T) {
	r := newRig(t, Settings{Interceptors: []string{"log", "throttle"}})
	m := r.launch("1", time.Hour)
	check(t, m.register())
	check(t, m.register(connect.WithProtoJSON()))
	m.client.Transport.(*http.Transport).CloseIdleConnections()
	onlyHTTP2 := &http.Transport{TLSClientConfig: m.client.Transport.(*http.Transport).TLSClientConfig.Clone(), Protocols: &http.Protocols{}}
	onlyHTTP2.Protocols.SetHTTP2(true)
	m.client = &http.Client{Transport: onlyHTTP2}
	check(t, m.register(connect.WithGRPC()))
	r.with(func() {
		wantEqual(t, "the token that the manager saw", r.bearer, "first-1")
		wantEqual(t, "whether the manager takes the task's token", r.good[m.token], false)
		wantEqual(t, "the renewals", r.renewals, 0)
	})
}

func TestBadTokens(t *testing.T) {
	r := newRig(t, Settings{})
	good := r.launch("1", time.Hour)
	who := attemptOf(masterOf("1"), "n1")
	key, err := r.proxy.keys.signer(time.Now())
	check(t, err)
	expired, err := auth.SignAttempt(key, who, time.Now().Add(-time.Second))
	check(t, err)
	forged, err := auth.SignAttempt([]byte("another key"), who, time.Now().Add(time.Hour))
	check(t, err)
	for token, words := range map[string]string{"": "has no token", expired: "has expired", forged: "not one that this proxy signed", "first-1": "not one that this proxy signed"} {
		m := *good
		m.token = token
		wantRefusal(t, m.register(), connect.CodeUnauthenticated, words)
	}
	good.job = "2"
	wantRefusal(t, good.register(), connect.CodePermissionDenied, `for job 1, and the request names job "2"`)
	wantRefusal(t, good.ask("a", 1), connect.CodePermissionDenied, `names job "2"`)
	r.with(func() { wantEqual(t, "the token that the manager saw", r.bearer, "") })
}

func TestBadRequests(t *testing.T) {
	m := newRig(t, Settings{}).launch("1", time.Hour)
	const register = "/heddle.v1.MasterService/Register"
	for _, test := range [][3]string{
		{register, `{"jub": "1"}`, "invalid_argument"},
		{register, `{}`, "names no job"},
		{register, `{}` + strings.Repeat(" ", 1<<20-2), "names no job"},
		{register, `{}` + strings.Repeat(" ", 1<<20-1), "resource_exhausted"},
		{"/heddle.v1.JobService/ListJobs", `{}`, "serves only"},
		{"/heddle.proxy.v1.TokenService/RenewToken", `{}`, "serves only"},
		{"/heddle.proxy.v1.SwapService/SwapTokens", `{}`, "serves only"},
	} {
		if body := m.post(t, test[0], test[1]); !strings.Contains(body, test[2]) {
			t.Errorf("%s answers %.20s with %s, want %q", test[0], test[1], body, test[2])
		}
	}
}

func TestKeysRollOver(t *testing.T) {
	saved := &proxyv1.Keys{}
	save := func(keys *proxyv1.Keys) error { saved = keys; return nil }
	ring, secrets := newKeyring(saved, time.Hour, save), map[string]bool{}
	var tokens []string
	now := time.Now()
	for step := range 30 {
		now = now.Add(20 * time.Minute)
		key, err := ring.signer(now)
		check(t, err)
		token, err := auth.SignAttempt(key, auth.Attempt{Job: "1"}, ring.expiry(now))
		check(t, err)
		tokens, secrets[string(key)] = append(tokens, token), true
		for _, checker := range []*keyring{ring, newKeyring(saved, time.Hour, save)} {
			for i, token := range tokens {
				if _, err := checker.check(token, now.Add(-time.Second)); step-i <= 3 {
					check(t, err)
				} else {
					wantEqual(t, "the answer to an old token", err, auth.ErrTokenExpired)
				}
			}
		}
	}
	if len(secrets) != 10 || len(saved.Keys) > 3 {
		t.Errorf("in ten hours %d keys signed, and %d are kept", len(secrets), len(saved.Keys))
	}
}

func TestManagersTokenRollsOver(t *testing.T) {
	r := newRig(t, Settings{Interceptors: []string{"none"}})
	aging := r.launch("1", time.Second)
	eventually(t, "a renewed token is used", func() (renewed bool) {
		check(t, aging.register())
		r.with(func() { renewed = strings.HasPrefix(r.bearer, "renewed") })
		return renewed
	})

	r.with(func() { clear(r.good) })
	check(t, aging.register())

	outlasted := r.launch("2", -time.Second)
	r.with(func() { r.down = true })
	wantRefusal(t, aging.register(), connect.CodeUnavailable, "cannot reach the manager")
	wantRefusal(t, outlasted.register(), connect.CodeUnavailable, "cannot reach the manager")
	r.with(func() { r.down = false })
	check(t, outlasted.register())

	replaced := r.launch("3", -time.Second)
	r.with(func() { r.ended["3"], r.renewals = true, 0 })
	for range 3 {
		wantRefusal(t, replaced.register(), connect.CodeAborted, "has ended")
	}
	r.with(func() { wantEqual(t, "the renewals for an attempt that has ended", r.renewals, 1) })
}

func TestRestartKeepsTokensAndState(t *testing.T) {
	r := newRig(t, Settings{Asks: 10})
	m, other := r.launch("1", time.Hour), r.launch("2", time.Hour)
	check(t, m.ask("a", 8))
	r.stop()
	r.start()
	wantRefusal(t, m.ask("b", 3), connect.CodeResourceExhausted, "from 8 to 11")
	check(t, m.ask("b", 2))
	check(t, other.ask("b", 10))
}

func TestStateOfEndedJobsIsDropped(t *testing.T) {
	r := newRig(t, Settings{TokenLife: MinTokenLife})
	for _, job := range []string{"told", "untold", "running"} {
		check(t, r.launch(job, time.Hour).ask("a", 1))
	}
	r.launch("silent", time.Hour)
	r.with(func() { r.ended["untold"] = true })
	_, err := r.proxy.Swap("n1", &proxyv1.SwapTokensRequest{Ended: []*agentv1.AttemptKey{masterOf("told")}})
	check(t, err)
	eventually(t, "one attempt is left", func() bool {
		r.proxy.mu.Lock()
		defer r.proxy.mu.Unlock()
		return len(r.proxy.attempts) == 1
	})
	r.stop()
	stored, err := readStore(r.dir)
	check(t, err)
	if len(stored.jobs) != 1 || stored.jobs["i/running"] == nil {
		t.Errorf("the stored jobs are %v", stored.jobs)
	}
}

func (r *rig) editState(edit func(*bbolt.Tx) error) {
	r.t.Helper()
	db, err := bbolt.Open(filepath.Join(r.dir, stateFile), 0o600, nil)
	check(r.t, err)
	check(r.t, db.Update(edit))
	check(r.t, db.Close())
}

func TestJobWithDamagedStateFailsAlone(t *testing.T) {
	r := newRig(t, Settings{})
	torn, garbled, sound := r.launch("1", time.Hour), r.launch("2", time.Hour), r.launch("3", time.Hour)
	for _, m := range []*master{torn, garbled, sound} {
		check(t, m.ask("a", 1))
	}
	r.stop()
	r.editState(func(tx *bbolt.Tx) error {
		jobs := tx.Bucket(jobsBucket)
		check(t, jobs.Put([]byte("i/1"), []byte("not a record")))
		return boltfile.Put(jobs, []byte("i/2"), &proxyv1.Job{
			Callers: []*proxyv1.Caller{{Key: masterOf("2"), Node: "n1"}}, States: map[string][]byte{"throttle": {0xFF}},
		})
	})
	r.start()
	r.swap(&proxyv1.Swap{Key: masterOf("1")})
	r.await("two jobs fail", func() bool {
		return strings.Contains(r.failed["1"], "checksum") && strings.Contains(r.failed["2"], "throttle")
	})
	wantRefusal(t, torn.register(), connect.CodeAborted, "could not recover")
	wantRefusal(t, garbled.register(), connect.CodeAborted, "could not recover")
	check(t, sound.register())
	r.with(func() { wantEqual(t, "the number of failed jobs", len(r.failed), 2) })
}

func TestBadStateIsRefusedUntouched(t *testing.T) {
	r := newRig(t, Settings{})
	r.stop()
	path := filepath.Join(r.dir, stateFile)
	refuse := func(words string) {
		t.Helper()
		before, err := os.ReadFile(path)
		check(t, err)
		_, err = Host(r.dir, Settings{}, slog.Default())
		wantRefusal(t, err, connect.CodeUnknown, words)
		after, _ := os.ReadFile(path)
		wantEqual(t, "whether the file is untouched", bytes.Equal(before, after), true)
	}
	r.editState(func(tx *bbolt.Tx) error { return tx.Bucket(proxyBucket).Put([]byte("format"), []byte("2")) })
	refuse("newer Heddle")
	check(t, os.WriteFile(path, bytes.Repeat([]byte("junk"), 10_000), 0o600))
	refuse("damaged")
}

func TestBadChains(t *testing.T) {
	for chain, words := range map[string]string{"throtle": `"throttle"`, "log,log": "twice", "none,log": "combined"} {
		if err := (Settings{Interceptors: strings.Split(chain, ",")}).Check(); !strings.Contains(fmt.Sprint(err), words) {
			t.Errorf("the chain %s gets %v, want %q", chain, err, words)
		}
	}
}
