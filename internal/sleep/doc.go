// Package sleep lets a daemon's goroutines wait for a time or for news, and wakes them.
// It imports nothing of Heddle's.
package sleep
