//go:build linux

// Bench measures the built gateway from the outside, beside nginx as a bare proxy, and checks every
// answer. docs/performance.md has the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// settings are the flags of a run.
var settings struct {
	program, against string
	only             *regexp.Regexp
	quick            bool
	rounds, records  int
	round            time.Duration
	soak             time.Duration
	profile          string
}

// A measure is one part of the benchmark, with a rig of its own.
type measure struct {
	name string
	run  func(*rig)
}

func main() {
	if len(os.Args) > 1 && os.Args[1] == "server" {
		serve(os.Args[2:])
		return
	}
	flag.StringVar(&settings.program, "patchbay", "./patchbay", "the binary to measure")
	flag.StringVar(&settings.against, "against", "", "race the calls against this other build, in place of nginx")
	only := flag.String("only", "", "run only the measures whose names match this regular expression")
	flag.BoolVar(&settings.quick, "quick", false, "check the answers on small sizes; the figures mean nothing")
	flag.IntVar(&settings.rounds, "rounds", 7, "how often the contestants alternate")
	flag.DurationVar(&settings.round, "round", time.Second, "how long each runs in a round")
	flag.IntVar(&settings.records, "records", 5_000_000, "how many calls the large journal has")
	flag.DurationVar(&settings.soak, "soak", 10*time.Minute, "how long the soak lasts")
	flag.StringVar(&settings.profile, "profile", "", "write a CPU profile of the gateway under each call measure into this folder")
	flag.Parse()
	if settings.only = regexp.MustCompile(*only); settings.quick {
		settings.rounds, settings.round, settings.soak = 1, 50*time.Millisecond, time.Second
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	pinSelf()
	for _, m := range slices.Concat(coverageMeasures, callMeasures(), scaleMeasures, journalMeasures, commandMeasures, consoleMeasures, launchMeasures, flowMeasures, ruleMeasures, replicaMeasures) {
		if settings.only.MatchString(m.name) {
			run(ctx, m)
		}
	}
}

func run(ctx context.Context, m measure) {
	r := &rig{ctx: ctx, name: m.name, dir: must(os.MkdirTemp("", "bench"))}
	defer r.close()
	m.run(r)
}

// sized returns the size of a full run, or that of a quick one.
func sized(full, quick int) int {
	if settings.quick {
		return quick
	}
	return full
}

func report(name, format string, args ...any) {
	fmt.Printf("%-56s %s\n", name, fmt.Sprintf(format, args...))
}

func check(err error) {
	if err != nil {
		panic(err) // unwinding stops the rig's processes
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(holds bool, format string, args ...any) {
	if !holds {
		panic(fmt.Sprintf(format, args...))
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// alternate takes a figure of a and of b in each round, and returns their medians and the median of a/b.
func alternate(a, b func() float64) (ratio, ofA, ofB float64) {
	var ratios, as, bs []float64
	for range settings.rounds {
		as, bs = append(as, a()), append(bs, b())
		ratios = append(ratios, as[len(as)-1]/bs[len(bs)-1])
	}
	return median(ratios), median(as), median(bs)
}

// millis returns the median time that work takes.
func millis(times int, work func()) float64 {
	var taken []float64
	for range times {
		began := time.Now()
		work()
		taken = append(taken, time.Since(began).Seconds()*1000)
	}
	return median(taken)
}

func fileName(name string) string {
	return strings.Trim(regexp.MustCompile(`\W+`).ReplaceAllString(name, "-"), "-")
}
