package statedir

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// Lock makes dir, private to this account, and holds it until Close or the end of the process.
func Lock(dir string) (io.Closer, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the state folder: %w; choose another with --dir", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	switch ok, err := lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("cannot lock the state folder: %w; choose another with --dir", err)
	case !ok:
		return nil, fmt.Errorf("another Heddle daemon is already using %s; stop it, or give this one its own --dir", dir)
	}
	return lock, nil
}
