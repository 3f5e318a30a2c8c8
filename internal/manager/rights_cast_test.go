package manager

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/auth"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1/agentv1connect"
	peerv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/peer/v1"
)

// private is in the command and the environment of the owner's jobs.
const private = "hush"

const externalSpec = `{"spec":{"kind":"master","external":true}}`

// credential is what a caller shows: the certificate of its client, a token, and with a pass the user for whom it calls.
type credential struct {
	client      *http.Client
	token, user string
}

// cast is a manager with one caller of each kind.
type cast struct {
	*testing.T
	manager *Manager
	// server is where calls go.
	server     string
	calls      map[string]protoreflect.MethodDescriptor
	identities map[string]credential
	// values fill in the $names of requests.
	values   map[string]string
	plain    *http.Client
	peer     *auth.Authority
	launches chan *agentv1.LaunchTask
}

func newCast(t *testing.T) *cast {
	config := testConfig(t.TempDir())
	config.Core.NodeTimeout = time.Hour
	m, admin := start(t, config)
	c := &cast{
		T: t, manager: m, server: m.Address(), calls: everyCall(t), identities: map[string]credential{}, values: map[string]string{"incarnation": m.cluster.Incarnation},
		plain: web(t, m), launches: make(chan *agentv1.LaunchTask, 16),
	}
	c.bearer("nobody", "")
	c.bearer("admin", m.Admin().Token)
	for _, name := range []string{"owner", "otherUser", "queueAdmin", "revokedUser"} {
		c.bearer(name, must(admin.AddUser(t.Context(), &heddlev1.AddUserRequest{Name: name})).Credentials.Token)
	}
	must(admin.RevokeUser(t.Context(), "revokedUser"))
	queues := base64.StdEncoding.EncodeToString([]byte("queues: [{name: default, admins: [queueAdmin]}]"))
	ask[heddlev1.ApplyQueueFileResponse](c, "admin", "QueueService/ApplyQueueFile", `{"content":"`+queues+`"}`)
	for _, name := range []string{"shim", "removedShim"} {
		c.bearer(name, ask[heddlev1.AddShimResponse](c, "admin", "ShimService/AddShim", `{"name":"`+name+`"}`).Credentials.Token)
	}
	for _, name := range []string{"router", "removedRouter"} {
		c.bearer(name, ask[heddlev1.AddRouterResponse](c, "admin", "RouterService/AddRouter", `{"name":"`+name+`"}`).Credentials.Token)
	}
	ask[heddlev1.RemoveShimResponse](c, "admin", "ShimService/RemoveShim", `{"name":"removedShim"}`)
	ask[heddlev1.RemoveRouterResponse](c, "admin", "RouterService/RemoveRouter", `{"name":"removedRouter"}`)

	c.values["removedRenewal"] = c.join("removedNode")
	ask[heddlev1.RemoveNodeResponse](c, "admin", "NodeService/RemoveNode", `{"name":"removedNode"}`)
	c.values["renewal"] = c.join("node")
	c.join("otherNode")
	c.join("proxy", "127.0.0.1")
	c.join("otherProxy", "127.0.0.1")
	c.runNode()
	c.addPeer()

	const plainSpec = `{"spec":{"groups":[{"command":["true"]}]}}`
	c.launched("ownersOtherTask", c.submit("owner", plainSpec))
	c.launched("otherUsersTask", c.submit("otherUser", plainSpec))
	c.launched("otherUsersMaster", c.submit("otherUser", `{"spec":{"kind":"master","groups":[{"command":["true"]}]}}`))
	c.startJobs()
	return c
}

func (c *cast) bearer(name, token string) {
	c.identities[name] = credential{client: c.plain, token: token}
}

// join adds a node, or with hosts a lone proxy, and returns its request for a renewal.
func (c *cast) join(name string, proxyHosts ...string) string {
	c.values["joinSecret"] = must(auth.ParseJoinToken(must(c.manager.LocalJoinToken(c.Context(), time.Hour)))).Secret
	key := must(auth.NewKey())
	joined := ask[agentv1.JoinResponse](c, "nobody", "AgentService/Join",
		protojson.Format(&agentv1.JoinRequest{Name: name, Secret: c.values["joinSecret"], PublicKey: must(auth.PublicKey(key)), ProxyHosts: proxyHosts}))
	transport := &http.Transport{TLSClientConfig: must(auth.NodeTLS(joined.Ca, joined.Certificate, key)), ForceAttemptHTTP2: true}
	c.Cleanup(transport.CloseIdleConnections)
	c.identities[name] = credential{client: &http.Client{Transport: transport}}
	return protojson.Format(&agentv1.RenewRequest{Certificate: joined.Certificate, Proof: must(auth.ProveKey(key, joined.Certificate))})
}

