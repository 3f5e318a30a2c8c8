// Package version names the running build. It imports nothing of Heddle's.
package version
