// Heddle turns Linux machines into one shared cluster. This one program is the
// manager, the agent and the commands that users type.
//
// It only joins the commands of cli, daemon, sim, bench and slurm/srun, and links no client-go.
package main
