// Package record is the layout of a manager's state: the format's version, the
// keys, and what one transaction may hold. It has no I/O, and imports nothing of Heddle's.
package record
