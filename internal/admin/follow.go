package admin

import (
	"context"
	"errors"
	"slices"
	"time"

	"patchbay/internal/config"
)

// Follow puts in force what other replicas have saved.
func (a *Admin) Follow(ctx context.Context) error {
	// With no lock, since a long save of this replica's own must not keep it from confirming that it is current.
	if latest, err := a.Store.Latest(ctx); err != nil || latest == a.published.Load() {
		return err
	}
	a.saving.Lock()
	defer a.saving.Unlock()
	return a.follow(ctx)
}

func (a *Admin) follow(ctx context.Context) error {
	changes, err := a.Store.Follow(ctx)
	if err != nil {
		return err
	}
	for _, change := range changes {
		current := a.Gateway.Snapshot()
		for _, server := range change.Servers {
			// A refresh under way knows its login by its address.
			if old := current.ServerByID(server.ID); old != nil && old.Login != nil && server.Login != nil && old.Login.Encode().Reveal() == server.Login.Encode().Reveal() {
				server.Login = old.Login
			}
		}
		change.ShareTools()
		a.publish(current, current.Apply(change), change)
	}
	a.published.Store(a.Store.Revision())
	return nil
}

// publish puts a saved change in force. The caller holds the saving lock.
func (a *Admin) publish(current, next *config.Snapshot, change *config.Change) {
	layers, servers := change.Layers(next), slices.Concat(change.RemovedServers, change.Servers)
	for _, agent := range change.RemovedAgents {
		servers = append(servers, current.Servers(agent.Layer())...)
	}
	for _, template := range change.RemovedTemplates {
		servers = append(servers, current.Servers(template.Layer())...)
	}
	if change.Everything {
		layers, servers = current.Layers(), slices.Collect(current.AllServers())
	}
	a.Gateway.Publish(next, layers)
	for _, server := range servers {
		if was, now := current.ServerByID(server.ID), next.ServerByID(server.ID); now == nil {
			a.Gateway.Pool().Forget(server.ID)
			a.Logins.Forget(server.ID)
		} else if was != nil && was.Version != now.Version && was.Login != now.Login && a.Store.Shared() {
			a.Logins.Forget(server.ID) // it may have been signed in on another replica
		}
	}
	a.keepSkills(next, change.Tokens, layers)
}

// HoldLogin implements [oauth.Vault].
func (a *Admin) HoldLogin(serverID string) (release func(), err error) {
	ctx, cancel := context.WithTimeoutCause(context.Background(), time.Minute, errors.New("another replica is still renewing it"))
	defer cancel()
	if release, err = a.Store.Hold(ctx, "login "+serverID); err != nil {
		return nil, err
	}
	if err := a.Follow(context.Background()); err != nil {
		release()
		return nil, err
	}
	return release, nil
}
