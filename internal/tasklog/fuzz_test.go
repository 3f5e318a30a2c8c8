package tasklog

import (
	"bytes"
	"os"
	"testing"
)

func FuzzReadADamagedLog(f *testing.F) {
	f.Add([]byte("\xf8\x00\x00\x02hi\xf9\x00\x00\x01!"), int64(0))
	f.Add([]byte("\xf8\x00\x00\x02hi\x00\x00\x00\x00\x00"), int64(3))
	f.Add([]byte("\xf8\xff\xff\xffhi"), int64(-1))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, damaged []byte, offset int64) {
		end := int64(len(damaged)) + 1
		for base, content := range map[int64][]byte{0: damaged, end: []byte("\xf9\x00\x00\x04last")} {
			if err := os.WriteFile(segmentPath(dir, base), content, 0o600); err != nil {
				t.Fatal(err)
			}
			defer os.Remove(segmentPath(dir, base))
		}
		var output []byte
		for page := (Page{Next: offset, More: true}); page.More; {
			from := page.Next
			var err error
			if page, err = Read(dir, from); err != nil || page.Next < from || page.More && page.Next == from {
				t.Fatalf("from %d: %+v, %v", from, page, err)
			}
			for _, chunk := range page.Chunks {
				output = append(output, chunk.Data...)
			}
		}
		if len(output) > len(damaged)+len("last") || offset <= end && !bytes.HasSuffix(output, []byte("last")) {
			t.Fatalf("got %q; want no more than was stored, and the segment after the damage", output)
		}
	})
}
