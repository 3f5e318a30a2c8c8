package agent

import (
	"fmt"
	"net"
	"strings"
	"testing"
)

func TestLimitsOnForwardedConnections(t *testing.T) {
	var cs connections
	defer cs.closeAll()
	add := func(job, key int) error {
		return cs.add(connectionID{job: fmt.Sprint(job), key: fmt.Sprint(key)}, &net.TCPConn{})
	}
	for job := range 4 {
		for key := range 256 {
			if err := add(job, key); err != nil {
				t.Fatalf("number %d of job %d: %v", key+1, job, err)
			}
		}
		if err := add(job, 256); !strings.Contains(fmt.Sprint(err), "has 256") {
			t.Errorf("past a job's limit: %v", err)
		}
	}
	if err := add(4, 0); !strings.Contains(fmt.Sprint(err), "1024") {
		t.Errorf("past the node's limit: %v", err)
	}
	cs.close(connectionID{job: "0", key: "0"})
	if err := add(4, 0); err != nil {
		t.Errorf("after one has closed: %v", err)
	}
}
