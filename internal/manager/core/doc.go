// Package core is the manager as a step function. Requests, agents' reports
// and the time go in; batches of records to commit, with the orders that may
// leave once they are committed, come out.
//
// It has no I/O, clock, goroutine, lock or randomness, so tests drive the same
// code through any order of faults. It is where the protocol's and the
// records' types meet those of sched and job.
//
// It imports the protocols, the pure packages, auth, hostlist, jobspec, launch, queuefile and record.
package core
