// Package jobspec checks a submitted specification against Heddle's rules and
// limits, fills in its defaults, and restates it for job and sched. It has no
// I/O, and of Heddle's packages imports only the API, pattern, script and the pure ones.
package jobspec
