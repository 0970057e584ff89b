package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"sync"
	"time"

	"patchbay/internal/secret"
)

// DefaultSegmentSize is the size at which the journal goes on in a new file.
const DefaultSegmentSize = 64 << 20

// Options configure a Journal.
type Options struct {
	Dir         string
	Chain       string // its name, in a store that is shared
	Key         secret.Key
	Index       Index
	Log         *slog.Logger
	SegmentSize int64         // 0 for DefaultSegmentSize
	Retention   time.Duration // 0 keeps everything
	// Synchronous has each intent on disk and in the store before Begin returns.
	Synchronous bool
}

// A Journal appends records. Once a method has returned, its record is with the operating system
// and survives the death of the process; it reaches the disk within a second.
type Journal struct {
	options Options
	name    string
	shift   int64 // as in Chain
	life    context.Context
	stop    func()
	upkeep  sync.WaitGroup
	tidying sync.Mutex
	// verifying holds off retention, whose removals would look like a gap.
	verifying sync.RWMutex

	syncing     sync.Mutex
	tried       time.Time // when the last sync began
	syncFailure error
	realigning  bool
	saved       Checkpoint // written under both locks

	mu        sync.Mutex
	file      *os.File // nil once closed
	fileStart int64
	fileBegun time.Time
	torn      bool // the file may hold bytes past written.End
	written   Head
	chain     chain // ahead of written by the batch
	seq       int64
	batch     *batch
	buffer    line
	open      map[*Ticket]struct{}
	summary   summary
	indexed   int64
	forked    error         // why no write will succeed again
	failure   error         // of the last write
	owed      []ending      // results whose write failed
	retired   []*os.File    // earlier segments that are not yet synced
	grown     chan struct{} // closed at the next write, if anyone waits for one
}

// A Ticket stands for an intent that still needs its result.
type Ticket struct {
	kind    Kind
	began   time.Time
	seq, at int64
}

// Seq returns the number of the intent's record.
func (t *Ticket) Seq() int64 { return t.seq }

// A batch is the records that go to the file in one write.
type batch struct {
	ended []ending
	done  bool
	err   error
}

type ending struct {
	ticket *Ticket
	result Result
	end    int64
}

var errClosed = errors.New("the journal is closed")

// Begin records what is about to happen. If it fails, that must not happen.
func (j *Journal) Begin(intent *Intent) (*Ticket, error) {
	t, err := j.begin(intent)
	if err == nil && j.options.Synchronous {
		if err = j.Sync(); err != nil {
			_ = j.finish(t, Result{Outcome: Denied, Detail: "its record could not be committed to the store"}) // or it is owed
			return nil, fmt.Errorf("the audit record cannot be committed: %w", err)
		}
	}
	return t, err
}

func (j *Journal) begin(intent *Intent) (*Ticket, error) {
	t := newTicket(intent, time.Now())
	j.mu.Lock()
	defer j.mu.Unlock()
	t.seq, t.at = j.seq+1, j.place()
	j.open[t] = struct{}{}
	j.seal(j.buffer.begin(t.seq, t.began).intent(intent))
	if err := j.commit(); err != nil {
		delete(j.open, t)
		return nil, err
	}
	return t, nil
}

// Finish records how an event ended, and how long it took. If it fails, the result is written once
// that is possible again, or the event shows as Unknown after a restart.
func (j *Journal) Finish(t *Ticket, result Result) error {
	err := j.finish(t, result)
	if err == nil && j.options.Synchronous {
		_ = j.Sync() // the journal has it, so an outage of the store withholds no result
	}
	return err
}

func (j *Journal) finish(t *Ticket, result Result) error {
	now := time.Now()
	if result.Outcome != Unknown {
		result.Micros = max(now.Sub(t.began).Microseconds(), 1)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.sealResult(t, result, now)
	return j.commit()
}

func (j *Journal) sealResult(t *Ticket, result Result, now time.Time) {
	j.seal(j.buffer.begin(j.seq+1, now).number("of", t.seq).number("at", t.at).result(&result))
	j.batch.ended = append(j.batch.ended, ending{t, result, j.place()})
}

// Record records an event that is over at once, such as a denial.
func (j *Journal) Record(intent *Intent, result Result) error {
	return j.record(intent, result, time.Now())
}

func (j *Journal) record(intent *Intent, result Result, began time.Time) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.sealWhole(intent, result, began)
	return j.commit()
}

