package backup

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/internal/record"
)

// The input is what lies inside the compression, whose checksum would otherwise stop every change.
func FuzzRead(f *testing.F) {
	var file bytes.Buffer
	if err := Write(&file, &Header{Format: record.Format, Cluster: "c"}, func(yield func(record.Op, error) bool) {
		_ = yield(record.Op{Key: "a", Value: []byte("1")}, nil) && yield(record.Op{Key: "b"}, nil)
	}); err != nil {
		f.Fatal(err)
	}
	unpacked, _ := gzip.NewReader(&file)
	content, _ := io.ReadAll(unpacked)
	f.Add(content)
	f.Add([]byte(magic + "\xff\xff\xff\xff\xff\xff\xff\x7f"))
	f.Fuzz(func(t *testing.T, content []byte) {
		pack := func(content []byte) *bytes.Buffer {
			var file bytes.Buffer
			w, _ := gzip.NewWriterLevel(&file, gzip.NoCompression)
			_, _ = w.Write(content)
			w.Close()
			return &file
		}
		count, err := Check(pack(content))
		if err != nil {
			if !strings.Contains(err.Error(), "backup") {
				t.Fatalf("the error names no cause: %v", err)
			}
			return
		}
		if _, err := Check(pack(content[:len(content)-1])); err == nil {
			t.Fatal("it is still whole without its last byte")
		}
		header, records, err := open(pack(content))
		var copied bytes.Buffer
		if err != nil || Write(&copied, header, records) != nil {
			t.Fatalf("it was checked, and cannot be copied: %v", err)
		}
		if again, err := Check(&copied); err != nil || again != count {
			t.Fatalf("its copy has %d of %d records, %v", again, count, err)
		}
	})
}