// runNode holds the session of a node that starts nothing, and has none of what it is asked for.
func (c *cast) runNode() {
	session := must(agentv1connect.NewAgentServiceClient(c.identities["node"].client, "https://"+c.manager.Address()).Session(c.Context()))
	_ = session.Send(&agentv1.SessionRequest{Hello: &agentv1.Hello{Info: &agentv1.NodeInfo{Capacity: &agentv1.Resources{Cpu: 1_000_000}, Proxy: "proxy"}}})
	must(session.Receive())
	go func() {
		defer close(c.launches)
		defer func() { _, _ = session.CloseRequest(), session.CloseResponse() }()
		for orders, err := session.Receive(); err == nil; orders, err = session.Receive() {
			reply := &agentv1.SessionRequest{}
			for _, launch := range orders.Launches {
				c.launches <- launch.Tasks[0]
			}
			for _, call := range orders.Calls {
				reply.Answers = append(reply.Answers, &agentv1.Answer{Id: call.Id, Response: &agentv1.Answer_Failure{Failure: &agentv1.Failure{Code: uint32(connect.CodeNotFound)}}})
			}
			_ = session.Send(reply)
		}
	}()
}

// addPeer trusts a cluster whose manager never answers.
func (c *cast) addPeer() {
	silent := httptest.NewServer(http.NotFoundHandler())
	c.Cleanup(silent.Close)
	ca, key, _ := auth.NewAuthority("west", time.Now())
	c.peer = must(auth.LoadAuthority(ca, key))
	c.values["card"] = protojson.Format(&heddlev1.Card{Cluster: "west", Managers: []string{silent.Listener.Addr().String()}, Ca: c.peer.PEM()})
	ask[heddlev1.AddPeerResponse](c, "admin", "FederationService/AddPeer", `{"card":$card}`)
	for _, user := range []string{"owner", "otherUser", "admin"} {
		ask[heddlev1.MapUserResponse](c, "admin", "FederationService/MapUser", fmt.Sprintf(`{"peer":"west","their_user":%q,"user":%[1]q}`, user))
	}
	c.pass("peerManager", auth.Pass{Role: auth.RoleManager})
	c.pass("peerRouterAsOwner", auth.Pass{Role: auth.RoleRouter, User: "owner"})
	c.pass("peerRouterAsAdmin", auth.Pass{Role: auth.RoleRouter, User: "admin"})
	c.pass("otherPeerJob", auth.Pass{Role: auth.RoleJob, User: "otherUser", Job: "other", Epoch: 1})
	c.pass("expiredPass", auth.Pass{Role: auth.RoleRouter, User: "owner", Issued: time.Now().Add(-auth.PassLife - time.Hour).UnixNano()})
	c.pass("strangersPass", auth.Pass{Role: auth.RoleRouter, User: "owner", Cluster: "north"})
}

func (c *cast) pass(name string, pass auth.Pass) {
	pass.Cluster, pass.Issued = cmp.Or(pass.Cluster, "west"), cmp.Or(pass.Issued, time.Now().UnixNano())
	c.identities[name] = credential{c.plain, must(c.peer.SignPass(pass, must(x509.ParseCertificate(c.manager.authority.DER())))), pass.User}
}

