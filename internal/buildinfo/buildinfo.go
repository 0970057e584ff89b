// Package buildinfo says which Patchbay this is.
package buildinfo

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// release is set by the linker, in a release and in an image.
var release string

// Version returns that of the release. Else it is what Go makes of the clone's tag and commit, or "dev" if it knows of none.
func Version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}

// Describe returns the version with the compiler and the platform, as a report of a fault needs them.
func Describe() string {
	return fmt.Sprintf("%s (%s, %s/%s)", Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// Implementation is how Patchbay introduces itself in MCP, to clients and to servers.
var Implementation = []byte(`{"name":"patchbay","title":"Patchbay","version":"` + Version() + `"}`)
