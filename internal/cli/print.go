package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/internal/cli/output"
	"github.com/heddle-scheduler/heddle/internal/cli/table"
	"github.com/heddle-scheduler/heddle/internal/format"
)

// tableRows is how many rows are aligned together, so that a million tasks are not held in memory.
const tableRows = 10_000

func (a *app) withJSON(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return cmd
}

func (a *app) println(text string) error {
	_, err := fmt.Fprintln(a.stdout, text)
	return err
}

// wire is a message as scripts see it: with the protocol's names, and with every field.
type wire struct{ proto.Message }

func (w wire) MarshalJSON() ([]byte, error) {
	if !w.ProtoReflect().IsValid() {
		return []byte("null"), nil
	}
	return protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}.Marshal(w.Message)
}

// encodeJSON also removes the spaces that protojson varies from build to build.
func encodeJSON(value any, prefix string) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent(prefix, "  ")
	err := encoder.Encode(value)
	return bytes.TrimSpace(out.Bytes()), err
}

func (a *app) printJSON(value any) error {
	data, err := encodeJSON(value, "")
	if err != nil {
		return err
	}
	return a.println(string(data))
}

// printResult prints a message with --json, and otherwise one line.
func (a *app) printResult(message proto.Message, line string) error {
	if a.json {
		return a.printJSON(wire{message})
	}
	return a.println(format.Printable(line))
}

func wires[M proto.Message](messages []M) []wire {
	list := make([]wire, len(messages))
	for i, message := range messages {
		list[i] = wire{message}
	}
	return list
}

// listing says how to show messages as a table.
type listing[M proto.Message] struct {
	header []string
	row    func(M) []string
	// rows stands in for row where a message takes several.
	rows func(M) [][]string
	// minor is the columns that a narrow window loses first.
	minor []string
	// empty is the note for a list with nothing in it.
	empty string
}

func (l listing[M]) print(a *app, items iter.Seq2[M, error]) error {
	out, missing := bufio.NewWriter(a.stdout), &gaps{}
	defer a.noteGaps(missing)
	items = withGaps(missing, items)
	var err error
	if a.json {
		err = writeArray(out, items)
	} else {
		err = l.writeTable(a, out, items)
	}
	return cmp.Or(err, out.Flush())
}

// itemsOf yields a list that has come in one answer.
func itemsOf[M any](list []M) iter.Seq2[M, error] {
	return func(yield func(M, error) bool) {
		for _, item := range list {
			if !yield(item, nil) {
				return
			}
		}
	}
}

// writeArray leaves the array open after an error, so that no script takes a part for the whole.
func writeArray[M proto.Message](out io.Writer, items iter.Seq2[M, error]) error {
	before, end := "[", "[]\n"
	for item, err := range items {
		if err != nil {
			return err
		}
		data, err := encodeJSON(wire{item}, "  ")
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(out, "%s\n  %s", before, data); err != nil {
			return err
		}
		before, end = ",", "\n]\n"
	}
	_, err := io.WriteString(out, end)
	return err
}

func (l listing[M]) writeTable(a *app, out *bufio.Writer, items iter.Seq2[M, error]) error {
	t, rows := table.New(out, output.ScreenOf(a.stdout)), 0
	t.Minor = l.minor
	for item, err := range items {
		if err != nil {
			return cmp.Or(err, t.Flush())
		}
		if rows == 0 {
			t.Header(l.header...)
		}
		if l.rows == nil {
			t.Row(l.row(item)...)
		} else {
			for _, cells := range l.rows(item) {
				t.Row(cells...)
			}
		}
		if rows++; rows%tableRows == 0 {
			if err := t.Flush(); err != nil {
				return err
			}
		}
	}
	if rows == 0 {
		a.note("%s", l.empty)
	}
	err := cmp.Or(t.Flush(), out.Flush())
	if hidden := t.Hidden(); len(hidden) > 0 {
		a.note("no room for %s; --json or a pipe shows all", strings.Join(hidden, ", "))
	}
	return err
}
