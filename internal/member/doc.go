// Package member is how an agent or a lone proxy joins a cluster, follows its leader and dials its
// servers. It imports auth, sleep and the protocols.
package member
