package manager

import (
	"context"
	"time"

	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/manager/core"
)

const (
	joinTokenLife    = 24 * time.Hour
	joinTokenRefresh = time.Hour
)

// LocalJoinToken returns a token for agents on this machine, which may not be able to reach the advertised address.
func (m *Manager) LocalJoinToken(ctx context.Context, life time.Duration) (string, error) {
	return m.issueJoinToken(ctx, []string{m.local}, life)
}

func (m *Manager) issueJoinToken(ctx context.Context, managers []string, life time.Duration) (string, error) {
	l := m.loop.Load()
	token, err := do(ctx, l, func(now time.Time) (string, error) {
		return m.joinToken(managers, l.core.IssueJoinToken(now), now.Add(life)), nil
	})
	if cluster := m.roster.Load().cluster; err != nil && cluster != nil {
		// Dated at the last revocation, it falls to the next one however this machine's clock differs from the leader's.
		return m.joinToken(managers, time.Unix(0, cluster.JoinNotBefore), time.Now().Add(life)), nil
	}
	return token, err
}

func (m *Manager) joinToken(managers []string, issued, expires time.Time) string {
	return auth.JoinToken{Managers: managers, Pin: m.authority.Pin(), Secret: auth.JoinSecret(m.cluster.JoinKey, issued, expires)}.Text()
}

func (m *Manager) writeJoinToken() error {
	// Held from the issue to the write, so that a revoked token cannot land on a later one.
	m.joinFile.Lock()
	defer m.joinFile.Unlock()
	token, err := m.issueJoinToken(m.ctx, m.Managers(), joinTokenLife)
	if err != nil {
		return err
	}
	return m.write(JoinTokenFile, token+"\n", 0o600)
}

func (m *Manager) renewJoinToken() {
	if err := m.writeJoinToken(); err != nil && m.ctx.Err() == nil {
		m.log.Warn("cannot renew the folder's join token; `heddle nodes token` prints a good one", "why", err)
	}
}

// revoking is asUser for a deed that revokes the join tokens. It replaces the folder's, even if the caller has gone.
func revoking[T any](ctx context.Context, m *Manager, f func(*core.Core, time.Time, *core.User) (T, error)) (T, error) {
	result, err := asUser(context.WithoutCancel(ctx), m.loop.Load(), f)
	if err == nil {
		m.renewJoinToken()
	}
	return result, err
}

// keepFiles keeps the folder's join token good, while each copy of it expires, and the list of managers in its files current.
func (m *Manager) keepFiles(changed <-chan struct{}) {
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-time.After(joinTokenRefresh):
		case <-changed: // A commit that failed may have been a revocation, and have landed.
		}
		changed = m.changed.Next()
		m.renewJoinToken()
		if m.etcd.Embedded != nil || m.ctx.Err() != nil {
			continue
		}
		if err := m.writeAdmin(); err != nil {
			m.log.Warn("cannot bring the first admin's configuration up to date", "why", err)
		}
	}
}
