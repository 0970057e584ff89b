package cli

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"patchbay/internal/admin"
	"patchbay/internal/sandbox"
)

func (a *app) doctorCommand() *cobra.Command {
	return layerFlags(&cobra.Command{
		Use: "doctor [KEY]", Short: "Try each server anew, and say which step fails and what may mend it",
		Args: takes(0, 1), ValidArgsFunction: completeArgs(serverKeys), Example: "  patchbay doctor\n  patchbay doctor github",
		RunE: func(cmd *cobra.Command, args []string) error {
			r := request{method: http.MethodPost, path: "/doctor", query: layerQuery(cmd), waiting: "Trying the servers"}
			r.query.Set("key", strings.Join(args, ""))
			checkup, err := fetch[admin.Checkup](cmd.Context(), r)
			if err == nil {
				err = output(a, checkup, describeCheckup)
			}
			if err == nil && !checkup.OK {
				return errShown
			}
			return err
		},
	})
}

func describeCheckup(checkup admin.Checkup) {
	if checkup.Recording {
		say("ok    gateway %s: its audit journal takes %s", checkup.Version, byteSize(checkup.JournalBytes))
	} else {
		say("FAIL  gateway %s: its audit journal, of %s, cannot be written, so calls are refused", checkup.Version, byteSize(checkup.JournalBytes))
		detail("cure", "Free some space on the disk of the data folder. `patchbay serve --audit-retention` bounds the journal.")
	}
	switch {
	case checkup.Database != "":
		say("FAIL  database")
		detail("cause", checkup.Database)
	case checkup.Replicas > 0:
		say("ok    database: %s running, and %s of audit records", count(checkup.Replicas, "replica"), byteSize(checkup.StoredBytes))
	case checkup.StoredBytes > 0:
		say("ok    database: %s of restored audit records", byteSize(checkup.StoredBytes))
	}
	describeConfinement(checkup.Confinement)
	for _, server := range checkup.Servers {
		name := server.Key + server.Option()
		if server.OK {
			say("ok    %s: %s, MCP %s", name, count(server.Tools, "tool"), strings.Trim(fmt.Sprint(server.Revisions), "[]"))
		} else {
			say("FAIL  %s: at the %s step", name, server.Step)
		}
		detail("cause", server.Cause)
		detail("evidence", server.Evidence)
		detail("cure", server.Cure)
		if server.Confinement != nil && server.Confinement.Summary != checkup.Confinement.Summary {
			detail("reach", confinementText(server.Confinement, "\n"))
		}
		detail("note", strings.Join(server.Notes, "\n"))
	}
}

// describeConfinement warns and does not fail, since servers work all the same.
func describeConfinement(c admin.Confinement) {
	verdict := "warn"
	if c.Means == sandbox.Namespaces {
		verdict = "ok"
	}
	say("%-5s confinement: by default a server is %s", verdict, c.Summary)
	detail("gap", strings.Join(c.Gaps, "\n"))
	if c.Denied != "" {
		detail("cause", "User namespaces are denied: "+c.Denied+".")
		detail("cure", `In a container, its seccomp profile must allow them. Under AppArmor, as on Ubuntu 24.04, save this as
/etc/apparmor.d/patchbay, run `+"`sudo apparmor_parser -r /etc/apparmor.d/patchbay`"+`, and start the gateway again.`)
		detail("profile", strings.TrimSpace(c.AppArmorProfile))
	}
}

// confinementText joins an effect's sentences. It is "" for a server with no command.
func confinementText(effect *sandbox.Effect, separator string) string {
	if effect == nil {
		return ""
	}
	return strings.Join(append([]string{effect.Summary + "."}, effect.Gaps...), separator)
}

// detail indents every line, so that what a server wrote cannot pass for a verdict.
func detail(label, text string) {
	if text != "" {
		say("      %-9s %s", label, strings.ReplaceAll(text, "\n", "\n"+strings.Repeat(" ", 16)))
	}
}
