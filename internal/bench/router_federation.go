package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
)

// routedTasks is how many tasks fit on each of a federation's nodes.
const routedTasks = 64

// federation is sites that are all peers of the first, and a router of that one's.
type federation struct {
	sites  []*site
	admins []*client.Client
	router *exec.Cmd
	// routed is the first site's admin, through the router.
	routed *client.Client
}

// open starts it all. The caller closes the federation, even after an error.
func (f *federation) open(ctx context.Context, o routerOptions, progress func(string, ...any)) error {
	var own client.Config
	for i := range o.clusters {
		s, err := openSite(ctx, 1, []string{"--cluster", fmt.Sprint("c", i)}, progress)
		if f.sites = append(f.sites, s); err != nil {
			return err
		}
		if err := s.addNodes(equalNodes(Options{Nodes: o.nodes, Tasks: routedTasks * o.nodes}), true); err != nil {
			return err
		}
		config, err := s.admin()
		if err != nil {
			return err
		}
		admin, err := client.New(config)
		if err != nil {
			return err
		}
		if f.admins = append(f.admins, admin); i == 0 {
			own = config
		} else if err := errors.Join(trust(ctx, admin, f.admins[0], own.User), trust(ctx, f.admins[0], admin, own.User)); err != nil {
			return fmt.Errorf("making the clusters peers: %w", err)
		}
	}
	return f.startRouter(ctx, own, o)
}

func trust(ctx context.Context, host, guest *client.Client, user string) error {
	card, err := guest.Card(ctx)
	if err == nil {
		_, err = host.AddPeer(ctx, card)
	}
	if err == nil {
		_, err = host.MapUser(ctx, &heddlev1.MapUserRequest{Peer: card.Cluster, TheirUser: user, User: user})
	}
	return err
}

// startRouter returns once the router shows every cluster's nodes.
func (f *federation) startRouter(ctx context.Context, own client.Config, o routerOptions) error {
	s := f.sites[0]
	added, err := f.admins[0].AddRouter(ctx, &heddlev1.AddRouterRequest{Name: "front"})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	own.Managers = []string{listener.Addr().String()}
	file := filepath.Join(s.dir, "router.yaml")
	self, err := os.Executable()
	if err := errors.Join(err, listener.Close(), client.ConfigFrom(added.Credentials).Save(file)); err != nil {
		return err
	}
	cmd := exec.Command(self, "router", "--config", file, "--dir", s.dir, "--listen", own.Managers[0], "--by", o.by, "--log-level", "warn", "--log-format", "json")
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting the router: %w", err)
	}
	f.router = cmd
	s.serving.Go(func() {
		_ = cmd.Wait() // Its state says more.
		s.end(fmt.Errorf("the router ended: %v", cmd.ProcessState))
	})
	if f.routed, err = client.New(own); err != nil {
		return err
	}
	return s.await("the router to show the nodes", func() (have, want int) {
		for _, err := range f.routed.Nodes(s.life, nil) {
			if err == nil {
				have++
			}
		}
		return have, o.clusters * o.nodes
	})
}

// close adds its own failure to err.
func (f *federation) close(err *error) {
	if f.router != nil {
		_ = f.router.Process.Kill() // It may have ended.
	}
	for _, c := range append(f.admins, f.routed) {
		if c != nil {
			c.Close()
		}
	}
	// All at once, or each manager would log the peers that went before it.
	for _, s := range f.sites {
		for _, p := range s.managers {
			p.kill()
		}
	}
	for _, s := range f.sites {
		s.close(err)
	}
}
