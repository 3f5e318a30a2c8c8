// Package table aligns rows, and on a terminal fits them to the window and colours them.
// Of Heddle's packages it imports format and output.
package table
