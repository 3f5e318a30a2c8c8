// Package startup puts off garbage collection for a program's first second, which is all of most commands' lives.
// Initialising etcd alone would bring on one, and that is a sixth of a short command's time.
// It imports only the standard library, and so is initialised before those that allocate.
package startup
