package format

// Tone is how a state should strike a reader. It is "" for one that is neutral, or unknown to this build.
type Tone string

// The tones.
const (
	Good    Tone = "good"
	Busy    Tone = "busy"
	Waiting Tone = "waiting"
	Bad     Tone = "bad"
)

// ToneOf takes the state of a job, task, rollout, node, queue, shim, peer or check, or the cause of an attempt's end.
func ToneOf(state string) Tone {
	switch state {
	case "succeeded", "committed", "ready", "open", "connected", "ok":
		return Good
	case "running", "rolling", "canary", "standby":
		return Busy
	case "pending", "rolling_back", "rolled_back", "draining", "drained", "unreachable", "replaying", "connecting", "preempted", "evicted", "warning":
		return Waiting
	case "failed", "lost", "disconnected", "signalled", "oom", "timeout", "node_lost", "launch_failed", "problem":
		return Bad
	}
	return ""
}
