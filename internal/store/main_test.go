package store

import (
	"testing"

	pg "patchbay/e2e/postgres"
)

func TestMain(m *testing.M) {
	defer pg.Stop()
	m.Run()
}

// onPostgres runs a test of what only replicas do, except under -short.
func onPostgres(t *testing.T, test func(location string)) {
	if t.Parallel(); !testing.Short() {
		test(pg.Database(t))
	}
}
