package manager

import (
	"encoding/base64"
	"strings"
	"testing"
)

func TestLimitsOnARequest(t *testing.T) {
	m, _ := start(t, testConfig(t.TempDir()))
	c := web(t, m)
	queues := func(size int) string {
		const file = "queues: [{name: a}]\n"
		return `{"dry_run":true,"content":"` + base64.StdEncoding.EncodeToString([]byte(file+strings.Repeat("#", size-len(file)))) + `"}`
	}
	for _, row := range []struct {
		route string
		limit int
		shown string
		body  func(n int) string
	}{
		{"ClusterService/GetCluster", 4 << 20, "4194304", func(n int) string { return "{}" + strings.Repeat(" ", n-2) }},
		{"QueueService/ApplyQueueFile", 1 << 20, "1 MiB", queues},
		{"JobService/SubmitJobs", 1000, "the limit is 1000", func(n int) string { return `{"requests":[{}` + strings.Repeat(",{}", n-1) + `]}` }},
	} {
		if code, answer := post(t, c, m, m.Admin().Token, row.route, row.body(row.limit)); code != "ok" {
			t.Errorf("%s at the limit: %s", row.route, answer)
		}
		if code, answer := post(t, c, m, m.Admin().Token, row.route, row.body(row.limit+1)); code == "ok" || !strings.Contains(answer, row.shown) {
			t.Errorf("%s past the limit: %s", row.route, answer)
		}
	}
}
