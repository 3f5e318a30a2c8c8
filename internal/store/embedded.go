package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/google/renameio/v2"
	"go.etcd.io/bbolt"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/heddle-scheduler/heddle/internal/record"
)

// Folder is where etcd keeps its files, within a manager's folder.
const Folder = "etcd"

// The embedded etcd's quota. The default is the most that etcd's makers advise, and the least leaves room for the largest transactions.
const (
	DefaultQuota = 8 << 30
	LeastQuota   = 16 << 20
	MostQuota    = 64 << 30
)

const (
	// markerFile holds the format. It is written once the state exists, so that its loss can be told from a first start.
	markerFile = "format"
	readyAfter = 2 * time.Minute
)

// Embedded is an etcd server in this process, with no listener.
type Embedded struct {
	// Existed says that the folder has held a cluster, so that finding none in it means damage.
	Existed bool

	dir    string
	marked bool
	etcd   *embed.Etcd
	client *clientv3.Client
}

// StartEmbedded starts etcd in a manager's folder. It touches nothing that is too new or that it sees to be damaged.
// With used, the caller has seen signs of its own that the folder has held a cluster. A quota of 0 is DefaultQuota.
func StartEmbedded(ctx context.Context, dir string, used bool, quota int64, log *slog.Logger) (*Embedded, error) {
	e := &Embedded{dir: dir, Existed: used}
	if err := e.inspect(); err != nil {
		return nil, err
	}
	if err := e.start(cmp.Or(quota, DefaultQuota), log); err != nil && tellsOfFullDisk(err.Error()) {
		return nil, fullDiskError(dir, err.Error())
	} else if err != nil && e.Existed && !errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w: etcd cannot open it: %w", record.ErrDamaged, err)
	} else if err != nil {
		return nil, fmt.Errorf("starting etcd: %w", err)
	}
	select {
	case <-e.etcd.Server.ReadyNotify():
	case <-ctx.Done():
		e.etcd.Close()
		return nil, ctx.Err()
	case <-time.After(readyAfter):
		e.etcd.Close()
		return nil, fmt.Errorf("%w: etcd was not ready after %v", record.ErrDamaged, readyAfter)
	}
	e.client = v3client.New(e.etcd.Server)
	e.client.Maintenance = ownMaintenance{e.client.Maintenance, e.etcd.Server}
	return e, nil
}

// ownMaintenance defragments through the server itself. The in-process client would tell a health service that is not there, and panic.
type ownMaintenance struct {
	clientv3.Maintenance
	server *etcdserver.EtcdServer
}

func (m ownMaintenance) Defragment(context.Context, string) (*clientv3.DefragmentResponse, error) {
	return &clientv3.DefragmentResponse{}, m.server.Defragment()
}

func (e *Embedded) inspect() error {
	marker, err := os.ReadFile(filepath.Join(e.dir, markerFile))
	if err == nil {
		e.Existed, e.marked = true, true
		err = checkFormat(string(marker))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !e.Existed {
		return nil
	}
	// etcd would take a folder without its log for a new member's, and start empty.
	member := filepath.Join(e.dir, Folder, "member")
	logs, err := fs.Glob(os.DirFS(member), "wal/*.wal")
	if err != nil || len(logs) == 0 {
		return fmt.Errorf("%w: etcd's log is missing from %s", record.ErrDamaged, member)
	}
	if err := readAll(filepath.Join(member, "snap", "db")); errors.Is(err, fs.ErrPermission) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w: etcd's database cannot be read: %w", record.ErrDamaged, err)
	}
	return nil
}

// readAll walks a bbolt file, which panics or faults where it is damaged. It
// does so here, where that can be caught, rather than in one of etcd's goroutines.
func readAll(path string) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer recoverTo(&err)
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error {
		return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error {
			return bucket.ForEach(func(_, _ []byte) error { return nil })
		})
	})
}

func recoverTo(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%v", cause)
	}
}

func (e *Embedded) start(quota int64, log *slog.Logger) (err error) {
	defer recoverTo(&err)
	cfg := embed.NewConfig()
	cfg.Name, cfg.Dir = "heddle", filepath.Join(e.dir, Folder)
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)
	cfg.ListenPeerUrls, cfg.ListenClientUrls, cfg.AdvertiseClientUrls = nil, nil, nil
	// One member elects itself, so short ticks only make the start quick.
	cfg.TickMs, cfg.ElectionMs = 10, 100
	cfg.QuotaBackendBytes = quota
	// etcd keeps this many transactions in memory, and ours are large.
	cfg.SnapshotCount, cfg.SnapshotCatchUpEntries = 1000, 10
	// A compaction rests after each batch of keys, and a manager that stops waits for it.
	cfg.CompactionBatchLimit = 5000
	// etcd ends the process on damage, at level fatal; a panic lets the start say what to do instead.
	// Its lesser errors are either retried, as in every first start, or fail a call, which we report.
	sink := slog.NewLogLogger(log.With("part", "etcd").Handler(), slog.LevelError).Writer()
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "msg", EncodeDuration: zapcore.StringDurationEncoder})
	hook := lastWords{e.dir, log}
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(
		zap.New(zapcore.NewCore(encoder, zapcore.AddSync(sink), zapcore.PanicLevel), zap.WithFatalHook(hook), zap.WithPanicHook(hook)))
	e.etcd, err = embed.StartEtcd(cfg)
	return err
}

// Mark records that the folder holds a cluster.
func (e *Embedded) Mark() error {
	if e.marked {
		return nil
	}
	return renameio.WriteFile(filepath.Join(e.dir, markerFile), []byte(strconv.Itoa(record.Format)+"\n"), 0o600)
}

// Close stops etcd.
func (e *Embedded) Close() {
	_ = e.client.Close() // It has no connection, and reports only its own cancellation.
	e.etcd.Close()
}
