package heddlev1

// ServerName is a name in every manager's certificate. A client verifies it
// against the cluster's own authority, so any address that leads to the manager works.
const ServerName = "manager.heddle.internal"

// RouterServerName is the name in a router's certificate, which has not [ServerName].
const RouterServerName = "router.heddle.internal"

// These mark two refusals of a submission that come before its key is looked up, and so say nothing of earlier
// tries. Each has the name of the refusing server's own cluster.
const (
	// NeedsHomeHeader is a router's, for a key that names no home.
	NeedsHomeHeader = "Heddle-Needs-Home"
	// WrongHomeHeader is a manager's, for a key that names one of its peers.
	WrongHomeHeader = "Heddle-Wrong-Home"
)

// The variables that tell a task how to reach its proxy, or the manager.
const (
	EndpointVariable  = "HEDDLE_ENDPOINT"
	TokenFileVariable = "HEDDLE_TOKEN_FILE"
	CAFileVariable    = "HEDDLE_CA_FILE"
)

// RetryAfterHeader says, in milliseconds, when a call that was throttled may be made again.
const RetryAfterHeader = "Retry-After-Ms"

// MaxInputBytes is the most data that one WriteInputRequest may carry.
const MaxInputBytes = 256 << 10

// MaxConnectionBytes is the most data that one read or write of PortService carries.
const MaxConnectionBytes = 256 << 10

// RestartCodeVariable has the code with which a master, or a service's task, exits to be started again in the same allocation.
const RestartCodeVariable = "HEDDLE_RESTART_CODE"

// ShimProtocol is the newest version of the shims' protocol. A later release may raise it.
const ShimProtocol = 1

// MaxShimChanges is the most changes that one ScheduleRequest may carry.
const MaxShimChanges = 1000

// CapabilityPreemption is that of a shim which stops what it is told to.
const CapabilityPreemption = "preemption"

// HomeJobVariable is set for a master's task that runs in another cluster than its job. It has that job, as CLUSTER/ID.
const HomeJobVariable = "HEDDLE_HOME_JOB"
