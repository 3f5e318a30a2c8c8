// Package seeded runs property tests the same way every time, so that none is
// flaky. Only tests import it, and it imports nothing of Heddle's.
package seeded
