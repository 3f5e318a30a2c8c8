// Package process starts and reaps the children of a subreaper, and finds
// processes in /proc. It knows nothing of tasks, and of Heddle's packages imports only sleep.
package process
