package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// A page is roff. Cobra's own generator would write a page for each command, and read help texts as Markdown.
type page struct{ strings.Builder }

func manPage(root *cobra.Command) string {
	p := new(page)
	p.WriteString(".TH PATCHBAY 1\n.nh\n.ad l\n")
	p.add(".SH NAME", "patchbay - "+root.Short)
	p.add(".SH SYNOPSIS", "patchbay COMMAND [ARG]... [OPTION]...")
	p.WriteString(".SH OPTIONS\n")
	p.flags(root.LocalFlags())
	p.WriteString(".SH EXAMPLES\n")
	p.verbatim(root.Example)
	p.WriteString(".SH COMMANDS\n")
	p.commands(root)
	p.add(".SH SEE ALSO", "The manual in /usr/share/doc/patchbay, or in the folder docs of the release's archive.")
	return p.String()
}

func (p *page) commands(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if !cmd.IsAvailableCommand() {
			continue
		}
		p.add(".SS", strings.TrimSuffix(cmd.UseLine(), " [flags]"))
		p.add(".PP", cmd.Short+".")
		p.verbatim(cmd.Long)
		p.flags(cmd.LocalFlags())
		p.verbatim(cmd.Example)
		p.commands(cmd)
	}
}

func (p *page) flags(flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		value, usage := pflag.UnquoteUsage(flag)
		name := strings.TrimSpace("--" + flag.Name + " " + value)
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, flag.DefValue) {
			usage += " (default " + flag.DefValue + ")"
		}
		p.add(".TP\n.B", name+"\n"+usage)
	})
}

// verbatim keeps the lines of a help text, which has its own columns.
func (p *page) verbatim(text string) {
	if text != "" {
		p.add(".PP\n.nf", strings.TrimRight(text, "\n"))
		p.WriteString(".fi\n")
	}
}

// add writes a request, and then text that roff takes for nothing else. What is copied from the page works in a shell.
func (p *page) add(request, text string) {
	p.WriteString(request + "\n")
	for line := range strings.SplitSeq(text, "\n") {
		if strings.HasPrefix(line, ".") {
			p.WriteString(`\&`)
		}
		for _, r := range line {
			switch {
			case r == '-':
				p.WriteString(`\-`)
			case r > '~':
				fmt.Fprintf(p, `\[u%04X]`, r)
			case strings.ContainsRune("\\'`~^", r):
				fmt.Fprintf(p, `\[%s]`, map[rune]string{'\\': "rs", '\'': "aq", '`': "ga", '~': "ti", '^': "ha"}[r])
			default:
				p.WriteRune(r)
			}
		}
		p.WriteByte('\n')
	}
}
