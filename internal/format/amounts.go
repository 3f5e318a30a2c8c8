package format

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

func Amount(name string, value float64) string {
	if name == resource.Mem {
		return resource.Format(name, int64(value))
	}
	return strconv.FormatFloat(value, 'f', -1, 64)
}

var builtIn = []string{resource.CPU, resource.Mem, resource.GPU}

// ResourceNames returns the built-in resources, and then the others in any of the maps, by name.
func ResourceNames(amounts ...map[string]float64) []string {
	var names []string
	for _, m := range amounts {
		names = slices.AppendSeq(names, maps.Keys(m))
	}
	slices.Sort(names)
	return slices.Concat(builtIn, slices.DeleteFunc(slices.Compact(names), func(name string) bool { return slices.Contains(builtIn, name) }))
}

func Resources(amounts map[string]float64) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		if amounts[name] != 0 {
			parts = append(parts, name+" "+Amount(name, amounts[name]))
		}
	}
	return strings.Join(parts, ", ")
}

// Level writes an amount that was measured or summed, without digits that only flicker.
func Level(name string, value float64) string {
	if value > 0 && value < 0.005 {
		return "<0.01"
	}
	return Amount(name, math.Round(100*value)/100)
}

// Part writes one resource as part/whole, or "" if there is neither.
func Part(name string, part, whole map[string]float64) string {
	if part[name] == 0 && whole[name] == 0 {
		return ""
	}
	return Level(name, part[name]) + "/" + Level(name, whole[name])
}

// Used tells a reservation that is idle from none.
func Used(name string, used, held map[string]float64) string {
	if used[name] == 0 && held[name] == 0 {
		return ""
	}
	return Level(name, used[name])
}

// Use writes what is used out of what is held. Memory can be used with no claim on it.
func Use(name string, used, held map[string]float64) string {
	if held[name] == 0 {
		return Used(name, used, held)
	}
	return Part(name, used, held)
}
