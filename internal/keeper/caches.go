package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/account"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/resource"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	artifactsVariable = "HEDDLE_ARTIFACTS"
	// fetchLinger is how long a fetch outlasts its tasks, so that an array's next ones need no process for it.
	fetchLinger = 30 * time.Second
	// A task's fetch is tried again after a fault that may pass, with pauses that double between these.
	firstRefetch, lastRefetch = 250 * time.Millisecond, 16 * time.Second
	// expiryInterval is how often a cache is tidied if nothing is fetched into it.
	expiryInterval = time.Hour
)

// fetchVariables is all of a job's environment that bears on fetching, in either case of letters.
var fetchVariables = []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"}

// transientError may pass by itself.
type transientError struct{ error }

// caches has artifacts fetched and expired, always by a child that runs as the cache's account.
type caches struct {
	k *keeper
	// life ends with close, which waits for the goroutines in work.
	life context.Context
	end  context.CancelFunc
	work sync.WaitGroup

	mu      sync.Mutex
	fetches map[string]*fetch
}

// fetch is one job's artifacts, which its tasks and preparations on this node share.
type fetch struct {
	key    string
	cancel context.CancelFunc
	// Either err is set when done is closed, or dir if there are artifacts and image if there is one.
	done  chan struct{}
	dir   string
	image *keeperv1.FetchedImage
	err   error
	// insistent is set once a task waits for it. Nothing would try that again, as the manager does a preparation.
	insistent atomic.Bool
	// These are guarded by the mu of caches.
	holders  int
	complete bool
	linger   *time.Timer
}

func newCaches(k *keeper) *caches {
	c := &caches{k: k, fetches: map[string]*fetch{}}
	c.life, c.end = context.WithCancel(context.Background())
	c.work.Go(c.keepTidy)
	return c
}

// close must follow the last hold.
func (c *caches) close() {
	c.end()
	c.work.Wait()
}

// hold begins or joins the fetching of a program's artifacts, and does not wait. It returns nil if there are none.
func (c *caches) hold(program *keeperv1.Program) *fetch {
	if len(program.Artifacts.GetItems()) == 0 && program.Container == nil {
		return nil
	}
	env := slices.DeleteFunc(newEnvironment(program.Env).entries, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains(fetchVariables, strings.ToUpper(name)) && (program.Container == nil || !slices.Contains(loginVariables, name))
	})
	key := fmt.Sprintf("%q %q %v", program.Account, env, program.Artifacts)
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.fetches[key]
	if f == nil {
		ctx, cancel := context.WithCancel(c.life)
		f = &fetch{key: key, cancel: cancel, done: make(chan struct{})}
		c.fetches[key] = f
		c.work.Go(func() { c.serve(ctx, f, program, env) })
	} else if f.linger != nil {
		f.linger.Stop()
	}
	f.holders++
	return f
}

// release undoes a hold. A download that nobody waits for ends at once.
func (c *caches) release(f *fetch) {
	if f == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if f.holders--; f.holders > 0 {
		return
	} else if !f.complete {
		c.drop(f)
		return
	}
	f.linger = time.AfterFunc(fetchLinger, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if f.holders == 0 {
			c.drop(f)
		}
	})
}

// drop makes the next hold begin anew. The caller holds mu.
func (c *caches) drop(f *fetch) {
	if f.cancel(); c.fetches[f.key] == f {
		delete(c.fetches, f.key)
	}
}

// serve fetches, and then keeps the folder from expiring until the fetch is dropped.
func (c *caches) serve(ctx context.Context, f *fetch, program *keeperv1.Program, env []string) {
	var cache string
	who, err := c.k.accounts.Lookup(program.Account)
	if err == nil {
		cache, err = c.folderFor(who)
	}
	if err == nil && program.Container != nil {
		env, err = withLogins(env, who)
	}
	var result *keeperv1.ErrandResult
	if err == nil {
		result, err = c.insist(ctx, f, who, env, &keeperv1.Errand{Cache: cache, Fetch: program.Artifacts})
	}
	f.dir, f.image = string(result.GetFolder()), result.GetImage()
	for _, dir := range []string{f.dir, string(f.image.GetFolder())} {
		if dir != "" {
			defer pin(who, dir)()
		}
	}
	c.mu.Lock()
	if f.err, f.complete = err, err == nil; err != nil {
		c.drop(f)
	}
	c.mu.Unlock()
	close(f.done)
	if err == nil {
		c.expire(who, cache)
		<-ctx.Done()
	}
}

func (c *caches) insist(ctx context.Context, f *fetch, who *account.Account, env []string, errand *keeperv1.Errand) (*keeperv1.ErrandResult, error) {
	for pause := firstRefetch; ; pause *= 2 {
		result, err := c.k.runErrand(ctx, who, env, errand)
		if _, passing := errors.AsType[transientError](err); !passing || !f.insistent.Load() || pause > lastRefetch {
			return result, err
		}
		if !sleep.For(ctx, pause) {
			return nil, err
		}
	}
}

