// Package pure has no code. Its tests hold the rules on what Heddle's packages may import and do, and that each is described.
package pure
