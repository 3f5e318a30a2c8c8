package ui

import (
	"context"

	"github.com/a-h/templ"
)

func (s *Server) partnersPage(ctx context.Context, v *visit) (templ.Component, error) {
	shims, err := all(v, s.client.Shims(ctx, nil))
	if err != nil {
		return nil, err
	}
	peers, err := s.client.Peers(ctx)
	if err != nil {
		return nil, err
	}
	routers, err := s.client.Routers(ctx)
	return partnersBody(v, shims, peers, routers), err
}
