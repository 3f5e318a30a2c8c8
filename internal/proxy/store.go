package proxy

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/internal/boltfile"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
)

const (
	stateFile   = "proxy.db"
	stateFormat = 1
)

var (
	proxyBucket = []byte("proxy")
	jobsBucket  = []byte("jobs")
	selfKey     = []byte("self")
	keysKey     = []byte("keys")
)

// store is what survives a restart. The manager's tokens are not in it: the proxy can get new ones.
type store struct{ db *bbolt.DB }

// snapshot is the store's content.
type snapshot struct {
	self *proxyv1.Self
	keys *proxyv1.Keys
	jobs map[string]*proxyv1.Job
	// damaged says what is wrong with each job's record that could not be read.
	damaged map[string]error
}

// readStore reads and checks the whole file, if there is one, and changes nothing.
func readStore(dir string) (*snapshot, error) {
	path := filepath.Join(dir, stateFile)
	s := &snapshot{self: &proxyv1.Self{}, keys: &proxyv1.Keys{}, jobs: map[string]*proxyv1.Job{}, damaged: map[string]error{}}
	switch err := boltfile.Inspect(path, s.read); {
	case err == nil, errors.Is(err, fs.ErrNotExist):
		return s, nil
	case boltfile.MayBeSound(err):
		return nil, fmt.Errorf("cannot use the proxy's state in %s: %w", path, err)
	default:
		return nil, fmt.Errorf("the proxy's state in %s is damaged: %w; to start afresh, move the file aside, and run again the masters that used this proxy", path, err)
	}
}

func (s *snapshot) read(tx *bbolt.Tx) error {
	own, jobs := tx.Bucket(proxyBucket), tx.Bucket(jobsBucket)
	if own == nil {
		return errors.New("it is not a proxy's file")
	}
	if err := boltfile.CheckFormat(own, stateFormat); err != nil {
		return err
	}
	if jobs == nil {
		return errors.New("its jobs are missing")
	}
	if err := errors.Join(boltfile.Get(own, selfKey, s.self), boltfile.Get(own, keysKey, s.keys)); err != nil {
		return err
	}
	return jobs.ForEach(func(id, _ []byte) error {
		record := &proxyv1.Job{}
		if err := boltfile.Get(jobs, id, record); err != nil {
			s.damaged[string(id)] = err
		} else {
			s.jobs[string(id)] = record
		}
		return nil
	})
}

func openStore(dir string, s *snapshot) (*store, error) {
	path := filepath.Join(dir, stateFile)
	db, err := boltfile.Open(path, func(tx *bbolt.Tx) error {
		own, err := tx.CreateBucketIfNotExists(proxyBucket)
		if err != nil {
			return err
		}
		_, err = tx.CreateBucketIfNotExists(jobsBucket)
		return errors.Join(err, boltfile.PutFormat(own, stateFormat), boltfile.Put(own, selfKey, s.self), boltfile.Put(own, keysKey, s.keys))
	})
	if err != nil {
		return nil, fmt.Errorf("opening the proxy's state in %s: %w", path, err)
	}
	return &store{db}, nil
}

func (s *store) saveSelf(self *proxyv1.Self) error { return s.save(selfKey, self) }

func (s *store) saveKeys(keys *proxyv1.Keys) error { return s.save(keysKey, keys) }

func (s *store) save(key []byte, record proto.Message) error {
	if err := s.db.Update(func(tx *bbolt.Tx) error { return boltfile.Put(tx.Bucket(proxyBucket), key, record) }); err != nil {
		return fmt.Errorf("saving the proxy's record %q: %w", key, err)
	}
	return nil
}

// saveJobs changes records in one synced step. A nil record is deleted.
func (s *store) saveJobs(records map[string]*proxyv1.Job) error {
	return s.db.Update(func(tx *bbolt.Tx) (err error) {
		jobs := tx.Bucket(jobsBucket)
		for id, record := range records {
			if record == nil {
				err = errors.Join(err, jobs.Delete([]byte(id)))
			} else {
				err = errors.Join(err, boltfile.Put(jobs, []byte(id), record))
			}
		}
		return err
	})
}

func (s *store) close() error { return s.db.Close() }
