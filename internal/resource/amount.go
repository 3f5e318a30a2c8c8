package resource

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/internal/suggest"
)

// Limits on one task's or one node's amounts. They keep a cluster's sums far from overflow.
const (
	MaxMem   = 64 << 40
	MaxCount = 1_000_000_000 // whole cores, devices or named units
	MaxNamed = 32            // named resources in one vector
	maxName  = 63
)

const memPrefixes = "KMGTP"

// Parse reads an amount of the resource as users type it: "0.5", or "4Gi" for memory.
func Parse(name, text string) (int64, error) {
	number, unit := cutNumber(strings.TrimSpace(text))
	value, err := strconv.ParseFloat(number, 64)
	switch {
	case strings.HasPrefix(unit, ","):
		return 0, fmt.Errorf("%q has a comma; write decimals with a point, and thousands with nothing", text)
	case err != nil && name == Mem:
		return 0, fmt.Errorf("%q is not a size; write one like 512Mi or 4Gi", text)
	case err != nil:
		return 0, fmt.Errorf("%q is not an amount; write one like 2 or 0.5", text)
	case name != Mem && unit == "m":
		return 0, fmt.Errorf("%q has a unit, and %s takes none; did you mean %v?", text, name, value/Unit)
	case name != Mem && unit != "":
		return 0, fmt.Errorf("%q has a unit, and %s takes none; did you mean %s?", text, name, number)
	case name != Mem:
		return FromFloat(name, value)
	case unit == "" && value != 0:
		return 0, fmt.Errorf("%q has no unit; did you mean %sMi or %sGi?", text, number, number)
	}
	scale, ok := memUnit(unit)
	if !ok {
		if guess, ok := memUnit(unit[:1]); ok {
			return 0, fmt.Errorf("%q has the unknown unit %q; did you mean %s%s?", text, unit, number, Format(Mem, guess)[1:])
		}
		return 0, fmt.Errorf("%q has the unknown unit %q; the units are Ki, Mi, Gi and Ti", text, unit)
	}
	return FromFloat(Mem, math.Ceil(value*float64(scale)))
}

// cutNumber splits text after its leading digits and points.
func cutNumber(text string) (number, rest string) {
	rest = strings.TrimLeft(text, "0123456789.")
	return text[:len(text)-len(rest)], strings.TrimSpace(rest)
}

func memUnit(unit string) (int64, bool) {
	unit = strings.TrimSuffix(strings.ToUpper(unit), "B")
	if unit == "" {
		return 1, true
	}
	power := strings.IndexByte(memPrefixes, unit[0]) + 1
	return 1 << (10 * power), power > 0 && (unit[1:] == "" || unit[1:] == "I")
}

// Format writes an amount of the resource for people. Memory is rounded to two decimals.
func Format(name string, amount int64) string {
	value, unit := ToFloat(name, amount), ""
	if name == Mem && amount != 0 {
		unit = "B"
		for i := 0; i < len(memPrefixes) && math.Abs(value) >= 1024; i++ {
			value, unit = value/1024, memPrefixes[i:i+1]+"i"
		}
		value = math.Round(value*100) / 100
	}
	return strconv.FormatFloat(value, 'f', -1, 64) + unit
}

// FromFloat takes an amount in the API's units: cores, bytes, devices.
func FromFloat(name string, value float64) (int64, error) {
	scale, limit := float64(Unit), int64(MaxCount*Unit)
	if name == Mem {
		scale, limit = 1, MaxMem
	}
	scaled := math.Round(value * scale)
	switch {
	case math.IsNaN(value) || value < 0:
		return 0, fmt.Errorf("%s %v is not an amount of 0 or more", name, value)
	case scaled > float64(limit):
		return 0, fmt.Errorf("%s is past the limit of %s", name, Format(name, limit))
	case math.Abs(scaled-value*scale) > 1e-3 || scaled == 0 && value != 0:
		return 0, fmt.Errorf("%s %v is finer than the smallest step, %s", name, value, Format(name, 1))
	}
	return int64(scaled), nil
}

// ToFloat gives an amount in the API's units.
func ToFloat(name string, amount int64) float64 {
	if name == Mem {
		return float64(amount)
	}
	return float64(amount) / Unit
}

// FromMap takes a vector in the API's form.
func FromMap(amounts map[string]float64) (Vector, error) {
	var v Vector
	// They are sorted so that a map's order does not choose the error.
	names := make([]string, 0, 8)
	for name := range amounts {
		names = append(names, name)
	}
	slices.Sort(names)
	named := 0
	for _, name := range names {
		if name != CPU && name != Mem && name != GPU {
			if err := CheckName(name); err != nil {
				return Vector{}, err
			}
			if named++; named > MaxNamed {
				return Vector{}, fmt.Errorf("there are more than the limit of %d named resources", MaxNamed)
			}
		}
		amount, err := FromFloat(name, amounts[name])
		if err != nil {
			return Vector{}, err
		}
		v = v.With(name, amount)
	}
	return v, nil
}

// Map gives v in the API's form. CPU and memory are always present.
func (v Vector) Map() map[string]float64 {
	amounts := map[string]float64{CPU: 0, Mem: 0}
	for name, amount := range v.All() {
		amounts[name] = ToFloat(name, amount)
	}
	return amounts
}

// CheckName refuses a resource's name that is malformed, or is another
// spelling of a built-in one and would silently claim nothing.
func CheckName(name string) error {
	switch lower := strings.ToLower(name); lower {
	case CPU, Mem, GPU, "cpus", "gpus", "memory":
		if len(name) > 3 || name != lower {
			return suggest.Unknown("resource", name, []string{lower[:3]})
		}
	}
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/"
	if name == "" || len(name) > maxName || strings.Trim(name, allowed) != "" {
		return fmt.Errorf("the resource name %q must have 1 to %d letters, digits, '.', '_', '-' or '/'", name, maxName)
	}
	return nil
}
