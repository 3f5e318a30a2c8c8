// Package boltfile keeps protobuf records in a bbolt file, so that damage or a later format
// shows as an error. It imports nothing of Heddle's.
package boltfile
