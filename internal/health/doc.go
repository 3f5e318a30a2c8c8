// Package health decides whether a node is fit for work. Each check is one file, and
// Monitor runs them side by side and joins what they find into one level.
//
// It imports only resource, sleep and suggest: the agent hands it the GPUs and the trial
// launch, and stores what must be remembered.
package health
