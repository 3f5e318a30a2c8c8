// Package keeper is the process that is the parent of a node's tasks and
// outlives its agent, and the agent's handle on such a process.
//
// Main is the keeper. Spawner, List and Handle are the agent's side, and Remains
// is what the agent finds when a keeper is gone. Each keeper has a folder and a
// random name that no other ever has, so an attempt that was given to a living
// keeper, and that it does not know, has not started.
//
// It imports the protocols, account, artifact, container, gang, image, isolation, lend, pmi,
// process, resource, script, sleep, slurm, tasklog and version. It knows nothing of managers.
package keeper
