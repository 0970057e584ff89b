package cli

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"patchbay/internal/approval"
	"patchbay/internal/config"
	"patchbay/internal/daemon"
	"patchbay/internal/gateway"
	"patchbay/internal/home"
	"patchbay/internal/secret"
	"patchbay/internal/telemetry"
	"patchbay/internal/upstream"
)

// minAdminToken keeps a word that could be guessed from guarding every credential.
const minAdminToken = 16

func (a *app) serveCommand() *cobra.Command {
	options := daemon.Options{SyncInterval: time.Hour, DrainTimeout: daemon.DefaultDrainTimeout, MaxStale: daemon.DefaultMaxStale, ApprovalTimeout: approval.DefaultTimeout, Upstream: upstream.Options{
		IdleTimeout: upstream.DefaultIdleTimeout, CallTimeout: upstream.DefaultCallTimeout, StartTimeout: upstream.DefaultStartTimeout,
	}}
	cmd := &cobra.Command{
		Use: "serve", Short: "Run the gateway", Args: takes(0, 0),
		Long: `Run the gateway until it is interrupted. The first start makes the data folder, the store and the master key.

Environment:
  PATCHBAY_HOME                 the data folder
  PATCHBAY_KEY                  the master key (32 bytes, base64), in place of the key file
  PATCHBAY_DATABASE             in place of --database
  PATCHBAY_ADMIN_TOKEN          a first admin token, for a gateway whose machine has no shell
  PATCHBAY_ALLOW_PRIVATE_URLS   1 lets every server have a private or loopback URL
  OTEL_EXPORTER_OTLP_ENDPOINT   sends traces to this collector, over HTTP`,
		Example: "  patchbay serve\n  patchbay serve --listen 127.0.0.1:8000 --audit-args hash --audit-retention 90d\n" +
			"  patchbay serve --listen :7433 --tls-cert tls.crt --tls-key tls.key",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := completeOptions(cmd, &options); err != nil {
				return err
			}
			cmd.Flags().Visit(func(flag *pflag.Flag) {
				if flag.Name != "listen" && flag.Name != "json" && flag.Name != databaseFlag {
					options.Flags = append(options.Flags, "--"+flag.Name+"="+cmp.Or(flag.Value.String(), "0"))
				}
			})
			options.Log = slog.Default()
			return daemon.Run(cmd.Context(), options, func(bound, url string, signIn func() (string, error)) {
				if options.AuditStream == telemetry.ToStdout || flagText(cmd, logFormatFlag) == logJSON && !a.json {
					options.Log.Info("Patchbay is listening on "+bound, "url", url, "home", options.Home) // standard output stays clean
					return
				}
				started, link := map[string]string{"url": url, "home": string(options.Home), "socket": options.Home.Socket()}, "run `patchbay console`"
				if !isKept(os.Stdout) {
					if made, err := signIn(); err == nil {
						link, started["console"] = made, made
					}
				}
				_ = output(a, started, func(map[string]string) {
					say("Patchbay is listening on %s\n  agents connect to  %s/mcp\n  data folder        %s\n  console            %s", bound, url, options.Home, link)
				})
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Listen, "listen", home.DefaultAddress, "the `address` to listen on; one beyond loopback needs --tls-cert or --public-url")
	flags.StringVar(&options.TLSCert, "tls-cert", "", "serve https with the certificate chain in this PEM `file`, which is read again when it is renewed")
	flags.StringVar(&options.TLSKey, "tls-key", "", "the PEM `file` of the certificate's private key")
	flags.StringVar(&options.PublicURL, "public-url", "", "the https `URL` at which clients reach the gateway, such as that of a proxy that ends TLS")
	flags.IntVar(&options.MaxServers, "max-servers", config.DefaultMaxServers, "how many enabled servers one agent may have")
	flags.StringVar((*string)(&options.Arguments), "audit-args", string(gateway.ArgumentsFull),
		"what the record keeps of a call's arguments: `mode` full (scrubbed, cut at 4 KiB), hash or none")
	flags.StringVar(&options.AuditStream, "audit-stream", "", "also send each audit record to this `target`: a file or - for JSON Lines, or otlp for the collector in OTEL_EXPORTER_OTLP_ENDPOINT")
	a.withLog(cmd)
	flags.Var((*span)(&options.Retention), "audit-retention", "delete audit records older than this (default: keep all)")
	flags.Var((*span)(&options.SyncInterval), "sync-interval", "list each server again this often; 0 never does")
	flags.Var((*span)(&options.Upstream.IdleTimeout), "idle-timeout", "stop a server's process after this long unused")
	flags.Var((*span)(&options.Upstream.CallTimeout), "call-timeout", "cancel a call after this long with no progress")
	flags.Var((*span)(&options.Upstream.StartTimeout), "start-timeout", "give up on a server that takes this long to start")
	flags.Var((*span)(&options.ApprovalTimeout), "approval-timeout", "deny a call that has waited this long for a person")
	flags.Var((*span)(&options.DrainTimeout), "drain-timeout", "on a signal, give calls in flight this long to finish")
	flags.Var((*span)(&options.MaxStale), "max-stale", "with --database, refuse calls once the configuration has not been confirmed for this long")
	flags.BoolVar(&options.AuditSync, "audit-sync", false, "commit each call's record to the store before the call leaves")
	completeFlag(cmd, "audit-args", "full", "hash", "none")
	return withDatabaseFlag(cmd)
}

// completeOptions checks the flags, and adds what the environment says.
func completeOptions(cmd *cobra.Command, options *daemon.Options) (err error) {
	adminToken := strings.TrimSpace(os.Getenv(home.EnvAdminToken))
	switch {
	case !slices.Contains([]gateway.ArgumentMode{gateway.ArgumentsFull, gateway.ArgumentsHash, gateway.ArgumentsNone}, options.Arguments):
		return errors.New("--audit-args must be full, hash or none")
	case options.MaxStale < time.Second:
		return errors.New("--max-stale must be at least 1s")
	case options.MaxServers < 1:
		return errors.New("--max-servers must be at least 1")
	case adminToken != "" && (len(adminToken) < minAdminToken || strings.HasPrefix(adminToken, config.TokenPrefix)):
		return fmt.Errorf("%s must have at least %d characters, and be no agent's token; `openssl rand -hex 32` makes one", home.EnvAdminToken, minAdminToken)
	}
	if text := os.Getenv(home.EnvAllowPrivate); text != "" {
		if options.Upstream.AllowPrivate, err = strconv.ParseBool(text); err != nil {
			return fmt.Errorf("%s must be 1 or 0", home.EnvAllowPrivate)
		}
	}
	// The flags are kept for the next start, which may be from another folder.
	for _, file := range []*string{&options.TLSCert, &options.TLSKey, &options.AuditStream} {
		if *file != "" && *file != telemetry.ToStdout && *file != telemetry.ToCollector {
			if *file, err = filepath.Abs(*file); err != nil {
				return err
			}
		}
	}
	options.AdminToken = secret.New(adminToken)
	options.Storage, err = findStorage(cmd)
	return err
}
