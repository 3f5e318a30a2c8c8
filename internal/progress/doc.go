// Package progress shows one changing line on a terminal, and nothing anywhere
// else. It imports nothing of Heddle's.
package progress
