// Package doctor looks for what would keep a machine or a cluster from working well, and says what to do about it.
// It changes nothing. It reaches a cluster through client, and asks the node's packages what an agent would find.
package doctor