func (j *Journal) sealWhole(intent *Intent, result Result, began time.Time) {
	t := newTicket(intent, began)
	t.at = j.place()
	j.seal(j.buffer.begin(j.seq+1, t.began).intent(intent).result(&result))
	j.batch.ended = append(j.batch.ended, ending{t, result, j.place()})
}

func newTicket(i *Intent, began time.Time) *Ticket {
	return &Ticket{kind: Kind{Event: i.Event, Agent: i.Agent, Server: i.Server, Tool: i.Tool}, began: began}
}

// place returns where the next record will begin.
func (j *Journal) place() int64 { return j.written.End + int64(len(j.buffer)) }

// seal completes the record that extends the buffer to next.
func (j *Journal) seal(next line) {
	mac := j.chain.extend(next[len(j.buffer):])
	j.buffer = append(append(append(next, macPrefix...), mac...), macSuffix...)
	j.seq++
}

// commit returns once the current batch is written. While other events are under way it first lets
// their goroutines run, so that under load many records share one system call.
func (j *Journal) commit() error {
	b := j.batch
	if len(j.open) > 1 {
		j.mu.Unlock()
		runtime.Gosched()
		j.mu.Lock()
	}
	if !b.done {
		j.flush()
	}
	return b.err
}

// flush writes the batch whole or not at all.
func (j *Journal) flush() {
	b := j.batch
	if b.done, b.err = true, j.write(); b.err != nil {
		b.err = fmt.Errorf("the audit journal cannot be written: %w", b.err)
		j.seq, j.chain.last = j.written.Seq, j.written.MAC
		for _, ended := range b.ended {
			if _, begun := j.open[ended.ticket]; begun {
				j.owed = append(j.owed, ended)
			}
		}
	} else {
		j.written = Head{j.seq, j.chain.last, j.place()}
		for _, ended := range b.ended {
			delete(j.open, ended.ticket)
			j.summary.add(ended.ticket, ended.result.Outcome, ended.end)
		}
		if j.grown != nil {
			close(j.grown)
			j.grown = nil
		}
	}
	if b.err != nil && j.failure == nil {
		j.options.Log.Error("calls and changes are refused until they can be recorded", "error", b.err)
	} else if b.err == nil && j.failure != nil {
		j.options.Log.Info("the audit journal can be written again")
	}
	j.failure, j.buffer, j.batch = b.err, j.buffer[:0], &batch{ended: b.ended[:0]}
}

func (j *Journal) write() error {
	if j.file == nil || j.forked != nil {
		return cmp.Or(j.forked, errClosed)
	}
	size := j.written.End - j.fileStart
	if j.torn {
		if err := j.file.Truncate(size); err != nil {
			return err
		}
	}
	_, err := j.file.WriteAt(j.buffer, size)
	j.torn = err != nil && j.file.Truncate(size) != nil
	return err
}

// Writable reports whether the last write succeeded. After one that failed, the journal tries by itself.
func (j *Journal) Writable() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.failure == nil
}

// Name returns that of this gateway's chain.
func (j *Journal) Name() string { return j.name }

// Head returns the end of this gateway's chain.
func (j *Journal) Head() Head {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.written
}

// End returns the cursor up to which entries can be read. That takes in all that this gateway has written.
func (j *Journal) End(ctx context.Context) (int64, error) {
	if !j.shared() {
		return j.Head().End + j.shift, nil
	}
	_ = j.Sync() // what the store has is still worth reading
	return j.options.Index.End(ctx)
}

// Grown returns a channel that is closed once there may be entries past a cursor.
func (j *Journal) Grown(past int64) <-chan struct{} {
	j.mu.Lock()
	defer j.mu.Unlock()
	if done := make(chan struct{}); j.shared() {
		time.AfterFunc(j.interval(), func() { close(done) })
		return done
	} else if j.written.End+j.shift > past {
		close(done)
		return done
	}
	if j.grown == nil {
		j.grown = make(chan struct{})
	}
	return j.grown
}

// Size returns how many bytes the journal takes on this gateway's disk, and before any compression in the store.
func (j *Journal) Size(ctx context.Context) (files, stored int64, _ error) {
	segments, listErr := listSegments(j.options.Dir)
	for _, s := range segments {
		files += s.end - s.start
	}
	chains, err := j.options.Index.Chains(ctx)
	for _, chain := range chains {
		if chain.Shift < 0 {
			stored += chain.End - j.floor(chain).End
		}
	}
	return files, stored, errors.Join(listErr, err)
}
