package admin

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"patchbay/internal/audit"
	"patchbay/internal/secret"
	"patchbay/internal/store"
)

// A RotateRequest asks for another master key.
type RotateRequest struct {
	Key string `json:"key,omitzero" doc:"32 bytes in base64. It is needed where the gateway has its key from PATCHBAY_KEY; a key file gets a random one if this is absent."`
}

// A Rotation says what became of the keys.
type Rotation struct {
	KeyFile  string `json:"keyFile,omitzero" doc:"That holds the new key, unless the gateway has its key from PATCHBAY_KEY."`
	Resealed bool   `json:"resealed" doc:"Every value is sealed under a new key of the store's own too. That is left out while other replicas run."`
}

// RotateKey replaces the master key.
func (a *Admin) RotateKey(ctx context.Context, request RotateRequest) (rotation Rotation, _ error) {
	err := a.recorded(ctx, "key.rotate", func() error {
		return a.alone(ctx, func() (err error) {
			rotation, err = a.Rotate(context.WithoutCancel(ctx), secret.New(request.Key))
			return err
		})
	})
	return rotation, err
}

// Backup writes the store and the audit record as they are at one moment, without the master key.
func (a *Admin) Backup(ctx context.Context, out io.Writer) error {
	if err := a.Journal.Record(&audit.Intent{Event: "store.backup", Actor: Actor(ctx)}, audit.Result{Outcome: audit.OK}); err != nil {
		a.Log.Warn("a backup is made that is not on record", "actor", Actor(ctx), "error", err) // a full disk is when one is wanted
	}
	return a.Store.Backup(ctx, out, a.Journal)
}

// recorded runs work that changes no snapshot, with its intent and its outcome on record.
func (a *Admin) recorded(ctx context.Context, event string, work func() error) error {
	ticket, err := a.Journal.Begin(&audit.Intent{Event: event, Actor: Actor(ctx)})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotSaved, err)
	}
	err = work()
	_ = a.Journal.Finish(ticket, resultOf(a.Gateway.Snapshot(), err)) // the journal logs its failures
	return err
}

// checkStore adds the state of the database and the journal to a checkup.
func (a *Admin) checkStore(ctx context.Context, report *Checkup) {
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	var err error
	if report.JournalBytes, report.StoredBytes, err = a.Journal.Size(ctx); err == nil && a.Store.Shared() {
		report.Replicas, err = a.Store.Replicas(ctx)
		err = cmp.Or(err, a.Follow(ctx), a.Journal.Sync())
	}
	if err != nil {
		report.Database = err.Error()
	}
}
