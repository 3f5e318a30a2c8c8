// Package statedir gives one daemon the sole use of its folder. It imports
// nothing of Heddle's.
package statedir
