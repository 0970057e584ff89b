package cli

import (
	"errors"
	"log/slog"
	"os"

	"github.com/spf13/cobra"
)

const (
	logFormatFlag = "log-format"
	logText       = "text"
	logJSON       = "json"
)

// withLog gives a command --log-format, and runs it with the default log in that form. Libraries write there too,
// and so does a failure of the command, so that a collector never meets a line that is not JSON.
func (a *app) withLog(cmd *cobra.Command) {
	format := cmd.Flags().String(logFormatFlag, logText, "the `form` of the log on standard error: text or json")
	completeFlag(cmd, logFormatFlag, logText, logJSON)
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case *format != logText && *format != logJSON:
			return errors.New("--log-format must be text or json")
		case *format == logJSON || a.json:
			slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
		default:
			slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
		}
		err := run(cmd, args)
		if err != nil && *format == logJSON {
			slog.Error("the gateway has failed", "error", err)
			return errShown
		}
		return err
	}
}
