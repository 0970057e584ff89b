package shim

import "io"

// polled changes nothing, since the runtime cannot poll a pipe that it inherits here.
func polled(in io.Reader) (_ io.Reader, restore func()) { return in, func() {} }
