package slurm

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/heddle-scheduler/heddle/internal/seeded"
)

func TestTimesHaveSlurmsUnits(t *testing.T) {
	for text, minutes := range map[string]time.Duration{
		"90": 90, "5:30": 6, "0:01": 1, "1:30:00": 90, "100:00:00": 6000, "2-0": 2880, "1-12": 2160, "1-0:30": 1470, "1-00:00:01": 1441,
		"0": 0, "-1": 0, "infinite": 0, "UNLIMITED": 0,
	} {
		if got, err := parseTime(text); err != nil || got != minutes*time.Minute {
			t.Errorf("%s: %v, %v; want %d minutes", text, got, err, minutes)
		}
	}
	for _, text := range []string{"", "2h", "1.5", "1:2:3:4", "1-", "-5", "99999-0"} {
		if got, err := parseTime(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func TestSizesHaveSlurmsUnits(t *testing.T) {
	for text, want := range map[string]int64{"0": 0, "500": 500, "500m": 500, "4G": 4096, "4gb": 4096, "1T": 1 << 20, "1K": 1, "1025K": 2} {
		if got, err := parseMegabytes(text); err != nil || got != want {
			t.Errorf("%s: %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "1.5G", "-1", "4Gi", "G", "1,000", "9999999999999T"} {
		if got, err := parseMegabytes(text); err == nil {
			t.Errorf("%q was read as %d", text, got)
		}
	}
}

func TestGres(t *testing.T) {
	for text, want := range map[string]gres{
		"gpu": {"gpu", "", 1}, "gpu:4": {"gpu", "", 4}, "gpu:a100:2": {"gpu", "a100", 2}, "gpu:2080ti": {"gpu", "2080ti", 1}, "gres/fpga:0": {"fpga", "", 0},
	} {
		if got, err := parseGres(text); err != nil || got != want {
			t.Errorf("%s: %+v, %v; want %+v", text, got, err, want)
		}
	}
	for _, text := range []string{"gpu:", "gpu:0.5", "gpu:-1", "gpu:a:b", "gpu:a:b:1", "gpu:a:1,b:1"} {
		if got, err := parseGres(text); err == nil {
			t.Errorf("%q was read as %+v", text, got)
		}
	}
}

func TestExported(t *testing.T) {
	for list, want := range map[string]string{
		"": "A=1 B=2 SLURM_X=3", "all": "A=1 B=2 SLURM_X=3", "NONE": "SLURM_X=3", "B,MISSING": "B=2 SLURM_X=3",
		"ALL,A=x=y": "B=2 SLURM_X=3 A=x=y", `C="p,q",D=`: "SLURM_X=3 C=p,q D=", "nil": "SLURM_X=3", "A=x,C=y,ALL": "A=1 B=2 SLURM_X=3 C=y",
	} {
		if got, err := Exported(list, []string{"A=1", "B=2", "SLURM_X=3"}); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q: %q, %v; want %s", list, got, err, want)
		}
	}
}

func TestOutputPatterns(t *testing.T) {
	for text, want := range map[string][2]string{
		"%x-%j.out": {"%x-%j.out", "%x-%j_%r.out"},
		"%A_%3a":    {"%j_4294967294", "%j_%3r"},
		"%2t%n.%s":  {"000.batch", "000.batch"},
		"5%%%q%":    {"5%%%%q%%", "5%%%%q%%"},
		`a\%j`:      {"a%%j", "a%%j"},
	} {
		if got := [2]string{batchPattern(text, false), batchPattern(text, true)}; got != want {
			t.Errorf("%s: %q, want %q", text, got, want)
		}
	}
}

func TestCountsSurviveTheirShortForm(t *testing.T) {
	seeded.Check(t, 200, func(t *rapid.T) {
		counts := rapid.SliceOf(rapid.IntRange(0, 3)).Draw(t, "counts")
		if got := parseCounts(formatCounts(counts), len(counts)); !slices.Equal(got, counts) {
			t.Fatalf("%s gave %v", formatCounts(counts), got)
		}
	})
}
