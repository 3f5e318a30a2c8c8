package resource

import (
	"encoding/binary"
	"strings"
	"unique"
)

// named is the amounts of named resources that are not zero. They are packed in the order of their names, each as the name,
// a NUL and eight bytes, and interned. That keeps a Vector comparable and small, and costs nothing where there are none.
type named struct{ handle unique.Handle[string] }

func namedOf(packed []byte) named {
	if len(packed) == 0 {
		return named{}
	}
	return named{unique.Make(string(packed))}
}

func (n named) packed() string {
	if n == (named{}) {
		return ""
	}
	return n.handle.Value()
}

func cutNamed(packed string) (name string, amount int64, rest string) {
	name, rest, _ = strings.Cut(packed, "\x00")
	return name, int64(binary.LittleEndian.Uint64([]byte(rest[:8]))), rest[8:]
}

func appendNamed(packed []byte, name string, amount int64) []byte {
	if amount == 0 {
		return packed
	}
	return binary.LittleEndian.AppendUint64(append(append(packed, name...), 0), uint64(amount))
}

// mergeNamed applies f to the two amounts of each name in either.
func mergeNamed(first, second named, f func(x, y int64) int64) named {
	a, b, out := first.packed(), second.packed(), make([]byte, 0, 128)
	for a != "" || b != "" {
		var nameA, nameB, restA, restB string
		var x, y int64
		if a != "" {
			nameA, x, restA = cutNamed(a)
		}
		if b != "" {
			nameB, y, restB = cutNamed(b)
		}
		switch {
		case b == "" || a != "" && nameA < nameB:
			out, a = appendNamed(out, nameA, f(x, 0)), restA
		case a == "" || nameB < nameA:
			out, b = appendNamed(out, nameB, f(0, y)), restB
		default:
			out, a, b = appendNamed(out, nameA, f(x, y)), restA, restB
		}
	}
	return namedOf(out)
}
