package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/internal/pattern"
)

// maxCount keeps the product of two counts, or of a count and a size, from overflowing.
const maxCount = 1_000_000

func parseCount(text string, least int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > maxCount {
		return 0, fmt.Errorf("%.40q is not a whole number from %d to %d", text, least, maxCount)
	}
	return n, nil
}

// parseScaled reads a count of nodes or of a resource, which may end in k for 1024. Slurm's larger suffixes are all past maxCount.
func parseScaled(text string, least int) (int, error) {
	if digits, scaled := strings.CutSuffix(strings.ToLower(text), "k"); scaled {
		if n, err := parseCount(digits, 0); err == nil {
			text = strconv.Itoa(n << 10)
		}
	}
	return parseCount(text, least)
}

// parseNodes reads "4" or "2-8".
func parseNodes(text string) (least, most int, err error) {
	if strings.ContainsAny(text, ",:") {
		return 0, 0, fmt.Errorf("%.40q is a list of sizes, which is not supported; give one number", text)
	}
	from, to, ranged := strings.Cut(text, "-")
	if least, err = parseScaled(from, 1); err != nil || !ranged {
		return least, least, err
	}
	most, err = parseScaled(to, least)
	return least, most, err
}

var (
	timeForm = regexp.MustCompile(`^(?:(\d{1,5})-)?(\d{1,7})(?::(\d{1,7}))?(?::(\d{1,7}))?$`)
	// countForm tells a count, even a faulty one, from a type such as 2080ti.
	countForm = regexp.MustCompile(`^([\d.-]+[kKmMgGtTpP]?)?$`)
	sizeForm  = regexp.MustCompile(`^(\d{1,12})(?:([KMGT])B?)?$`)
)

// parseTime rounds up to minutes. No limit is 0.
func parseTime(text string) (time.Duration, error) {
	if slices.Contains([]string{"-1", "INFINITE", "UNLIMITED"}, strings.ToUpper(text)) {
		return 0, nil
	}
	m := timeForm.FindStringSubmatch(text)
	if m == nil {
		return 0, fmt.Errorf("%.40q is not a time; write MINUTES, MINUTES:SECONDS, HOURS:MINUTES:SECONDS or DAYS-HOURS[:MINUTES[:SECONDS]]", text)
	}
	units := []int64{86400, 3600, 60, 1}
	if m[1] == "" && m[4] == "" {
		units = []int64{0, 60, 1, 0}
	}
	var seconds int64
	for i, unit := range units {
		n, _ := strconv.ParseInt(m[i+1], 10, 64)
		seconds += n * unit
	}
	if seconds > 100*365*86400 {
		return 0, fmt.Errorf("%s is more than a century; for no limit, write 0", text)
	}
	return time.Duration((seconds+59)/60) * time.Minute, nil
}

// parseMegabytes rounds up. To Slurm a megabyte has 1024² bytes.
func parseMegabytes(text string) (int64, error) {
	m := sizeForm.FindStringSubmatch(strings.ToUpper(text))
	if m == nil {
		return 0, fmt.Errorf("%.40q is not a size; write a whole number of megabytes, or one with K, M, G or T", text)
	}
	n, _ := strconv.ParseInt(m[1], 10, 64)
	if m[2] == "K" {
		return (n + 1023) >> 10, nil
	}
	return n << map[string]int{"G": 10, "T": 20}[m[2]], nil
}

// gres is so many of a generic resource, perhaps of one type.
type gres struct {
	name, kind string
	count      int
}

// parseGres reads NAME[:TYPE][:COUNT].
func parseGres(text string) (g gres, err error) {
	parts := strings.Split(strings.TrimPrefix(strings.TrimPrefix(text, "gres:"), "gres/"), ":")
	g.name, g.count, parts = parts[0], 1, parts[1:]
	if last := len(parts) - 1; last == 1 || last == 0 && countForm.MatchString(parts[0]) {
		g.count, err = parseScaled(parts[last], 0)
		parts = parts[:last]
	}
	if g.kind = strings.Join(parts, ":"); len(parts) > 1 || strings.Contains(text, ",") {
		err = fmt.Errorf("%.40q is not one type with a count", text)
	}
	return g, err
}

// gpus reads an option that has [TYPE:]COUNT.
func (r *reader) gpus(name string) (g gres) {
	r.with(name, func(text string) (err error) {
		g, err = parseGres("gpu:" + text)
		return err
	})
	return g
}

