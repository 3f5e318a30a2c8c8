package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/internal/boltfile"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
)

// stateFormat is the version of the state folder as a whole.
const stateFormat = 1

const stateFile = "state.db"

var (
	nodeBucket       = []byte("node")
	attemptsBucket   = []byte("attempts")
	identityKey      = []byte("identity")
	placementPortKey = []byte("placement_port")
)

// journal is the node's identity and the attempts that it may have started. They share one
// file because a node that kept its identity and lost its attempts would run them again.
type journal struct {
	db *bbolt.DB
}

// state is the journal's content. The identity is nil in a new folder.
type state struct {
	identity *keeperv1.Identity
	records  map[string]*keeperv1.Record
}

// readState reads and checks the whole journal, and changes nothing.
func readState(config Config) (state, error) {
	path := filepath.Join(config.Dir, stateFile)
	var s state
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		// These are made after the file.
		if !exists(config.keepersDir()) && !exists(config.logsDir()) {
			return s, nil
		}
		err = errors.New("the file is missing, though an agent has used its folder")
	} else if err == nil {
		err = boltfile.Inspect(path, s.read)
	}
	switch {
	case err == nil:
		return s, nil
	case boltfile.MayBeSound(err):
		return s, fmt.Errorf("cannot use the node's state in %s: %w", path, err)
	}
	name := s.identity.GetName()
	if name == "" {
		if name = config.Name; name == "" {
			name = "NAME"
		}
	}
	return s, fmt.Errorf("the node's state in %s is damaged: %w; to start afresh, remove the node with `heddle nodes remove %s`, move the folder %s aside, and join again",
		path, err, name, config.Dir)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (s *state) read(tx *bbolt.Tx) error {
	node := tx.Bucket(nodeBucket)
	if node == nil {
		return errors.New("it is not an agent's file")
	}
	if err := boltfile.CheckFormat(node, stateFormat); err != nil {
		return err
	}
	identity := &keeperv1.Identity{}
	if err := boltfile.Get(node, identityKey, identity); err != nil {
		return err
	}
	s.identity, s.records = identity, map[string]*keeperv1.Record{}
	attempts := tx.Bucket(attemptsBucket)
	if attempts == nil {
		return errors.New("its attempts are missing")
	}
	return attempts.ForEach(func(id, _ []byte) error {
		record := &keeperv1.Record{}
		s.records[string(id)] = record
		if _, ok := parseID(string(id)); !ok {
			return fmt.Errorf("%q is not an attempt", id)
		}
		return boltfile.Get(attempts, id, record)
	})
}

// openJournal opens the file that readState has checked, or makes it, and stores the identity.
func openJournal(config Config, identity *keeperv1.Identity) (*journal, error) {
	path := filepath.Join(config.Dir, stateFile)
	db, err := boltfile.Open(path, func(tx *bbolt.Tx) error { return putIdentity(tx, identity) })
	if err != nil {
		return nil, fmt.Errorf("opening the node's state in %s: %w", path, err)
	}
	return &journal{db}, nil
}

func putIdentity(tx *bbolt.Tx, identity *keeperv1.Identity) error {
	node, err := tx.CreateBucketIfNotExists(nodeBucket)
	if err != nil {
		return err
	}
	_, err = tx.CreateBucketIfNotExists(attemptsBucket)
	return errors.Join(err, boltfile.PutFormat(node, stateFormat), boltfile.Put(node, identityKey, identity))
}

func (j *journal) saveIdentity(identity *keeperv1.Identity) error {
	if err := j.db.Update(func(tx *bbolt.Tx) error { return putIdentity(tx, identity) }); err != nil {
		return fmt.Errorf("saving the node's identity: %w", err)
	}
	return nil
}

// write changes records in one synced step. A nil record is deleted.
func (j *journal) write(records map[string]*keeperv1.Record) error {
	return j.db.Update(func(tx *bbolt.Tx) (err error) {
		attempts := tx.Bucket(attemptsBucket)
		for id, record := range records {
			if record == nil {
				err = attempts.Delete([]byte(id))
			} else {
				err = boltfile.Put(attempts, []byte(id), record)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (j *journal) close() error { return j.db.Close() }

// recall reads one of the node's notes, which only make a restarted agent wary. One that is missing or damaged is empty.
func (j *journal) recall(key []byte, note proto.Message) {
	if j.db.View(func(tx *bbolt.Tx) error { return boltfile.Get(tx.Bucket(nodeBucket), key, note) }) != nil {
		proto.Reset(note)
	}
}

func (a *Agent) remember(key []byte, note proto.Message) {
	if err := a.journal.db.Update(func(tx *bbolt.Tx) error { return boltfile.Put(tx.Bucket(nodeBucket), key, note) }); err != nil {
		a.log.Warn("cannot write the node's state", "error", err)
	}
}

func (j *journal) placementPort() (port string) {
	_ = j.db.View(func(tx *bbolt.Tx) error {
		port = string(tx.Bucket(nodeBucket).Get(placementPortKey))
		return nil
	})
	return port
}

func (j *journal) savePlacementPort(port string) error {
	return j.db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(nodeBucket).Put(placementPortKey, []byte(port)) })
}
