//go:build linux

package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The contestants share one core, and the server and the load another.
var contestantCore, loadCore string

// pinSelf starts this program again on the load's core, so that its runtime sizes itself for one.
func pinSelf() {
	const variable = "BENCH_CORES"
	var pinned bool
	if contestantCore, loadCore, pinned = strings.Cut(os.Getenv(variable), ","); pinned {
		return
	}
	var allowed unix.CPUSet
	check(unix.SchedGetaffinity(0, &allowed))
	var cores []int
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	last := cores[len(cores)-1]
	args := append([]string{"taskset", "-c", strconv.Itoa(last), must(os.Executable())}, os.Args[1:]...)
	check(syscall.Exec("/usr/bin/taskset", args, append(os.Environ(), fmt.Sprintf("%s=%d,%d", variable, cores[0], last))))
}

// cpuTime returns the user and system time of processes, without their children.
func cpuTime(pids ...int) (total time.Duration) {
	for _, pid := range pids {
		var spent unix.Timespec
		check(unix.ClockGettime(int32(^pid<<3|2), &spent)) // the clock that clock_getcpuclockid(3) returns
		total += time.Duration(spent.Nano())
	}
	return total
}

// memory returns a field of a process's status, such as RssAnon, in MiB.
func memory(pid int, field string) float64 { return must(readMemory(pid, field)) }

func readMemory(pid int, field string) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	var kibibytes float64
	_, rest, _ := strings.Cut(string(status), field+":")
	_, err = fmt.Sscan(rest, &kibibytes)
	return kibibytes / 1024, err
}

// peakOf follows the RssAnon of a process that will end, until the returned function is called.
// The kernel's own peak will not do, since it counts the program's file, and the parent at the fork.
func peakOf(pid int, peak *float64) (stop func()) {
	done := make(chan struct{})
	go func() {
		for {
			size, _ := readMemory(pid, "RssAnon") // 0 once it has ended
			*peak = max(*peak, size)
			select {
			case <-done:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	}()
	return func() { done <- struct{}{} }
}

// growth returns how far a process's memory rises above its present size during work, in MiB.
func growth(pid int, work func()) float64 {
	check(os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0)) // resets the peak
	before := memory(pid, "VmRSS")
	work()
	return memory(pid, "VmHWM") - before
}
