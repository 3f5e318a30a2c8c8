package sim

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/internal/resource"
)

// The columns of the Standard Workload Format that a replay reads, from 0.
const (
	columnJob, columnSubmit, columnRun                  = 0, 1, 3
	columnAllocated, columnRequested, columnRequestTime = 4, 7, 8
	columnUser                                          = 11
)

// maxSeconds is about 63 years, so that a trace may count from 1970 and its times still add up in nanoseconds.
const maxSeconds = 2e9

// Job is one row of a trace.
type Job struct {
	ID, User           string
	Line               int
	Submit, Run, Limit time.Duration
	CPUs               int64
}

// Skipped counts the rows that could not be used for one reason, which is worded to follow "a row with".
type Skipped struct {
	Reason    string `json:"reason"`
	Rows      int    `json:"rows"`
	FirstLine int    `json:"first_line"`
}

func (s Skipped) String() string {
	if s.Rows == 1 {
		return fmt.Sprintf("1 row with %s, on line %d", s.Reason, s.FirstLine)
	}
	return fmt.Sprintf("%d rows with %s, the first on line %d", s.Rows, s.Reason, s.FirstLine)
}

// Trace is a log of jobs, in the order of their submission.
type Trace struct {
	Jobs    []Job
	CPUs    int64 // as its header says, or 0
	Skipped []Skipped
}

func skip(all []Skipped, line int, reason string) []Skipped {
	i := slices.IndexFunc(all, func(s Skipped) bool { return s.Reason == reason })
	if i < 0 {
		i, all = len(all), append(all, Skipped{Reason: reason, FirstLine: line})
	}
	all[i].Rows, all[i].FirstLine = all[i].Rows+1, min(all[i].FirstLine, line)
	return all
}

// ReadSWF reads a trace in the Standard Workload Format. A row that it cannot use is counted, not an error.
func ReadSWF(r io.Reader) (*Trace, error) {
	t, header := &Trace{}, map[string]int64{}
	text, _, err := openText(r)
	if err != nil {
		return nil, err
	}
	lines := bufio.NewScanner(text)
	lines.Buffer(nil, 1<<20)
	number := 0
	for lines.Scan() {
		number++
		row, comment, _ := strings.Cut(lines.Text(), ";")
		if fields := strings.Fields(row); len(fields) == 0 {
			key, value, _ := strings.Cut(comment, ":")
			if words := strings.Fields(value); len(words) > 0 {
				header[strings.ToLower(strings.TrimSpace(key))], _ = strconv.ParseInt(words[0], 10, 64)
			}
		} else if job, fault := readRow(fields); fault != "" {
			t.Skipped = skip(t.Skipped, number, fault)
		} else {
			job.Line = number
			t.Jobs = append(t.Jobs, job)
		}
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("after line %d: %w", number, err)
	}
	t.CPUs = cmp.Or(max(header["maxprocs"], 0), max(header["maxnodes"], 0))
	slices.SortStableFunc(t.Jobs, func(a, b Job) int { return cmp.Compare(a.Submit, b.Submit) })
	return t, nil
}

// readRow takes the requested CPUs, else the allocated; and the requested time, else the run time, as a limit at which the job ends.
func readRow(fields []string) (job Job, fault string) {
	if len(fields) <= columnUser {
		return job, "fewer than 12 space-separated columns"
	}
	var values [columnRequestTime + 1]float64
	for _, column := range []int{columnSubmit, columnRun, columnAllocated, columnRequested, columnRequestTime} {
		value, err := strconv.ParseFloat(fields[column], 64)
		if err != nil || math.IsNaN(value) || value > maxSeconds {
			return job, fmt.Sprintf("something other than a number up to %d in column %d", int64(maxSeconds), column+1)
		}
		values[column] = value
	}
	cpus := cmp.Or(max(values[columnRequested], 0), max(values[columnAllocated], 0))
	switch {
	case values[columnSubmit] < 0:
		return job, "no submit time"
	case values[columnRun] < 0:
		return job, "no run time"
	case cpus == 0 || cpus > resource.MaxCount:
		return job, "no number of CPUs"
	}
	duration := func(seconds float64) time.Duration { return time.Duration(math.Round(seconds*1e3)) * time.Millisecond }
	job = Job{ID: fields[columnJob], User: fields[columnUser], CPUs: int64(math.Ceil(cpus)), Submit: duration(values[columnSubmit])}
	// A job of no length still has a limit, or it would count as having none.
	job.Limit = max(duration(cmp.Or(max(values[columnRequestTime], 0), values[columnRun])), time.Nanosecond)
	job.Run = min(duration(values[columnRun]), job.Limit)
	return job, ""
}
