package flow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"cel.dev/cel-go/interpreter"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"patchbay/internal/approval"
	"patchbay/internal/connector"
	"patchbay/internal/expr"
)

// Connectors are all that a flow can reach.
type Connectors interface {
	// Invoke runs an action. Its own error is a result that is not OK.
	Invoke(ctx context.Context, key, action string, arguments jsontext.Value) (connector.Result, error)
}

// An execution is one run of a program.
type execution struct {
	connectors Connectors
	trace      *trace
	calls      *semaphore.Weighted // bounds the actions of nested loops together
	lanes      *semaphore.Weighted // and their goroutines
	work, held atomic.Int64
}

// A frame holds the values of the whole run, or of one round of a loop.
type frame struct {
	outer  *frame
	values map[string]any
	rounds []int        // the index in each loop around it
	held   atomic.Int64 // the bytes of its results

	mu       sync.Mutex // the rounds of an inner loop read it together
	failures []*failure // that no expression has looked at: of its steps, and the first of each step in its loops
}

// skipped is the value of a step in a branch that was not taken.
var skipped = map[string]any{"ok": false, "skipped": true, "content": []any{}, "structuredContent": nil, "results": []any{}}

// ResolveName implements [interpreter.Activation]. Only names that are in scope are asked for.
func (f *frame) ResolveName(name string) (any, bool) {
	for ; f != nil; f = f.outer {
		if value, ok := f.values[name]; ok {
			return value, true
		}
	}
	return skipped, stepName.MatchString(name)
}

// Parent implements [interpreter.Activation].
func (*frame) Parent() interpreter.Activation { return nil }

// run runs the program with a valid JSON object as its input, and returns its output.
func (p *Program) run(ctx context.Context, connectors Connectors, input jsontext.Value, t *trace) (output jsontext.Value, err error) {
	defer contain(&err)
	ctx, cancel := approval.WithTimeout(ctx, p.timeout, fmt.Errorf("the run took longer than its time-out of %v", p.timeout))
	defer cancel()
	e := &execution{connectors: connectors, trace: t, calls: semaphore.NewWeighted(MaxConcurrency), lanes: semaphore.NewWeighted(MaxConcurrency)}
	f := &frame{values: map[string]any{inputName: expr.Decode(input)}}
	if err = e.block(ctx, p.steps, f); err == nil && p.output != nil {
		output, err = p.output.render(ctx, nil, f, false)
	}
	if err == nil && len(f.failures) > 0 {
		err = f.failures[0]
	}
	if err != nil {
		return nil, err
	}
	return output, nil
}

// contain turns a panic into the run's error. Steps run outside their request's goroutine, where one would end the gateway.
func contain(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("a fault in Patchbay ended the run, and a step may have run: %v", cause)
	}
}

func (e *execution) block(ctx context.Context, steps []*step, f *frame) error {
	for _, s := range steps {
		if err := e.step(ctx, s, f); err != nil {
			return err
		}
	}
	return nil
}

func (e *execution) step(ctx context.Context, s *step, f *frame) error {
	if s.action != "" {
		return e.act(ctx, s, f)
	}
	ctx, cancel := s.bound(ctx)
	defer cancel()
	if s.items != nil {
		return e.loop(ctx, s, f)
	}
	verdict, err := s.condition.render(ctx, nil, f, false)
	if err != nil {
		return err
	}
	taken, arm := string(verdict) == "true", s.then
	if !taken && string(verdict) != "false" {
		return fmt.Errorf("%s.if: the expression gave neither true nor false", s.path)
	} else if !taken {
		arm = s.otherwise
	}
	e.trace.branch(s, f, taken)
	if err = e.block(ctx, arm, f); s.id != "" {
		f.values[s.id] = map[string]any{"ok": true, "taken": taken}
	}
	return err
}

func (s *step) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if s.timeout == 0 {
		return ctx, func() {}
	}
	return approval.WithTimeout(ctx, s.timeout, timeoutError{s})
}

type timeoutError struct{ step *step }

func (e timeoutError) Error() string {
	return fmt.Sprintf("step %s took longer than its time-out of %v, and may have run", e.step.label(), e.step.timeout)
}

var errRedacted = errors.New("a secret was redacted from its result, which must not be passed on as data")

