package store

import (
	"fmt"
	"log/slog"
	"os"
	"strings"
	"syscall"

	"go.uber.org/zap/zapcore"
)

// tellsOfFullDisk goes by the words, since etcd often passes an error on as text.
func tellsOfFullDisk(text string) bool {
	return strings.Contains(text, syscall.ENOSPC.Error()) || strings.Contains(text, syscall.EDQUOT.Error())
}

func fullDiskError(dir, why string) error {
	return fmt.Errorf("the disk of %s is full: %s; free some space and start the manager again, and it goes on with all that it had acknowledged", dir, why)
}

// lastWords runs where etcd cannot go on.
type lastWords struct {
	dir string
	log *slog.Logger
}

// OnWrite ends the process on a full disk: etcd meets that in goroutines of its own, where nothing could recover from a panic.
func (l lastWords) OnWrite(entry *zapcore.CheckedEntry, fields []zapcore.Field) {
	why := entry.Message
	for _, field := range fields {
		if err, ok := field.Interface.(error); ok {
			why += ": " + err.Error()
		}
	}
	if tellsOfFullDisk(why) {
		l.log.Error("the manager stops; running tasks go on", "why", fullDiskError(l.dir, why))
		os.Exit(1)
	}
	zapcore.WriteThenPanic.OnWrite(entry, fields)
}