// pin marks a folder as in use. An errand that looks for such marks is in the way for a moment,
// but the account could be for good, and then goes without.
func pin(who *account.Account, dir string) (unpin func()) {
	for wait := time.Millisecond; wait < recheck; wait *= 2 {
		var fd int
		err := who.Do(func() (err error) {
			fd, err = lockFolder(dir, unix.LOCK_SH)
			return err
		})
		if err == nil {
			return func() { unix.Close(fd) }
		}
		time.Sleep(wait)
	}
	return func() {}
}

// folderFor returns an account's cache. Only the keeper can add or replace a name beside it, so it follows no path of a user's.
func (c *caches) folderFor(who *account.Account) (string, error) {
	root := c.k.config.Caches.GetOthers()
	if who.IsSelf() {
		root = c.k.config.Caches.GetOwn()
	}
	dir := filepath.Join(root, strconv.FormatUint(uint64(who.UID), 10))
	err := os.MkdirAll(filepath.Dir(root), 0o755)
	if err == nil && os.Mkdir(root, 0o711) == nil {
		err = os.Chmod(root, 0o711)
	}
	if err == nil {
		err = checkGuarded(root)
	}
	if err == nil {
		if err = os.Mkdir(dir, 0o700); errors.Is(err, os.ErrExist) {
			err = nil
		}
	}
	if err == nil && !who.IsSelf() {
		err = os.Lchown(dir, int(who.UID), int(who.GID))
	}
	if err == nil {
		err = who.Do(func() error { return checkFolder(dir) })
	}
	if err != nil {
		return "", fmt.Errorf("cannot keep the artifacts of %s in %s: %w; give the agent another --artifact-dir", who.Name, root, err)
	}
	return dir, nil
}

func checkGuarded(dir string) error {
	info, err := os.Stat(dir)
	if err == nil && (int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() || info.Mode()&0o022 != 0) {
		return errors.New("other accounts than the agent's can write there")
	}
	return err
}

func (c *caches) expire(who *account.Account, cache string) {
	config := c.k.config.Caches
	_, err := c.k.runErrand(c.life, who, nil, &keeperv1.Errand{Cache: cache, Retention: config.GetRetention(), Limit: config.GetLimit()})
	if err != nil && c.life.Err() == nil {
		c.k.log.Warn("cannot remove expired artifacts", "cache", cache, "error", err)
	}
}

// keepTidy visits each cache as the owner of its folder, whose account may be gone.
func (c *caches) keepTidy() {
	config := c.k.config.Caches
	for ticks := time.Tick(min(expiryInterval, max(config.GetRetention().AsDuration(), time.Second))); ; {
		select {
		case <-ticks:
		case <-c.life.Done():
			return
		}
		for _, root := range slices.Compact([]string{config.GetOwn(), config.GetOthers()}) {
			if checkGuarded(root) != nil {
				continue
			}
			entries, _ := os.ReadDir(root)
			for _, entry := range entries {
				var stat unix.Stat_t
				dir := filepath.Join(root, entry.Name())
				if unix.Lstat(dir, &stat) == nil && entry.IsDir() && entry.Name() == strconv.FormatUint(uint64(stat.Uid), 10) {
					c.expire(&account.Account{Name: entry.Name(), UID: stat.Uid, GID: stat.Gid}, dir)
				}
			}
		}
	}
}

// awaitArtifacts returns their folder, or "" for a task with none.
func (r *run) awaitArtifacts() (string, error) {
	if r.fetch == nil {
		return "", nil
	}
	var overdue <-chan time.Time
	timeout := r.program.LaunchTimeout.AsDuration()
	if timeout > 0 {
		overdue = time.After(timeout)
	}
	select {
	case <-r.fetch.done:
		return r.fetch.dir, r.fetch.err
	case <-r.stopped:
		return "", errStopped
	case <-overdue:
		if r.program.Container != nil {
			return "", fmt.Errorf("the image was not fetched within %s; check its registry, or raise --launch-timeout", resource.FormatDuration(timeout))
		}
		return "", fmt.Errorf("the artifacts were not fetched within %s; check their server, or raise --launch-timeout", resource.FormatDuration(timeout))
	}
}

// namesArtifact reports whether a command starts with NAME or NAME/PATH, for an artifact's name.
func namesArtifact(program *keeperv1.Program) bool {
	return len(program.Command) > 0 && inArtifacts(program, string(program.Command[0]))
}

func inArtifacts(program *keeperv1.Program, path string) bool {
	name, _, _ := strings.Cut(path, "/")
	return slices.ContainsFunc(program.Artifacts.GetItems(), func(a *heddlev1.Artifact) bool { return a.Name == name })
}