// Exported returns the variables that --export passes on from an environment. Slurm's own always are.
func Exported(list string, environ []string) ([]string, error) {
	var names, given []string
	for _, item := range exportItem.FindAllString(list, -1) {
		name, text, isPair := strings.Cut(item, "=")
		switch word := strings.ToUpper(item); {
		case name == "":
			return nil, fmt.Errorf("%.40q names no variable", item)
		case isPair && len(text) > 1 && strings.ContainsAny(text[:1], `"'`) && text[0] == text[len(text)-1]:
			given = append(given, name+"="+text[1:len(text)-1])
		case isPair:
			given = append(given, item)
		case word == "ALL":
			// The list is applied from left to right, so the environment replaces the values before this word.
			names, given = append(names, word), slices.DeleteFunc(given, func(pair string) bool {
				return slices.ContainsFunc(environ, func(entry string) bool { return nameOf(entry) == nameOf(pair) })
			})
		case word == "NONE" || word == "NIL":
			names = append(names, "NONE")
		default:
			names = append(names, name)
		}
	}
	if slices.Contains(names, "NONE") && len(names)+len(given) > 1 {
		return nil, errors.New("NONE and NIL cannot stand with anything else; list just the variables to pass on")
	}
	all := list == "" || slices.Contains(names, "ALL")
	return append(slices.DeleteFunc(slices.Clone(environ), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		replaced := slices.ContainsFunc(given, func(pair string) bool { return strings.HasPrefix(pair, name+"=") })
		return replaced || !all && !slices.Contains(names, name) && !strings.HasPrefix(name, "SLURM")
	}), given...), nil
}

// assigned returns the variables to which --export gives a value. Like those of --env, they hold against an image's.
func assigned(list string) map[string]string {
	pairs := map[string]string{}
	for _, item := range exportItem.FindAllString(list, -1) {
		if name, text, isPair := strings.Cut(item, "="); isPair {
			pairs[name] = text
		}
	}
	return pairs
}

var exportItem = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|[^,])+`)

// noArrayTask is what Slurm has for %a outside an array.
const noArrayTask = "4294967294"

// fillPattern replaces the symbols for which value returns any text. percent stands for a percent sign.
func fillPattern(text, percent string, value func(width string, letter byte) string) string {
	if strings.Contains(text, `\`) {
		return strings.NewReplacer(`\`, "", "%", percent).Replace(text)
	}
	return pattern.Replace(text, func(width string, letter byte) string {
		if letter == '%' {
			return percent
		}
		return cmp.Or(value(width, letter), percent+width+strings.TrimSuffix(string([]byte{letter}), "\x00"))
	})
}

// checkPattern refuses those of Slurm's symbols that cannot be filled in, as files that should differ would share a name.
func checkPattern(text, letters string) (err error) {
	fillPattern(text, "%", func(_ string, letter byte) string {
		if strings.IndexByte(letters, letter) >= 0 {
			err = fmt.Errorf("the symbol %%%c is not supported; name the file without it", letter)
		}
		return ""
	})
	return err
}

// discarding reads the file name "none", which stands for no file.
func discarding(text string) string {
	if strings.EqualFold(text, "none") {
		return "/dev/null"
	}
	return text
}

// batchPattern restates the name of a script's output file in Heddle's symbols.
func batchPattern(text string, array bool) string {
	return fillPattern(text, "%%", func(width string, letter byte) string {
		switch letter {
		case 'j', 'J':
			if array {
				return "%" + width + "j_%r"
			}
			return "%" + width + "j"
		case 'A':
			return "%" + width + "j"
		case 'a':
			if array {
				return "%" + width + "r"
			}
			return noArrayTask
		case 'n', 't':
			return pattern.Expand("%"+width+"r", map[byte]string{'r': "0"})
		}
		return map[byte]string{'s': "batch", 'x': "%x", 'N': "%N", 'u': "%u"}[letter]
	})
}

// formatCounts writes one number for each node, as in "4(x2),1".
func formatCounts(counts []int) string {
	var runs []string
	for len(counts) > 0 {
		n := 1
		for n < len(counts) && counts[n] == counts[0] {
			n++
		}
		run := strconv.Itoa(counts[0])
		if n > 1 {
			run += fmt.Sprintf("(x%d)", n)
		}
		runs, counts = append(runs, run), counts[n:]
	}
	return strings.Join(runs, ",")
}

// parseCounts undoes formatCounts. What is missing counts as 0.
func parseCounts(text string, nodes int) []int {
	var counts []int
	for run := range strings.SplitSeq(text, ",") {
		count, repeats := 0, 1
		_, _ = fmt.Sscanf(run, "%d(x%d)", &count, &repeats)
		counts = append(counts, slices.Repeat([]int{min(max(count, 0), maxCount)}, min(max(repeats, 0), nodes-len(counts)))...)
	}
	return append(counts, make([]int, nodes-len(counts))...)
}
