package member

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math/rand/v2"
	"time"

	"connectrpc.com/connect"

	"github.com/heddle-scheduler/heddle/internal/auth"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1/agentv1connect"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// The wait after a renewal that failed doubles between these.
	firstRenewalRetry, lastRenewalRetry = 100 * time.Millisecond, 10 * time.Second
	// longestSleep bounds how late a renewal is after the clock has jumped, or the machine has slept.
	longestSleep = time.Hour
)

// TLS returns the settings with which a daemon that has joined calls the manager, or serves. They follow each renewal.
func (m *Membership) TLS() (*tls.Config, error) {
	config, err := m.show(m.Identity.Certificate)
	if err != nil {
		return nil, Fatal(err)
	}
	// An expired one is shown too: with none, the manager would answer as it does to a node that was removed.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return m.shown.Load(), nil }
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return m.shown.Load(), nil }
	return config, nil
}

// show has later handshakes use the certificate, and returns settings that have none.
func (m *Membership) show(certificate []byte) (*tls.Config, error) {
	config, err := auth.NodeTLS(m.Identity.Ca, certificate, m.Identity.Key)
	if err != nil {
		return nil, err
	}
	shown := &config.Certificates[0]
	if shown.Leaf, err = x509.ParseCertificate(certificate); err != nil {
		return nil, fmt.Errorf("reading the %s's certificate: %w", m.config.Kind, err)
	}
	m.shown.Store(shown)
	config.Certificates = nil
	return config, nil
}

// Revive follows TLS, and renews a certificate that has expired. As for
// a session, the answer "unauthenticated" says that the daemon was removed.
func (m *Membership) Revive(ctx context.Context, manager string) error {
	if time.Now().Before(m.shown.Load().Leaf.NotAfter) {
		m.revivals = 0
		return nil
	}
	// No manager tells such a daemon who leads, so as in joining, one that is paused must not keep it from the next.
	if managers := len(m.Identity.Managers); managers > 1 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(1+m.revivals/managers)*joinPatience)
		defer cancel()
		m.revivals++
	}
	return m.renew(ctx, manager)
}

// KeepRenewed follows TLS, and renews each certificate soon after half of its life, until ctx ends.
func (m *Membership) KeepRenewed(ctx context.Context, managers ...string) {
	// Nodes that joined together need not renew together.
	share := 0.5 + rand.Float64()/10
	var wait, retry time.Duration
	for turn := 0; ; {
		if !sleep.For(ctx, min(wait, longestSleep)) {
			return
		}
		from, until := auth.Lifespan(m.shown.Load().Leaf)
		if wait = time.Until(from.Add(time.Duration(share * float64(until.Sub(from))))); wait > 0 {
			continue
		}
		err := m.renew(ctx, managers[turn%len(managers)])
		if err == nil {
			// By a clock that is ahead, even a new certificate can be due.
			from, until = auth.Lifespan(m.shown.Load().Leaf)
			wait, retry = until.Sub(from)/10, 0
			continue
		}
		if retry == 0 && ctx.Err() == nil {
			m.config.Log.Warn("cannot renew the certificate yet, and will keep trying", m.config.Kind, m.Name, "expires", until, "error", err)
		}
		retry = min(max(2*retry, firstRenewalRetry), lastRenewalRetry)
		wait, turn = retry, turn+1
	}
}

// renew shows no certificate in its handshake, which an expired one would fail.
func (m *Membership) renew(ctx context.Context, manager string) error {
	old := m.Identity.Certificate
	config, err := m.show(old)
	if err != nil {
		return Fatal(err)
	}
	proof, err := auth.ProveKey(m.Identity.Key, old)
	if err != nil {
		return Fatal(err)
	}
	ctx, cancel := context.WithTimeout(ctx, AnswerTimeout)
	defer cancel()
	client := agentv1connect.NewCertificateServiceClient(NewClient(ctx, config), "https://"+manager, connect.WithAcceptCompression("gzip", nil, nil))
	response, err := client.Renew(ctx, &agentv1.RenewRequest{Certificate: old, Proof: proof})
	if err == nil {
		_, err = m.show(response.Certificate)
	}
	if err != nil {
		return fmt.Errorf("renewing the certificate: %w", err)
	}
	m.config.Log.Info("renewed the certificate", m.config.Kind, m.Name, "expires", m.shown.Load().Leaf.NotAfter)
	m.saving.Lock()
	defer m.saving.Unlock()
	m.Identity.Certificate = response.Certificate
	// The one on disk can be renewed again after a restart.
	if err := m.config.Save(m.Identity); err != nil {
		m.config.Log.Warn("cannot save the new certificate", "error", err)
	}
	return nil
}
