// Package cli is the client commands of heddle. It reaches a cluster only through package client, and never
// imports the manager, the agent or the store. It builds for systems that cannot run a node: the daemons are handed in.
package cli
