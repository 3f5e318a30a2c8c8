// Package cli is the client commands of heddle. It reaches a cluster only through package client, and so never
// imports the manager, the agent, the store or their protocols. It builds for systems that cannot run a node: the
// daemons are handed in.
package cli
