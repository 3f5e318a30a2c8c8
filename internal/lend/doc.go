// Package lend decides how much of a node's reserved and idle resources can be
// lent to revocable tasks, and when they must give it back. It measures nothing
// itself: the agent and the simulator bring the samples. Of Heddle's packages
// it imports only resource, sleep and suggest.
package lend
