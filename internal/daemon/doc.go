// Package daemon is the commands that start a cluster's parts on Linux: up, manager, agent, proxy,
// router, keeper and restore, and the throwaway cluster of "run --local". It turns flags into
// settings, and says how to use what has started. It may import any of Heddle's packages but cli.
package daemon
