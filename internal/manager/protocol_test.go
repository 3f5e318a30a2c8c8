package manager

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	"github.com/heddle-scheduler/heddle/internal/auth"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1/agentv1connect"
)

// post calls a route with JSON, and returns the error's code, or "ok", and the whole answer.
func post(t *testing.T, c *http.Client, m *Manager, token, route, body string) (code, answer string) {
	t.Helper()
	request := must(http.NewRequestWithContext(t.Context(), http.MethodPost, "https://"+m.Address()+"/heddle.v1."+route, strings.NewReader(body)))
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := c.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, result := must(io.ReadAll(response.Body)), struct{ Code string }{"ok"}
	if err := json.Unmarshal(data, &result); err != nil {
		t.Fatalf("%s answered %q", route, data)
	}
	return result.Code, string(data)
}

const trueJob = `{"spec": {"wait_for_nodes": true, "stdin": true, "env": {"KEY": "secret"}, "groups": [{"command": ["true"], "env": {"G": "secret"}}]}}`

func TestJSON(t *testing.T) {
	m, _ := start(t, testConfig(t.TempDir()))
	c, token := web(t, m), m.Admin().Token
	if code, answer := post(t, c, m, token, "JobService/SubmitJob", trueJob); code != "ok" || !strings.Contains(answer, `"reason_code"`) {
		t.Errorf("a submission got %s", answer)
	}
	if code, answer := post(t, c, m, token, "JobService/SubmitJob", `{"spec": {"retrys": 1}}`); code != "invalid_argument" || !strings.Contains(answer, "retrys") {
		t.Errorf("a misspelt field got %s", answer)
	}
	if code, answer := post(t, c, m, token, "JobService/SubmitJob", trueJob+strings.Repeat(" ", MaxRequestBytes)); code != "resource_exhausted" {
		t.Errorf("an oversized request got %s", answer)
	}
}

func TestGRPCWithReflectionAndHealth(t *testing.T) {
	m, _ := start(t, testConfig(t.TempDir()))
	c := web(t, m)
	conn := must(grpc.NewClient(m.Address(), grpc.WithTransportCredentials(credentials.NewTLS(c.Transport.(*http.Transport).TLSClientConfig))))
	defer conn.Close()
	health, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	if health.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		t.Errorf("health: %v, %v", health, err)
	}
	var cluster heddlev1.GetClusterResponse
	ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+m.Admin().Token)
	if err := conn.Invoke(ctx, heddlev1connect.ClusterServiceGetClusterProcedure, &heddlev1.GetClusterRequest{}, &cluster); err != nil || cluster.Caller.Name != "admin" {
		t.Errorf("a call: %v, %v", &cluster, err)
	}
	reflection := grpcreflect.NewClient(c, "https://"+m.Address(), connect.WithGRPC()).NewStream(t.Context())
	if services, err := reflection.ListServices(); !slices.Contains(services, heddlev1connect.JobServiceName) {
		t.Errorf("reflection: %v, %v", services, err)
	}
	must(reflection.Close())
}

func TestRevocationEndsAWatch(t *testing.T) {
	m, admin := start(t, testConfig(t.TempDir()))
	job := must(submit(t.Context(), admin, ""))
	jobs := heddlev1connect.NewJobServiceClient(web(t, m), "https://"+m.Address())
	ctx, call := connect.NewClientContext(t.Context())
	call.RequestHeader().Set("Authorization", "Bearer "+must(admin.AddUser(ctx, &heddlev1.AddUserRequest{Name: "bob"})).Credentials.Token)
	if logs := must(jobs.WatchJob(ctx, &heddlev1.WatchJobRequest{Id: job.Id, Outputs: true})); logs.Receive() || connect.CodeOf(logs.Err()) != connect.CodePermissionDenied {
		t.Errorf("watching another's output: %v", logs.Err())
	}
	watch := must(jobs.WatchJob(ctx, &heddlev1.WatchJobRequest{Id: job.Id}))
	if !watch.Receive() {
		t.Fatal(watch.Err())
	}
	must(admin.RevokeUser(t.Context(), "bob"))
	must(admin.Cancel(t.Context(), job.Id))
	if watch.Receive() || connect.CodeOf(watch.Err()) != connect.CodeUnauthenticated {
		t.Errorf("after the revocation: %v", watch.Err())
	}
}

func TestJoining(t *testing.T) {
	m, admin := start(t, testConfig(t.TempDir()))
	dial := func(config *tls.Config) agentv1connect.AgentServiceClient {
		transport := &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true}
		t.Cleanup(transport.CloseIdleConnections)
		return agentv1connect.NewAgentServiceClient(&http.Client{Transport: transport}, "https://"+m.Address())
	}
	join := func(expires time.Duration, key []byte) (*agentv1.JoinResponse, error) {
		token := must(auth.ParseJoinToken(must(m.LocalJoinToken(t.Context(), expires))))
		return dial(token.TLS()).Join(t.Context(), &agentv1.JoinRequest{Name: "n1", Secret: token.Secret, PublicKey: must(auth.PublicKey(key))})
	}
	hello := func(config *tls.Config) error {
		session := must(dial(config).Session(t.Context()))
		defer func() { _, _ = session.CloseRequest(), session.CloseResponse() }()
		_ = session.Send(&agentv1.SessionRequest{Hello: &agentv1.Hello{Info: &agentv1.NodeInfo{Capacity: &agentv1.Resources{Cpu: 1000}}}})
		_, err := session.Receive()
		return err
	}
	key := must(auth.NewKey())
	if _, err := join(-time.Minute, key); connect.CodeOf(err) != connect.CodeUnauthenticated {
		t.Errorf("an expired token: %v", err)
	}
	joined := must(join(time.Minute, key))
	if _, err := join(time.Minute, must(auth.NewKey())); connect.CodeOf(err) != connect.CodeAlreadyExists {
		t.Errorf("a taken name: %v", err)
	}
	identity := must(auth.NodeTLS(joined.Ca, joined.Certificate, key))
	if err := hello(identity); err != nil {
		t.Errorf("a node that has joined: %v", err)
	}
	if err := hello(&tls.Config{RootCAs: identity.RootCAs}); connect.CodeOf(err) != connect.CodeUnauthenticated {
		t.Errorf("no certificate: %v", err)
	}
	if err := admin.RemoveNode(t.Context(), &heddlev1.RemoveNodeRequest{Name: "n1"}); err != nil {
		t.Fatal(err)
	}
	must(join(time.Minute, must(auth.NewKey())))
	if err := hello(identity); connect.CodeOf(err) != connect.CodeUnauthenticated {
		t.Errorf("a removed node whose name is in use again: %v", err)
	}
}
