package ui

import (
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heddle-scheduler/heddle/internal/format"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

// span is a stretch of a bar, in that bar's units. Its class gives it its colour.
type span struct {
	class    string
	from, to float64
	title    string
}

// percent is for an attribute of a drawing, since the pages' policy allows no styles of an element's own.
func percent(part, whole float64) string {
	if whole <= 0 {
		return "0"
	}
	return strconv.FormatFloat(100*min(max(part/whole, 0), 1), 'f', 1, 64) + "%"
}

// option is one of a menu's.
type option struct{ value, label string }

func optionsOf(any string, values []string) []option {
	options := []option{{"", any}}
	for _, value := range values {
		options = append(options, option{value, value})
	}
	return options
}

func resourceTitle(name string) string {
	if title, ok := map[string]string{resource.CPU: "CPU", resource.Mem: "Memory", resource.GPU: "GPUs"}[name]; ok {
		return title
	}
	return name
}

// isMeasured reports whether nodes say how much of a resource is used, which only then can be lent.
func isMeasured(name string) bool { return name == resource.CPU || name == resource.Mem }

func ago(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return resource.FormatDuration(time.Since(t.AsTime())) + " ago"
}

// moment names the zone, which through a tunnel may not be the browser's.
func moment(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return format.Time(t) + t.AsTime().Local().Format(" MST")
}

// number writes a count with its thousands set apart.
func number[N int | int32](n N) string {
	text := strconv.Itoa(int(n))
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// codeParts cuts a message at its backquotes. Every second part is a command.
func codeParts(text string) []string {
	if parts := strings.Split(format.Printable(text), "`"); len(parts)%2 == 1 {
		return parts
	}
	return []string{format.Printable(text)}
}

func plural(n int32, noun string) string {
	if n == 1 {
		return noun
	}
	return noun + "s"
}
