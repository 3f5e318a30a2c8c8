// Heddle-kube is a Kubernetes scheduler that places pods under a Heddle manager's queues.
//
// It imports client, kube and the packages under that, telemetry and version, and nothing of the manager's.
package main
