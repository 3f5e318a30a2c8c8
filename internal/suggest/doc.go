// Package suggest finds the word that a user probably meant. It is pure, and
// imports nothing of Heddle's.
package suggest
