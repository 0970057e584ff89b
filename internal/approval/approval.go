// Package approval holds the calls that wait for a person. A call waits in the memory of its gateway, so a restart denies it.
package approval

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"patchbay/internal/config"
	"patchbay/internal/mcp"
)

// Limits of the queue.
const (
	DefaultTimeout = 10 * time.Minute
	MaxWaiting     = 32 // of one agent
)

// The reasons that a call cannot join the queue.
var (
	ErrFull     = fmt.Errorf("%d calls of this agent are already waiting for approval", MaxWaiting)
	ErrClosed   = errors.New("the gateway is stopping")
	ErrUnshared = errors.New("the database cannot be told of it")
)

// A Request is a call that waits, as a person is shown it.
type Request struct {
	ID        string    `json:"id"`
	Agent     string    `json:"agent"`
	AgentID   string    `json:"agentId"`
	Server    string    `json:"server" doc:"Its key."`
	ServerID  string    `json:"serverId"`
	Tool      string    `json:"tool"`
	Arguments mcp.Raw   `json:"arguments" doc:"Whole. Only stored secrets and tokens are hidden."`
	Rule      string    `json:"rule" doc:"The id of the rule that asks."`
	Since     time.Time `json:"since"`
	Expires   time.Time `json:"expires" doc:"When it is denied unless someone has decided."`
}

// A Decision ends a wait.
type Decision struct {
	Allowed bool
	Actor   string // who decided; "" if nobody did
	Reason  string
}

// A Ticket is a call's place in the queue.
type Ticket struct {
	Request
	// Decided gets the one decision.
	Decided chan Decision
}

// A Queue is the calls that wait. The zero Queue is empty.
type Queue struct {
	// Board shares it with other replicas. It may be nil.
	Board Board

	mu        sync.Mutex
	waiting   map[string]*Ticket // by id
	counts    map[string]int     // by agent
	closed    bool
	elsewhere map[string]Request // by id, those that wait on other replicas
}

// Enter gives a request its id, and puts it in the queue once record has succeeded. The caller must Leave.
func (q *Queue) Enter(request Request, record func(Request) error) (*Ticket, error) {
	ticket, err := q.enter(request, record)
	if err == nil && q.Board != nil {
		if err = q.share(ticket.Request); err != nil {
			q.Leave(ticket)
			return nil, fmt.Errorf("%w: %w", ErrUnshared, err)
		}
	}
	return ticket, err
}

func (q *Queue) enter(request Request, record func(Request) error) (*Ticket, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	count := q.counts[request.AgentID]
	for _, other := range q.elsewhere {
		if other.AgentID == request.AgentID {
			count++
		}
	}
	switch {
	case q.closed:
		return nil, ErrClosed
	case count >= MaxWaiting:
		return nil, ErrFull
	case q.waiting == nil:
		q.waiting, q.counts = map[string]*Ticket{}, map[string]int{}
	}
	request.ID = config.NewID("apr")
	if err := record(request); err != nil {
		return nil, err
	}
	ticket := &Ticket{request, make(chan Decision, 1)}
	q.waiting[ticket.ID] = ticket
	q.counts[ticket.AgentID]++
	return ticket, nil
}

// Leave takes a call out of the queue, if it is still there.
func (q *Queue) Leave(ticket *Ticket) {
	q.mu.Lock()
	q.end(ticket, Decision{})
	q.mu.Unlock()
	if q.Board != nil {
		q.Board.Drop(requestNote, ticket.ID)
	}
}

func (q *Queue) end(ticket *Ticket, decision Decision) {
	if q.waiting[ticket.ID] == nil {
		return
	}
	delete(q.waiting, ticket.ID)
	if q.counts[ticket.AgentID]--; q.counts[ticket.AgentID] == 0 {
		delete(q.counts, ticket.AgentID)
	}
	ticket.Decided <- decision
}

// Decide ends one wait, once record has succeeded. Of several decisions on a call, only the first counts.
func (q *Queue) Decide(id string, decision Decision, record func(Request) error) (Request, error) {
	if q.Board != nil {
		return q.decideShared(id, decision, record)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	ticket := q.waiting[id]
	if ticket == nil {
		return Request{}, notWaiting(id)
	}
	if err := record(ticket.Request); err != nil {
		return Request{}, err
	}
	q.end(ticket, decision)
	return ticket.Request, nil
}

func notWaiting(id string) error {
	return config.Refusal(config.FaultMissing,
		"no call with the id %.40q is waiting: it may have been decided, cancelled or timed out; `patchbay approval list` shows those that are", id)
}

// Waiting returns the calls that wait, oldest first.
func (q *Queue) Waiting() (requests []Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, ticket := range q.waiting {
		requests = append(requests, ticket.Request)
	}
	requests = slices.AppendSeq(requests, maps.Values(q.elsewhere))
	slices.SortFunc(requests, func(a, b Request) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.ID, b.ID)) })
	return requests
}

// Close denies the calls that wait, and all later ones.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	for _, ticket := range q.waiting {
		q.end(ticket, Decision{Reason: ErrClosed.Error()})
	}
}
