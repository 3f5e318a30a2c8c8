// Package lease elects a leader with a Kubernetes Lease.
//
// It follows the same rules as client-go's election, which it stands in for because that one links
// every API group. No two clocks are compared: a lease is free once a candidate has seen it unchanged for its duration.
// Of Heddle's packages it imports only kubeapi and sleep.
package lease
