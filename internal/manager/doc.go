// Package manager runs a cluster's server: it owns the one goroutine that
// drives core, commits core's batches to the store, and serves the protocol to
// users and agents. All that decides anything is in core; all that waits is here.
//
// It imports the protocols, client, core, store, backup, auth, member, peer, telemetry and the small
// packages beneath them. It imports nothing of the agent's, the proxy's or the router's but their protocols.
package manager
