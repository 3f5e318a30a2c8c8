// Package duplex carries a two-way Connect stream over an HTTP/1.1 connection of its own, as each agent's session is.
// HTTP/2 would pass every message through three more goroutines, and keep their stacks for every node. Connect asks for
// it only because most HTTP/1.1 stacks cannot read and write at once, which Go's can. It imports nothing of Heddle's.
package duplex
