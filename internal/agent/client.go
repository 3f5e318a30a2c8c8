package agent

import (
	"context"
	"crypto/tls"
	"net/http"

	"connectrpc.com/connect"

	"github.com/heddle-scheduler/heddle/internal/duplex"
	"github.com/heddle-scheduler/heddle/internal/member"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1/agentv1connect"
)

// NewClient returns a client of a manager, whose connection ends with ctx. None is reused, so a dead one cannot outlast its session.
func NewClient(ctx context.Context, manager string, config *tls.Config) agentv1connect.AgentServiceClient {
	return clientOver(member.NewClient(ctx, config), manager)
}

func clientOver(client *http.Client, manager string) agentv1connect.AgentServiceClient {
	sessions := duplex.Client{HTTP: client, Path: agentv1connect.AgentServiceSessionProcedure}
	// Compressing each small order would cost the manager more than sending it.
	return agentv1connect.NewAgentServiceClient(sessions, "https://"+manager, connect.WithAcceptCompression("gzip", nil, nil))
}