// startJobs gives the owner a running master with a task, and an external master, and gives the peer a stand-in.
func (c *cast) startJobs() {
	c.values["job"] = c.submit("owner", `{"spec":{"kind":"master","env":{"A":"`+private+`"},"groups":[{"command":["echo","`+private+`"]}]}}`)
	c.values["key"] = protojson.Format(c.launched("master", c.values["job"]))
	attempt := must(auth.CheckAttempt(c.manager.cluster.TokenKey, c.identities["master"].token, time.Now()))
	c.bearer("expiredMaster", must(auth.SignAttempt(c.manager.cluster.TokenKey, attempt, time.Now().Add(-time.Minute))))
	c.bearer("forgedMaster", must(auth.SignAttempt([]byte("another key"), attempt, time.Now().Add(time.Hour))))
	const session = `"session":{"job":"$job","number":1}`
	ask[heddlev1.RegisterResponse](c, "master", "MasterService/Register", byJob)
	ask[heddlev1.SetAsksResponse](c, "master", "MasterService/SetAsks", `{`+session+`,"asks":[{"name":"a","count":1}]}`)
	for c.values["allocation"] = ""; c.values["allocation"] == ""; {
		for _, event := range ask[heddlev1.ReadEventsResponse](c, "master", "MasterService/ReadEvents", `{`+session+`,"wait":"20s"}`).Events {
			c.values["allocation"] = event.GetGranted().Allocations[0].Id
		}
	}
	ask[heddlev1.LaunchTaskResponse](c, "master", "MasterService/LaunchTask", `{`+session+`,"name":"t","allocation":"$allocation","command":["echo","`+private+`"]}`)
	c.values["taskKey"] = protojson.Format(c.launched("task", c.values["job"]))
	c.values["external"] = c.submit("owner", externalSpec)
	c.pass("peerJob", auth.Pass{Role: auth.RoleJob, User: "otherUser", Job: c.values["job"], Epoch: 1})
	c.values["standIn"] = ask[peerv1.OpenStandInResponse](c, "peerJob", "PeerService/OpenStandIn", externalSpec).StandIn.Job
}

func (c *cast) submit(user, request string) string {
	return ask[heddlev1.SubmitJobResponse](c, user, "JobService/SubmitJob", request).Job.Id
}

// launched gives the name to the token of the job's next launch.
func (c *cast) launched(name, job string) *agentv1.AttemptKey {
	for task := range c.launches {
		if task.Key.Job == job {
			c.bearer(name, task.Token)
			return task.Key
		}
	}
	c.Fatal("the node's session has ended")
	return nil
}

// ask makes a call that must succeed.
func ask[Response any](c *cast, name, call, request string) *Response {
	c.Helper()
	response := new(Response)
	if code, answer := c.call(name, call, request); code != "ok" || protojson.Unmarshal([]byte(answer), any(response).(proto.Message)) != nil {
		c.Fatalf("%s as %s got %s", call, name, answer)
	}
	return response
}

// call returns the error's code, "ok" or "404", and the answer. Of a stream it sends and reads one message.
func (c *cast) call(name, call, request string) (code, answer string) {
	method, who := c.calls[call], c.identities[name]
	if method == nil {
		c.Fatalf("the protocol has no call %s", call)
	}
	body, contentType := []byte(os.Expand(request, func(name string) string { return c.values[name] })), "application/json"
	if method.IsStreamingServer() || method.IsStreamingClient() {
		body, contentType = append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))), body...), "application/connect+json"
	}
	r := must(http.NewRequestWithContext(c.Context(), http.MethodPost, fmt.Sprintf("https://%s/%s/%s", c.server, method.Parent().FullName(), method.Name()), bytes.NewReader(body)))
	r.Header.Set("Content-Type", contentType)
	r.Header.Set("Authorization", "Bearer "+who.token)
	// Everyone claims to call for the owner and for the master, which must gain them nothing.
	r.Header.Set(auth.UserHeader, cmp.Or(who.user, "owner"))
	r.Header.Set(auth.AttemptHeader, c.values["job"]+"/0/1")
	response, err := who.client.Do(r)
	if err != nil {
		return "no answer", err.Error()
	}
	defer response.Body.Close()
	var message io.Reader = response.Body
	if response.Header.Get("Content-Type") == "application/connect+json" {
		var envelope [5]byte
		must(io.ReadFull(message, envelope[:]))
		message = io.LimitReader(message, int64(binary.BigEndian.Uint32(envelope[1:])))
	}
	data := must(io.ReadAll(message))
	var result struct {
		Code  string
		Error struct{ Code string }
	}
	if json.Unmarshal(data, &result) != nil {
		return strconv.Itoa(response.StatusCode), string(data)
	}
	return cmp.Or(result.Code, result.Error.Code, "ok"), string(data)
}