func (e *execution) act(ctx context.Context, s *step, f *frame) error {
	arguments, err := s.with.render(ctx, nil, f, true)
	if err != nil {
		return err
	} else if jsontext.Value(arguments).Kind() != '{' {
		return fmt.Errorf("%s.with: the expression gave no mapping", s.path)
	}
	if err := e.spend(ctx); err != nil {
		return err
	}
	if e.calls.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	ctx, cancel := s.bound(ctx)
	defer cancel()
	began := time.Now()
	result, err := e.connectors.Invoke(ctx, s.connector, s.action, arguments)
	switch e.calls.Release(1); {
	case err != nil && ctx.Err() != nil:
		err = context.Cause(ctx)
	case err != nil:
		err = f.failure(s, err.Error())
	case result.Redacted:
		err = f.failure(s, errRedacted.Error())
	case s.id != "" && s.kept() && e.held.Add(int64(len(result.Content)+len(result.StructuredContent))) > MaxHeld:
		err = fmt.Errorf("the results that the run keeps are past the limit of %d MiB", MaxHeld>>20)
	}
	var own string // the action's own error
	if err == nil && !result.OK {
		own = firstText(result.Content)
	}
	if e.trace.action(s, f, result, time.Since(began), own, err); err != nil {
		return err
	}
	if s.id != "" && s.kept() {
		f.values[s.id] = map[string]any{"ok": result.OK, "skipped": false, "content": expr.Decode(result.Content), "structuredContent": expr.Decode(result.StructuredContent)}
		f.held.Add(int64(len(result.Content) + len(result.StructuredContent)))
	}
	if !result.OK {
		return f.fail(s, own)
	}
	return nil
}

// spend counts one action or round.
func (e *execution) spend(ctx context.Context) error {
	if e.work.Add(1) > MaxActions {
		return fmt.Errorf("the run is past the limit of %d actions and loop rounds", MaxActions)
	}
	return context.Cause(ctx)
}

func firstText(content jsontext.Value) string {
	for _, block := range expr.Decode(content).([]any) {
		fields, _ := block.(map[string]any)
		if text, _ := fields["text"].(string); text != "" {
			return text
		}
	}
	return "the action gave an error with no text"
}

func (e *execution) loop(ctx context.Context, s *step, f *frame) error {
	list, err := s.items.render(ctx, nil, f, true)
	if err != nil {
		return err
	}
	items, isList := expr.Decode(list).([]any)
	if !isList {
		return fmt.Errorf("%s.foreach: the expression gave no list", s.path)
	} else if len(items) > MaxItems {
		return fmt.Errorf("%s.foreach: the list has %d items, past the limit of %d", s.path, len(items), MaxItems)
	}
	results, failures := make([]any, len(items)), make([][]*failure, len(items))
	var next atomic.Int64
	workers, ctx := errgroup.WithContext(ctx)
	work := func() (err error) {
		defer contain(&err)
		for i := int(next.Add(1) - 1); i < len(items) && err == nil; i = int(next.Add(1) - 1) {
			results[i], failures[i], err = e.round(ctx, s, f, items[i], i)
		}
		return err
	}
	workers.Go(work)
	for more := min(s.concurrency, len(items)) - 1; more > 0 && e.lanes.TryAcquire(1); more-- {
		workers.Go(func() error {
			defer e.lanes.Release(1)
			return work()
		})
	}
	if err := workers.Wait(); err != nil {
		return err
	}
	if ok := f.inherit(failures); s.id != "" {
		f.values[s.id] = map[string]any{"ok": ok, "skipped": false, "results": results}
	}
	return nil
}

// round runs a loop's steps for one item. It returns their values if anything will read them, and the failures that none looked at.
func (e *execution) round(ctx context.Context, s *step, outer *frame, item any, index int) (values any, _ []*failure, err error) {
	f := &frame{outer: outer, values: map[string]any{s.as: item, indexName: int64(index)}, rounds: append(slices.Clip(outer.rounds), index)}
	if err = e.spend(ctx); err == nil {
		err = e.block(ctx, s.body, f)
	}
	if s.kept() {
		values = f.values
		outer.held.Add(f.held.Load())
	} else {
		e.held.Add(-f.held.Load())
	}
	// What nothing after the loop looks at ends the run now, not after the other items.
	if at := slices.IndexFunc(f.failures, func(failed *failure) bool { return !s.escapes[failed.step] }); at >= 0 && err == nil {
		err = f.failures[at]
	}
	return values, f.failures, err
}
