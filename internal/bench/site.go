package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/manager"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sched"
)

const (
	lookEvery = 10 * time.Millisecond
	// siteBatch is how many jobs go in one call, and siteCalls how many calls are in flight.
	siteBatch, siteCalls = 500, 4
)

// site is a cluster whose managers are processes of their own. The first of them leads.
type site struct {
	dir      string
	progress func(string, ...any)
	managers []*managerProcess
	users    []*client.Client
	nodes    []*lastingNode
	tally    tally

	// life ends when a manager does so by itself, or at close.
	life    context.Context
	end     context.CancelCauseFunc
	serving sync.WaitGroup
}

// storeFlags choose the managers' store, and are passed on to them.
type storeFlags struct{ endpoints, ca, cert, key string }

func (f *storeFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.endpoints, "etcd", "", "the `URLS` of an etcd made for the trial, where its keys stay under a new prefix (default: embedded)")
	flags.StringVar(&f.ca, "etcd-ca", "", "the `FILE` of etcd's authority")
	flags.StringVar(&f.cert, "etcd-cert", "", "the `FILE` of a client certificate for etcd")
	flags.StringVar(&f.key, "etcd-key", "", "the `FILE` of its key")
}

func (f storeFlags) arguments() (args []string) {
	for _, flag := range [][]string{{"--etcd", f.endpoints}, {"--etcd-ca", f.ca}, {"--etcd-cert", f.cert}, {"--etcd-key", f.key}} {
		if flag[1] != "" {
			args = append(args, flag...)
		}
	}
	if f.endpoints != "" {
		args = append(args, "--etcd-prefix", "heddle-bench-"+rand.Text())
	}
	return args
}

// openSite starts the managers with those flags, and adds the users. The caller closes the site, even after an error.
func openSite(ctx context.Context, managers int, flags []string, progress func(string, ...any)) (s *site, err error) {
	s = &site{progress: progress}
	s.life, s.end = context.WithCancelCause(ctx)
	if s.dir, err = makeFolder(); err != nil {
		return s, err
	}
	for i := range managers {
		p, err := newManagerProcess(filepath.Join(s.dir, strconv.Itoa(i)), flags)
		if err != nil {
			return s, err
		}
		s.managers = append(s.managers, p)
		if err := p.start(s.end); err != nil {
			return s, err
		}
		if err := s.await("a manager to start", func() (int, int) { return p.serving(s.life), 1 }); err != nil {
			return s, err
		}
	}
	admin, err := s.admin()
	if err == nil {
		s.users, err = addUsers(s.life, admin)
	}
	return s, err
}

func (s *site) admin() (client.Config, error) {
	return client.LoadConfig(filepath.Join(s.managers[0].dir, manager.AdminFile))
}

// addUsers returns a client for each of the users. The caller closes those, even after an error.
func addUsers(ctx context.Context, asAdmin client.Config) (clients []*client.Client, _ error) {
	admin, err := client.New(asAdmin)
	if err != nil {
		return nil, err
	}
	defer admin.Close()
	for i := range users {
		added, err := admin.AddUser(ctx, &heddlev1.AddUserRequest{Name: userName(i)})
		if err != nil {
			return clients, fmt.Errorf("adding the users: %w", err)
		}
		user, err := client.New(client.ConfigFrom(added.Credentials))
		if err != nil {
			return clients, err
		}
		clients = append(clients, user)
	}
	return clients, nil
}

// addNodes returns once each has its session.
func (s *site) addNodes(specs []sched.NodeSpec, brief bool) error {
	if err := raiseFileLimit(len(specs)); err != nil {
		return err
	}
	text, err := os.ReadFile(filepath.Join(s.managers[0].dir, manager.JoinTokenFile))
	if err != nil {
		return err
	}
	token, err := auth.ParseJoinToken(string(text))
	if err != nil {
		return err
	}
	var addresses []string
	for _, p := range s.managers {
		addresses = append(addresses, p.address)
	}
	joining, failed := errgroup.WithContext(s.life)
	joining.SetLimit(joiners)
	for i := 0; i < len(specs) && failed.Err() == nil; i++ {
		s.progress("joining node %d of %d", i+1, len(specs))
		n := &lastingNode{spec: specs[i], brief: brief, tally: &s.tally}
		s.nodes = append(s.nodes, n)
		joining.Go(func() (err error) {
			if n.config, err = join(s.life, token, n.spec.Name); err != nil {
				return fmt.Errorf("node %s cannot join: %w", n.spec.Name, err)
			}
			s.serving.Go(func() { n.run(s.life, addresses) })
			return nil
		})
	}
	if err := joining.Wait(); err != nil {
		return cmp.Or(context.Cause(s.life), err)
	}
	return s.awaitSessions()
}

func (s *site) awaitSessions() error {
	return s.await("the nodes' sessions", func() (int, int) { return s.tally.read().sessions, len(s.nodes) })
}

// await returns once there is as much as is wanted, and fails if nothing more comes for too long.
func (s *site) await(what string, look func() (have, want int)) error {
	most, since := 0, time.Now()
	for tick := time.Tick(lookEvery); ; {
		have, want := look()
		switch {
		case have >= want:
			return nil
		case have > most:
			most, since = have, time.Now()
		case time.Since(since) > patience:
			return fmt.Errorf("waiting for %s: there are %d of %d, and no more for %v", what, have, want, patience)
		}
		s.progress("waiting for %s: %d of %d", what, have, want)
		select {
		case <-tick:
		case <-s.life.Done():
			return context.Cause(s.life)
		}
	}
}

// defaultSizes is how many sizes the jobs have among them.
const defaultSizes = 1000

// distinctJob has a name and a command that no other number gives, and one of that many sizes, each of which fits in equalSize.
func distinctJob(number, tasks, sizes int) *heddlev1.SubmitJobRequest {
	size, name := equalSize().Sub(resource.Vector{Mem: int64(number % sizes)}), "sample-"+strconv.Itoa(number)
	spec := &heddlev1.JobSpec{
		Name: name, Time: durationpb.New(12 * time.Hour),
		Groups: []*heddlev1.Group{{Command: []string{"python3", "analyse.py", "--input", "/data/" + name}, Resources: size.Map(), Count: int32(tasks)}},
	}
	if tasks > 1 {
		spec.Kind = "array"
	}
	return &heddlev1.SubmitJobRequest{Spec: spec}
}

// submit has the users take turns with the jobs numbered from first up to, but not including, end.
func (s *site) submit(first, end int, job func(number int) *heddlev1.SubmitJobRequest) error {
	calls, ctx := errgroup.WithContext(s.life)
	calls.SetLimit(siteCalls)
	for from := first; from < end && ctx.Err() == nil; from += siteBatch {
		s.progress("submitting job %d", from+1)
		calls.Go(func() error {
			var batch []*heddlev1.SubmitJobRequest
			for number := from; number < min(from+siteBatch, end); number++ {
				batch = append(batch, job(number))
			}
			for _, result := range s.users[from/siteBatch%users].SubmitAll(ctx, batch) {
				if result.Err != nil {
					return fmt.Errorf("submitting a job: %w", result.Err)
				}
			}
			return nil
		})
	}
	err := calls.Wait()
	return cmp.Or(context.Cause(s.life), err)
}

// close adds its own failure to err.
func (s *site) close(err *error) {
	s.end(nil)
	for _, p := range s.managers {
		p.kill()
	}
	s.serving.Wait()
	for _, user := range s.users {
		user.Close()
	}
	*err = errors.Join(*err, os.RemoveAll(s.dir))
}
