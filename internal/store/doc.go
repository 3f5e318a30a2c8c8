// Package store keeps a manager's records in etcd, one fenced transaction at a
// time, and elects the manager that may write them. It does not look inside them.
// Of Heddle's packages it imports only record and sleep.
package store
