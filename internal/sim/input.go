package sim

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readInput gives a file to read, unpacked if it is gzipped.
func readInput[T any](path string, read func(io.Reader) (*T, error)) (*T, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	buffered := bufio.NewReader(file)
	var r io.Reader = buffered
	if strings.HasSuffix(strings.ToLower(path), ".gz") {
		if r, err = gzip.NewReader(buffered); err != nil {
			return nil, fmt.Errorf("it is named .gz, but: %w", err)
		}
	} else if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		return nil, errors.New("it is gzipped, but its name does not end in .gz; rename it, or unpack it")
	}
	return read(r)
}

// openText returns a file's text, and a look at the first line that is not blank, which is good until the first read.
func openText(r io.Reader) (_ io.Reader, first []byte, _ error) {
	text := bufio.NewReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	// The transformer repeats an error, so a later read reports any that is met here.
	start, _ := text.Peek(text.Size())
	first, _, _ = bytes.Cut(bytes.TrimSpace(start), []byte("\n"))
	if bytes.ContainsRune(bytes.TrimSpace(first), '\r') {
		return nil, nil, errors.New(`its lines end in CR alone; convert them to LF, as with tr '\r' '\n'`)
	}
	return text, first, nil
}
