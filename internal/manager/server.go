package manager

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"

	"github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	"github.com/heddle-scheduler/heddle/internal/duplex"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1/agentv1connect"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/peer/v1/peerv1connect"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1/proxyv1connect"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/router/v1/routerv1connect"
	"github.com/heddle-scheduler/heddle/internal/strictjson"
)

const (
	// MaxRequestBytes is the largest request of the public API. JSON needs more than the job's own limit.
	MaxRequestBytes = 4 << 20
	// maxAgentBytes leaves room for the hello of a node with a million attempts.
	maxAgentBytes = 128 << 20
	maxJoinBytes  = 16 << 10
	maxAsksBytes  = 128 << 10
	// A `run` holds a stream for each task that prints.
	maxStreams = 20_000
)

func publicServices() []string {
	return []string{
		heddlev1connect.JobServiceName, heddlev1connect.NodeServiceName, heddlev1connect.QueueServiceName,
		heddlev1connect.UserServiceName, heddlev1connect.ClusterServiceName, heddlev1connect.MasterServiceName, heddlev1connect.CoordinationServiceName,
		heddlev1connect.RolloutServiceName, heddlev1connect.ShimServiceName, heddlev1connect.FederationServiceName, heddlev1connect.RouterServiceName,
		heddlev1connect.PortServiceName,
	}
}

func (m *Manager) newServer() *http.Server {
	// Answers are small or already dense, and compressing them costs more than sending them.
	observed := connect.WithInterceptors(m.observer.calls)
	plain := connect.WithHandlerOptions(connect.WithCompression("gzip", nil, nil), observed)
	public := connect.WithHandlerOptions(connect.WithReadMaxBytes(MaxRequestBytes), connect.WithCompressMinBytes(MaxRequestBytes), strictjson.Option(), observed)
	mux := http.NewServeMux()
	handlePublic := func(path string, handler http.Handler) { mux.Handle(path, m.usersOnly(handler, public)) }
	handleForTasks := func(path string, handler http.Handler) { mux.Handle(path, m.usersOrTasks(handler, public)) }
	path, jobs := heddlev1connect.NewJobServiceHandler(jobService{m}, public)
	handlePublic(path, jobs)
	handleForTasks(heddlev1connect.JobServiceReadLogProcedure, jobs)
	handleForTasks(heddlev1connect.JobServiceWriteInputProcedure, jobs)
	handleForTasks(heddlev1connect.JobServiceResizeTerminalProcedure, jobs)
	handlePublic(heddlev1connect.NewPortServiceHandler(portService{jobService{m}}, public))
	handlePublic(heddlev1connect.NewQueueServiceHandler(queueService{m}, public))
	handlePublic(heddlev1connect.NewNodeServiceHandler(nodeService{m}, public))
	handlePublic(heddlev1connect.NewUserServiceHandler(userService{m}, public))
	handlePublic(heddlev1connect.NewClusterServiceHandler(clusterService{m}, public))
	handlePublic(heddlev1connect.NewShimServiceHandler(shimService{m}, public))
	handlePublic(heddlev1connect.NewFederationServiceHandler(federationService{m}, public))
	handlePublic(heddlev1connect.NewRouterServiceHandler(routerService{m}, public))
	handlePublic(routerv1connect.NewDirectoryServiceHandler(routerService{m}, public, connect.WithReadMaxBytes(maxJoinBytes)))
	handlePublic(peerv1connect.NewPeerServiceHandler(peerService{m}, public))
	path, rollouts := heddlev1connect.NewRolloutServiceHandler(rolloutService{m}, public)
	handlePublic(path, rollouts)
	handleForTasks(heddlev1connect.RolloutServiceResizeTaskProcedure, rollouts)
	handleForTasks(heddlev1connect.RolloutServiceRestartTaskProcedure, rollouts)
	handleForTasks(heddlev1connect.NewMasterServiceHandler(masterService{m}, public))
	handleForTasks(heddlev1connect.NewCoordinationServiceHandler(coordinationService{m, newLines()}, public))
	mux.Handle(proxyv1connect.NewTokenServiceHandler(tokenService{m}, connect.WithReadMaxBytes(maxJoinBytes), plain))
	mux.Handle(proxyv1connect.NewGrantServiceHandler(grantService{m, &lightest{}}, connect.WithReadMaxBytes(maxAsksBytes), plain))
	mux.Handle(proxyv1connect.NewSpreadServiceHandler(spreadService{m}, connect.WithReadMaxBytes(MaxRequestBytes), plain))
	mux.Handle(agentv1connect.NewAgentServiceHandler(agentService{m}, connect.WithReadMaxBytes(maxAgentBytes), plain))
	_, join := agentv1connect.NewAgentServiceHandler(agentService{m}, connect.WithReadMaxBytes(maxJoinBytes), plain)
	mux.Handle(agentv1connect.AgentServiceJoinProcedure, join)
	mux.Handle(m.certificateHandler(plain))
	limited := connect.WithReadMaxBytes(maxJoinBytes)
	mux.Handle(agentv1connect.NewLeaderServiceHandler(leaderService{m}, limited))
	mux.Handle(grpchealth.NewHandler(health{m, grpchealth.NewStaticChecker(publicServices()...)}, limited))
	reflector := grpcreflect.NewStaticReflector(append(publicServices(), grpchealth.HealthV1ServiceName)...)
	mux.Handle(grpcreflect.NewHandlerV1(reflector, limited))
	mux.Handle(grpcreflect.NewHandlerV1Alpha(reflector, limited))
	return &http.Server{
		Handler:           duplex.Handler(agentv1connect.AgentServiceSessionProcedure, withCaller(m.leaderOnly(mux))),
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute,
		HTTP2:    &http.HTTP2Config{MaxConcurrentStreams: maxStreams, SendPingTimeout: time.Minute},
		ErrorLog: slog.NewLogLogger(m.log.Handler(), slog.LevelDebug),
	}
}

// health reports the manager as serving while it has its state.
type health struct {
	manager *Manager
	known   grpchealth.Checker
}

func (h health) Check(ctx context.Context, request *grpchealth.CheckRequest) (*grpchealth.CheckResponse, error) {
	select {
	case <-h.manager.loop.Load().done:
		return &grpchealth.CheckResponse{Status: grpchealth.StatusNotServing}, nil
	default:
		return h.known.Check(ctx, request)
	}
}
