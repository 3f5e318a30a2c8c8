package trace

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"math/bits"
	"time"
)

// Context names a span. The zero value names none.
type Context struct {
	Trace   [16]byte
	Span    [8]byte
	Sampled bool
}

// Valid reports whether the context names a span.
func (c Context) Valid() bool { return c.Trace != [16]byte{} && c.Span != [8]byte{} }

// Parse reads a traceparent of version 00, as String writes it. Anything else gives the zero value.
func Parse(traceparent string) (c Context) {
	if len(traceparent) != 55 {
		return Context{}
	}
	var flags [1]byte
	_, _ = hex.Decode(c.Trace[:], []byte(traceparent[3:35])) // What is not hexadecimal fails the comparison below.
	_, _ = hex.Decode(c.Span[:], []byte(traceparent[36:52]))
	_, err := hex.Decode(flags[:], []byte(traceparent[53:]))
	if c.Sampled = flags[0]&1 == 1; err != nil || !c.Valid() || c.String()[:53]+hex.EncodeToString(flags[:]) != traceparent {
		return Context{}
	}
	return c
}

// String returns the traceparent, or "" for the zero value.
func (c Context) String() string {
	if !c.Valid() {
		return ""
	}
	text := append(make([]byte, 0, 55), "00-"...)
	text = append(hex.AppendEncode(text, c.Trace[:]), '-')
	text = append(hex.AppendEncode(text, c.Span[:]), "-00"...)
	if c.Sampled {
		text[54] = '1'
	}
	return string(text)
}

// Root returns a sampled context in a trace of its own, the same for the same name.
func Root(name string) Context {
	sum := sha256.Sum256([]byte(name))
	return Context{Trace: [16]byte(sum[:16]), Span: [8]byte(sum[16:]), Sampled: true}
}

// Child returns a context in the same trace, the same for the same name and numbers.
// So a span that ends after a restart has the id that its children were given before it.
func (c Context) Child(name string, numbers ...int64) Context {
	seed := append(append(make([]byte, 0, 64), c.Span[:]...), name...)
	for _, n := range numbers {
		seed = binary.BigEndian.AppendUint64(seed, uint64(n))
	}
	sum := sha256.Sum256(seed)
	c.Span = [8]byte(sum[:])
	return c
}

// Attempt returns the context of an attempt, from that of its job. The first 64 tasks are
// sampled, by their places among the job's, and then four each time that the place doubles.
func (c Context) Attempt(place, rank, number int) Context {
	c = c.Child("attempt", int64(rank), int64(number))
	c.Sampled = c.Sampled && (place < 64 || bits.Len(uint(place))-bits.TrailingZeros(uint(place)) <= 3)
	return c
}

// Fact is something that has happened, and is committed.
type Fact struct {
	Name string
	// Parent is not valid for the root of a trace, nor Link if there is none.
	Context, Parent, Link Context
	Start, End            time.Time
	Attributes            []Attribute
	Events                []Event
	// Failure is empty unless it went wrong.
	Failure string
}

// Attribute has a string, a bool, an integer or a float64.
type Attribute struct {
	Key   string
	Value any
}

// Event is a moment within a fact.
type Event struct {
	Time          time.Time
	Name, Message string
}
