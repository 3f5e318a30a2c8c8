package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/member"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1/proxyv1connect"
)

const (
	loopback = "127.0.0.1"
	// retryDelay paces what is tried again in the background.
	retryDelay = 250 * time.Millisecond
	// portPatience is how long to wait for the last port, which a passing connection may hold.
	portPatience = time.Second
)

// Proxy serves the tasks of one node, or of several.
type Proxy struct {
	settings Settings
	log      *slog.Logger
	metrics  metrics
	store    *store
	keys     *keyring
	line     member.Line
	manager  proxyv1connect.TokenServiceClient
	cluster  *cluster
	routes   map[string]route
	server   *http.Server
	endpoint string
	ca       []byte

	// life ends with Close, which waits for the goroutines in work. spawning orders the two.
	life     context.Context
	endLife  context.CancelFunc
	spawning sync.Mutex
	work     sync.WaitGroup
	// unsaved says that a job is dirty, and occupied that there may be something to sweep.
	unsaved, occupied chan struct{}
	// saving is held through saveJobs, so that an older state never lands after a newer one.
	saving sync.Mutex

	mu       sync.Mutex
	attempts map[auth.Attempt]*attempt
	jobs     map[string]*job
	// dropped holds the jobs whose records are yet to be deleted.
	dropped map[string]bool
}

// open takes up the stored state. The proxy serves nothing yet.
func open(dir string, stored *snapshot, settings Settings, log *slog.Logger) (*Proxy, error) {
	if err := settings.Check(); err != nil {
		return nil, err
	}
	s, err := openStore(dir, stored)
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		settings: settings.withDefaults(), log: log, store: s, unsaved: make(chan struct{}, 1), occupied: make(chan struct{}, 1),
		attempts: map[auth.Attempt]*attempt{}, jobs: map[string]*job{}, dropped: map[string]bool{},
	}
	p.metrics = newMetrics(p)
	p.life, p.endLife = context.WithCancel(context.Background())
	p.keys = newKeyring(stored.keys, p.settings.TokenLife, s.saveKeys)
	p.manager = proxyv1connect.NewTokenServiceClient(&p.line, member.LineURL)
	p.cluster = &cluster{
		grants: proxyv1connect.NewGrantServiceClient(&p.line, member.LineURL),
		spread: proxyv1connect.NewSpreadServiceClient(&p.line, member.LineURL, connect.WithAcceptCompression("gzip", nil, nil)),
		spawn:  p.spawn, watchers: map[chan struct{}]bool{},
	}
	p.routes = taskRoutes(&p.line)
	p.restore(stored)
	p.spawn(p.keepSaved)
	p.spawn(p.keepSwept)
	return p, nil
}

// Host starts a proxy on loopback, with its state in an agent's folder, which the agent has locked.
func Host(dir string, settings Settings, log *slog.Logger) (*Proxy, error) {
	stored, err := readStore(dir)
	if err != nil {
		return nil, err
	}
	p, err := open(dir, stored, settings, log)
	if err != nil {
		return nil, err
	}
	if err := p.host(stored.self); err != nil {
		return nil, errors.Join(fmt.Errorf("starting the node's proxy: %w", err), p.Close())
	}
	return p, nil
}

// host has an authority of its own, because the cluster's gives a node no right to serve.
func (p *Proxy) host(self *proxyv1.Self) (err error) {
	if len(self.Ca) == 0 {
		if self.Ca, self.CaKey, err = auth.NewAuthority("proxy", time.Now()); err != nil {
			return err
		}
	}
	authority, err := auth.LoadAuthority(self.Ca, self.CaKey)
	if err != nil {
		return err
	}
	config, err := authority.RenewingTLS([]string{loopback, "localhost"})
	if err != nil {
		return err
	}
	// On loopback, connections are cheap and do not die in silence, so HTTP/2 gains nothing for its several
	// hand-offs between goroutines in each call. A client that offers only that, as gRPC's do, still gets it.
	config.ClientAuth, config.NextProtos = tls.NoClientCert, []string{"http/1.1", "h2"}
	listener, err := p.listen(loopback, "0", self)
	if err != nil {
		return err
	}
	p.endpoint, p.ca = "https://"+listener.Addr().String(), []byte(authority.PEM())
	p.serve(listener, config, p.taskMux())
	return nil
}

// listen opens a port and saves self with it. Port 0 is the last one again, where running tasks look.
func (p *Proxy) listen(host, port string, self *proxyv1.Self) (listener net.Listener, err error) {
	if port == "0" && self.Port != 0 {
		last := net.JoinHostPort(host, strconv.Itoa(int(self.Port)))
		for deadline := time.Now().Add(portPatience); ; time.Sleep(portPatience / 20) {
			if listener, err = net.Listen("tcp", last); err == nil {
				break
			} else if time.Now().After(deadline) {
				p.log.Warn("the proxy takes a new port, so tasks that are running cannot reach it", "error", err)
				break
			}
		}
	}
	if listener == nil {
		if listener, err = net.Listen("tcp", net.JoinHostPort(host, port)); err != nil {
			return nil, err
		}
	}
	self.Port = int32(listener.Addr().(*net.TCPAddr).Port)
	if err := p.store.saveSelf(self); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Aim gives the proxy its identity and its managers. Until then, calls answer "unavailable".
func (p *Proxy) Aim(config *tls.Config, managers ...string) {
	p.cluster.identity.Store(config)
	p.line.Aim(config, managers...)
}

// Endpoint returns a hosted proxy's URL, and the authority that vouches for it, in PEM.
func (p *Proxy) Endpoint() (url string, ca []byte) { return p.endpoint, p.ca }

// Close ends the calls in progress and saves the jobs' state.
func (p *Proxy) Close() error {
	if p.server != nil {
		_ = p.server.Close()
	}
	p.spawning.Lock()
	p.endLife()
	p.spawning.Unlock()
	p.work.Wait()
	p.line.Close()
	return errors.Join(p.saveJobs(), p.store.close())
}

// spawn runs f in the background, unless the proxy is closing.
func (p *Proxy) spawn(f func()) {
	p.spawning.Lock()
	defer p.spawning.Unlock()
	if p.life.Err() == nil {
		p.work.Go(f)
	}
}
