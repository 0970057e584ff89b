package telemetry

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"patchbay/internal/audit"
)

// The targets of a stream that are no file.
const (
	ToStdout    = "-"
	ToCollector = "otlp"
)

// A sink takes entries for good, or fails.
type sink func(context.Context, []*audit.Entry) error

func openSink(target string, log *slog.Logger) (sink, error) {
	switch target {
	case ToCollector:
		to, err := findCollector("logs", log)
		if to == nil && err == nil {
			err = errors.New("otlp needs " + otlpPrefix + "ENDPOINT or " + otlpPrefix + "LOGS_ENDPOINT")
		}
		return to.postEntries, err
	case ToStdout:
		// A reader that has gone must not end the gateway. Ignoring the signal would pass on to servers.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		return func(_ context.Context, entries []*audit.Entry) error { return writeLines(os.Stdout, entries) }, nil
	}
	toFile := func(_ context.Context, entries []*audit.Entry) error { return appendLines(target, entries) }
	if info, err := os.Stat(target); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
		return toFile, nil // opening it waits for its reader
	}
	return toFile, appendLines(target, nil)
}

func (c *collector) postEntries(ctx context.Context, entries []*audit.Entry) error {
	records := make([]message, len(entries))
	for i, entry := range entries {
		line, err := entry.Line()
		if err != nil {
			return err
		}
		records[i] = encodeLog(entry, bytes.TrimSpace(line))
	}
	return c.post(ctx, records)
}

// writeLines writes each line by itself, so that a log which shares the pipe cannot come into the middle of one.
func writeLines(file *os.File, entries []*audit.Entry) error {
	for _, entry := range entries {
		line, err := entry.Line()
		if err == nil {
			_, err = file.Write(line)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// appendLines opens the file anew each time, so that it can be rotated. A full disk leaves no half line in it.
func appendLines(path string, entries []*audit.Entry) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	before, err := file.Stat()
	if err != nil {
		return err
	}
	if err = writeLines(file, entries); !before.Mode().IsRegular() {
		return err
	} else if err != nil {
		return errors.Join(err, os.Truncate(path, before.Size()))
	}
	return file.Sync()
}
