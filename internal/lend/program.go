package lend

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// maxLine bounds a line of a program's output. Its output is read in pieces of
	// that size, at most one in each readPause, and only the last whole line of a piece counts.
	maxLine   = 4096
	readPause = 50 * time.Millisecond
	// A program that is silent this long after its estimate has run out is killed, and started again.
	patience = 30 * time.Second
)

// program lends what a command prints as JSON lines, and offers it the samples in the same way.
type program struct {
	command  string
	lendsMem bool
}

func (p program) Estimates(ctx context.Context, source Source) iter.Seq2[Estimate, error] {
	return func(yield func(Estimate, error) bool) {
		c, err := startChild(p.command)
		if err != nil {
			yield(Estimate{}, err)
			return
		}
		err = p.converse(ctx, source, c.stdin, c.stdout, func(e Estimate) bool { return yield(e, nil) })
		if ending := c.stop(); errors.Is(err, io.EOF) {
			err = ending
		}
		if err != nil && ctx.Err() == nil {
			yield(Estimate{}, err)
		}
	}
}

// converse returns nil if yield wanted no more, and io.EOF at the end of the output. It closes both streams.
func (p program) converse(ctx context.Context, source Source, stdin io.WriteCloser, stdout io.ReadCloser, yield func(Estimate) bool) error {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	helpers.Go(func() {
		<-ctx.Done()
		stdin.Close()
		stdout.Close()
	})
	// The first sample comes before any estimate, which is cut to what a sample says is reserved.
	samples := make(chan Sample, 1)
	samples <- source()
	helpers.Go(func() { offer(ctx, source, samples) })
	helpers.Go(func() {
		for s := range samples {
			// A program need not read its input, and may have closed it.
			_ = json.NewEncoder(stdin).Encode(sampleLine(s))
		}
	})
	silence := time.AfterFunc(validity+patience, func() {
		cancel(errors.New("its program was silent for too long, and was killed; it must flush its output after each line"))
	})
	defer silence.Stop()
	for line, err := range newestLines(ctx, stdout) {
		var estimate Estimate
		if ctx.Err() != nil {
			break
		} else if err == nil {
			estimate, err = p.parse(line)
		}
		if err != nil {
			return err
		}
		if silence.Reset(estimate.Valid + patience); !yield(estimate) {
			return nil
		}
	}
	return context.Cause(ctx)
}

// offer keeps the newest sample in the channel, so that a program that does not read holds nothing up.
func offer(ctx context.Context, source Source, samples chan Sample) {
	defer close(samples)
	for sleep.For(ctx, pace) {
		replace(samples, source())
	}
}

// newestLines yields the last line that is not blank of each piece that it reads. It ends with an error, or with the context.
func newestLines(ctx context.Context, r io.Reader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		pieces := bufio.NewScanner(readerFunc(func(p []byte) (int, error) {
			defer sleep.For(ctx, readPause)
			return r.Read(p)
		}))
		pieces.Buffer(make([]byte, maxLine), maxLine)
		pieces.Split(func(data []byte, _ bool) (int, []byte, error) {
			end := bytes.LastIndexByte(data, '\n') + 1
			lines := bytes.TrimSpace(data[:end])
			if len(lines) == 0 {
				return end, nil, nil
			}
			return end, lines[bytes.LastIndexByte(lines, '\n')+1:], nil
		})
		for pieces.Scan() {
			if !yield(pieces.Bytes(), nil) {
				return
			}
		}
		switch err := pieces.Err(); {
		case errors.Is(err, bufio.ErrTooLong):
			yield(nil, fmt.Errorf("its program printed a line of more than %d bytes", maxLine-1))
		case err == nil || errors.Is(err, os.ErrDeadlineExceeded):
			yield(nil, io.EOF)
		default:
			yield(nil, fmt.Errorf("reading its program's output: %w", err))
		}
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
