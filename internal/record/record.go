package record

import (
	"errors"
	"fmt"
	"strings"
)

// Format is the version of the records and keys that this build reads and writes.
const Format = 1

// What one transaction may hold: etcd's limits, less the commit number and the framing.
const (
	MaxOps   = 127
	MaxBytes = 1400 << 10
)

// ErrDamaged marks state that cannot be loaded, however often it is tried.
var ErrDamaged = errors.New("the state is damaged")

// Op writes one record. With a nil Value it deletes the key or, if that ends in a slash, all beneath it.
type Op struct {
	Key   string
	Value []byte
}

// The keys of the records of which there is one.
const (
	ClusterKey  = "cluster"
	CountersKey = "counters"
	QueuesKey   = "queues"
)

// UserKey returns a user's key.
func UserKey(name string) string { return "user/" + name }

// UsageKey returns the key of a user's use of a queue.
func UsageKey(queue, user string) string { return "usage/" + queue + "/" + user }

// ProxyKey returns a lone proxy's key.
func ProxyKey(name string) string { return "proxy/" + name }

// ShimKey returns a shim's key.
func ShimKey(name string) string { return "shim/" + name }

// PeerKey returns the key of a cluster that this one trusts.
func PeerKey(name string) string { return "peer/" + name }

// RouterKey returns a router's key.
func RouterKey(name string) string { return "router/" + name }

// NodeKey returns a node's key.
func NodeKey(name string) string { return "node/" + name }

// EnvironmentKey returns the key of the environment with that digest.
func EnvironmentKey(digest []byte) string { return fmt.Sprintf("env/%x", digest) }

// JobPrefix returns what all the keys of a job start with.
func JobPrefix(id uint64) string { return fmt.Sprintf("job/%016x/", id) }

// JobPrefixOf returns the JobPrefix with which a key starts, or "" if it is not a job's.
func JobPrefixOf(key string) string {
	const length = len("job/0123456789abcdef/")
	if len(key) < length || !strings.HasPrefix(key, "job/") {
		return ""
	}
	return key[:length]
}

// JobKey returns the key of a job's own record.
func JobKey(id uint64) string { return JobPrefix(id) + "job" }

// RevisionKey returns the key of one of a job's specifications.
func RevisionKey(id uint64, number int) string {
	return fmt.Sprintf("%srevision/%08x", JobPrefix(id), number)
}

// AttemptsKey returns the key of one chunk of tasks' attempts with one number.
func AttemptsKey(id uint64, number, chunk int) string {
	return fmt.Sprintf("%sattempts/%08x/%08x", JobPrefix(id), number, chunk)
}

// AllocationsKey returns the key of one chunk of a job's allocations.
func AllocationsKey(id uint64, chunk int) string {
	return fmt.Sprintf("%sallocations/%012x", JobPrefix(id), chunk)
}

// AsksKey returns the key of a master's asks.
func AsksKey(id uint64) string { return JobPrefix(id) + "asks" }

// TaskKey returns the key of a task that a master has launched. Its number need not be its rank.
func TaskKey(id uint64, number int) string { return fmt.Sprintf("%stask/%08x", JobPrefix(id), number) }

// EventKey returns the key of an event for a master.
func EventKey(id uint64, number int) string {
	return fmt.Sprintf("%sevent/%012x", JobPrefix(id), number)
}

// RemoteKey returns the key of an allocation that a job holds at a peer.
func RemoteKey(id uint64, allocation string) string {
	return fmt.Sprintf("%sremote/%x", JobPrefix(id), allocation)
}

// GuestKey returns the key of a command that was launched beside one of a job's tasks.
func GuestKey(id uint64, number int) string {
	return fmt.Sprintf("%sguest/%08x", JobPrefix(id), number)
}

// SharedPrefix returns what the keys of all that a job's tasks share start with.
func SharedPrefix(id uint64) string { return JobPrefix(id) + "coord/" }

// SharedKey returns the key of one item that a job's tasks share.
func SharedKey(id uint64, kind, name string, number int) string {
	return fmt.Sprintf("%s%s/%x.%x", SharedPrefix(id), kind, name, number)
}

// TooNewError says that state has a later format than this build's. Nothing has touched it.
type TooNewError struct{ Format int }

func (e TooNewError) Error() string {
	return fmt.Sprintf("the state has format %d, and this heddle reads up to %d; it is untouched, so run the newer heddle that wrote it", e.Format, Format)
}
