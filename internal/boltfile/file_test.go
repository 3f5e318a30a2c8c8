package boltfile

import (
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"
)

func nothing(*bbolt.Tx) error { return nil }

func TestALockedFileIsNotTakenForDamaged(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	db, err := Open(path, nothing)
	if err != nil {
		t.Fatal(err)
	}
	const want = "another process has it locked; stop that one"
	if err := Inspect(path, nothing); !MayBeSound(err) || err.Error() != want {
		t.Errorf("while it is open: got %v, which may be sound: %t; want %q, and true", err, MayBeSound(err), want)
	}
	if err := db.Close(); err != nil {
		t.Fatal(err)
	}
	if err := Inspect(path, nothing); err != nil {
		t.Errorf("once it is closed: %v", err)
	}
	if err := os.Truncate(path, 100); err != nil {
		t.Fatal(err)
	}
	if err := Inspect(path, nothing); err == nil || MayBeSound(err) {
		t.Errorf("once it is cut short: got %v, want damage", err)
	}
}
