package keeper

import (
	"os"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/internal/isolation"
	"github.com/heddle-scheduler/heddle/internal/process"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// gauge is what the keeper remembers of a task between readings. Only takeReadings uses it.
type gauge struct {
	waits process.WaitClock
	// sessions holds those of a revocable task at the last reading.
	sessions map[int]bool
}

// subject is a task that has started, as a reading finds it.
type subject struct {
	*task
	use       *keeperv1.Use
	group     *isolation.Group
	revocable bool
	// family is only filled in where cgroups do not tell enough.
	family []process.Info
}

// takeReadings answers the agent's requests, apart from its other orders, which never wait for one.
func (k *keeper) takeReadings() {
	for range k.measure {
		k.mu.Lock()
		reading := &keeperv1.Reading{Id: k.measureID}
		subjects, lending := k.subjects()
		k.mu.Unlock()
		if k.tree == nil && len(subjects) > 0 {
			k.findFamilies(subjects)
		}
		for _, s := range subjects {
			s.read(lending)
		}
		k.mu.Lock()
		for _, s := range subjects {
			// The group of one that has ended may have passed to another.
			if s.exit == nil {
				reading.Uses = append(reading.Uses, s.use)
			}
		}
		k.reading = reading
		k.mu.Unlock()
		sleep.Wake(k.news)
	}
}

// subjects also reports whether any of them is revocable. The caller holds mu.
func (k *keeper) subjects() (subjects map[*task]*subject, lending bool) {
	subjects = map[*task]*subject{}
	for _, t := range k.tasks {
		if t.exit != nil || t.spec.Host != "" {
			continue
		}
		s := &subject{task: t, revocable: t.size.Revocable, use: &keeperv1.Use{
			Attempt: t.id, Age: int64(time.Since(t.limit.since)),
			Leaving: !t.killAt.IsZero() && time.Until(t.killAt) <= time.Second || t.over && t.killAt.IsZero(),
		}}
		select {
		case <-t.hosting.started:
			s.group = t.hosting.group
		default:
		}
		subjects[t], lending = s, lending || s.revocable
	}
	return subjects, lending
}

// findFamilies shares out the keeper's descendants from one scan. A process that has cut every tie counts for nobody.
func (k *keeper) findFamilies(subjects map[*task]*subject) {
	table, _ := k.scanner.Scan()
	self := os.Getpid()
	owners := map[int]*task{}
	// A parent comes before its children.
	for _, p := range table.Family(func(p process.Info) bool { return p.Parent == self && p.Session != self }) {
		owner := owners[p.Parent]
		if p.Parent == self {
			owner = k.ownerOf(p)
		}
		if owners[p.Pid] = owner; subjects[owner] != nil {
			subjects[owner].family = append(subjects[owner].family, p)
		}
	}
}

// ownerOf returns the task, not a guest, to which a child of the keeper belongs, or nil.
func (k *keeper) ownerOf(p process.Info) *task {
	k.mu.Lock()
	owner := k.leaders[p.Session]
	k.mu.Unlock()
	if owner == nil {
		if attempt, marked := strings.CutPrefix(p.Getenv(markVariable), k.dir.mark("")); marked {
			k.mu.Lock()
			owner = k.tasks[attempt]
			k.mu.Unlock()
		}
	}
	if owner != nil && owner.host != nil {
		return owner.host
	}
	return owner
}

func (s *subject) read(lending bool) {
	use, counted := s.use, false
	if s.group != nil {
		meter := s.group.Meter()
		use.Mem, use.Anon, use.CpuTime = meter.Mem, meter.Anon, int64(max(meter.CPUTime, 0))
		if counted = meter.CPUTime >= 0; !counted || s.revocable && !s.group.WeighsCPU() {
			for _, pid := range s.group.Pids() {
				if p, err := process.Find(pid); err == nil {
					s.family = append(s.family, p)
				}
			}
		}
	}
	for _, p := range s.family {
		if !counted {
			use.CpuTime += int64(p.CPUTime)
		}
		if s.group == nil {
			use.Mem, use.Anon = use.Mem+p.Resident, use.Anon+p.Resident
		}
	}
	if s.revocable {
		s.watchSessions()
	} else if lending {
		use.WaitTime = int64(s.waited())
	}
}

func (s *subject) waited() time.Duration {
	var pids []int
	if s.group != nil {
		if waited, known := s.group.Waited(); known {
			return waited
		}
		pids = s.group.Pids()
	} else {
		for _, p := range s.family {
			pids = append(pids, p.Pid)
		}
	}
	return s.gauge.waits.Read(pids)
}

// watchSessions has a task ranked again when it has begun a session, which the kernel gives the usual weight.
func (s *subject) watchSessions() {
	sessions, fresh := map[int]bool{}, false
	s.k.mu.Lock()
	defer s.k.mu.Unlock()
	for _, p := range s.family {
		sessions[p.Session], fresh = true, fresh || !s.gauge.sessions[p.Session] && s.k.leaders[p.Session] == nil
	}
	if s.gauge.sessions = sessions; fresh {
		sleep.Wake(s.reranked)
		for guest := range s.hosting.guests {
			sleep.Wake(guest.reranked)
		}
	}
}
