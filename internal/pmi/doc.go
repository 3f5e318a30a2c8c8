// Package pmi serves version 1.1 of the process management interface, through
// which the ranks of a program built with MPICH or one of its kin find each
// other. A Server stands for one node of one attempt, and meets the other
// nodes through Peers. Flux's RFC 13 describes the wire format.
//
// It imports only the public protocol and sleep.
package pmi
