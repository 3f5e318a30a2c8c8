package coord

import (
	"fmt"
	"strings"
	"testing"
)

// The limits are as docs/limits.md has them, and not from the code's constants.
func TestLimitsOnSizes(t *testing.T) {
	for _, c := range []struct {
		what  string
		limit int
		try   func(s *State, text string) error
	}{
		{"a key", 200, func(s *State, text string) error { return errOf(s.Set(call(0, "a"), Write{Value: Value{Key: text}})) }},
		{"a lock's name", 200, func(s *State, text string) error { return errOf(s.Acquire(call(0, "a"), text, "")) }},
		{"a call_id", 64, func(s *State, text string) error { return s.Announce(call(0, text), "a", "a:1") }},
		{"a value", 256 << 10, func(s *State, text string) error {
			return errOf(s.Set(call(0, "a"), Write{Value: Value{Key: "a", Data: []byte(text)}}))
		}},
		{"a lock's value", 1024, func(s *State, text string) error { return errOf(s.Acquire(call(0, "a"), "a", text)) }},
		{"an address", 1024, func(s *State, text string) error { return s.Announce(call(0, "a"), "a", text) }},
	} {
		t.Run(c.what, func(t *testing.T) {
			if err := c.try(Restore(nil), strings.Repeat("x", c.limit)); err != nil {
				t.Fatal(err)
			}
			wantRefusal(t, c.try(Restore(nil), strings.Repeat("x", c.limit+1)), Invalid, fmt.Sprint("the limit is ", c.limit))
		})
	}
}

func errOf[T any](_ T, err error) error { return err }

func TestLimitsOnCounts(t *testing.T) {
	for _, c := range []struct {
		what  string
		limit int
		add   func(s *State, i int, name string) error
	}{
		{"keys", 100_000, func(s *State, _ int, name string) error {
			return errOf(s.Set(call(0, name), Write{Value: Value{Key: name}}))
		}},
		{"an attempt's locks", 1024, func(s *State, _ int, name string) error { return errOf(s.Acquire(call(0, name), name, "")) }},
		{"an attempt's entries", 1024, func(s *State, _ int, name string) error { return s.Announce(call(0, name), name, "a:1") }},
		{"entries under a name", 10_000, func(s *State, i int, _ string) error { return s.Announce(call(i, "a"), "a", "a:1") }},
		{"barriers", 10_000, func(s *State, i int, name string) error {
			return errOf(s.Arrive(start, call(i, "a"), Arrival{Name: name, Parties: 2}, rosterOf(2)))
		}},
	} {
		t.Run(c.what, func(t *testing.T) {
			s := Restore(nil)
			for i := range c.limit {
				if err := c.add(s, i, fmt.Sprint(i)); err != nil {
					t.Fatalf("number %d: %v", i+1, err)
				}
				s.TakeChanges()
			}
			wantRefusal(t, c.add(s, c.limit, "last"), Exhausted, fmt.Sprintf("limit of %d ", c.limit))
		})
	}
}
