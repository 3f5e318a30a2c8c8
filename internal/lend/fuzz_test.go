package lend

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func FuzzProgramLine(f *testing.F) {
	for _, line := range []string{exampleLine, `{"cpu": 1e300, "mem": -1, "reason": "é"}`, `{"gpu": 1}`, `{"valid": "2h"}`, "null", `{"` + strings.Repeat("k", 3000) + `": 1}`} {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		e, err := program{}.parse([]byte(line))
		switch {
		case err != nil && (!strings.HasPrefix(err.Error(), "its program printed ") || len(err.Error()) > 2000):
			t.Fatalf("the error does not quote the line, or is too long for a node's load: %v", err)
		case err != nil:
		case e.Lendable.CPU < 0 || e.Lendable.Mem != 0 || e.Valid < time.Second || e.Valid > longestValid:
			t.Fatalf("got %+v", e)
		case e.Lendable.CPU == 0 && e.Reason == "" || !utf8.ValidString(e.Reason):
			t.Fatalf("the reason is %q", e.Reason)
		}
	})
}

func FuzzFlags(f *testing.F) {
	for _, text := range []string{"0.8%", "NaN%", "50%", "50.1%", "cpu=2, mem=4Gi", "cpu=0", "gpu=1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if part, err := parsePercent(text, 0.01, 50); err == nil && !(part >= 0.0001 && part <= 0.5 && strings.HasSuffix(text, "%")) {
			t.Errorf("the part is %v", part)
		}
		var s Settings
		if err := s.setFixed(text); err == nil && (min(s.Fixed.CPU, s.Fixed.Mem) < 0 || s.Fixed == Amount{}) {
			t.Errorf("it lends %+v", s.Fixed)
		}
	})
}
