package approval

import (
	"context"
	"maps"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A Board holds notes that every replica sees. The store provides it.
type Board interface {
	// Post puts up a note unless there is one with that id. With no life it lasts while this replica runs.
	Post(ctx context.Context, kind, id string, text []byte, life time.Duration) (posted bool, _ error)
	// Read returns the text of a note, or nil if there is none.
	Read(ctx context.Context, kind, id string) ([]byte, error)
	// Take is Read, and takes the note down. Of several who race, one gets it.
	Take(ctx context.Context, kind, id string) ([]byte, error)
	// Posted returns the ids of the notes of one kind, each with whether this replica has posted it.
	Posted(ctx context.Context, kind string) (map[string]bool, error)
	// Drop takes down a note that this replica has posted, now or as soon as it can.
	Drop(kind, id string)
}

// A call waits in the memory of one replica, with a note for the others. Whoever takes that note decides, and answers with another.
const (
	requestNote  = "approval"
	decisionNote = "decision"
	decisionLife = time.Minute
)

// A requestText keeps the arguments byte for byte.
type requestText struct {
	Request   Request
	Arguments []byte
}

func (q *Queue) post(kind, id string, value any, life time.Duration) error {
	text, err := json.Marshal(value, jsontext.AllowInvalidUTF8(true))
	if err == nil {
		_, err = q.Board.Post(context.Background(), kind, id, text, life)
	}
	return err
}

func (q *Queue) share(request Request) error {
	text := requestText{request, request.Arguments}
	text.Request.Arguments = nil
	return q.post(requestNote, request.ID, text, 0)
}

func readRequest(note []byte) (Request, bool) {
	var text requestText
	err := json.Unmarshal(note, &text)
	text.Request.Arguments = text.Arguments
	return text.Request, err == nil
}

// decideShared is Decide for a call that may wait on any replica.
func (q *Queue) decideShared(id string, decision Decision, record func(Request) error) (Request, error) {
	note, err := q.Board.Take(context.Background(), requestNote, id)
	request, found := readRequest(note)
	if err != nil {
		return Request{}, err
	} else if !found {
		return Request{}, notWaiting(id)
	}
	unrecorded := record(request)
	if unrecorded != nil { // nobody could decide again
		decision = Decision{Reason: "the decision could not be put on record"}
	}
	q.mu.Lock()
	ticket := q.waiting[id]
	if delete(q.elsewhere, id); ticket != nil {
		q.end(ticket, decision)
	}
	q.mu.Unlock()
	if ticket == nil {
		err = q.post(decisionNote, id, decision, decisionLife)
	}
	if unrecorded != nil {
		return Request{}, unrecorded
	}
	return request, err
}

// Follow learns which calls wait on other replicas, and what they have decided on those that wait here. Calls of it must not overlap.
func (q *Queue) Follow(ctx context.Context) error {
	posted, err := q.Board.Posted(ctx, requestNote)
	if err != nil {
		return err
	}
	q.mu.Lock()
	waiting, known := maps.Clone(q.waiting), maps.Clone(q.elsewhere)
	q.mu.Unlock()
	for id, ticket := range waiting {
		if posted[id] {
			continue
		}
		note, err := q.Board.Take(ctx, decisionNote, id)
		if err != nil {
			return err
		}
		if decision := new(Decision); json.Unmarshal(note, decision) == nil {
			q.mu.Lock()
			q.end(ticket, *decision)
			q.mu.Unlock()
		}
	}
	elsewhere := map[string]Request{}
	for id, own := range posted {
		request, found := known[id]
		if !found && !own {
			note, err := q.Board.Read(ctx, requestNote, id)
			if err != nil {
				return err
			}
			request, found = readRequest(note)
		}
		if found {
			elsewhere[id] = request
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.elsewhere = elsewhere
	return nil
}
