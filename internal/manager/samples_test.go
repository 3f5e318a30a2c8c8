package manager

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/internal/manager/core"
	"github.com/heddle-scheduler/heddle/internal/resource"
)

func TestSamplesAreKeptForADayAndAnsweredAsMeans(t *testing.T) {
	var s samples
	now := time.Unix(1e9, 0).Truncate(time.Hour)
	for i := range int64(2 * sampleLife / sampleInterval) {
		now = now.Add(sampleInterval)
		s.add(core.Sample{Time: now, Allocated: resource.Vector{CPU: i % 2 * 4 * resource.Unit}})
	}
	if most := int(sampleLife/sampleInterval) + 1; len(s.kept) != most {
		t.Errorf("%d samples are kept, want %d", len(s.kept), most)
	}
	if recent := s.list(now, time.Minute).Samples; len(recent) != 7 || recent[5].Allocated["cpu"] != 0 || recent[6].Allocated["cpu"] != 4 {
		t.Errorf("the last minute is %v", recent)
	}
	day := s.list(now, 100*time.Hour)
	if len(day.Samples) != mostSamples+1 || day.Interval.AsDuration() != 4*time.Minute || day.Samples[1].Allocated["cpu"] != 2 {
		t.Errorf("the day has %d samples of %v, such as %v", len(day.Samples), day.Interval, day.Samples[1])
	}
}
