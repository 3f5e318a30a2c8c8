package keeper

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
)

func FuzzReadADamagedLedger(f *testing.F) {
	var whole, closing bytes.Buffer
	encode(&whole, &keeperv1.Entry{Ended: &keeperv1.State{Attempt: "before the damage", Exit: &agentv1.Exit{Cause: causeExited}}})
	encode(&closing, &keeperv1.Entry{Closed: true})
	for _, rest := range [][]byte{closing.Bytes(), whole.Bytes(), {0, 0}, {0xff, 0xff, 0xff, 0xff, 0x7f}} {
		f.Add(rest)
	}
	path := filepath.Join(f.TempDir(), ledgerFile)
	f.Fuzz(func(t *testing.T, rest []byte) {
		check(t, os.WriteFile(path, append(bytes.Clone(whole.Bytes()), rest...), 0o600))
		entries, _ := readLedger(path)
		if entries["before the damage"] == nil {
			t.Fatalf("the whole entry is lost: %v", entries)
		}
		for attempt, entry := range entries {
			if entry.Ended.GetExit() == nil && entry.Started == nil {
				t.Fatalf("%q has neither a start nor an exit: %v", attempt, entry)
			}
		}
	})
}
