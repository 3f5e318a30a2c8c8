package manager

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/internal/auth"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/proxy"
	"github.com/heddle-scheduler/heddle/internal/router"
)

// turnTo has all later calls go to another server.
func (c *cast) turnTo(address, serverName string) {
	c.server = address
	for name, who := range c.identities {
		transport := who.client.Transport.(*http.Transport).Clone()
		transport.TLSClientConfig.ServerName = serverName
		c.Cleanup(transport.CloseIdleConnections)
		c.identities[name] = credential{&http.Client{Transport: transport}, who.token, who.user}
	}
}

// A hosted proxy has the same routes for tasks, and no SwapService.
func TestEveryCallAtALoneProxy(t *testing.T) {
	c := newCast(t)
	lone := must(proxy.StartLone(t.Context(), proxy.LoneConfig{
		Dir: t.TempDir(), Name: "lone", JoinToken: must(c.manager.LocalJoinToken(t.Context(), time.Hour)), Log: c.manager.log,
	}))
	t.Cleanup(func() { _ = lone.Close() })
	_, address, _ := strings.Cut(lone.Address(), "@")
	c.turnTo(address, auth.ProxyServerName("lone"))
	for call := range c.calls {
		for name := range c.identities {
			code, answer := c.call(name, call, `{}`)
			// A proxy does not hear of a removal, and takes none of the manager's tokens.
			if want := call == "SwapService/SwapTokens" && slices.Contains([]string{"node", "otherNode", "removedNode"}, name); want && code != "ok" || !want && !refuses(code) && code != "unimplemented" {
				t.Errorf("%s as %s got %s", call, name, answer)
			}
		}
	}
	swap := `{"swaps":[{"key":$taskKey,"token":"` + c.identities["task"].token + `","expires_at":"2200-01-01T00:00:00Z"}]}`
	c.identities["task"] = credential{client: c.identities["task"].client, token: ask[proxyv1.SwapTokensResponse](c, "node", "SwapService/SwapTokens", swap).Tokens[0].Token}
	for call, r := range everyRight {
		code, answer := c.call("task", call, r.request)
		if want := r.allows("task") && r.may != everyone; want && !admits(code) || !want && !refuses(code) && code != "unimplemented" {
			t.Errorf("%s %s with a task's swapped token got %s", call, r.request, answer)
		}
	}
}

func TestEveryCallAtARouter(t *testing.T) {
	c := newCast(t)
	// A list would wait for the peer that never answers.
	if code, answer := c.call("admin", "FederationService/RemovePeer", `{"name":"west"}`); code != "ok" {
		t.Fatal(answer)
	}
	identity := c.manager.Admin()
	identity.User, identity.Token = "router", c.identities["router"].token
	r := must(router.Start(t.Context(), router.Config{Identity: identity, Dir: t.TempDir(), Listen: "127.0.0.1:0", By: "load", Log: c.manager.log}))
	t.Cleanup(func() { _ = r.Wait() })
	c.turnTo(r.Address(), "")
	public := func(call string) bool { return c.calls[call].ParentFile().Package() == "heddle.v1" }

	for name := range c.identities {
		for call := range c.calls {
			if !public(call) {
				if code, answer := c.call(name, call, `{}`); code != "404" {
					t.Errorf("%s as %s got %s", call, name, answer)
				}
			}
		}
	}

	// These calls go at once, since each waits for the router's next look at its directory.
	users := []string{"admin", "owner", "otherUser", "queueAdmin"}
	var strangers sync.WaitGroup
	for name := range c.identities {
		for call := range c.calls {
			if public(call) && !slices.Contains(users, name) {
				strangers.Go(func() {
					if code, answer := c.call(name, call, `{}`); code != "unauthenticated" && !strings.Contains(answer, "does not know the token") {
						t.Errorf("%s as %s got %s", call, name, answer)
					}
				})
			}
		}
	}
	strangers.Wait()

	// The jobs need not be renewed, since a call that comes too late is still refused for its caller first.
	for call, r := range everyRight {
		for _, name := range users {
			if !public(call) {
				continue
			}
			code, answer := c.call(name, call, r.request)
			if want := r.allows(name); want && !admits(code) || !want && !refuses(code) && (call != "ShimService/Schedule" || code != "unimplemented") {
				t.Errorf("%s %s as %s got %.200s; it is for: %s", call, r.request, name, answer, r.may)
			}
		}
	}
}
