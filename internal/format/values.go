package format

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

func Int(n int32) string { return strconv.Itoa(int(n)) }

func NonZero(n int32) string {
	if n == 0 {
		return ""
	}
	return Int(n)
}

func Yes(set bool) string {
	if !set {
		return ""
	}
	return "yes"
}

func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Share writes a fraction as a percentage, and never shows some as none.
func Share(fraction float64) string {
	if fraction > 0 && fraction < 0.001 {
		return "<0.1%"
	}
	return strings.TrimSuffix(strconv.FormatFloat(100*fraction, 'f', 1, 64), ".0") + "%"
}

func Exit(code *wrapperspb.Int32Value) string {
	if code == nil {
		return ""
	}
	return Int(code.Value)
}

func Time(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Local().Format(time.DateTime)
}

func Duration(d *durationpb.Duration) string {
	if d == nil {
		return ""
	}
	return resource.FormatDuration(d.AsDuration())
}

func Elapsed(start, finish *timestamppb.Timestamp) string {
	if start == nil {
		return ""
	}
	if finish == nil {
		finish = timestamppb.Now()
	}
	return resource.FormatDuration(finish.AsTime().Sub(start.AsTime()))
}

func Pairs(pairs map[string]string) string {
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		parts = append(parts, key+"="+pairs[key])
	}
	return strings.Join(parts, ",")
}

// Command quotes words as a shell would need them.
func Command(words []string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._/=+-:,@%"
	quoted := make([]string, len(words))
	for i, word := range words {
		switch {
		case !utf8.ValidString(word):
			quoted[i] = strconv.Quote(word)
		case word == "" || strings.Trim(word, plain) != "":
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		default:
			quoted[i] = word
		}
	}
	return strings.Join(quoted, " ")
}

// Printable escapes what could move a terminal's cursor, break a table or reverse the text.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func FromNow(d time.Duration) string {
	// Rounding keeps the call's own delay from turning two hours into 1h59m.
	if d = d.Round(time.Second); d <= 0 {
		return "any moment now"
	}
	return "in " + resource.FormatDuration(d)
}
