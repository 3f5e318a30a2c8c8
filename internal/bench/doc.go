// Package bench measures how many placements a second Heddle makes: the
// scheduler alone, or a real manager with simulated agents. It makes the work,
// checks every placement against a ledger of its own, and uses the production
// code as any other owner, client or agent would. It also measures a barrier, a
// router, and the memory, store and restart of a manager in a process of its own.
//
// It may import any of Heddle's packages but cli. Only the program imports it.
package bench
