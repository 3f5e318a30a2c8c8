package sim

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

// openTable takes the separator from the header, which has no other use for a comma, a semicolon or a tab.
func openTable(r io.Reader) (*csv.Reader, error) {
	text, header, err := openText(r)
	if err != nil {
		return nil, err
	}
	table := csv.NewReader(text)
	if at := bytes.IndexAny(header, ",;\t"); at >= 0 {
		table.Comma = rune(header[at])
	}
	table.FieldsPerRecord, table.TrimLeadingSpace = -1, table.Comma != '\t'
	return table, nil
}

// readTable gives add the cells of each row of a CSV file, in the order of names. The last few names are optional, and have "" if they are not there.
func readTable(r io.Reader, names []string, optional int, add func(line int, cells []string) error) error {
	table, err := openTable(r)
	if err != nil {
		return err
	}
	var columns []int
	var width int
	for {
		cells, err := table.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		line, _ := table.FieldPos(0)
		switch {
		case slices.Max(cells) == "":
		case columns == nil:
			columns, err = findColumns(cells, names, optional)
			width = len(cells)
		case len(cells) <= slices.Max(columns[:len(names)-optional]) || len(cells) > width && slices.Max(cells[width:]) != "":
			err = fmt.Errorf("it has %d fields, and the header has %d", len(cells), width)
		default:
			chosen := make([]string, len(names))
			for i, at := range columns {
				if at >= 0 && at < len(cells) {
					chosen[i] = cells[at]
				}
			}
			err = add(line, chosen)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
}

// underscores lets a header have "gpu-spec" or "GPU spec" for gpu_spec, which would otherwise be passed over as another column.
var underscores = strings.NewReplacer("-", "_", " ", "_")

func findColumns(header, names []string, optional int) (columns []int, err error) {
	for i, name := range names {
		named := func(cell string) bool { return strings.EqualFold(underscores.Replace(cell), name) }
		at := slices.IndexFunc(header, named)
		switch {
		case at < 0 && i < len(names)-optional:
			return nil, fmt.Errorf("the header %.80q has no column %q; the file must start with %s",
				strings.Join(header, ","), name, strings.Join(names, ","))
		case slices.ContainsFunc(header[at+1:], named):
			return nil, fmt.Errorf("the header has the column %q twice; remove one", name)
		}
		columns = append(columns, at)
	}
	return columns, nil
}

// writeTable writes the file of an --out, unless there is none. It leaves out a row that is nil.
func writeTable(path string, header []string, rows int, row func(int) []string) error {
	if path == "" {
		return nil
	}
	var text bytes.Buffer
	table := csv.NewWriter(&text)
	// Writing to memory cannot fail.
	_ = table.Write(header)
	for i := range rows {
		if cells := row(i); cells != nil {
			_ = table.Write(cells)
		}
	}
	table.Flush()
	if err := os.WriteFile(path, text.Bytes(), 0o666); err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	return nil
}
