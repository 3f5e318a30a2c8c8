package boltfile

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"

	"go.etcd.io/bbolt"
)

const formatKey = "format"

type tooNewError struct{ format, newest int }

func (e tooNewError) Error() string {
	return fmt.Sprintf("it has format %d, and this Heddle reads up to %d; run the newer Heddle again", e.format, e.newest)
}

// PutFormat notes in one of a file's buckets which format the file has.
func PutFormat(bucket *bbolt.Bucket, format int) error {
	return bucket.Put([]byte(formatKey), []byte(strconv.Itoa(format)))
}

// CheckFormat refuses a bucket in which PutFormat noted nothing, or a format past newest.
func CheckFormat(bucket *bbolt.Bucket, newest int) error {
	switch format, err := strconv.Atoi(string(bucket.Get([]byte(formatKey)))); {
	case err != nil:
		return errors.New("it has no format version")
	case format > newest:
		return tooNewError{format, newest}
	}
	return nil
}

// MayBeSound reports whether an error of Inspect is the reader's lack and no sign of damage: the file is too new, locked, or closed to it.
func MayBeSound(err error) bool {
	return errors.As(err, &tooNewError{}) || errors.Is(err, errLocked) || errors.Is(err, fs.ErrPermission)
}
