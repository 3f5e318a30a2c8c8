package doctor

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/auth"
)

const (
	portsCheck, certificatesCheck, joinCheck check = "ports", "certificates", "join token"

	dialTimeout = 3 * time.Second
	// lastYear is how long before its end an authority is worth a warning, since replacing it means a new cluster.
	lastYear = 365 * 24 * time.Hour
)

// certificatesAt returns the chain that a server shows. It trusts none, and sends nothing but the handshake.
func certificatesAt(ctx context.Context, address string) ([]*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	dialer := tls.Dialer{Config: &tls.Config{MinVersion: tls.VersionTLS13, ServerName: heddlev1.ServerName, NextProtos: []string{"h2"}, InsecureSkipVerify: true}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.(*tls.Conn).ConnectionState().PeerCertificates, nil
}

func unreachable(status Status, address string, err error) Finding {
	if errors.Is(err, syscall.ECONNREFUSED) {
		return portsCheck.finds(status, "nothing listens at the manager's address, %s", address).
			so("start the manager; for other machines it needs --listen 0.0.0.0:PORT")
	} else if errors.Is(err, context.DeadlineExceeded) {
		return portsCheck.finds(status, "the manager at %s does not answer", address).so("check that it runs, and that firewalls let this machine reach that TCP port")
	}
	return portsCheck.finds(status, "cannot reach a manager at %s: %v", address, err).so("check the address, and that nothing else has taken the port")
}

func checkListen(ctx context.Context, address string) Finding {
	listener, err := net.Listen("tcp", address)
	if err == nil {
		listener.Close()
		return portsCheck.finds(OK, "%s is free for a manager", address)
	} else if !errors.Is(err, syscall.EADDRINUSE) {
		return portsCheck.finds(Problem, "a manager could not serve on %s: %v", address, err).so("give it another --listen, as HOST:PORT")
	}
	if chain, err := certificatesAt(ctx, address); err == nil && slices.Contains(chain[0].DNSNames, heddlev1.ServerName) {
		return portsCheck.finds(OK, "a manager serves on %s", address)
	}
	return portsCheck.finds(Warning, "another program has %s", address).so("`ss -ltnp` names it; stop it, or give a manager here another --listen")
}

// checkManagers tries each address apart, since a client would not tell of a standby that is down.
func checkManagers(ctx context.Context, cfg client.Config) (findings []Finding, reached bool) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(cfg.CA))
	for _, address := range cfg.Managers {
		chain, err := certificatesAt(ctx, address)
		if err != nil {
			findings = append(findings, unreachable(Problem, address, err))
			continue
		}
		finding := checkCertificate(address, chain[0], roots, time.Now())
		findings, reached = append(findings, finding), reached || finding.Status != Problem
	}
	for i := range findings {
		if reached && findings[i].Status == Problem {
			findings[i].Status = Warning
		}
	}
	return findings, reached
}

func checkCertificate(address string, certificate *x509.Certificate, roots *x509.CertPool, now time.Time) Finding {
	chains, err := certificate.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: now})
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return certificatesCheck.finds(Problem, "that of %s is not valid now: %s", address, invalid.Detail).so("a manager renews its own, so a clock is wrong; " + setClock)
	} else if err != nil {
		return certificatesCheck.finds(Problem, "the server at %s belongs to another cluster", address).so("if the cluster was made anew, get a new file from its admin")
	}
	authority := chains[0][len(chains[0])-1]
	if authority.NotAfter.Sub(now) < lastYear {
		return certificatesCheck.finds(Warning, "the cluster's authority ends on %s", authority.NotAfter.Format(time.DateOnly)).
			so("it cannot be renewed; start a new cluster before then, and move nodes and users to it")
	}
	return certificatesCheck.finds(OK, "that of %s is good until %s, and the cluster's authority until %s",
		address, certificate.NotAfter.Format(time.DateOnly), authority.NotAfter.Format(time.DateOnly))
}

func checkJoinFile(ctx context.Context, path string) (findings []Finding) {
	text, err := os.ReadFile(path)
	if err != nil {
		return []Finding{joinCheck.finds(Problem, "%v", err).so("copy the file join-token from the manager's folder")}
	}
	token, err := auth.ParseJoinToken(string(text))
	if err != nil {
		return []Finding{joinCheck.fails(Problem, err)}
	}
	if expires := token.Expires(); expires.Before(time.Now()) {
		findings = append(findings, joinCheck.finds(Problem, "it expired at %s", expires.Format(time.DateTime)).so("get a new one with `heddle nodes token`"))
	} else {
		findings = append(findings, joinCheck.finds(OK, "it is good until %s, unless it is revoked", expires.Format(time.DateTime)))
	}
	for _, address := range token.Managers {
		chain, err := certificatesAt(ctx, address)
		if err != nil {
			findings = append(findings, unreachable(Problem, address, err))
			continue
		}
		roots := x509.NewCertPool()
		for _, certificate := range chain {
			if sha256.Sum256(certificate.Raw) == token.Pin {
				roots.AddCert(certificate)
			}
		}
		findings = append(findings, checkCertificate(address, chain[0], roots, time.Now()))
	}
	return findings
}
