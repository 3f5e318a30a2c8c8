package agent

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	keeperv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/keeper/v1"
)

// refusal returns why an agent does not open, or stops running.
func (n *node) refusal() error {
	a, err := n.open()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err = a.Run(ctx)
	check(n.t, a.Close())
	return err
}

func TestHello(t *testing.T) {
	t.Parallel()
	n := newNode(t, "none")
	n.config.Capacity, n.config.Labels = map[string]int64{"cpu": 64_000, "licence": 2000}, map[string]string{"rack": "a"}
	info := n.start().Info
	if c := info.Capacity; c.Cpu != 64_000 || c.Mem < 64<<20 || c.Named["licence"] != 2000 ||
		info.Labels["rack"] != "a" || info.Address != "127.0.0.1" || info.Isolation != "none" {
		t.Errorf("the node is {%v}", info)
	}
	wantIn(t, n.refusal(), "already using")
	n.shutDown()
	wantEqual(t, "the number of keepers after an idle agent's end", len(n.livingKeepers()), 0)
}

func TestJoin(t *testing.T) {
	t.Parallel()
	n := newNode(t, "none")
	refusal := func(change func(*Config)) error {
		defer func(saved Config) { n.config = saved }(n.config)
		change(&n.config)
		return n.refusal()
	}
	wantIn(t, refusal(func(c *Config) { c.JoinToken = "" }), "has not joined", "--join-file")
	wantIn(t, refusal(func(c *Config) { c.Isolation = "cgroups" }), `"cgroup"`)
	wantIn(t, refusal(func(c *Config) { c.KeeperCommand = []string{"sh", "-c", "echo no room >&2"} }), "cannot start a keeper", "no room")
	wantIn(t, refusal(func(c *Config) { c.JoinToken, c.Name = n.token("expired"), "typo" }), "refused", "token expired")
	impostor := newFakeManager(t)
	impostor.address = n.address
	wantIn(t, refusal(func(c *Config) { c.JoinToken = impostor.token("x") }), "another cluster")

	n.change(func() { n.dropJoins = 1 })
	n.start()
	n.await("two joins with one key", func() bool { return len(n.joinKeys) == 2 && bytes.Equal(n.joinKeys[0], n.joinKeys[1]) })
	n.shutDown()
	wantIn(t, refusal(func(c *Config) { c.Name = "n2" }), `joined as "n1"`, "--name")
	wantIn(t, refusal(func(c *Config) { c.JoinToken = impostor.token("x") }), "another cluster", "--dir")
	n.config.Name, n.config.JoinToken = "", ""
	n.start()
	wantEqual(t, "the node's name", n.run(n.script("echo $HEDDLE_NODE")), "n1\n")
}

func TestRemovedNodeJoinsAgainWithAFreshToken(t *testing.T) {
	t.Parallel()
	n := newNode(t, "none")
	n.start()
	n.launch(n.script("trap '' TERM; echo $$ > pid; exec sleep 1000"))
	task := n.pidIn("pid")
	n.shutDown()
	n.change(func() { n.key = nil })
	wantIn(t, n.refusal(), `"n1" was removed from its cluster; to join again`, "heddle nodes token")
	wantEqual(t, "whether the task outlives the removed node's agent", alive(task), false)
	n.config.JoinToken = n.token("second")
	n.start()
	n.await("a join with a new key", func() bool { return len(n.joinKeys) == 2 && !bytes.Equal(n.joinKeys[0], n.joinKeys[1]) })
	n.run(n.command("true"))
}

func TestReconnects(t *testing.T) {
	t.Parallel()
	n := newNode(t, "none")
	n.start()
	key := n.launch(n.command("sleep", "1000"))
	n.awaitAck(key)
	n.readLog(key, 0, true)
	n.change(func() {
		n.silent, n.heartbeat = true, 10*time.Millisecond
		n.end()
	})
	// The first new session follows one that the manager ended, and the second one in which it was silent.
	for sessions := 1; sessions <= 2; sessions++ {
		if report := reportIn(n.awaitHello(sessions), key); report == nil || report.Exit != nil {
			t.Errorf("the running attempt is reported as {%v}", report)
		}
	}
}

func TestBadStateIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	n := newNode(t, "none")
	n.start()
	n.run(n.command("true"))
	n.shutDown()
	path := filepath.Join(n.config.Dir, stateFile)
	good, err := os.ReadFile(path)
	check(t, err)
	refuse := func(content []byte, want ...string) {
		t.Helper()
		check(t, os.WriteFile(path, content, 0o600))
		wantIn(t, n.refusal(), want...)
		after, _ := os.ReadFile(path)
		wantEqual(t, "whether the file is untouched", bytes.Equal(after, content), true)
	}
	header := 2 * os.Getpagesize()
	for _, damaged := range [][]byte{
		{}, good[:100], good[:header], bytes.Repeat([]byte("junk"), 10_000),
		append(good[:header:header], bytes.Repeat([]byte{0xFF}, len(good)-header)...),
		append(good[:header:header], make([]byte, len(good)-header)...),
		bytes.ReplaceAll(good, []byte("i,1,0,1"), []byte("i,2,0,1")),
	} {
		refuse(damaged, "damaged", "heddle nodes remove n1", "aside")
	}
	check(t, os.Remove(path))
	wantIn(t, n.refusal(), "missing", "heddle nodes remove n1")

	check(t, os.WriteFile(path, good, 0o600))
	db, err := bbolt.Open(path, 0o600, nil)
	check(t, err)
	check(t, db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(nodeBucket).Put([]byte("format"), []byte("2")) }))
	check(t, db.Close())
	newer, err := os.ReadFile(path)
	check(t, err)
	refuse(newer, "format 2", "newer Heddle")

	config, err := proto.Marshal(&keeperv1.Config{Protocol: 2})
	check(t, err)
	for name := range n.keepers {
		check(t, os.WriteFile(filepath.Join(n.config.keepersDir(), name, "config"), config, 0o600))
	}
	refuse(good, "protocol 2", "newer Heddle")
}
