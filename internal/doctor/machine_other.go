//go:build !linux

package doctor

func examineMachine() []Finding {
	return []Finding{check("machine").finds(Note, "only Linux can run a manager or an agent, so this one can be a client alone")}
}
