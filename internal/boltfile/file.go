package boltfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
)

var errLocked = errors.New("another process has it locked; stop that one")

// Inspect lets read look at a file that may be damaged, and changes nothing.
func Inspect(path string, read func(*bbolt.Tx) error) (err error) {
	// bbolt trusts its pages: on bad ones it panics, or reads outside its mapping.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	// A panic would leave the file open and locked.
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() == 0 {
		return errors.Join(err, errors.New("the file is empty"))
	}
	defer func() { _ = unix.Flock(int(file.Fd()), unix.LOCK_UN) }()
	db, err := bbolt.Open(path, 0, &bbolt.Options{
		ReadOnly: true, PreLoadFreelist: true, Timeout: time.Second,
		OpenFile: func(string, int, os.FileMode) (*os.File, error) { return file, nil },
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return errLocked
	} else if err != nil {
		return err
	}
	defer db.Close()
	return db.View(read)
}

// Open opens a file that Inspect has passed, or makes one, and commits first. A new
// file gets its name only after that, so an empty one always means damage.
func Open(path string, first func(*bbolt.Tx) error) (*bbolt.DB, error) {
	draft := path
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		draft = path + ".new"
		_ = os.Remove(draft)
	}
	db, err := bbolt.Open(draft, 0o600, &bbolt.Options{Timeout: time.Second, NoStatistics: true})
	if err != nil {
		return nil, err
	}
	if err = db.Update(first); err == nil && draft != path {
		if err = os.Rename(draft, path); err == nil {
			err = syncDir(filepath.Dir(path))
		}
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// Values end with a checksum, because bbolt has one only for its own header.
func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, value)
}

// Put stores a record with its checksum.
func Put(bucket *bbolt.Bucket, key []byte, message proto.Message) error {
	value, err := proto.Marshal(message)
	if err != nil {
		return err
	}
	return bucket.Put(key, binary.BigEndian.AppendUint32(value, checksum(key, value)))
}

// Get reads what Put stored.
func Get(bucket *bbolt.Bucket, key []byte, message proto.Message) error {
	value := bucket.Get(key)
	end := len(value) - crc32.Size
	if end < 0 || binary.BigEndian.Uint32(value[end:]) != checksum(key, value[:end]) {
		return fmt.Errorf("the record %q fails its checksum", key)
	}
	return proto.Unmarshal(value[:end], message)
}
