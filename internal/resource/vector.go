package resource

import (
	"iter"
	"math"
	"strings"
)

// The resources that every node knows. Any other name is a named resource.
const (
	CPU = "cpu"
	Mem = "mem"
	GPU = "gpu"
)

// Unit is one core, one device or one of a named resource. Memory counts in bytes.
const Unit = 1000

// Vector is an amount of each resource. It is a value: it can be copied,
// compared with == and used as a map key. At four words, the compiler keeps it in registers.
type Vector struct {
	CPU, Mem, GPU int64
	named         named
}

// Named yields the named resources that are not zero, by name.
func (v Vector) Named() iter.Seq2[string, int64] {
	return func(yield func(string, int64) bool) {
		for rest := v.named.packed(); rest != ""; {
			var name string
			var amount int64
			if name, amount, rest = cutNamed(rest); !yield(name, amount) {
				return
			}
		}
	}
}

// All yields the amounts that are not zero: CPU, memory, GPUs, then the rest by name.
func (v Vector) All() iter.Seq2[string, int64] {
	return func(yield func(string, int64) bool) {
		if v.CPU != 0 && !yield(CPU, v.CPU) || v.Mem != 0 && !yield(Mem, v.Mem) || v.GPU != 0 && !yield(GPU, v.GPU) {
			return
		}
		v.Named()(yield)
	}
}

// Get returns the amount of one resource.
func (v Vector) Get(name string) int64 {
	switch name {
	case CPU:
		return v.CPU
	case Mem:
		return v.Mem
	case GPU:
		return v.GPU
	}
	for n, amount := range v.Named() {
		if n == name {
			return amount
		}
	}
	return 0
}

// With returns v with one resource set to amount.
func (v Vector) With(name string, amount int64) Vector {
	switch name {
	case CPU:
		v.CPU = amount
	case Mem:
		v.Mem = amount
	case GPU:
		v.GPU = amount
	default:
		v = v.Add(Vector{named: namedOf(appendNamed(nil, name, amount-v.Get(name)))})
	}
	return v
}

// Add returns v + w.
func (v Vector) Add(w Vector) Vector {
	if w.named != (named{}) {
		v.named = mergeNamed(v.named, w.named, func(x, y int64) int64 { return x + y })
	}
	return Vector{v.CPU + w.CPU, v.Mem + w.Mem, v.GPU + w.GPU, v.named}
}

// Sub returns v - w, which may be negative.
func (v Vector) Sub(w Vector) Vector {
	if w.named != (named{}) {
		v.named = mergeNamed(v.named, w.named, func(x, y int64) int64 { return x - y })
	}
	return Vector{v.CPU - w.CPU, v.Mem - w.Mem, v.GPU - w.GPU, v.named}
}

// Min returns the lesser amount of each resource.
func (v Vector) Min(w Vector) Vector {
	if v.named != w.named {
		v.named = mergeNamed(v.named, w.named, func(x, y int64) int64 { return min(x, y) })
	}
	return Vector{min(v.CPU, w.CPU), min(v.Mem, w.Mem), min(v.GPU, w.GPU), v.named}
}

// Max returns the greater amount of each resource.
func (v Vector) Max(w Vector) Vector {
	if v.named != w.named {
		v.named = mergeNamed(v.named, w.named, func(x, y int64) int64 { return max(x, y) })
	}
	return Vector{max(v.CPU, w.CPU), max(v.Mem, w.Mem), max(v.GPU, w.GPU), v.named}
}

// Times returns n times v. An amount too large to hold stops at a quarter of
// the range, which nothing can supply and which is still safe to add to.
func (v Vector) Times(n int) Vector {
	scale := func(x, _ int64) int64 {
		if n > 1 && x > math.MaxInt64/4/int64(n) {
			return math.MaxInt64 / 4
		}
		return x * int64(n)
	}
	if v.named != (named{}) {
		v.named = mergeNamed(v.named, named{}, scale)
	}
	return Vector{scale(v.CPU, 0), scale(v.Mem, 0), scale(v.GPU, 0), v.named}
}

// Covers reports whether v has enough of every resource that w asks for.
// What w does not ask for may be negative in v.
func (v Vector) Covers(w Vector) bool {
	if w.CPU > 0 && w.CPU > v.CPU || w.Mem > 0 && w.Mem > v.Mem || w.GPU > 0 && w.GPU > v.GPU {
		return false
	}
	return w.named == (named{}) || v.Holds(w) > 0
}

// Holds returns how many times w fits in v, up to math.MaxInt32.
func (v Vector) Holds(w Vector) int {
	n := int64(math.MaxInt32)
	if w.CPU > 0 {
		n = min(n, v.CPU/w.CPU)
	}
	if w.Mem > 0 {
		n = min(n, v.Mem/w.Mem)
	}
	if w.GPU > 0 {
		n = min(n, v.GPU/w.GPU)
	}
	for name, amount := range w.Named() {
		if amount > 0 {
			n = min(n, v.Get(name)/amount)
		}
	}
	return int(max(n, 0))
}

// Compare orders vectors by GPUs, then CPU, then memory, then the rest.
func (v Vector) Compare(w Vector) int {
	var less bool
	switch {
	case v.GPU != w.GPU:
		less = v.GPU < w.GPU
	case v.CPU != w.CPU:
		less = v.CPU < w.CPU
	case v.Mem != w.Mem:
		less = v.Mem < w.Mem
	default:
		return strings.Compare(v.named.packed(), w.named.packed())
	}
	if less {
		return -1
	}
	return 1
}

// Share returns the largest fraction that v is of any resource in total.
func (v Vector) Share(total Vector) float64 {
	share := fraction(v.CPU, total.CPU)
	if mem := fraction(v.Mem, total.Mem); mem > share {
		share = mem
	}
	if gpu := fraction(v.GPU, total.GPU); gpu > share {
		share = gpu
	}
	if v.named == (named{}) {
		return share
	}
	for name, amount := range v.Named() {
		share = max(share, fraction(amount, total.Get(name)))
	}
	return share
}

func fraction(part, whole int64) float64 {
	if part == 0 || whole <= 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

// String writes v for people, such as "cpu 0.5, mem 4Gi".
func (v Vector) String() string {
	var parts []string
	for name, amount := range v.All() {
		parts = append(parts, name+" "+Format(name, amount))
	}
	if parts == nil {
		return "nothing"
	}
	return strings.Join(parts, ", ")
}
