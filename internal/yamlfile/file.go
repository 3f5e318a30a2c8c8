package yamlfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"go.yaml.in/yaml/v4"
)

const (
	// MaxBytes is the size of the largest file.
	MaxBytes = 1 << 20
	// Aliases let a small file stand for a huge or endless one, so reading has limits of its own.
	maxExpandedBytes = 32 << 20
	maxDepth         = 64
	nodeBytes        = 16
	maxFaultsShown   = 20
)

// file is the state of one reading.
type file struct {
	name     string
	faults   map[fault]bool
	expanded int
	overrun  bool
}

type fault struct {
	line, column int
	text         string
}

// Read parses one document and gives its root to decode. The error has a line
// for each fault, as NAME:LINE:COLUMN: TEXT, in the file's order.
func Read(name string, r io.Reader, decode func(root Value)) error {
	data, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return fmt.Errorf("reading %s: %w", name, err)
	}
	if len(data) > MaxBytes {
		return fmt.Errorf("%s is past the limit of %d MiB", name, MaxBytes>>20)
	}
	f := &file{name: name, faults: map[fault]bool{}}
	root, err := f.parse(data)
	if err != nil {
		return err
	}
	decode(Value{file: f}.child(root, ""))
	return f.err()
}

func (f *file) parse(data []byte) (*yaml.Node, error) {
	loader, err := yaml.NewLoader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	var root *yaml.Node
	for {
		var document yaml.Node
		switch err := loader.Load(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, fmt.Errorf("%s is empty", f.name)
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, errors.Join(f.syntaxError(err), f.invisibleCause(data))
		case len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null":
			// A stray "---" makes a document with nothing in it.
		case root != nil:
			return nil, fmt.Errorf("%s:%d:%d: a second document starts here; put each in a file of its own", f.name, document.Line, document.Column)
		default:
			root = document.Content[0]
		}
	}
}

func (f *file) syntaxError(err error) error {
	load, ok := errors.AsType[*yaml.LoadError](err)
	switch {
	case !ok:
		return fmt.Errorf("%s: %w", f.name, err)
	case load.Stage == yaml.ReaderStage:
		return fmt.Errorf("%s: %s at byte %d; save the file as plain text in UTF-8", f.name, load.Message, load.Mark.Index)
	case load.ContextMsg == "while scanning an alias":
		return fmt.Errorf(`%s:%d:%d: a bare * starts an alias; if it is text, put it in quotes, as in "*"`, f.name, load.ContextMark.Line, load.ContextMark.Column)
	case load.ContextMsg != "" && load.ContextMark.Line != load.Mark.Line:
		return fmt.Errorf("%s:%d:%d: %s, %s from line %d", f.name, load.Mark.Line, load.Mark.Column, load.Message, load.ContextMsg, load.ContextMark.Line)
	case load.Message == "found character that cannot start any token":
		return fmt.Errorf("%s:%d:%d: %s; indent with spaces, not tabs, and quote text that starts with %%, @ or `", f.name, load.Mark.Line, load.Mark.Column, load.Message)
	}
	return fmt.Errorf("%s:%d:%d: %s", f.name, load.Mark.Line, load.Mark.Column, load.Message)
}

// invisibleCause points to what text copied from a web page often has, and no editor shows.
func (f *file) invisibleCause(data []byte) error {
	before, _, found := bytes.Cut(data, []byte("\u00a0"))
	if !found {
		return nil
	}
	return fmt.Errorf("%s: line %d has a no-break space, which YAML does not take for a space; type it again", f.name, bytes.Count(before, []byte("\n"))+1)
}

func (f *file) err() error {
	faults := slices.SortedFunc(maps.Keys(f.faults), func(a, b fault) int {
		return cmp.Or(a.line-b.line, a.column-b.column, cmp.Compare(a.text, b.text))
	})
	var errs []error
	for i, fault := range faults {
		if i == maxFaultsShown {
			errs = append(errs, fmt.Errorf("%s: and %d more faults", f.name, len(faults)-i))
			break
		}
		errs = append(errs, fmt.Errorf("%s:%d:%d: %s", f.name, fault.line, fault.column, fault.text))
	}
	return errors.Join(errs...)
}
