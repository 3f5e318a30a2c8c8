package seeded

import (
	"cmp"
	"flag"
	"os"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

const fixedSeed = "1"

// Seed is for a test that makes its own random choices. RAPID_SEED overrides it.
func Seed(t *testing.T) uint64 {
	t.Helper()
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("RAPID_SEED"), fixedSeed), 10, 64)
	if err != nil {
		t.Fatalf("RAPID_SEED: %v", err)
	}
	t.Logf("RAPID_SEED=%d", seed)
	return seed
}

// Check tries a property on that many cases from a fixed seed. The variables
// RAPID_SEED and RAPID_CHECKS override both, for a longer hunt.
func Check(t *testing.T, cases int, property func(*rapid.T)) {
	t.Helper()
	for _, f := range [][3]string{
		{"RAPID_SEED", "rapid.seed", fixedSeed},
		{"RAPID_CHECKS", "rapid.checks", strconv.Itoa(cases)},
		{"RAPID_NOFAILFILE", "rapid.nofailfile", "true"},
	} {
		if os.Getenv(f[0]) == "" {
			if err := flag.Set(f[1], f[2]); err != nil {
				t.Fatal(err)
			}
		}
	}
	rapid.Check(t, property)
}
