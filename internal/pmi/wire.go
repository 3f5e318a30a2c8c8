package pmi

import (
	"fmt"
	"strings"
)

// These are the limits of MPICH's own mpiexec, which are what its clients are tested with.
// The first three count the NUL that ends a string in C.
const (
	maxName  = 256
	maxKey   = 64
	maxValue = 1024
	maxLine  = 4096
	// MPICH 4.0 reads an answer into 1,024 bytes, with the words around the value.
	maxMapping = 960
)

// request is the KEY=VALUE words of one line.
type request map[string]string

// parse takes a value or a message up to the line's end, since only those may hold blanks, also as their last bytes.
func parse(line string) request {
	const blanks = " \t"
	r := request{}
	for rest := strings.TrimLeft(line, blanks); rest != ""; rest = strings.TrimLeft(rest, blanks) {
		word, after := rest, ""
		if at := strings.IndexAny(rest, blanks); at >= 0 {
			word, after = rest[:at], rest[at:]
		}
		key, value, _ := strings.Cut(word, "=")
		if key == "value" || key == "message" {
			_, value, _ = strings.Cut(rest, "=")
			after = ""
		}
		r[key], rest = value, after
	}
	return r
}

// Block gives TasksEach consecutive ranks to each of a run of nodes.
type Block struct{ FirstNode, Nodes, TasksEach int }

// mapping returns PMI_process_mapping, or nothing if that is too long. MPICH then compares host names.
// Flux's RFC 13 would have an empty value for that, but MPICH's parser refuses one.
func mapping(blocks []Block) string {
	var text strings.Builder
	text.WriteString("(vector")
	for _, b := range blocks {
		if fmt.Fprintf(&text, ",(%d,%d,%d)", b.FirstNode, b.Nodes, b.TasksEach); text.Len() >= maxMapping {
			return ""
		}
	}
	return text.String() + ")"
}
