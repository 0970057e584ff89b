package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"

	"patchbay/internal/admin"
	"patchbay/internal/api"
	"patchbay/internal/clients"
	"patchbay/internal/config"
	"patchbay/internal/home"
	"patchbay/internal/launch"
)

// links keeps clients' files, their token files and the gateway's tokens in step.
type links struct {
	*clients.Ledger
	dataDir home.Dir
}

// reachAdmin makes sure that there is a gateway to administer. It starts none for a caller that would be refused.
func reachAdmin(ctx context.Context) error {
	if _, err := connect(); err != nil {
		return err
	}
	return ensureGateway(ctx)
}

func openLinks(ctx context.Context) (*links, error) {
	if err := reachAdmin(ctx); err != nil {
		return nil, err
	}
	dir, err := home.Find()
	if err != nil {
		return nil, err
	}
	ledger, err := clients.OpenLedger(ctx, string(dir))
	return &links{ledger, dir}, err
}

func hasStatus(err error, status int) bool {
	problem, ok := errors.AsType[*api.Problem](err)
	return ok && problem.Status == status
}

// entry returns the command for a token file. A desktop app sees neither the shell's PATH nor its variables.
func (l *links) entry(tokenFile string) clients.Entry {
	env := map[string]string{}
	if os.Getenv(home.EnvHome) != "" || os.Getenv("XDG_DATA_HOME") != "" {
		env[home.EnvHome] = string(l.dataDir)
	}
	if url := os.Getenv(home.EnvURL); url != "" {
		env[home.EnvURL] = url
	}
	return clients.Entry{Command: launch.Program(), Args: []string{"stdio", "--token-file", tokenFile}, Env: home.PassAuthorities(env, l.dataDir.URL())}
}

// find returns the agent's connection for a slot of a file, or a new one with no token yet.
func (l *links) find(agent admin.AgentInfo, slot clients.Slot, path string) *clients.Connection {
	for _, c := range l.At(slot, path) {
		if c.AgentID == agent.ID {
			return c
		}
	}
	return &clients.Connection{Agent: agent.Name, AgentID: agent.ID, Client: slot.Name, As: slot.As, File: path, TokenFile: l.NewTokenFile(slot.Name)}
}

func tokensPath(c *clients.Connection) string { return "/agents" + segment(c.AgentID) + "/tokens" }

func revokeLink(ctx context.Context, c *clients.Connection) error {
	_, err := fetch[admin.TokenInfo](ctx, request{method: http.MethodDelete, path: tokensPath(c) + segment(c.TokenID)})
	if hasStatus(err, http.StatusNotFound) { // it went with its agent
		return nil
	}
	return err
}

// equip gives a connection a token, unless it has one that works. With skills not nil, the token must keep that folder.
func (l *links) equip(ctx context.Context, c *clients.Connection, skills *string) (renewed bool, _ error) {
	tokens, err := fetch[[]admin.TokenInfo](ctx, request{method: http.MethodGet, path: tokensPath(c)})
	if err != nil {
		return false, err
	}
	if text, _ := os.ReadFile(c.TokenFile); len(text) > 0 && slices.ContainsFunc(tokens, func(token admin.TokenInfo) bool {
		return token.ID == c.TokenID && token.State == config.TokenActive && (skills == nil || token.SkillsDir == *skills)
	}) {
		return false, os.Chmod(c.TokenFile, 0o600)
	}
	wanted := admin.TokenRequest{Name: c.Client}
	if skills != nil {
		wanted.SkillsDir = *skills
	}
	if c.TokenID != "" {
		if err := revokeLink(ctx, c); err != nil {
			return false, err
		}
	}
	token, err := fetch[admin.NewToken](ctx, request{method: http.MethodPost, path: tokensPath(c), body: wanted})
	if err != nil {
		return false, err
	}
	if c.TokenID = token.ID; !slices.Contains(l.Connections, c) {
		l.Connections = append(l.Connections, c)
	}
	if err := errors.Join(l.Save(), clients.WriteFile(c.TokenFile, []byte(token.Token+"\n"))); err != nil {
		return false, errors.Join(err, revokeLink(ctx, c))
	}
	return true, nil
}

