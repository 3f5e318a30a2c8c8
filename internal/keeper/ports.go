package keeper

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// portRange has both of its ends.
type portRange struct{ first, last int }

// taskPorts avoids the usual ports of servers, those of Kubernetes' services, and Linux's default for outgoing connections.
var taskPorts = []portRange{{20_000, 29_999}, {61_000, 65_535}}

// ports is the TCP ports that the keeper's gangs and tasks have.
type ports struct {
	mu   sync.Mutex
	held map[int]*port
}

// port is one gang's, or one task's. Its fields are guarded by the mu of ports.
type port struct {
	number, holders int
	// socket is bound to the port until the gang starts. A program may then take minutes to bind it, so claim
	// keeps other keepers away for the gang's life. Abstract names have the scope of ports, a network namespace.
	socket, claim int
}

// ephemeralPorts returns those that the kernel could give to any connection between a gang's start and its bind.
func ephemeralPorts() portRange {
	r := portRange{32_768, 60_999}
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	_, _ = fmt.Sscan(string(text), &r.first, &r.last)
	return r
}

// HasOwnPorts reports whether this machine has ports for tasks that no outgoing connection can take.
func HasOwnPorts() bool {
	avoid := ephemeralPorts()
	return slices.ContainsFunc(taskPorts, func(r portRange) bool { return r.first < avoid.first || r.last > avoid.last })
}

// outside returns the parts of ranges that avoid leaves, or all of them if it leaves nothing.
func outside(ranges []portRange, avoid portRange) (left []portRange) {
	for _, r := range ranges {
		left = append(left, portRange{r.first, min(r.last, avoid.first-1)}, portRange{max(r.first, avoid.last+1), r.last})
	}
	if left = slices.DeleteFunc(left, func(r portRange) bool { return r.first > r.last }); len(left) == 0 {
		return ranges
	}
	return left
}

// pick holds a free port. Starting at random keeps a gang away from the port of one that has just ended.
func (ps *ports) pick(ranges []portRange) (*port, error) {
	for _, r := range ranges {
		size := r.last - r.first + 1
		for i, start := 0, rand.N(size); i < size; i++ {
			p, err := reserve(r.first + (start+i)%size)
			if errors.Is(err, unix.EADDRINUSE) {
				continue
			} else if err != nil {
				return nil, fmt.Errorf("cannot hold a port: %w", err)
			}
			ps.mu.Lock()
			defer ps.mu.Unlock()
			ps.held[p.number] = p
			return p, nil
		}
	}
	return nil, fmt.Errorf("no port is free in the ranges %v", ranges)
}

func (ps *ports) pickAny() (*port, error) { return ps.pick(outside(taskPorts, ephemeralPorts())) }

func reserve(number int) (*port, error) {
	claim, err := claimPort(number)
	if err != nil {
		return nil, err
	}
	socket, err := bound(unix.AF_INET6, &unix.SockaddrInet6{Port: number})
	if err != nil && !errors.Is(err, unix.EADDRINUSE) {
		socket, err = bound(unix.AF_INET, &unix.SockaddrInet4{Port: number})
	}
	if err != nil {
		unix.Close(claim)
		return nil, err
	}
	return &port{number: number, holders: 1, socket: socket, claim: claim}, nil
}

func claimPort(number int) (int, error) {
	return bound(unix.AF_UNIX, &unix.SockaddrUnix{Name: "@heddle-port-" + strconv.Itoa(number)})
}

// bound returns a socket that does not listen, so nothing can connect to it.
func bound(family int, address unix.Sockaddr) (int, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if family == unix.AF_INET6 {
		err = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0)
	}
	if err == nil {
		err = unix.Bind(fd, address)
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// join shares the port of a preparation. If that has gone with its agent or keeper, it claims the port again, or returns nil.
func (ps *ports) join(number int) *port {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.held[number]; p != nil {
		p.holders++
		return p
	}
	claim, err := claimPort(number)
	if err != nil {
		return nil
	}
	ps.held[number] = &port{number: number, holders: 1, socket: -1, claim: claim}
	return ps.held[number]
}

// vacate lets the gang bind its port, which may be nil.
func (ps *ports) vacate(p *port) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p != nil && p.socket >= 0 {
		// A child that is being forked has a copy until its exec. With this, most servers can bind beside that.
		_ = unix.SetsockoptInt(p.socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
		unix.Close(p.socket)
		p.socket = -1
	}
}

// release undoes a pick or a join, whose result may have been nil.
func (ps *ports) release(p *port) {
	if p == nil {
		return
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p.holders--; p.holders == 0 {
		if p.socket >= 0 {
			unix.Close(p.socket)
			p.socket = -1
		}
		unix.Close(p.claim)
		delete(ps.held, p.number)
	}
}

func portVariable(name string) string {
	return "HEDDLE_PORT_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// pickPorts claims the task's named ports until its end. A guest has its host's.
func (t *task) pickPorts() error {
	if t.host != nil {
		t.named = t.host.named
		return nil
	}
	for _, name := range t.program.Ports {
		p, err := t.k.ports.pickAny()
		if err != nil {
			return fmt.Errorf("cannot pick the port %q: %w", name, err)
		}
		t.k.ports.vacate(p)
		t.named = append(t.named, p)
	}
	return nil
}

// announcePorts follows the task's start.
func (t *task) announcePorts() {
	if len(t.named) == 0 || t.host != nil {
		return
	}
	t.k.mu.Lock()
	defer t.k.mu.Unlock()
	t.ports = make(map[string]int32, len(t.named))
	for i, name := range t.program.Ports {
		t.ports[name] = int32(t.named[i].number)
	}
	t.k.announce(t)
}
