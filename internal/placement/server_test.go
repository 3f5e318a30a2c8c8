package placement

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/member"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1/proxyv1connect"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type idleHost struct{}

func (idleHost) Carry(Orders)                     {}
func (idleHost) SetLevels(int, []*agentv1.JobUse) {}
func (idleHost) Changed() <-chan struct{}         { return nil }

func newAuthority() *auth.Authority {
	ca, key, _ := auth.NewAuthority("test", time.Now())
	return must(auth.LoadAuthority(ca, key))
}

func join(authority *auth.Authority) (config *tls.Config, public []byte) {
	key := must(auth.NewKey())
	public = must(auth.PublicKey(key))
	return must(auth.NodeTLS(authority.DER(), must(authority.SignNode("n", public, time.Now())), key)), public
}

func TestOnlyTheManagersGrantForThisProxyIsHonoured(t *testing.T) {
	r, ours, theirs := newRig(t), newAuthority(), newAuthority()
	server, listener := NewServer(r.Node, idleHost{}, slog.New(slog.DiscardHandler)), must(net.Listen("tcp", "127.0.0.1:0"))
	node, _ := join(ours)
	server.Identify(node, ours.DER())
	server.Serve(listener)
	defer server.Close()

	proxy, proxyKey := join(ours)
	other, _ := join(ours)
	outsider, outsiderKey := join(theirs)
	sign := func(by *auth.Authority, key []byte, limit int32) *proxyv1.SignedGrant {
		grant := r.grant("7")
		grant.ProxyKey, grant.NodeLimit = key, limit
		content := must(proto.Marshal(grant))
		return &proxyv1.SignedGrant{Content: content, Signature: must(by.SignGrant(content))}
	}
	wish := func(caller *tls.Config, grants ...*proxyv1.SignedGrant) (*proxyv1.PlaceResponse, error) {
		config := &tls.Config{Certificates: caller.Certificates, InsecureSkipVerify: true}
		var line member.Line
		line.Aim(config, listener.Addr().String())
		defer line.Close()
		stream, err := proxyv1connect.NewPlacementServiceClient(&line, member.LineURL).Place(t.Context())
		if err != nil {
			return nil, err
		}
		defer func() { _ = stream.CloseRequest() }()
		_ = stream.Send(&proxyv1.PlaceRequest{Grants: grants, Wishes: []*proxyv1.Wish{{Id: "a", Ask: "w", Size: &agentv1.Resources{Cpu: 1000}}}})
		return stream.Receive()
	}
	refused := func(words string, caller *tls.Config, grants ...*proxyv1.SignedGrant) {
		t.Helper()
		if _, err := wish(caller, grants...); connect.CodeOf(err) != connect.CodePermissionDenied || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want a refusal with %q", err, words)
		}
	}
	good := sign(ours, proxyKey, 8)
	refused("has no grant", proxy)
	refused("not signed by this cluster", proxy, sign(theirs, proxyKey, 8))
	refused("not signed by this cluster", proxy, &proxyv1.SignedGrant{Content: sign(ours, proxyKey, 9000).Content, Signature: good.Signature})
	refused("the caller is another", other, good)
	key := must(auth.NewKey())
	public := must(auth.PublicKey(key))
	showing := func(certificate []byte, err error) *tls.Config {
		return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{must(certificate, err)}, PrivateKey: must(x509.ParsePKCS8PrivateKey(key))}}}
	}
	lone := showing(ours.SignProxy("p", []string{"127.0.0.1"}, public, time.Now()))
	refused("the caller is another", lone, good)
	expired, router := showing(ours.SignNode("n", public, time.Now().AddDate(-1, 0, 0))), showing(ours.SignRouter("127.0.0.1", public, time.Now()))
	for _, caller := range []*tls.Config{expired, router} {
		if _, err := wish(caller, sign(ours, public, 8)); err == nil || connect.IsWireError(err) {
			t.Errorf("an expired certificate, or a router's, gets past the handshake: %v", err)
		}
	}
	for _, caller := range []*tls.Config{outsider, {}} {
		if _, err := wish(caller, sign(ours, outsiderKey, 8)); err == nil || connect.IsWireError(err) {
			t.Errorf("a caller without the cluster's certificate gets past the handshake: %v", err)
		}
	}
	if response, err := wish(proxy, good); err != nil || response.Standings[0].State != held || response.Room.Cpu != 3000 {
		t.Errorf("the real grant gets %v, %v", response, err)
	}
}
