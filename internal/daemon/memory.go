package daemon

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	leastHeadroom = 32 << 20
	mostHeadroom  = 96 << 20
	// quietAllocation is how little is allocated in one idleCheck by a gateway that has nothing to do.
	quietAllocation = 128 << 10
	idleCheck       = 2 * time.Second
	worthFreeing    = 4 << 20
)

// tuneMemory paces the garbage collector until ctx ends, unless GOGC is set.
//
// Go's own pace lets the heap double. That collects a small heap hundreds of times a second, and lets a
// large message, which is free to mark, cost twice its size. So the headroom follows what a collection
// has to scan, and is given back when the gateway falls idle.
func tuneMemory(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	pace(ctx)
	defer debug.SetGCPercent(100)
	ticker := time.NewTicker(idleCheck)
	defer ticker.Stop()
	for checked, freed := uint64(0), uint64(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		allocated := readMetric("/gc/heap/allocs:bytes")
		if allocated-checked < quietAllocation && allocated-freed > worthFreeing {
			debug.FreeOSMemory()
			freed = allocated
		}
		checked = allocated
	}
}

// pace sets the headroom now, and again after each collection.
func pace(ctx context.Context) {
	if ctx.Err() != nil {
		return
	}
	const smallestHeap = 4 << 20 // the runtime scales this by the percentage too
	live := readMetric("/gc/heap/live:bytes")
	heap := max(live+readMetric("/gc/scan/stack:bytes"), smallestHeap)
	// The metric counts what was allocated since the collection too. Garbage must earn no headroom, or each round would earn more.
	scanned := min(readMetric("/gc/scan/heap:bytes"), live)
	headroom := max(min(4*scanned, mostHeadroom), leastHeadroom, heap/4)
	debug.SetGCPercent(int(100 * headroom / heap))
	runtime.AddCleanup(new(*byte), pace, ctx)
}

func readMetric(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
