package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"patchbay/internal/admin"
	"patchbay/internal/daemon"
	"patchbay/internal/home"
	"patchbay/internal/secret"
	"patchbay/internal/store"
)

// databaseFlag is never kept for a later start, since it may hold a password.
const databaseFlag = "database"

func withDatabaseFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().String(databaseFlag, "", "the postgres:// `URL` of a store that replicas share; "+home.EnvDatabase+" keeps its password out of the process list")
	return cmd
}

// findStorage returns where the flags and the environment say that a gateway's state is.
func findStorage(cmd *cobra.Command) (storage daemon.Storage, err error) {
	flag := cmd.Flag(databaseFlag)
	if flag.Changed && strings.TrimSpace(flag.Value.String()) == "" { // as from a variable that is not set
		return storage, errors.New("--database is empty; leave it out for SQLite in the data folder")
	}
	storage.Database = secret.New(strings.TrimSpace(cmp.Or(flag.Value.String(), os.Getenv(home.EnvDatabase))))
	storage.MasterKey = secret.New(os.Getenv(home.EnvKey))
	storage.Home, err = home.Find()
	return storage, err
}

func (a *app) backupCommand() *cobra.Command {
	type result struct {
		File           string `json:"file"`
		Bytes          int64  `json:"bytes"`
		HoldsMasterKey bool   `json:"holdsMasterKey"`
	}
	return &cobra.Command{
		Use: "backup FILE", Short: "Save the store and the audit record of the running gateway, without the master key", Args: takes(1, 1),
		Example: "  patchbay backup patchbay.backup\n  patchbay backup - | age -r \"$RECIPIENT\" > patchbay.backup.age",
		RunE: func(cmd *cobra.Command, args []string) error {
			const warning = "It does not hold the master key, and cannot be restored without it: keep " + home.EnvKey + " or the gateway's master.key somewhere else."
			if args[0] == "-" {
				if isTerminal(os.Stdout) {
					return errors.New("a backup is not text; name a file, or redirect the output")
				}
				_, err := download(cmd.Context(), os.Stdout)
				if err == nil {
					fmt.Fprintln(os.Stderr, warning)
				}
				return err
			}
			size, err := backUpTo(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return output(a, result{File: args[0], Bytes: size}, func(result) { say("Saved %s (%s).\n%s", args[0], byteSize(size), warning) })
		},
	}
}

func download(ctx context.Context, out io.Writer) (int64, error) {
	body, err := request{method: http.MethodPost, path: "/backup"}.open(ctx)
	if err != nil {
		return 0, err
	}
	defer body.Close()
	defer spin("Backing up")()
	size, err := io.Copy(out, body)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the backup broke off, and the gateway's log says why")
	}
	return size, err
}

// backUpTo replaces a file only with a backup that is whole and on disk.
func backUpTo(ctx context.Context, path string) (int64, error) {
	if info, err := os.Lstat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > 0 && !isBackup(path)) {
		return 0, fmt.Errorf("%s exists, and is not a backup; choose another name", path)
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".patchbay-backup-*")
	if err != nil {
		return 0, fmt.Errorf("%s cannot be written: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(draft.Name())
	size, err := download(ctx, draft)
	if err = cmp.Or(err, draft.Sync(), draft.Close()); err != nil {
		return 0, err
	}
	return size, os.Rename(draft.Name(), path)
}

func isBackup(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = store.CheckBackup(file, nil)
	return errors.Is(err, store.ErrWrongKey)
}

func (a *app) restoreCommand() *cobra.Command {
	return withDatabaseFlag(&cobra.Command{
		Use: "restore FILE", Short: "Fill an empty store, on SQLite or PostgreSQL, from a backup", Args: takes(1, 1),
		Long: `Fill an empty store from a backup, while no gateway runs on it. The master key comes from PATCHBAY_KEY, or from
master.key in the data folder. A backup that is cut, altered or of another key is refused, and nothing is changed.`,
		Example: "  PATCHBAY_KEY=$(cat master.key) patchbay restore patchbay.backup\n" +
			"  PATCHBAY_KEY=$(cat master.key) patchbay restore patchbay.backup --database postgres://patchbay@db/patchbay",
		RunE: func(cmd *cobra.Command, args []string) error {
			storage, err := findStorage(cmd)
			if err != nil {
				return err
			}
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			stop := spin("Restoring")
			contents, err := storage.Restore(cmd.Context(), file)
			if stop(); errors.Is(err, store.ErrUncertain) {
				return err
			} else if err != nil {
				return fmt.Errorf("nothing was restored: %w", err)
			}
			return output(a, contents, func(store.Contents) {
				say("Restored %s, %s and the audit record, as of %s. Start the gateway with `patchbay serve`, and the same key.",
					count(contents.Agents, "agent"), count(contents.Servers, "server"), localTime(contents.Made))
			})
		},
	})
}

func (a *app) keyCommand() *cobra.Command {
	return group("key", "Manage the master key", &cobra.Command{
		Use: "rotate", Short: "Replace the master key of the running gateway", Args: takes(0, 0),
		Long: `Replace the master key. A gateway with a key file makes a new one. For one that has its key from PATCHBAY_KEY,
give the new key in PATCHBAY_NEW_KEY, and store that before you run this.`,
		Example: "  patchbay key rotate\n  PATCHBAY_NEW_KEY=$(cat new.key) patchbay key rotate",
		RunE: func(cmd *cobra.Command, _ []string) error {
			r := request{method: http.MethodPost, path: "/key/rotate", body: admin.RotateRequest{Key: os.Getenv(home.EnvNewKey)}, waiting: "Rotating"}
			return show(cmd.Context(), a, r, func(rotation admin.Rotation) {
				if rotation.KeyFile != "" {
					say("The new master key is in %s. Keep a copy of it somewhere else.", rotation.KeyFile)
				} else {
					say("The store now opens only with the new key. Put it in %s before any gateway starts again.", home.EnvKey)
				}
				if !rotation.Resealed {
					say("Other replicas are running, so the values are still sealed as they were. If the old key may have leaked, rotate with one replica running.")
				}
				say("Backups from before need the old key.")
			})
		},
	})
}
