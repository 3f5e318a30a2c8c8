// Package router serves the public API for one cluster's users across that cluster and its peers. It chooses
// each job's home, passes a call to the cluster that its names belong to, and merges lists. It holds nothing that
// is not also somewhere else: a home is in the job's key and id, and a place in a list is in the page token.
//
// It imports the protocols, client, auth, peer, jobspec, telemetry and the small packages beneath them.
// It imports nothing of the manager's.
package router
