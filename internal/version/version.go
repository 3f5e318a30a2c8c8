package version

import "runtime/debug"

// release is set by packaging/build.
var release string

// String returns the release's version, else the one that the Go tool stamped, or "devel".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
