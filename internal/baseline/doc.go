// Package baseline lets a test hold what a program offers against what its last release offered.
// Only tests import it, and it imports nothing of Heddle's.
package baseline
