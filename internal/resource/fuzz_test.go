package resource

import (
	"math"
	"strconv"
	"strings"
	"testing"
	"time"
)

func FuzzAmount(f *testing.F) {
	for _, text := range []string{"0.5", "4Gi", "1.5 tb", "64Ti", "999999999.999", "500m", "1,5G", "4Gix"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for name, limit := range map[string]int64{CPU: MaxCount * Unit, Mem: MaxMem} {
			amount, err := Parse(name, text)
			if err != nil {
				if !strings.Contains(err.Error(), strconv.Quote(text)) && !strings.HasPrefix(err.Error(), name) {
					t.Fatalf("the error names neither the text nor the resource: %v", err)
				}
				continue
			}
			if back, err := FromFloat(name, ToFloat(name, amount)); amount < 0 || amount > limit || back != amount {
				t.Fatalf("%s %d comes back from the API as %d, %v", name, amount, back, err)
			}
			// Memory is shown to two decimals.
			back, err := Parse(name, Format(name, amount))
			if err != nil || back != amount && (name != Mem || math.Abs(float64(back-amount)) > float64(amount)/100) {
				t.Fatalf("%s %d is shown as %s, which reads as %d, %v", name, amount, Format(name, amount), back, err)
			}
		}
	})
}

func FuzzDuration(f *testing.F) {
	for _, text := range []string{"90m", "1h 30m", "2-00:00:00", "1:30", "3650d", "0.5ms", "3mo", "7"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := ParseDuration(text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), `"`) {
				t.Fatalf("the error does not quote the text: %v", err)
			}
			return
		}
		if d < 0 || d > MaxDuration || d == 0 && strings.ContainsAny(text, "123456789") {
			t.Fatalf("got %v", d)
		}
		// Only the two largest units are shown.
		if back, err := ParseDuration(FormatDuration(d)); err != nil || back > d || d-back > max(d/24, time.Second) {
			t.Fatalf("%v is shown as %s, which reads as %v, %v", d, FormatDuration(d), back, err)
		}
	})
}