func (l *links) drop(ctx context.Context, c *clients.Connection) error {
	if err := revokeLink(ctx, c); err != nil {
		return err
	}
	return l.Forget(c)
}

// print makes the token for an entry that the user will paste.
func (l *links) print(ctx context.Context, agent admin.AgentInfo, slot clients.Slot, path string) (report linkReport, _ error) {
	c := l.find(agent, slot, path)
	_, err := l.equip(ctx, c, nil)
	if err == nil {
		report = linkReport{Agent: agent.Name, Client: slot.Name, File: path}
		report.Entry, err = slot.Print(l.entry(c.TokenFile))
	}
	return report, err
}

// connect adds the entry to a file, and saves that with its other edits. If there is a takeover, that goes on record first.
func (l *links) connect(ctx context.Context, agent admin.AgentInfo, slot clients.Slot, file *clients.File, takeover *clients.Takeover) (linkReport, error) {
	report := linkReport{Agent: agent.Name, Client: slot.Name, File: file.Path}
	c := l.find(agent, slot, file.Path)
	fresh, wasThere := c.TokenID == "", slot.Uses(file, c.TokenFile)
	var err error
	if report.Notes, err = slot.Connect(file, l.entry(c.TokenFile)); err != nil {
		return report, err
	}
	if os.Getenv(home.EnvURL) == "" { // a gateway elsewhere cannot write here
		report.Skills = slot.Skills(file)
	}
	renewed, err := l.equip(ctx, c, &report.Skills)
	if err != nil {
		return report, err
	}
	if takeover != nil && !wasThere {
		takeover.TokenFile = c.TokenFile
	}
	report.Changed = renewed || file.Changed()
	l.Note(file)
	if report.Backup, err = l.saveFile(file, takeover); err != nil {
		if fresh {
			err = errors.Join(err, l.drop(ctx, c))
		}
		return report, err
	}
	for _, replaced := range l.At(slot, file.Path) {
		if replaced != c {
			report.Notes = append(report.Notes, fmt.Sprintf("It is no longer agent %s, and that token is revoked.", replaced.Agent))
			err = errors.Join(err, l.drop(ctx, replaced))
		}
	}
	return report, err
}

// saveFile saves a file after the ledger, so that no change is without its record.
func (l *links) saveFile(file *clients.File, takeover *clients.Takeover) (backup string, err error) {
	if !file.Changed() {
		return "", nil
	}
	before := l.Takeovers
	if takeover != nil {
		if takeover.Backup, err = file.Backup(); err != nil {
			return "", err
		}
		takeover.Sum, l.Takeovers = file.Sum(), append(l.Takeovers, takeover)
	}
	if err = l.Save(); err == nil {
		backup, err = file.Save()
	}
	if err != nil {
		l.Takeovers = before
		return "", errors.Join(err, l.Save())
	}
	return backup, nil
}

// disconnect revokes first, so that a file which cannot be edited leaves no working token.
func (l *links) disconnect(ctx context.Context, c *clients.Connection) (linkReport, error) {
	report := linkReport{Agent: c.Agent, Client: c.Client, File: c.File}
	client, err := clients.Named(c.Client)
	if err == nil {
		err = revokeLink(ctx, c)
	}
	if err != nil {
		return report, err
	}
	if client.PrintOnly {
		report.Notes = []string{"Take the entry out of that file yourself."}
		return report, l.Forget(c)
	}
	slot, added := clients.Slot{Client: client, As: c.As}, l.Added(c.File)
	file, err := client.Open(c.File)
	if err == nil && slot.Uses(file, c.TokenFile) {
		if err = slot.Disconnect(file, added.Paths); err == nil {
			report.Changed = true
			report.Backup, err = saveOrRemove(file, added.File)
		}
	}
	if err != nil {
		return report, fmt.Errorf("the token is revoked, but the entry is still there: %w", err)
	}
	return report, l.Forget(c)
}

// saveOrRemove saves a file, or removes it if Patchbay made it and nothing is left in it.
func saveOrRemove(file *clients.File, made bool) (backup string, _ error) {
	if info, err := os.Lstat(file.Path); made && file.Empty() && err == nil && info.Mode().IsRegular() {
		return "", os.Remove(file.Path)
	}
	return file.Save()
}
