package audit_test

import (
	"errors"
	"syscall"
	"testing"

	"patchbay/internal/audit"
)

// The limit on file size holds for the whole process, so this test runs while the parallel ones wait.
func TestFullDiskRefusesAndRecovers(t *testing.T) {
	r := openRig(t, audit.Options{})
	r.record(1)
	running := must(r.Begin(call("running")))
	head := r.Head()

	var usual syscall.Rlimit
	check(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: uint64(head.End) + 10, Max: usual.Max}))
	_, begun := r.Begin(call("refused"))
	errs := []error{begun, r.Record(call("denied"), ok), r.Finish(running, ok)}
	check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))

	for i, err := range errs {
		if !errors.Is(err, syscall.EFBIG) {
			t.Errorf("write %d: %v", i, err)
		}
	}
	if size := r.Head().End; r.Head() != head || size != head.End {
		t.Errorf("the head is %v and the size %d; want %v", r.Head(), size, head)
	}
	check(r.Record(call("later"), ok))
	r.restart(func() {})
	r.wantOutcomes("t ok", "later ok", "running ok", " ok") // the last is the mark that writes resumed
	r.wantSound()
}
