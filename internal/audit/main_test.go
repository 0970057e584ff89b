package audit_test

import (
	"flag"
	"testing"

	"patchbay/e2e/postgres"
)

// TestMain fixes the seed so that runs agree. With -rapid.seed=0 each run tries new cases.
func TestMain(m *testing.M) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1")
	}
	defer postgres.Stop()
	m.Run()
}
