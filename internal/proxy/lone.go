package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"connectrpc.com/connect"
	"github.com/google/renameio/v2"

	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/member"
	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1/proxyv1connect"
	"github.com/heddle-scheduler/heddle/internal/sleep"
	"github.com/heddle-scheduler/heddle/internal/statedir"
)

const (
	// DefaultListen is a free port on loopback, and the same one after a restart.
	DefaultListen = loopback + ":0"
	addressFile   = "address"
)

// LoneConfig is the settings of a proxy that runs alone.
type LoneConfig struct {
	// Dir is the state folder, which StartLone locks.
	Dir string
	// Name is by default the one under which the proxy joined, or else the host's with "-proxy".
	Name string
	// JoinToken is needed once, and again if the advertised host changes.
	JoinToken string
	Listen    string
	// Advertise is the host by which agents and tasks reach the proxy.
	Advertise string
	Settings  Settings
	Log       *slog.Logger
}

// Lone is a proxy for the nodes that name it.
type Lone struct {
	proxy   *Proxy
	lock    io.Closer
	address string
}

// StartLone returns once the proxy serves. Only its first start needs the manager.
func StartLone(ctx context.Context, config LoneConfig) (*Lone, error) {
	lock, err := statedir.Lock(config.Dir)
	if err != nil {
		return nil, err
	}
	l := &Lone{lock: lock}
	if err := l.start(ctx, config); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Address returns the NAME@HOST:PORT that agents are given.
func (l *Lone) Address() string { return l.address }

// Close stops the proxy and lets go of its folder.
func (l *Lone) Close() (err error) {
	if l.proxy != nil {
		err = l.proxy.Close()
	}
	return errors.Join(err, l.lock.Close())
}

func (l *Lone) start(ctx context.Context, config LoneConfig) error {
	bind, port, err := net.SplitHostPort(cmp.Or(config.Listen, DefaultListen))
	if err != nil {
		return fmt.Errorf("--listen %q is not HOST:PORT, such as 127.0.0.1:7421, or 0.0.0.0:7421 for every network", config.Listen)
	}
	host, err := advertisedHost(config.Advertise, bind)
	if err != nil {
		return err
	}
	stored, err := readStore(config.Dir)
	if err != nil {
		return err
	}
	m, err := l.membership(config, stored.self, host)
	if err != nil {
		return err
	}
	if l.proxy, err = open(config.Dir, stored, config.Settings, config.Log); err != nil {
		return err
	}
	listener, err := l.proxy.listen(bind, port, stored.self)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	identity, err := join(ctx, m, config.Log)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	l.proxy.Aim(identity, m.Identity.Managers...)
	mux := l.proxy.taskMux()
	path, swaps := proxyv1connect.NewSwapServiceHandler(swapService{l.proxy}, connect.WithReadMaxBytes(maxRequestBytes), connect.WithCompression("gzip", nil, nil))
	mux.Handle(path, nodesOnly(swaps))
	l.proxy.serve(listener, auth.ShowAs(identity, &tls.Config{
		MinVersion: tls.VersionTLS13, ClientAuth: tls.VerifyClientCertIfGiven, ClientCAs: identity.RootCAs,
	}), mux)
	l.address = m.Name + "@" + net.JoinHostPort(host, strconv.Itoa(int(stored.self.Port)))
	l.proxy.spawn(func() { l.proxy.follow(m, identity) })
	return renameio.WriteFile(filepath.Join(config.Dir, addressFile), []byte(l.address+"\n"), 0o644, renameio.WithTempDir(config.Dir))
}

func advertisedHost(advertise, bind string) (string, error) {
	switch _, _, err := net.SplitHostPort(advertise); {
	case err == nil:
		return "", fmt.Errorf("--advertise %q has a port; give the host alone", advertise)
	case advertise != "":
		return strings.Trim(advertise, "[]"), nil
	case bind == "" || net.ParseIP(bind).IsUnspecified():
		return os.Hostname()
	}
	return bind, nil
}

// membership also puts the identity in self. A certificate that does not name the host is dropped, to be replaced.
func (l *Lone) membership(config LoneConfig, self *proxyv1.Self, host string) (*member.Membership, error) {
	if config.Name == "" && self.Identity.GetName() == "" {
		if machine, err := os.Hostname(); err == nil {
			config.Name = machine + "-proxy"
		}
	}
	m, err := member.New(member.Config{
		Kind: "proxy", Dir: config.Dir, Name: config.Name, JoinToken: config.JoinToken, ProxyHosts: []string{host}, Log: config.Log,
		Save: func(*keeperv1.Identity) error { return l.proxy.store.saveSelf(self) },
	}, self.Identity)
	if err != nil {
		return nil, err
	}
	self.Identity = m.Identity
	if certificate, err := x509.ParseCertificate(m.Identity.Certificate); err == nil && certificate.VerifyHostname(host) != nil {
		if strings.TrimSpace(config.JoinToken) == "" {
			return nil, fmt.Errorf("the proxy's certificate does not name the host %q; to get one that does, start with --join-file", host)
		}
		m.Identity.Certificate = nil
	}
	return m, nil
}

// join waits for a manager if the proxy has no certificate, and returns its TLS settings.
func join(ctx context.Context, m *member.Membership, log *slog.Logger) (*tls.Config, error) {
	follower := member.NewFollower(ctx, m)
	for turn := 0; !m.Joined(); turn++ {
		visit := follower.Next(nil)
		err := m.Join(visit.Context, visit.Address)
		switch visit.End(nil); {
		case member.IsFatal(err):
			return nil, err
		case err == nil:
			continue
		case turn == 0:
			log.Warn("cannot join yet; the proxy keeps trying", "manager", visit.Address, "error", err)
		}
		if !sleep.For(ctx, retryDelay) {
			return nil, ctx.Err()
		}
	}
	return m.TLS()
}

type nodeKey struct{}

func nodesOnly(handler http.Handler) http.Handler {
	refusals := connect.NewErrorWriter()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		node, _, ok := auth.PeerNode(r.TLS)
		if !ok {
			_ = refusals.Write(w, r, connect.NewError(connect.CodeUnauthenticated, errors.New("only an agent, with its node's certificate, may ask for tokens")))
			return
		}
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), nodeKey{}, node)))
	})
}

type swapService struct{ proxy *Proxy }

func (s swapService) SwapTokens(ctx context.Context, request *proxyv1.SwapTokensRequest) (*proxyv1.SwapTokensResponse, error) {
	return s.proxy.Swap(ctx.Value(nodeKey{}).(string), request)
}
