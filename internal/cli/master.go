package cli

import (
	"fmt"
	"strings"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/cli/table"
	"github.com/heddle-scheduler/heddle/internal/format"
)

func describeMaster(t *table.Table, status *heddlev1.MasterStatus) {
	if status == nil {
		return
	}
	allocations := fmt.Sprintf("%d held", status.Allocations)
	if status.Wanted > 0 {
		allocations += fmt.Sprintf(", %d more wanted", status.Wanted)
	}
	t.Field("allocations", allocations)
	if status.Progress > 0 || status.ProgressMessage != "" {
		t.Field("progress", strings.TrimSuffix(format.Share(status.Progress)+", "+status.ProgressMessage, ", "))
	}
	t.Field("stand-ins", strings.Join(status.StandIns, ", "))
	t.Field("throttled", status.Throttled)
}

func (a *app) howToStartMaster(job string) string {
	variables := "HEDDLE_JOB=" + job
	if a.configPath != "" {
		variables += " HEDDLE_CONFIG=" + format.Command([]string{a.configPath})
	}
	return format.Printable(fmt.Sprintf("job %s waits for its master; start that with: %s PROGRAM", job, variables))
}
